"""Which files of a directory or a glob hold data. Local disks and buckets follow the same rules."""

import glob
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import PurePosixPath

from logitflow.errors import DataError, DownloadError

# Returns the paths of all files below a directory, or none if it does not exist.
type FileLister = Callable[[str], list[str]]

_TRANSACTION_LOGS = ("_delta_log", ".hoodie")  # the parts beside them may be deleted or replaced
_STAGING_DIRECTORY = "_temporary"  # Hadoop's and Spark's
# Excel's lock files, Hadoop's notes such as _SUCCESS, and a bucket's markers of directories.
_AUXILIARY_FILE = re.compile(r"~\$.*|_[^.]*|.*\$folder\$|")


def select_parts(name: str, directory: str, list_files: FileLister) -> list[str]:
    """Return the parts of the table in `directory`, as sorted paths relative to it."""
    prefix = directory.rstrip("/") + "/"
    paths = sorted(path.removeprefix(prefix) for path in list_files(directory))
    _reject_log_or_staging_entries(
        name, {component for path in paths for component in path.split("/")}
    )
    table_root = _strip_partitions(PurePosixPath(directory))
    if table_root != PurePosixPath(directory):
        _reject_marked_directories(name, [table_root], list_files)
    return [p for p in paths if not _is_auxiliary_file(p) and not re.search(r"(^|/)[_.]", p)]


def select_matches(
    name: str, pattern: str, paths: Iterable[str], list_files: FileLister
) -> list[str]:
    """Return the sorted data files among `paths`. As in a shell, wildcards skip hidden names."""
    is_match = re.compile(glob.translate(pattern, recursive=True)).fullmatch
    matches = sorted(path for path in paths if is_match(path) and not _is_auxiliary_file(path))
    literal_parts = takewhile(lambda part: not glob.has_magic(part), PurePosixPath(pattern).parts)
    root = _strip_partitions(PurePosixPath(*literal_parts))
    directories = {parent for path in matches for parent in PurePosixPath(path).parents}
    table_roots = [d for d in directories if d.is_relative_to(root) and "=" not in d.name]
    _reject_marked_directories(name, table_roots, list_files)
    return [path for path in matches if not _is_hidden_part(path, pattern)]


def _is_hidden_part(path: str, pattern: str) -> bool:
    """Return True for a Parquet file with a leading `_` in a component that a wildcard matched.

    `select_parts` skips the same files, as Spark and Arrow do.
    """
    if not path.lower().endswith((".parquet", ".parq", ".pq")):
        return False
    explicit_patterns = [part for part in pattern.split("/") if part.startswith("_")]
    return any(
        component.startswith("_") and not any(fnmatchcase(component, p) for p in explicit_patterns)
        for component in path.split("/")
    )


def _is_auxiliary_file(path: str) -> bool:
    return bool(_AUXILIARY_FILE.fullmatch(path.rpartition("/")[2]))


def _strip_partitions(directory: PurePosixPath) -> PurePosixPath:
    """Return `directory` without its trailing Hive partitions, such as `year=2027`."""
    while "=" in directory.name:
        directory = directory.parent
    return directory


def _reject_marked_directories(
    name: str, directories: Iterable[PurePosixPath], list_files: FileLister
) -> None:
    markers = (*_TRANSACTION_LOGS, _STAGING_DIRECTORY)
    for directory in directories:
        _reject_log_or_staging_entries(
            name, {marker for marker in markers if list_files(str(directory / marker))}
        )


def _reject_log_or_staging_entries(name: str, entry_names: set[str]) -> None:
    if entry_names.intersection(_TRANSACTION_LOGS):
        raise DataError(f"{name} is a Delta or Hudi table. Export it as plain Parquet.")
    if _STAGING_DIRECTORY in entry_names:
        raise DownloadError(
            f"{name} is still being written: it has a {_STAGING_DIRECTORY} directory. If the job "
            "that wrote it has failed, run that job again.",
            transient=True,
        )
