"""ONNX nodes that encode one input, as `numbers` and `levels` describe."""

import math
import re
import unicodedata

import numpy as np
from onnx import TensorProto

from logitflow.export.levels import UNSCORED, LevelInput
from logitflow.export.numbers import CONVERSION_SCALE, MAX_VALUE, MISSING_CODE, NumberInput
from logitflow.export.onnx_graph import GraphBuilder, Tensor
from logitflow.export.patterns import NON_ASCII, PUNCTUATION, TextPattern, format_regex

_UNLISTED = -2  # in place of an encoded value
# Of a key. It also keeps the key from being empty, which StringNormalizer would drop.
_ASCII_PREFIX, _NON_ASCII_PREFIX = "a", "u"


def encode_numbers(graph: GraphBuilder, input_: NumberInput) -> Tensor:
    """Return the encoded values as doubles, with NaN for an unscored one."""
    add, numbers = graph.add_node, Tensor(input_.name)
    for constant, bounds in input_.float32_roundings.items():
        numbers = add("Where", graph.mask_between(numbers, *bounds), float(constant), numbers)

    values = numbers
    for conversion in reversed(input_.conversions):
        above = -MAX_VALUE if conversion.above is None else float(conversion.above)
        below = MAX_VALUE if conversion.below is None else float(conversion.below)
        is_converted = add("And", add("Greater", numbers, above), add("Less", numbers, below))
        products = add("Mul", add("Where", is_converted, numbers, 0.0), float(conversion.factor))
        scaled = add("Mul", add("Add", products, float(conversion.offset)), CONVERSION_SCALE)
        converted = add("Div", add("Round", scaled), CONVERSION_SCALE)
        values = add("Where", is_converted, converted, values)
    range_masks = [graph.mask_between(values, *bounds) for bounds in input_.valid_ranges]
    values = add("Where", graph.combine_tensors("Or", range_masks), values, math.nan)

    for value, code in zip(input_.special_values, input_.codes[1:].tolist(), strict=True):
        values = add("Where", add("Equal", numbers, float(value)), code, values)
    missing_masks = [add("Equal", numbers, float(value)) for value in input_.missing_values]
    is_missing = graph.combine_tensors("Or", [add("IsNaN", numbers), *missing_masks])
    return add("Where", is_missing, MISSING_CODE if input_.is_missing_scored else math.nan, values)


def get_missing_text(input_: LevelInput) -> str:
    """Return the string that stands for a missing value, since a tensor has no null."""
    text = ""
    while input_.is_case_sensitive and text in input_.exact_values:
        text += "<missing>"
    return text


def encode_levels(graph: GraphBuilder, input_: LevelInput) -> Tensor:
    """Return the encoded values as integers, with `UNSCORED` for an unscored one."""
    add, texts = graph.add_node, Tensor(input_.name)
    exact_values = {get_missing_text(input_): input_.null_value}
    unscored_masks = [_match_pattern(graph, texts, pattern) for pattern in input_.exact_patterns]
    if input_.is_case_sensitive:
        integers = [text for text in input_.exact_values if re.fullmatch("-?[0-9]+", text)]
        exact_values |= {f"{text}.0": input_.exact_values[text] for text in integers}
        exact_values |= input_.exact_values
        values: Tensor | int = input_.new_level_value
    else:
        exact_values |= {
            text: value
            for text, value in input_.exact_values.items()
            if not text.isascii() or input_.requires_exact_match(text)
        }
        values = _look_up_loosely(graph, texts, input_)
    if unscored_masks:
        values = add("Where", graph.combine_tensors("Or", unscored_masks), UNSCORED, values)
    listed_values = graph.look_up_keys(texts, exact_values, _UNLISTED)
    return add("Where", add("Equal", listed_values, _UNLISTED), values, listed_values)


def _look_up_loosely(graph: GraphBuilder, texts: Tensor, input_: LevelInput) -> Tensor:
    add, table = graph.add_node, {}
    for key, value in input_.loose_values.items():
        for spelling in (key, key.replace(" ", "_")):
            if spelling.isascii():
                table[_ASCII_PREFIX + spelling] = value
            else:  # some runtimes strip accents, so a match proves only that it is not new
                table[_NON_ASCII_PREFIX + spelling] = UNSCORED
                table[_NON_ASCII_PREFIX + _strip_accents(spelling).lower()] = UNSCORED
    is_non_ascii = _match_pattern(graph, texts, NON_ASCII)
    prefixes = add(
        "Gather",
        [_ASCII_PREFIX, _NON_ASCII_PREFIX],
        add("Cast", is_non_ascii, to=TensorProto.INT64),
    )
    # One more element, since StringNormalizer rejects an empty tensor.
    keys = add("Concat", [_ASCII_PREFIX], add("StringConcat", prefixes, texts), axis=0)
    keys = add("StringNormalizer", keys, case_change_action="LOWER", locale="C")
    values = add("Slice", graph.look_up_keys(keys, table, _UNLISTED), [1], [np.iinfo(np.int64).max])

    new_values: Tensor | int = input_.new_level_value
    if input_.misspellings.unpunctuated:
        separator = f"[_{PUNCTUATION}]*"
        regexes = [format_regex([glob]).replace(" ", "[ _]") for glob in input_.misspellings.edits]
        for glob in input_.misspellings.unpunctuated:
            regexes.append(separator.join(["", *format_regex([glob]), ""]))
        is_misspelling = graph.match_regex(texts, f"(?i:{'|'.join(regexes)})")
        new_values = add("Where", is_misspelling, UNSCORED, new_values)
    return add("Where", add("Equal", values, _UNLISTED), new_values, values)


def _match_pattern(graph: GraphBuilder, texts: Tensor, pattern: TextPattern) -> Tensor:
    mask = graph.match_regex(texts, format_regex(pattern.globs))
    if not pattern.exclusion:
        return mask
    is_excluded = graph.match_regex(texts, format_regex([pattern.exclusion]))
    return graph.add_node("And", mask, graph.add_node("Not", is_excluded))


def _strip_accents(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
