"""Patterns of the texts that an export cannot match to levels as the encoder does.

The encoder normalizes Unicode, spacing and numbers, where an engine can only fold ASCII letters. A
text that is in no lookup table may therefore still be a level, or an invalid misspelling of one.
Such a text must get no probability, and not that of a new level.

A pattern is a glob with `*`, `?` and character classes, which every engine can evaluate.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby

from logitflow.text import fold_case_and_spacing, is_misspelling, normalize_label

PUNCTUATION = " .,/'-"  # which `is_misspelling` ignores

# Latin, Greek and Cyrillic letters. Of the other scripts, no listed character changes when folded.
_CASED_CODE_POINTS = (*range(0xE0, 0x17F), *range(0x3AC, 0x3CF), *range(0x430, 0x460))
_UNCASED_RANGES = "£°\u05d0-\u05ea\u0621-\u064a–—‘’€ぁ-ゖァ-ヺー一-鿿가-힣"
_GLOB_TOKEN = re.compile(r"\[[^]]+]|.", re.DOTALL)
_NUMBER_CHARACTERS = "-+0-9.,eE"


@dataclass(frozen=True)
class TextPattern:
    """Matches a text that matches any of `globs`, and not `exclusion`."""

    globs: tuple[str, ...]
    exclusion: str = ""

    def matches(self, text: str) -> bool:
        is_excluded = bool(self.exclusion and _compile_globs((self.exclusion,)).fullmatch(text))
        return not is_excluded and bool(_compile_globs(self.globs).fullmatch(text))


NON_ASCII = TextPattern(("*[^ -~]*",))


@dataclass(frozen=True)
class Misspellings:
    """Globs of lower-case texts, which cover every text that `is_misspelling` accepts."""

    edits: tuple[str, ...] = ()
    unpunctuated: tuple[str, ...] = ()  # to compare with a text without its `PUNCTUATION`

    @classmethod
    def from_levels(cls, levels: Iterable[str]) -> Misspellings:
        labels = [label for label in map(normalize_label, levels) if any(map(str.isalpha, label))]
        deletions = str.maketrans("", "", PUNCTUATION)
        edits = {_escape_label(edit) for label in labels for edit in _iterate_edits(label)}
        unpunctuated = {_escape_label(label.translate(deletions)) for label in labels}
        return cls(tuple(sorted(edits)), tuple(sorted(unpunctuated)))


def build_spelling_patterns(keys: Collection[str]) -> list[TextPattern]:
    """Return patterns of the texts that the encoder may match to `keys` by more than ASCII case."""
    lower_case = [c for c in map(chr, _CASED_CODE_POINTS) if fold_case_and_spacing(c) == c]
    capitals = [c.upper() for c in lower_case if c.upper().lower() == c]
    stable = f" -~{_format_ranges(lower_case)}{_UNCASED_RANGES}"
    globs = [f"?*[^{stable}]*", f"[^{stable}{_format_ranges(capitals)}]*"]
    globs += ["[ _']*", "*[ _]", "*[ _][ _]*", "*[ ]*[_]*", "*[_]*[ ]*"]
    if any(key.startswith(("(", "[")) for key in keys):  # an interval
        globs.append("[([]*")
    return [TextPattern(tuple(globs)), *build_number_patterns(keys)]


def build_number_patterns(keys: Collection[str], has_padding: bool = True) -> list[TextPattern]:
    """Return a pattern of other spellings of numbers, such as 7.00, if any of `keys` is a number.

    If `has_padding`, 007 is a spelling of 7, unless its length is in `find_padded_widths(keys)`.
    """
    if not any(re.fullmatch(rf"(?=.*\d)[{_NUMBER_CHARACTERS}]+", key) for key in keys):
        return []
    globs = ["[+]*", "*,*", "*[.]", "*[.]*0", "*[.]?????????*", "*[eE][-+]*"]
    if has_padding:
        widths = find_padded_widths(keys)
        max_width = max(widths, default=1)
        globs += ["-0[0-9]*", "0[0-9]*[.]*", "0" + "[0-9]" * max_width + "*"]
        globs += ["0" + "[0-9]" * (w - 1) for w in range(2, max_width) if w not in widths]
    return [TextPattern(tuple(globs), f"*[^{_NUMBER_CHARACTERS}]*")]


def find_padded_widths(texts: Iterable[str]) -> set[int]:
    """Return the lengths of the integers with a leading zero, such as postal codes."""
    return {len(text) for text in texts if re.fullmatch("0[0-9]+", text)}


def translate_glob(glob: str, any_text: str, any_character: str) -> str:
    """Replace the two wildcards. Every other token means the same in a regex and in `LIKE`."""
    wildcards = {"*": any_text, "?": any_character}
    return "".join(wildcards.get(token, token) for token in _GLOB_TOKEN.findall(glob))


def format_regex(globs: Iterable[str]) -> str:
    """Return a regex for a full match, in which `.` must also match a line break."""
    return "|".join(translate_glob(glob, ".*", ".") for glob in globs)


@cache
def _compile_globs(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(format_regex(globs), re.DOTALL)


def _format_ranges(characters: Iterable[str]) -> str:
    """Return the content of a character class."""
    runs = groupby(enumerate(sorted(characters)), lambda item: ord(item[1]) - item[0])
    texts = ("".join(character for _, character in run) for _, run in runs)
    return "".join(text if len(text) < 3 else f"{text[0]}-{text[-1]}" for text in texts)


def _iterate_edits(label: str) -> Iterator[str]:
    """Yield each insertion, substitution, deletion and transposition, with `?` as any character."""
    for match in re.finditer("[^ ]+", label):
        if not is_misspelling(match[0] + "x", [match[0]]):  # a short word, or a number
            continue
        yield label[: match.end()] + "?" + label[match.end() :]
        for index in range(match.start(), match.end()):
            prefix, character, suffix = label[:index], label[index], label[index + 1 :]
            yield from (prefix + "?" + character + suffix, prefix + "?" + suffix, prefix + suffix)
            if index + 1 < match.end():
                yield prefix + suffix[0] + character + suffix[1:]


def _escape_label(label: str) -> str:
    """Put `?` for each symbol, and for an initial whose capital an engine may not fold."""
    return re.sub(r"^[^ -~]|[^\w ]", "?", label)
