"""Classifying a database's failures by their code, and describing them without the query."""

import re
from enum import Enum

from sqlalchemy.sql.compiler import RESERVED_WORDS

from logitflow.errors import DownloadError
from logitflow.io.sources.redaction import PLACEHOLDER
from logitflow.schemas.spec import Query
from logitflow.text import sanitize_line

# Anything quoted or named in a driver's message may come from the query, or be a value in a row.
_QUOTED = re.compile(r"""["'`].*["'`](?!\S)|["'`].*""")
_QUOTED_OR_NAMED = re.compile(rf"{_QUOTED.pattern}|(?<=: ).+|\S*[_.(\d]\S+")
_WORD = re.compile(r"\w+")


class FailureKind(Enum):
    """Why a query failed. The value is the user's message."""

    UNAVAILABLE = "it cannot be reached, is busy, or cut the connection"
    TIMEOUT = "the query took over its `timeout` of {timeout:g} s"
    NOT_READ_ONLY = "only a query that reads is allowed"
    AUTHENTICATION = "it refused the user or password"
    PERMISSION = "its user may not read that"
    NO_DATABASE = "there is no such database"
    INVALID_OPTIONS = "it refused the URL's options, or its TLS certificate is not trusted"
    INVALID_QUERY = "{detail}. Check the query"


# By SQLSTATE, or else by its two-character class. See ISO/IEC 9075 and PostgreSQL's appendix A.
_KINDS_BY_SQLSTATE = {
    "08": FailureKind.UNAVAILABLE,  # connection exception
    "25006": FailureKind.NOT_READ_ONLY,
    "28": FailureKind.AUTHENTICATION,
    "3D": FailureKind.NO_DATABASE,
    "40": FailureKind.UNAVAILABLE,  # deadlock, or a conflict with recovery
    "42501": FailureKind.PERMISSION,
    "53300": FailureKind.UNAVAILABLE,  # too many connections
    "55P03": FailureKind.UNAVAILABLE,  # lock not available
    "57": FailureKind.UNAVAILABLE,  # starting up or shutting down
    "57014": FailureKind.TIMEOUT,
    "HYT00": FailureKind.UNAVAILABLE,  # ODBC's login timeout
}


class DatabaseError(Exception):
    """A classified failure of a driver. `detail` is the driver's message, which is not yet safe."""

    def __init__(self, kind: FailureKind, detail: str = "") -> None:
        super().__init__(kind.name)
        self.kind, self.detail = kind, detail

    def to_download_error(self, name: str, query: Query) -> DownloadError:
        detail = _mask_detail(self.detail, query.query)
        description = self.kind.value.format(timeout=query.timeout, detail=detail)
        return DownloadError(f"{name}: {description}.", self.kind is FailureKind.UNAVAILABLE)


def classify_sqlstate(sqlstate: str, default: FailureKind) -> FailureKind:
    return _KINDS_BY_SQLSTATE.get(sqlstate) or _KINDS_BY_SQLSTATE.get(sqlstate[:2], default)


def redact_query(message: str, query: str) -> str:
    """Mask each word of `query` in `message`, apart from SQL's reserved words."""
    private_words = set(_WORD.findall(query.lower())) - RESERVED_WORDS
    first_line = message.strip().partition("\n")[0]  # later lines quote the query, cut mid-word

    def mask_word(match: re.Match[str]) -> str:
        return PLACEHOLDER if match[0].lower() in private_words else match[0]

    return _WORD.sub(mask_word, first_line)


def redact_quotations(message: str) -> str:
    """Mask the quoted text in `message`, which can be a value from a row."""
    return _QUOTED.sub(PLACEHOLDER, message)


def _mask_detail(detail: str, query: str) -> str:
    """Replace each quotation or name in `detail` with its position in `query`, if it has one."""
    positions: dict[str, int] = {}
    for position, word in enumerate(_WORD.findall(query.lower()), 1):
        positions.setdefault(word, position)

    def mask_match(match: re.Match[str]) -> str:
        words = [word for word in _WORD.findall(match[0].lower()) if word in positions]
        return f"<word {positions[words[-1]]} of the query>" if words else PLACEHOLDER

    return sanitize_line(_QUOTED_OR_NAMED.sub(mask_match, detail.strip().partition("\n")[0]))
