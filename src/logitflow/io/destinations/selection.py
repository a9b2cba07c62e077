"""Choosing the destination that a spec or `--output` names."""

import glob
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from logitflow.errors import DataError, DownloadError
from logitflow.io.destinations.base import Destination
from logitflow.io.destinations.paths import (
    BucketRoot,
    FileDestination,
    LocalRoot,
    PartitionedDestination,
)
from logitflow.io.sources.locations import (
    DATABASE_SCHEMES,
    URL_PATTERN,
    SourceLocation,
    expand_variables,
    is_connection_string,
    redact_location,
)
from logitflow.io.writers.files import select_stream_writer
from logitflow.schemas.spec import DatabaseTable
lazy from logitflow.io.destinations.table import TableDestination


def select_destination(
    location: str | DatabaseTable,
    base_directory: Path,
    as_json: bool = False,
    is_durable: bool = True,
) -> Destination:
    """A path that ends with "/", or is a directory, gets a directory of parts for each run."""
    if isinstance(location, DatabaseTable):
        return TableDestination(location, base_directory)
    address = expand_variables(location)
    url, name = URL_PATTERN.fullmatch(address), redact_location(address)
    scheme = url[1].lower() if url else ""
    if scheme.startswith(DATABASE_SCHEMES) or (not url and is_connection_string(address)):
        raise DataError(
            f"{name} is a database, so it needs a URL and a table. Pass --table, or write the "
            'destination as { url = "…", table = "scores" }.'
        )
    if scheme in ("http", "https"):
        raise DataError(f"{name} cannot be written. Name a path, a bucket or a database table.")
    path = (base_directory / Path(address).expanduser()).absolute()
    root = BucketRoot(name, address.strip()) if url else LocalRoot(name, path, is_durable)
    if address.endswith("/") or (not url and path.is_dir()):
        return PartitionedDestination(root)
    return FileDestination(root, select_stream_writer(address, as_json))


def is_among_sources(
    destination: Destination,
    sources: Iterable[SourceLocation],
    base_directory: Path,
    recurs: bool = True,
) -> bool:
    """Return True if `sources` read `destination` now or, if the run `recurs`, once it exists."""
    if not isinstance(destination, FileDestination | PartitionedDestination):
        return False
    root = destination.root
    for source in (source for source in sources if isinstance(source, str)):
        with suppress(DownloadError):  # the variable of a source that this run does not read
            source = expand_variables(source)
        if isinstance(root, BucketRoot):
            targets, patterns = [Path(root.url)], [Path(source)]
        else:
            targets = [root.path.resolve()]
            pattern = str(Path(source).expanduser())
            matches = glob.glob(pattern, root_dir=base_directory, recursive=True)  # noqa: PTH207
            paths = ((base_directory / match).resolve() for match in (pattern, *matches))
            patterns = [Path(glob.escape(str(path))) for path in paths]
            patterns += [(base_directory / pattern).resolve()] if recurs else []
        targets += targets[0].parents  # a source may be a directory of parts
        if any(target.full_match(pattern) for target in targets for pattern in patterns):
            return True
    return False
