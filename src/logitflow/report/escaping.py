"""Escaping values for markdown, so that users' text stays text."""

import re

from logitflow.text import sanitize_line

# An underscore inside a word, and a sign that starts no list, are already plain text.
_MARKUP_PATTERN = re.compile(r"[\\`*\[\]|$~]|(?<![^\W_])_|_(?![^\W_])|^[#=]|^[-+](?![\d.])")
_HTML_ENTITIES = str.maketrans({"<": "&lt;", ">": "&gt;", "&": "&amp;"})


class Markup(str):
    """Text that templates insert without escaping."""


def escape_markdown(value: object) -> str:
    if isinstance(value, Markup):
        return value
    line = sanitize_line(str(value), 5000).strip()
    return _MARKUP_PATTERN.sub(r"\\\g<0>", line).translate(_HTML_ENTITIES)
