"""SQL that encodes one column, as `numbers` and `levels` describe.

An encoder's `steps` each map an expression to the next, from the raw column to the encoded value.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from logitflow.data.parsing.numbers import BOOLEAN_DIGITS
from logitflow.export.dialects import Dialect
from logitflow.export.levels import UNSCORED, LevelInput
from logitflow.export.numbers import CONVERSION_SCALE, MAX_VALUE, MISSING_CODE, NumberInput
from logitflow.export.patterns import PUNCTUATION, TextPattern, translate_glob
from logitflow.export.sql_nodes import (
    Node,
    build_between,
    build_case,
    build_double,
    build_integer,
    build_is_null,
    build_null_double,
    build_pattern_test,
    build_string,
    combine_nodes,
    fill_template,
)
from logitflow.schemas.columns import Conversion

type Step = Callable[[Node], Node]

MAX_CASE_LEVEL_COUNT = 500  # a CASE compares its branches in turn, so more levels use a join

_INVALID_NUMBER = 1e300
_EXACT_KEY_SUFFIX = "§"
_AMBIGUOUS_NUMERAL = TextPattern(("*[.][0-9][0-9][0-9]", "*[.][0-9][0-9][0-9][ ]*"))


@dataclass(frozen=True)
class NumberEncoder:
    input: NumberInput
    dialect: Dialect

    @property
    def steps(self) -> list[Step]:
        if self.input.float32_roundings:
            return [self._read_number, self._restore_constants, self._encode_number]
        return [self._read_number, self._encode_number]

    def _read_number(self, column: Node) -> Node:
        """Return a double, NULL for a missing value, or `_INVALID_NUMBER`."""
        dialect, template = self.dialect, self.dialect.number
        if self.input.widens_float32_as_text:
            template = dialect.decimal_number or template
        number = fill_template(template, dialect, x=column)
        text = fill_template(dialect.text, dialect, x=column)
        key = exp.Lower(this=exp.Trim(this=text))
        tokens = [build_string(token, dialect) for token in self.input.missing_texts]
        is_token = exp.In(this=key, expressions=tokens)
        branches = [
            (fill_template(dialect.is_number, dialect, x=column), number),
            (exp.Or(this=build_is_null(column), expression=is_token), exp.Null()),
        ]
        invalid = build_double(_INVALID_NUMBER)
        if self.input.has_decimal_comma:
            branches.append((build_pattern_test(text, _AMBIGUOUS_NUMERAL, dialect), invalid))
        if self.input.accepts_booleans:
            for word, digit in BOOLEAN_DIGITS.items():
                is_word = exp.EQ(this=key, expression=build_string(word, dialect))
                branches.append((is_word, build_double(float(digit))))
        branches.append((fill_template(dialect.is_numeral, dialect, x=column), number))
        return build_case(branches, invalid)

    def _restore_constants(self, number: Node) -> Node:
        roundings = self.input.float32_roundings.items()
        branches = [(build_between(number, *bounds), build_double(c)) for c, bounds in roundings]
        return build_case(branches, number)

    def _encode_number(self, number: Node) -> Node:
        input_ = self.input
        missing_tests = [_build_equality(number, value) for value in input_.missing_values]
        is_missing = combine_nodes(exp.Or, [build_is_null(number), *missing_tests])
        missing_value = build_double(MISSING_CODE) if input_.is_missing_scored else exp.Null()
        branches: list[tuple[Node, Node]] = [(is_missing, missing_value)]
        for value, code in zip(input_.special_values, input_.codes[1:], strict=True):
            branches.append((_build_equality(number, value), build_double(code)))
        for conversion in input_.conversions:
            is_converted, converted = _build_conversion(number, conversion)
            branches.append((is_converted, build_case([self._check_range(converted)])))
        return build_case([*branches, self._check_range(number)], build_null_double())

    def _check_range(self, value: Node) -> tuple[Node, Node]:
        tests = [build_between(value, *bounds) for bounds in self.input.valid_ranges]
        return combine_nodes(exp.Or, tests), value


@dataclass(frozen=True)
class LevelEncoder:
    input: LevelInput
    dialect: Dialect

    @property
    def steps(self) -> list[Step]:
        return [self._read_text, self._build_key, self._look_up_key]

    @property
    def is_joined(self) -> bool:
        return len(self.input.level_values) > MAX_CASE_LEVEL_COUNT

    @cached_property
    def values_by_key(self) -> dict[str, int]:
        """The lookup table. The key of a text that needs an exact match has a suffix."""
        input_ = self.input
        values = {k: v for k, v in input_.loose_values.items() if not self._matches_patterns(k)}
        for text, value in input_.exact_values.items():
            # A float's fraction is already removed, and these would double a large table.
            is_alias = text.endswith(".0") and input_.exact_values.get(text[:-2]) == value
            if is_alias and self.is_joined and not input_.is_case_sensitive:
                continue
            if text in input_.colliding_texts or self._matches_patterns(text):
                values[text + _EXACT_KEY_SUFFIX] = value
        if input_.new_level_value == UNSCORED:
            return {key: value for key, value in values.items() if value != UNSCORED}
        return values

    def build_column_key(self, column: Node) -> Node:
        return self._build_key(self._read_text(column))

    def build_unlisted_value(self, key: Node) -> Node:
        """Return the encoded value of a `key` that is not in `values_by_key`."""
        input_, dialect = self.input, self.dialect
        branches = [(build_is_null(key), build_level_value(input_.null_value))]
        if input_.new_level_value != UNSCORED:
            unpunctuated = key
            for character in PUNCTUATION:
                unpunctuated = self._replace(unpunctuated, character, "")
            globs = [(key, f"*{_EXACT_KEY_SUFFIX}")] if self._exact_patterns else []
            globs += [(key, glob) for glob in input_.misspellings.edits]
            globs += [(unpunctuated, glob) for glob in input_.misspellings.unpunctuated]
            tests: list[Node] = [
                exp.Like(this=text, expression=build_string(translate_glob(g, "%", "_"), dialect))
                for text, g in globs
            ]
            if tests:
                branches.append((combine_nodes(exp.Or, tests), exp.Null()))
        return build_case(branches, build_level_value(input_.new_level_value, is_typed=True))

    @cached_property
    def _exact_patterns(self) -> list[TextPattern]:
        patterns = list(self.input.exact_patterns)
        if self.dialect.ignores_trailing_spaces:
            patterns.append(TextPattern(("*[ ]",)))
        if patterns and not any(pattern.matches(f"a{_EXACT_KEY_SUFFIX}") for pattern in patterns):
            # Otherwise a text could be the key of another.
            patterns.append(TextPattern((f"*[{_EXACT_KEY_SUFFIX}]",)))
        return patterns

    def _matches_patterns(self, text: str) -> bool:
        return any(pattern.matches(text) for pattern in self._exact_patterns)

    def _read_text(self, column: Node) -> Node:
        text = fill_template(self.dialect.level_text or self.dialect.text, self.dialect, x=column)
        if self.input.is_case_sensitive:
            return exp.Paren(this=text)
        for run_length in (4, 2, 2):  # this collapses any run of up to 10 spaces
            text = self._replace(text, " " * run_length, " ")
        return exp.Trim(this=text)

    def _build_key(self, text: Node) -> Node:
        dialect, loose_key = self.dialect, text
        if not self.input.is_case_sensitive:
            loose_key = exp.Lower(this=self._replace(text, "_", " "))
        tests = [build_pattern_test(text, pattern, dialect) for pattern in self._exact_patterns]
        if colliding_texts := sorted(self.input.colliding_texts):
            literals = [build_string(colliding_text, dialect) for colliding_text in colliding_texts]
            tests.append(exp.In(this=text, expressions=literals))
        if not tests:
            return loose_key
        exact_key = exp.DPipe(this=text, expression=build_string(_EXACT_KEY_SUFFIX, dialect))
        return build_case([(combine_nodes(exp.Or, tests), exact_key)], loose_key)

    def _look_up_key(self, key: Node) -> Node:
        branches = [
            (build_string(text, self.dialect), build_level_value(value))
            for text, value in self.values_by_key.items()
        ]
        return build_case(branches, self.build_unlisted_value(key), operand=key)

    def _replace(self, text: Node, old: str, new: str) -> Node:
        old_node, new_node = build_string(old, self.dialect), build_string(new, self.dialect)
        return exp.Replace(this=text, expression=old_node, replacement=new_node)


def build_level_value(value: int, is_typed: bool = False) -> Node:
    """Return an encoded value. A CASE needs at least one result that `is_typed`."""
    if value != UNSCORED:
        return build_integer(value)
    return exp.cast(exp.Null(), exp.DType.INT) if is_typed else exp.Null()


def _build_equality(number: Node, value: float) -> Node:
    if math.isfinite(value):
        return exp.EQ(this=number, expression=build_double(value))
    comparison = exp.GT if value > 0 else exp.LT  # no literal of an infinity is portable
    return comparison(
        this=number, expression=build_double(math.copysign(sys.float_info.max, value))
    )


def _build_conversion(number: Node, conversion: Conversion) -> tuple[Node, Node]:
    """Return whether `conversion` applies to `number`, and its result."""
    above = -MAX_VALUE if conversion.above is None else conversion.above
    below = MAX_VALUE if conversion.below is None else conversion.below
    is_converted = exp.And(
        this=exp.GT(this=number, expression=build_double(above)),
        expression=exp.LT(this=number, expression=build_double(below)),
    )
    product = exp.Mul(this=number, expression=build_double(conversion.factor))
    converted = exp.Paren(this=exp.Add(this=product, expression=build_double(conversion.offset)))
    scale = build_double(CONVERSION_SCALE)
    rounded = exp.Round(this=exp.Mul(this=converted, expression=scale))
    return is_converted, exp.Div(this=rounded, expression=scale)
