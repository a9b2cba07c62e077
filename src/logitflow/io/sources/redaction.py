"""Removing secrets from the exceptions that are raised while a source is fetched."""

import os
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import quote, unquote

from logitflow.errors import LogitflowError
from logitflow.io.sources.locations import URL_PATTERN, VARIABLE_PATTERN, redact_location

type Redactor = Callable[[str], str]

PLACEHOLDER = "<…>"

_LOGIN = re.compile(r"://(?P<user>[^:/@]*)(?::(?P<password>.*))?@", re.DOTALL)
_URL_DELIMITERS = re.compile(r"[/?#&;:@=]")
_MIN_SECRET_LENGTH = 4  # shorter URL components, such as `v=1`, occur in any message


class RedactedError(Exception):
    """The traceback of an exception chain, with secrets removed from its messages."""


@contextmanager
def redact_exceptions(redact: Redactor) -> Iterator[None]:
    """Ensure that the traceback of an exception from the block shows no secret.

    A `LogitflowError` has a safe message, so only its cause is replaced. Any other exception is a
    programming error. It propagates unchanged, unless `redact` changes one of its messages.
    """
    try:
        yield
    except LogitflowError as error:
        if error.__cause__ is not None:
            error.__cause__ = RedactedError(_format_chain(error.__cause__, redact))
        error.__context__ = None
        raise
    except Exception as error:
        redacted_traceback = _format_chain(error, redact)
        if redacted_traceback == _format_chain(error, str):
            raise
        raise RedactedError(redacted_traceback) from None


def build_url_redactor(template: str) -> Redactor:
    """Return a function that masks the secrets of a location that may contain `${NAME}`.

    Those are its login, the variables' values, and each URL component that `redact_location` omits.
    """
    values = [os.environ.get(name, "") for name in VARIABLE_PATTERN.findall(template)]
    location = VARIABLE_PATTERN.sub(lambda match: os.environ.get(match[1], ""), template)
    public_text = redact_location(template if URL_PATTERN.fullmatch(template) else location)
    candidates = [*values, *_URL_DELIMITERS.split(location)]
    secrets = {
        text for text in candidates if len(text) >= _MIN_SECRET_LENGTH and text not in public_text
    }
    if login := _LOGIN.search(location):
        secrets.add(login["password"] or login["user"])
    secrets |= set(map(unquote, secrets))
    secrets |= {quote(secret, safe="", errors="replace") for secret in secrets}
    longest_first = sorted(filter(None, secrets), key=len, reverse=True)
    if not longest_first:
        return str
    pattern = re.compile("|".join(map(re.escape, longest_first)))
    return lambda message: pattern.sub(PLACEHOLDER, message)


def _format_chain(error: BaseException, redact: Redactor) -> str:
    """Format `error` and its causes, outermost first. Frames hold only source code."""
    if isinstance(error, RedactedError):
        return redact(str(error))
    frames = "".join(traceback.format_tb(error.__traceback__))
    text = f"{type(error).__qualname__}: {redact(str(error))}\n{frames}"
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return f"{text}Caused by {_format_chain(cause, redact)}" if cause else text
