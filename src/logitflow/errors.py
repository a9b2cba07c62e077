"""Errors that a user can correct. Any other exception is a bug."""

from collections.abc import Iterable

from logitflow.text import format_list


class LogitflowError(Exception):
    """The base class. The message names the cause and the remedy."""


class DataError(LogitflowError, ValueError):
    """A spec, file, frame or array is invalid."""


class DownloadError(LogitflowError):
    """A source could not be fetched.

    `transient` is True if a retry may succeed, after the `retry_after_seconds` of the server.
    """

    def __init__(
        self, message: str, transient: bool = False, retry_after_seconds: float = 0
    ) -> None:
        super().__init__(message)
        self.transient, self.retry_after_seconds = transient, retry_after_seconds


class StoreError(LogitflowError):
    """The store lacks the requested entry, is corrupt, or cannot be written."""


class ConflictError(StoreError):
    """Another writer has changed the dataset, or still holds its lock. Nothing was changed."""


class CorruptFileError(StoreError):
    """A stored file is missing, or does not match its checksum or schema."""


class PrivateFileError(CorruptFileError):
    """A version's private levels cannot be read. Training again replaces the version."""


def build_separation_error(coefficient_names: Iterable[str]) -> DataError:
    return DataError(
        f"The outcomes are separated by {format_list(dict.fromkeys(coefficient_names))}, so "
        'without a penalty the estimate is infinite. Set the penalty to "auto" or above 0, or '
        "leave that out."
    )


def build_missing_extra_error(purpose: str, extra: str) -> LogitflowError:
    return LogitflowError(
        f'{purpose} needs an extra. In logitflow\'s directory: pip install ".[{extra}]"'
    )
