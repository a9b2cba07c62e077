"""Formatting an inferred spec as a short TOML file with comments."""

import textwrap
from collections.abc import Mapping
from typing import Any

import tomlkit
import tomlkit.items

from logitflow.spec_inference.inferred_column import InferredColumn, PrivateNote
from logitflow.text import sanitize_line

_COMMENTS_BY_KEY = {
    "sources": "paths, globs or URLs, relative to this file",
    "names": "the columns in order, since the file has no header",
    "decimal": "the mark in a number such as 1,234, where no other value shows it",
    "id": "names one case, across exports",
    "count": "a row stands for this many equal cases",
    "group": "rows that share it stay on one side of every split",
    "time": "when the prediction would have been made",
    "bands": 'under the first is "unlikely", and over the second "likely"',
    "adverse": 'the class to detect: "event" or "non-event"',
}
_SUBGROUPS_COMMENT = 'For metrics by subgroup, name their columns: subgroups = ["sex", "site"]'
_COLUMNS_COMMENTS = (
    'A number can have a unit and a range, such as: unit = "bpm", range = [20, 250]',
    "Each code in a number's `special` has an effect of its own, apart from the curve.",
    'If a category\'s levels form a scale, list them in order and set kind = "ordered".',
    "An open category learns new levels as they appear, but refuses misspellings.",
    'Give any column that is not known when you predict a reason: ignore = "known later"',
)


def _build_inline_array(items: Any) -> tomlkit.items.Array:
    array = tomlkit.array()
    array.extend(items)
    return array


def format_spec_toml(
    top_level_keys: Mapping[str, Any],
    target: Mapping[str, Any],
    columns: Mapping[str, InferredColumn],
    time_advice: str,
) -> str:
    """Return the spec's text, without empty keys, and with the ignored columns last."""
    document = tomlkit.document()
    target_table = tomlkit.table()
    columns_table = tomlkit.table()
    for table, keys in ((document, top_level_keys), (target_table, target)):
        for key, value in keys.items():
            if value or value is False:
                item = _build_inline_array(value) if key == "sources" else tomlkit.item(value)
                table.add(
                    key, item.comment(_COMMENTS_BY_KEY[key]) if key in _COMMENTS_BY_KEY else item
                )
    for line in (*textwrap.wrap(sanitize_line(time_advice, 1000), 98), _SUBGROUPS_COMMENT):
        document.add(tomlkit.comment(line))
    for line in _COLUMNS_COMMENTS:
        columns_table.add(tomlkit.comment(line))
    for name, inferred in sorted(columns.items(), key=lambda item: "ignore" in item[1].spec_keys):
        for note in inferred.notes:
            if isinstance(note, PrivateNote):
                continue
            columns_table.add(tomlkit.comment(f"{sanitize_line(name)}: {sanitize_line(note, 400)}"))
        column = tomlkit.inline_table()
        column.update(inferred.spec_keys)
        columns_table.add(name, column)
    return tomlkit.dumps(document.add("target", target_table).add("columns", columns_table))
