"""Matching and formatting the names and values that users write."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile

DATA_PLACEHOLDER = "<…>"

_MIN_WORD_LENGTH = 4  # an edit to fewer letters makes another word, and not a misspelling
# A comma before exactly three digits may be a thousands separator, so it is no decimal mark.
_PLAIN_NUMBER = re.compile(r"(?:\+|(-))?0*(\d+?)(?:(?:\.|,(?!\d{3}$))(\d*?)0*)?")
_EQUIVALENT_CHARACTERS = str.maketrans({"_": " ", "\ufeff": None, "\u200b": None, "\u2212": "-"})
_PUNCTUATION = re.compile(r"[\s.,/']|(?<=\w)-(?=\w)")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e]+")

# By id. It is not a context variable, because a step's worker threads quote data too.
_active_recorders: dict[int, dict[str, str]] = {}


def normalize_label(text: str) -> str:
    """Return the form that `" Mild_Pain"` and `"mild pain"` share, or `"1.0"` and `"01"`."""
    if text.isascii() and text.isalnum():  # as most ids are; the general rule is much slower
        return (text.lstrip("0") or "0") if text.isdigit() else text.lower()
    folded_text = fold_case_and_spacing(text)
    number_match = _PLAIN_NUMBER.fullmatch(folded_text)
    if not number_match:
        return folded_text
    sign, integer_part, fraction = number_match.groups("")
    return f"{sign}{integer_part}.{fraction}" if fraction else sign + integer_part


def fold_case_and_spacing(text: str) -> str:
    """Case-fold `text`, and collapse each run of whitespace and underscores to one space."""
    folded_text = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(folded_text.translate(_EQUIVALENT_CHARACTERS).split())


def find_closest_label(text: str, choices: Iterable[str]) -> str | None:
    label = normalize_label(text)
    choices_by_key = {normalize_label(choice): choice for choice in choices}
    keys = [key for key in choices_by_key if not _are_different_codes(label, key)]
    matches = difflib.get_close_matches(label, keys, n=1)
    return choices_by_key[matches[0]] if matches else None


def _are_different_codes(label: str, choice: str) -> bool:
    """Return True if both have digits, and differ in those or in letters too few for a word."""
    digits, choice_digits = (list(filter(str.isdigit, text)) for text in (label, choice))
    if not digits or not choice_digits:
        return False
    if digits != choice_digits:
        return True
    letters, choice_letters = (list(filter(str.isalpha, text)) for text in (label, choice))
    return letters != choice_letters and len(choice_letters) < _MIN_WORD_LENGTH


def format_suggestion(text: str, choices: Iterable[str]) -> str:
    """Return `; did you mean "x"?` to append to a message, or "" if no choice is close."""
    choice = find_closest_label(text, choices)
    return "" if choice is None else f"; did you mean {quote_text(choice)}?"


def is_misspelling(text: str, choices: Iterable[str]) -> bool:
    """Return True if `text` is one edit from a choice.

    Edits to short words, numbers and Roman numerals do not count: "ward 5" is not "ward 6".
    """
    label = normalize_label(text)
    return any(_is_misspelling_of(label, normalize_label(choice)) for choice in choices)


def _is_misspelling_of(label: str, choice: str) -> bool:
    if _PUNCTUATION.sub("", label) == _PUNCTUATION.sub("", choice):
        return any(map(str.isalpha, choice))
    word_pairs = zip(label.split(), choice.split(), strict=False)
    differences = [(word, expected) for word, expected in word_pairs if word != expected]
    if label.count(" ") != choice.count(" ") or len(differences) != 1:
        return False
    word, expected = differences[0]
    if len(expected) < _MIN_WORD_LENGTH or not expected.isalpha() or set(expected) <= set("ivx"):
        return False
    return _is_within_one_edit(word, expected)


def _is_within_one_edit(first: str, second: str) -> bool:
    """Return True if the Damerau–Levenshtein distance is at most 1."""
    prefix_length = count_common_prefix([first, second])
    first, second = first[prefix_length:], second[prefix_length:]
    is_transposition = first[:2] == second[1::-1] and first[2:] == second[2:]
    return is_transposition or first[1:] == second[1:] or first[1:] == second or first == second[1:]


def count_common_prefix(texts: Collection[str]) -> int:
    """Return the length of the longest prefix that all `texts` share."""
    is_shared = (len(set(characters)) == 1 for characters in zip(*texts, strict=False))
    return sum(takewhile(bool, is_shared))


def sanitize_line(text: str, max_length: int = 200) -> str:
    """Remove the control characters that a terminal or a layout would obey, and truncate."""
    line = _CONTROL_CHARACTERS.sub(" ", text)
    return line if len(line) <= max_length else line[: max_length - 1] + "…"


def quote_text(text: str) -> str:
    """Quote `text` for a message, and mark it as possibly private."""
    return mark_data(f'"{sanitize_line(text, 60)}"')


def mark_data(text: str, suffix: str = "") -> str:
    """Return `text + suffix`, and record that `text` may be private, for `record_quotations`.

    Messages are masked by search, so a short unquoted `text` needs the `suffix` that follows it.
    """
    quotation = text + suffix
    for replacements in list(_active_recorders.values()):
        replacements[quotation] = DATA_PLACEHOLDER + suffix
    return quotation


@contextmanager
def record_quotations() -> Iterator[dict[str, str]]:
    """Yield a dict that collects each text marked inside the block, and its masked form."""
    replacements: dict[str, str] = {}
    _active_recorders[id(replacements)] = replacements
    try:
        yield replacements
    finally:
        del _active_recorders[id(replacements)]


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Iterable[str], conjunction: str = "and", max_count: int = 8) -> str:
    """Format as `a, b and c`, or as `a, b and 7 more`."""
    texts = list(items)
    if len(texts) > max_count:
        return f"{', '.join(texts[:max_count])} and {len(texts) - max_count:,} more"
    return f" {conjunction} ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def format_number(value: float, significant_digits: int = 6) -> str:
    """Format without trailing zeros or a needless exponent: `88`, `0.35`, `1200000`."""
    return f"{float(f'{value:.{significant_digits}g}'):.15g}"


def format_codes(codes: Iterable[float]) -> str:
    """Format numbers with all their digits: `-9, -8 and 9999999`."""
    return format_list((format_number(code, 15) for code in codes), max_count=20)


def format_percent(fraction: float) -> str:
    """Format with more decimals near 0 and 1: 61%, 1.2%, 99.7%, 0.040%."""
    return f"{fraction:.{count_percent_decimals(fraction)}%}"


def count_percent_decimals(fraction: float) -> int:
    distance_to_bound = min(fraction, 1 - fraction)
    if distance_to_bound >= 0.05 or distance_to_bound <= 0:
        return 0
    return 1 if distance_to_bound >= 0.001 else 3
