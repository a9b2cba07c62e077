"""Assigning the values of the target column to classes, as the user's options direct."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from logitflow.data.parsing.numbers import BOOLEAN_DIGITS
from logitflow.data.parsing.spellings import SpellingCounts
from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable
from logitflow.schemas.missing_tokens import NORMALIZED_MISSING_TOKENS
from logitflow.stats.arrays import FloatArray
from logitflow.text import format_list, format_suggestion, normalize_label, quote_text

_INTEGER = re.compile(r"-?\d+")
_MAX_ADVERSE_EVENT_RATE = 2 / 3  # above it, the rarer non-event is the default adverse class


@dataclass(frozen=True)
class TargetOptions:
    """The values of `init`'s --target, --event, --non-event, --unknown and --adverse."""

    column: str
    event: Sequence[str]
    non_event: Sequence[str] = ()
    unknown: Sequence[str] = ()
    adverse: str = ""


def infer_target(table: RawTable, options: TargetOptions) -> tuple[dict[str, Any], FloatArray]:
    """Return the keys of the spec's [target], and each row's label: 1, 0 or NaN."""
    header = table.find_header(options.column) or ""
    spellings = SpellingCounts.from_columns(table.columns[header])
    keys = [normalize_label(text) for text in spellings.texts]
    counts, texts_by_key = spellings.group_by_keys(keys)
    if set(keys) - NORMALIZED_MISSING_TOKENS <= BOOLEAN_DIGITS.keys():
        options = _convert_digits_to_booleans(options)
    event_keys, non_event_keys = _assign_classes(header, options, counts, texts_by_key)
    labels_by_key = dict.fromkeys(event_keys, 1.0) | dict.fromkeys(non_event_keys, 0.0)
    labels = np.array([labels_by_key.get(key, np.nan) for key in keys])[spellings.text_indices]
    if all(_INTEGER.fullmatch(key) for key in labels_by_key):
        # 1.0 is how a float column writes the class 1, which names the scores' column.
        texts_by_key |= {key: key for key in labels_by_key if not texts_by_key[key].isdigit()}
    event_rate = float(np.nanmean(labels))
    target = {
        "column": header,
        "event": [texts_by_key[key] for key in event_keys],
        "non_event": [texts_by_key[key] for key in non_event_keys],
        "missing": [texts_by_key[normalize_label(value)] for value in options.unknown],
        "adverse": _select_adverse_class(options.adverse, event_keys, non_event_keys, event_rate),
    }
    return target, labels


def _convert_digits_to_booleans(options: TargetOptions) -> TargetOptions:
    """Return the user's 1 and 0 as true and false, for a boolean column."""
    words_by_digit = {digit: word for word, digit in BOOLEAN_DIGITS.items()}
    return replace(
        options,
        event=[words_by_digit.get(value, value) for value in options.event],
        non_event=[words_by_digit.get(value, value) for value in options.non_event],
    )


def _assign_classes(
    header: str, options: TargetOptions, counts: Counter[str], texts_by_key: dict[str, str]
) -> tuple[list[str], list[str]]:
    """Return the normalized event and non-event values. Only a binary column implies the latter."""
    assigned_values = [*options.event, *options.non_event, *options.unknown]
    assignment_counts = Counter(map(normalize_label, assigned_values))
    missing_keys = NORMALIZED_MISSING_TOKENS - assignment_counts.keys()
    keys = [key for key, _ in counts.most_common() if key not in missing_keys]
    value_summary = format_list(
        (f"{quote_text(texts_by_key[key])} ({counts[key]:,})" for key in keys), max_count=12
    )
    for value in assigned_values:
        if assignment_counts[normalize_label(value)] > 1:
            raise DataError(f"{quote_text(value)} is assigned twice. Name each value once.")
        if normalize_label(value) not in counts:
            suggestion = format_suggestion(value, (texts_by_key[key] for key in keys[:100]))
            raise DataError(
                f"No row has {quote_text(value)} in {quote_text(header)}{suggestion or '.'} "
                f"Its values are: {value_summary or 'none'}."
            )
    event_keys = list(map(normalize_label, options.event))
    non_event_keys = list(map(normalize_label, options.non_event))
    unassigned_keys = [key for key in keys if key not in assignment_counts]
    if len(unassigned_keys) == len(event_keys) == 1 and not non_event_keys:
        return event_keys, unassigned_keys
    if unassigned_keys:
        unassigned = format_list(quote_text(texts_by_key[key]) for key in unassigned_keys)
        raise DataError(
            f"{quote_text(header)} has {len(keys):,} values: {value_summary}.\nAssign {unassigned} "
            "with --event, --non-event or --unknown (no outcome). Each can be repeated."
        )
    if not non_event_keys:
        raise DataError(
            f"There is only one class: every outcome in {quote_text(header)} is the event. "
            "A model needs rows of both classes."
        )
    return event_keys, non_event_keys


def _select_adverse_class(
    adverse: str, event_keys: list[str], non_event_keys: list[str], event_rate: float
) -> str:
    if not adverse:
        return "non-event" if event_rate > _MAX_ADVERSE_EVENT_RATE else "event"
    for class_name, keys in (("event", event_keys), ("non-event", non_event_keys)):
        if normalize_label(adverse) in (class_name, *keys):
            return class_name
    choices = format_list(map(quote_text, [*event_keys, *non_event_keys]), "or")
    raise DataError(f"--adverse must be {choices}; got {quote_text(adverse)}.")
