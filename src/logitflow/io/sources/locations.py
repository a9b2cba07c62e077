"""Source locations: expanding their variables, and naming them without their secrets."""

import os
import re

from logitflow.errors import DataError, DownloadError
from logitflow.schemas.spec import Query

SourceLocation = str | Query  # a path, glob or URL, or a database query

URL_PATTERN = re.compile(r"\s*([a-z][a-z0-9+._-]+)://(.*)", re.IGNORECASE | re.DOTALL)
VARIABLE_PATTERN = re.compile(r"\$\{(\w+)\}")
DATABASE_SCHEMES = ("postgres", "sqlite", "mysql", "mariadb", "mssql", "oracle", "duckdb")

_BUCKET_SCHEMES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss")  # their paths hold no secrets
_CONNECTION_STRING = re.compile(r"^jdbc:|\b(password|pwd) ?=|^[^/]*:[^/]*@", re.IGNORECASE)


def build_locations(addresses: list[str], query: str) -> list[SourceLocation]:
    """Combine a command's sources with its `--query`, which makes each of them a database URL."""
    if not query:
        return list(addresses)
    if not addresses:
        raise DataError("A query needs its database's URL as the source.")
    return [Query(url=url, query=query) for url in addresses]


def expand_variables(template: str) -> str:
    """Replace each `${NAME}` in `template` with that environment variable."""

    def get_value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise DownloadError(
                f"A source or destination needs the environment variable {match[1]}; set it."
            )
        return os.environ[match[1]]

    return VARIABLE_PATTERN.sub(get_value, template)


def is_connection_string(text: str) -> bool:
    """Return True if `text` looks like a database address in a form other than a URL."""
    return bool(_CONNECTION_STRING.search(text))


def redact_location(location: SourceLocation) -> str:
    """Return a path unchanged, or a URL's host and file name. Its other parts can be secrets."""
    if isinstance(location, Query):
        is_url = URL_PATTERN.fullmatch(location.url) or VARIABLE_PATTERN.fullmatch(location.url)
        return f"a query of {redact_location(location.url) if is_url else 'a database'}"
    if url := URL_PATTERN.fullmatch(location):
        return _redact_url(*url.groups())
    return "…" if is_connection_string(location) else location


def _redact_url(scheme: str, remainder: str) -> str:
    authority = re.split(r"[/?#]", remainder, maxsplit=1)[0]
    # An "@" after the authority may end a password that contains "/", "?" or "#".
    if "@" in remainder.removeprefix(authority):
        return f"{scheme}://…"
    address = re.split(r"[?#]", remainder, maxsplit=1)[0]
    host, *segments = address.rpartition("@")[2].split("/")
    if scheme.lower() in _BUCKET_SCHEMES:
        return "/".join([f"{scheme}://{host}", *segments])
    last_segment = segments.pop().partition(";")[0] if segments else ""
    is_file_name = re.fullmatch(r".+\.\w{1,8}", last_segment)
    parts = [f"{scheme}://{host.partition(';')[0]}"]
    if segments or (last_segment and not is_file_name):
        parts.append("…")
    if is_file_name:
        parts.append(last_segment)
    return "/".join(parts)
