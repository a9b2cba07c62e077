"""Looking up a text among known spellings. An exact match takes precedence over a loose one."""

import re
from collections.abc import Iterable

from logitflow.text import fold_case_and_spacing, normalize_label

_DIAGNOSIS_CODE = re.compile(r"[a-z]\d\d[\d.]*")  # such as V45.81
_INTERVAL = re.compile(r"([(\[]) ?([-+.\w]+), ?([-+.\w]+) ?([)\]])")  # as `pd.cut` names a bin

# The apostrophe with which a scored CSV file keeps a spreadsheet from running a text as a formula.
FORMULA_ESCAPE_PATTERN = r"^'(\s*[-=+@])"


def unescape_formula(text: str) -> str:
    return re.sub(FORMULA_ESCAPE_PATTERN, r"\1", text) if text.startswith("'") else text


def _normalize_spelling(text: str) -> str:
    """Apply `normalize_label`, also to an interval's bounds: `(0.0, 5.0]` is `(0, 5]`."""
    key = normalize_label(text)
    if match := _INTERVAL.fullmatch(key):
        return f"{match[1]}{normalize_label(match[2])}, {normalize_label(match[3])}{match[4]}"
    return key


class Vocabulary[Value]:
    """A mapping from spellings to values. Of two entries with one spelling, the later is kept."""

    def __init__(self, entries: Iterable[tuple[str, Value]]) -> None:
        self._exact_values = {" ".join(text.split()): value for text, value in entries}
        spellings = set(map(fold_case_and_spacing, self._exact_values))
        # Numbers are not normalized among diagnosis codes, where 038.9 and 38.9 are different.
        has_collisions = len(set(map(_normalize_spelling, spellings))) < len(spellings)
        has_codes = has_collisions or any(map(_DIAGNOSIS_CODE.fullmatch, spellings))
        self._normalize = fold_case_and_spacing if has_codes else _normalize_spelling
        self._loose_values: dict[str, set[Value]] = {}
        for text, value in self._exact_values.items():
            self._loose_values.setdefault(self._normalize(text), set()).add(value)

    def normalize_text(self, text: str) -> str:
        """Return the form in which `text` is compared if it has no exact match."""
        return self._normalize(text)

    def find_matches(self, text: str) -> set[Value]:
        """Return the values that `text` matches. There are several if it is ambiguous."""
        exact_text = " ".join(text.split())
        if exact_text in self._exact_values:
            return {self._exact_values[exact_text]}
        matches = self._loose_values.get(self._normalize(text), set())
        if not matches and unescape_formula(text) != text:
            return self.find_matches(unescape_formula(text))
        return matches

    def find_unique(self, text: str) -> Value | None:
        """Return the value that `text` matches, or None unless there is exactly one."""
        matches = self.find_matches(text)
        return next(iter(matches)) if len(matches) == 1 else None
