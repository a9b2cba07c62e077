"""Keeping the values of users' data out of Prefect's records, which notifications forward.

Each step records the text that it quotes. What Prefect receives of its errors and logs has that
text masked, unless the spec declares it. The terminal receives the original.
"""

import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from logitflow.errors import DataError, LogitflowError
from logitflow.schemas.spec import Spec
from logitflow.text import DATA_PLACEHOLDER, quote_text, record_quotations

_UNMASKED_HINT = "To see the masked text, run the command or `logitflow validate` in a terminal."


class StepError(LogitflowError):
    """An error whose message holds no data. It stands for `original` in Prefect's records."""

    original: Exception


@dataclass(frozen=True)
class _Redactor:
    replacements: dict[str, str]  # by quotation
    public_quotations: set[str] = field(default_factory=set)

    def redact(self, message: str) -> str:
        quotations = [text for text in self.replacements.copy() if text in message]
        for quotation in sorted(set(quotations) - self.public_quotations, key=len, reverse=True):
            message = message.replace(quotation, self.replacements[quotation])
        return message


_current_redactor = ContextVar[_Redactor | None]("redactor", default=None)


def call_with_redaction[Result](
    function: Callable[..., Result], *args: Any, **kwargs: Any
) -> Result:
    """Call a step's `function`. Raise a StepError for any error that may quote data."""
    original: Exception
    with record_quotations() as replacements, _current_redactor.set(_Redactor(replacements)):
        try:
            return function(*args, **kwargs)
        except DataError as error:
            original, message = error, _redact_data_error(error)
        except LogitflowError, OSError, MemoryError:
            raise
        except Exception as error:
            original, message = error, describe_unexpected_error(error)
    step_error = StepError(message)  # raised outside the handler, so that it has no context
    step_error.original = original
    raise step_error


def allow_spec_texts(spec: Spec) -> None:
    """Let the current step's records quote the column names and levels that `spec` declares."""
    if redactor := _current_redactor.get():
        texts = _iterate_texts(spec.model_dump(mode="json"))
        redactor.public_quotations.update(map(quote_text, texts))


def redact_data(message: str) -> str:
    """Mask the data that the current step has quoted in `message`."""
    redactor = _current_redactor.get()
    return redactor.redact(message) if redactor else message


def describe_unexpected_error(error: Exception) -> str:
    """Return the type and the frames of `error`. A library's message may quote any value."""
    if isinstance(error, OSError | MemoryError):
        return f"{type(error).__name__}: {error}"
    frames = "".join(traceback.format_tb(error.__traceback__, limit=-5)).rstrip()
    return f"An unexpected {type(error).__name__}. The terminal shows its message.\n{frames}"


def _redact_data_error(error: DataError) -> str:
    message = str(error)
    cause = error.__cause__ or error.__context__
    if cause and not isinstance(cause, LogitflowError) and str(cause):  # a parser's own message
        message = message.replace(f"({cause})", f"({DATA_PLACEHOLDER})")
    message = redact_data(message)
    return message if message == str(error) else f"{message}\n{_UNMASKED_HINT}"


def _iterate_texts(document: Any) -> Iterator[str]:
    if isinstance(document, str):
        yield document
    elif isinstance(document, dict):
        yield from _iterate_texts([*document, *document.values()])
    elif isinstance(document, list):
        for item in document:
            yield from _iterate_texts(item)
