"""Measuring and wrapping text, and finding an installed font for each character."""

import importlib.util
import re
from functools import cache
from pathlib import Path
from unicodedata import east_asian_width

lazy from matplotlib import font_manager, ft2font
lazy from PIL import ImageFont

from logitflow.text import sanitize_line

_REFERENCE_SIZE = 100
_NONCHARACTER = "\uffff"  # every font draws it as its missing glyph
_BREAK_PATTERN = re.compile(r"(?<=[ _/&])|(?<=\w-)")


@cache
def get_default_font_path(is_bold: bool = False) -> str:
    """Return the DejaVu Sans that matplotlib bundles, without the cost of importing matplotlib."""
    module_spec = importlib.util.find_spec("matplotlib")
    assert module_spec and module_spec.origin
    directory = Path(module_spec.origin).with_name("mpl-data") / "fonts" / "ttf"
    path = directory / f"DejaVuSans{'-Bold' if is_bold else ''}.ttf"
    # A Linux distribution's matplotlib may use the system's copy.
    return str(path if path.exists() else font_manager.findfont("DejaVu Sans"))


@cache
def load_font(path: str, size: float) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)


def measure_text(text: str, size: float, is_bold: bool = False) -> float:
    """Return the width of `text` in DejaVu Sans, which is wider than browsers' system fonts."""
    return size * sum(_measure_character(character, is_bold) for character in text)


def split_words(text: str) -> list[str]:
    """Split `text` after each space, underscore, slash, ampersand and hyphen."""
    return _BREAK_PATTERN.split(sanitize_line(text, len(text)))


def wrap_text(text: str, max_width: float, size: float, is_bold: bool = False) -> list[str]:
    """Break `text` into lines of at most `max_width`. Only a wider word is itself broken."""

    def fits(line: str) -> bool:
        return measure_text(line.rstrip(), size, is_bold) <= max_width

    lines = [""]
    for word in split_words(text):
        for part in [word] if fits(word) else word:
            if lines[-1] and not fits(lines[-1] + part):
                lines.append("")
            lines[-1] += part
    return [line.strip() for line in lines]


@cache
def find_fallback_font_path(character: str) -> str | None:
    """Return an installed font that has `character`, if the default font lacks it."""
    if _has_default_glyph(character):
        return None
    paths = (path for path in _list_system_fonts() if ord(character) in _read_code_points(path))
    return next(paths, None)


@cache
def _measure_character(character: str, is_bold: bool) -> float:
    """Return the advance of `character`, as a fraction of the font size."""
    if east_asian_width(character) in "WF" or not _has_default_glyph(character):
        return 1.0
    font = load_font(get_default_font_path(is_bold), _REFERENCE_SIZE)
    return font.getlength(character) / _REFERENCE_SIZE


@cache
def _has_default_glyph(character: str) -> bool:
    if character.isascii():
        return True
    font = load_font(get_default_font_path(), 16)
    return bytes(font.getmask(character)) != bytes(font.getmask(_NONCHARACTER))


@cache
def _list_system_fonts() -> list[str]:
    paths = font_manager.findSystemFonts()
    return sorted(paths, key=lambda path: ("Regular" not in path, "Sans" not in path, path))


@cache
def _read_code_points(path: str) -> frozenset[int]:
    try:
        font = ft2font.FT2Font(path)
    except OSError, RuntimeError:  # a font that FreeType cannot scale, such as an emoji font
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())
