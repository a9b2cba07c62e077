"""A model, or its scorecard, as one SQL `SELECT`.

Nested subqueries compute each input's encoded value, then the logit, then the probability. A large
table is a join to `VALUES`, and any other is a `CASE`. NULL propagates to the probability.
"""

import csv
import re
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

import numpy as np
from sqlglot import exp

from logitflow.errors import DataError
from logitflow.export.description import MAX_LOGIT, ModelDescription, UnsupportedModelError
from logitflow.export.dialects import Dialect, get_dialect
from logitflow.export.effects import DenseEffect, Effect, SparseEffect
from logitflow.export.levels import UNSCORED, LevelInput
from logitflow.export.numbers import MISSING_CODE, NumberInput
from logitflow.export.sql_inputs import LevelEncoder, NumberEncoder, Step, build_level_value
from logitflow.export.sql_nodes import (
    Node,
    build_case,
    build_column,
    build_double,
    build_identifier,
    build_integer,
    build_line,
    build_null_double,
    build_string,
    combine_nodes,
)
from logitflow.stats.arrays import FloatArray
from logitflow.text import quote_text
lazy from logitflow.export.points import PointsModel

_SOURCE_ALIAS = "_source"
_COLUMN_PREFIX = "_lf_"  # of the intermediate values
_LINE_WIDTH = 100


def build_sql(
    description: ModelDescription, table: str, dialect_name: str, column: str | None = None
) -> str:
    """Return a `SELECT` of the columns of `table`, and of the probability as `column`."""
    builder = _QueryBuilder(description, get_dialect(dialect_name))
    output_name = description.output_name if column is None else column
    return _format_query(builder, description.format_title(), table, output_name)


def build_points_sql(
    model: PointsModel, table: str, dialect_name: str, column: str | None = None
) -> str:
    """Return a `SELECT` of the columns of `table`, and of the total points as `column`."""
    builder = _PointsQueryBuilder(model, get_dialect(dialect_name))
    title = model.description.format_title("the total points of the scorecard")
    return _format_query(builder, title, table, model.output_name if column is None else column)


def _format_query(builder: _QueryBuilder, title: str, table: str, output_name: str) -> str:
    description, dialect = builder.description, builder.dialect
    if not output_name:
        raise DataError('column must be a name; got "".')
    _check_columns(description.input_names, dialect)
    query = builder.build_query(_parse_table_name(table), output_name)
    notes = [title, *description.format_notes("NULL"), *dialect.format_notes()]
    comments = [f"-- {note}" for note in notes]
    statement = query.sql(dialect.name, copy=False, pretty=True, max_text_width=_LINE_WIDTH)
    text = "\n".join([*comments, statement, ""])
    _check_limit(len(text), dialect.max_query_length, "characters in a query", dialect)
    return text


class _QueryBuilder:
    """Builds one query. A pipeline is a first expression, and the steps to apply to it in turn."""

    def __init__(self, description: ModelDescription, dialect: Dialect) -> None:
        self.description, self.dialect = description, dialect
        self._encoders = [
            NumberEncoder(input_, dialect)
            if isinstance(input_, NumberInput)
            else LevelEncoder(input_, dialect)
            for input_ in description.inputs
        ]
        self._pipelines: list[tuple[Node, Sequence[Step]]] = [
            (self._get_raw_column(index), encoder.steps)
            for index, encoder in enumerate(self._encoders)
        ]
        self._joins: list[exp.Join] = []
        self._intermediate_names: list[str] = []
        self._subquery: exp.Select | None = None

    def build_query(self, table: exp.Table, output_name: str) -> exp.Select:
        inline_effects, joined_effects = [], []
        for effect in sorted(self._list_effects(), key=lambda e: len(e.input_indices)):
            encoder = self._encoders[effect.input_indices[0]]
            if isinstance(effect, SparseEffect):
                joined_effects.append(self._join_cells(effect))
            elif (
                isinstance(encoder, LevelEncoder) and encoder.is_joined and effect.values.ndim == 1
            ):
                joined_effects.append(self._join_levels(encoder, effect))
            else:
                inline_effects.append(effect)
        _check_limit(len(self._joins), self.dialect.max_join_count, "joins", self.dialect)
        self._pipelines += [(contribution, []) for contribution in joined_effects]

        source_columns = exp.Column(this=exp.Star(), table=exp.to_identifier(_SOURCE_ALIAS))
        table.set("alias", exp.TableAlias(this=exp.to_identifier(_SOURCE_ALIAS)))
        query = exp.Select(expressions=[source_columns], from_=exp.From(this=table))
        query.set("joins", self._joins)
        values = self._select_pipelines(query)
        logit = self._select_value("logit", self._build_logit(inline_effects, values))
        output = self._build_output(logit)

        if self.dialect.excludes_columns:
            star = exp.Star(except_=list(map(build_column, self._intermediate_names)))
            query = exp.Select(expressions=[star], from_=self._build_from())
        else:
            output = exp.Subquery(this=exp.Select(expressions=[output], from_=self._build_from()))
        query.append("expressions", exp.Alias(this=output, alias=build_identifier(output_name)))
        return query

    def _list_effects(self) -> Sequence[Effect]:
        return self.description.effects

    def _get_intercept(self) -> float:
        return self.description.model.intercept

    def _build_output(self, logit: Node) -> Node:
        return _build_sigmoid(logit)

    def _select_pipelines(self, source_query: exp.Select) -> list[Node]:
        """Add a subquery for each step, and return the columns that hold the pipelines' results."""
        values = [first for first, _ in self._pipelines]
        labels = [re.sub("[^a-z0-9]+", "_", n.lower())[:30] for n in self.description.input_names]
        labels += ["effect"] * (len(values) - len(labels))
        step_count = max(1, *(len(steps) for _, steps in self._pipelines))
        for step_index in range(step_count):
            if step_index:
                self._start_subquery()
            else:
                self._subquery = source_query if self.dialect.excludes_columns else exp.Select()
            for index, (_, steps) in enumerate(self._pipelines):
                name = f"{index + 1}_{labels[index]}_{step_index + 1}"
                if step_index < len(steps):
                    values[index] = self._add_column(name, steps[step_index](values[index]))
                elif not step_index or not self.dialect.excludes_columns:
                    values[index] = self._add_column(name, values[index])
        return values

    def _select_value(self, name: str, expression: Node) -> Node:
        self._start_subquery()
        return self._add_column(name, expression)

    def _start_subquery(self) -> None:
        columns = [exp.Star()] if self.dialect.excludes_columns else []
        self._subquery = exp.Select(expressions=columns, from_=self._build_from())

    def _add_column(self, suffix: str, expression: Node) -> Node:
        assert self._subquery is not None
        name = _COLUMN_PREFIX + suffix
        self._intermediate_names.append(name)
        self._subquery.append(
            "expressions", exp.Alias(this=expression, alias=exp.to_identifier(name))
        )
        return build_column(name)

    def _build_from(self) -> exp.From:
        assert self._subquery is not None
        if self.dialect.inlines_subqueries:
            self._subquery.set("offset", exp.Offset(expression=build_integer(0)))
        alias = exp.TableAlias(this=exp.to_identifier("_step"))
        return exp.From(this=exp.Subquery(this=self._subquery, alias=alias))

    def _build_logit(self, effects: Sequence[DenseEffect], values: Sequence[Node]) -> Node:
        inputs = self.description.inputs
        terms = [build_double(self._get_intercept()), *values[len(inputs) :]]
        terms += [self._build_table(effect, effect.values, values) for effect in effects]
        logit = combine_nodes(exp.Add, terms)
        if not self.description.rejects_empty_rows:
            return logit
        tests: list[Node] = [
            exp.LT(this=value, expression=build_double(input_.missing_code))
            if isinstance(input_, LevelInput)
            else exp.NEQ(this=value, expression=build_double(MISSING_CODE))
            for input_, value in zip(inputs, values, strict=False)
        ]
        return build_case([(combine_nodes(exp.Or, tests), logit)])

    def _build_table(self, effect: DenseEffect, table: FloatArray, values: Sequence[Node]) -> Node:
        """Interpolate `table`, whose dimensions are the last ones of `effect`."""
        if table.ndim < effect.values.ndim and table.min() == table.max():
            return build_double(table.flat[0])
        input_index = effect.input_indices[-table.ndim]
        input_, value = self.description.inputs[input_index], values[input_index]

        def build_entry(entry: FloatArray) -> Node:
            return self._build_table(effect, entry, values)

        if isinstance(input_, LevelInput):
            branches = [(build_integer(i), build_entry(entry)) for i, entry in enumerate(table)]
            return build_case(branches, build_null_double(), operand=value)

        branches = self._build_segments(effect, table, values)
        for code, entry in zip(input_.codes, table[-len(input_.codes) :], strict=True):
            branches.append((exp.EQ(this=value, expression=build_double(code)), build_entry(entry)))
        return build_case(branches, build_null_double())

    def _build_segments(
        self, effect: DenseEffect, table: FloatArray, values: Sequence[Node]
    ) -> list[tuple[Node, Node]]:
        """Return the branches for the ordinary values of the first dimension of `table`."""
        value, knots = values[effect.input_indices[-table.ndim]], effect.knots[-table.ndim]

        def build_segment(knot_index: int, slopes: FloatArray, end: float) -> tuple[Node, Node]:
            result = self._build_table(effect, table[knot_index], values)
            if np.any(slopes):
                origin = build_double(knots[knot_index])
                slope = self._build_table(effect, slopes, values)
                result = build_line(result, slope, value, origin)
            return exp.LT(this=value, expression=build_double(end)), result

        tail_slope = np.array(effect.tail_slope)
        branches = [build_segment(0, tail_slope, knots[0])]
        for index, (start, end) in enumerate(pairwise(knots)):
            slopes = (table[index + 1] - table[index]) / (end - start)
            branches.append(build_segment(index, slopes, end))
        return [*branches, build_segment(len(knots) - 1, tail_slope, MISSING_CODE)]

    def _join_levels(self, encoder: LevelEncoder, effect: DenseEffect) -> Node:
        """Encode the effect's input by a join, and return its contribution."""
        [index], input_ = effect.input_indices, encoder.input

        def build_contribution(value: int) -> Node:
            return exp.Null() if value == UNSCORED else build_double(effect.values[value])

        rows = [
            [build_string(key, self.dialect), build_level_value(value), build_contribution(value)]
            for key, value in encoder.values_by_key.items()
        ]
        key = encoder.build_column_key(self._get_raw_column(index))
        join, (listed_key, listed_value, contribution) = self._add_join(rows)
        join.set("on", exp.EQ(this=listed_key, expression=key))
        is_listed = exp.Not(this=exp.Is(this=listed_key, expression=exp.Null()))
        unlisted_value = encoder.build_unlisted_value(key)
        self._pipelines[index] = build_case([(is_listed, listed_value)], unlisted_value), []

        scored_values = sorted({input_.null_value, input_.new_level_value} - {UNSCORED})
        branches = [(build_integer(value), build_contribution(value)) for value in scored_values]
        unlisted_contribution = build_case(branches, build_null_double(), operand=unlisted_value)
        return build_case([(is_listed, contribution)], unlisted_contribution)

    def _join_cells(self, effect: SparseEffect) -> Node:
        """Return the effect's contribution, from a join on both of its encoded values."""
        first, second = (
            reduce(lambda node, step: step(node), steps, start)
            for start, steps in (self._pipelines[index] for index in effect.input_indices)
        )
        columns = [
            map(build_integer, effect.first_levels.tolist()),
            map(build_double, effect.intercepts.tolist()),
        ]
        if len(effect.knots):
            missing_code = self.description.inputs[effect.input_indices[1]].missing_code
            bounds, segments = (
                np.r_[-MISSING_CODE, effect.knots, missing_code],
                effect.second_entries,
            )
            arrays = bounds[segments], bounds[segments + 1], effect.slopes
            columns += [map(build_double, array.tolist()) for array in arrays]
        else:
            columns.append(map(build_integer, effect.second_entries.tolist()))
        join, (level, contribution, start, *others) = self._add_join(
            list(map(list, zip(*columns, strict=True)))
        )
        conditions: list[Node] = [exp.EQ(this=level, expression=first)]
        if others:
            end, slope = others
            conditions.append(exp.GTE(this=second, expression=start))
            conditions.append(exp.LT(this=second, expression=end))
            contribution = build_line(contribution, slope, second, start)
        else:
            conditions.append(exp.EQ(this=start, expression=second))
        join.set("on", combine_nodes(exp.And, conditions))
        return exp.Coalesce(this=contribution, expressions=[build_double(0)])

    def _add_join(self, rows: Sequence[list[Node]]) -> tuple[exp.Join, list[Node]]:
        """Return a left join to `rows`, as yet without its condition, and its columns."""
        dialect, table_name = self.dialect, f"_table_{len(self._joins) + 1}"
        _check_limit(len(rows), dialect.max_values_row_count, "rows in VALUES", dialect)
        names = [f"column{index + 1}" for index in range(len(rows[0]))]  # as SQLite names them
        alias = exp.TableAlias(this=exp.to_identifier(table_name))
        table: Node = exp.Values(expressions=[exp.Tuple(expressions=row) for row in rows])
        if dialect.name == "sqlite":
            # Without GROUP BY, some releases misjudge the row count, and build no index.
            columns = list(map(build_column, names))
            group = exp.Group(expressions=columns)
            from_values = exp.From(this=exp.Subquery(this=table))
            table = exp.Subquery(
                this=exp.Select(expressions=columns, from_=from_values, group=group)
            )
        else:
            alias.set("columns", list(map(exp.to_identifier, names)))
        table.set("alias", alias)
        self._joins.append(exp.Join(this=table, side="LEFT"))
        return self._joins[-1], [build_column(name, table_name) for name in names]

    def _get_raw_column(self, index: int) -> Node:
        # Qualified, since SQLite would read an unknown quoted name as a string.
        name = build_identifier(self.description.inputs[index].name)
        return exp.Column(this=name, table=exp.to_identifier(_SOURCE_ALIAS))


class _PointsQueryBuilder(_QueryBuilder):
    """Sums a scorecard's points. Its effects are step functions, whose knots are the cuts."""

    def __init__(self, model: PointsModel, dialect: Dialect) -> None:
        super().__init__(model.description, dialect)
        self._model = model

    def _list_effects(self) -> Sequence[Effect]:
        cuts = [binning.cuts for binning in self._model.binnings]
        return [
            DenseEffect(t.input_indices, [cuts[i] for i in t.input_indices], t.points.astype(float))
            for t in self._model.tables
        ]

    def _get_intercept(self) -> float:
        return self._model.base_points

    def _build_output(self, logit: Node) -> Node:
        return exp.cast(logit, exp.DType.INT)

    def _build_segments(
        self, effect: DenseEffect, table: FloatArray, values: Sequence[Node]
    ) -> list[tuple[Node, Node]]:
        value, cuts = values[effect.input_indices[-table.ndim]], effect.knots[-table.ndim]
        return [
            (
                exp.LT(this=value, expression=build_double(end)),
                self._build_table(effect, entry, values),
            )
            for end, entry in zip([*cuts, MISSING_CODE], table, strict=False)
        ]


def _build_sigmoid(logit: Node) -> Node:
    one = build_double(1)
    denominator = exp.Paren(this=exp.Add(this=one, expression=exp.Exp(this=exp.Neg(this=logit))))
    branches = [
        (exp.LT(this=logit, expression=build_double(-MAX_LOGIT)), build_double(0)),
        (exp.GT(this=logit, expression=build_double(MAX_LOGIT)), one),
    ]
    return build_case(branches, exp.Div(this=one, expression=denominator))


def _parse_table_name(table: str) -> exp.Table:
    """Split `catalog.schema.table` at the dots that are outside double quotes."""
    [parts] = csv.reader([table], delimiter=".") if table.isprintable() else [[]]
    if not 1 <= len(parts) <= 3 or not all(parts):
        raise DataError(
            f"table must be NAME, SCHEMA.NAME or CATALOG.SCHEMA.NAME; got {quote_text(table)}."
        )
    identifiers = map(build_identifier, reversed(parts))
    return exp.Table(**dict(zip(("this", "db", "catalog"), identifiers, strict=False)))


def _check_columns(names: Sequence[str], dialect: Dialect) -> None:
    _check_limit(len(names) + 1, dialect.max_column_count, "columns", dialect)
    names_by_key: dict[bytes, str] = {}
    for name in names:
        key = name.encode().lower() if dialect.ignores_name_case else name.encode()
        if (other_name := names_by_key.setdefault(key, name)) != name:
            raise UnsupportedModelError(
                f"This model cannot be exported to {dialect.title}, where the features "
                f"{quote_text(other_name)} and {quote_text(name)} would be the same column."
            )


def _check_limit(count: int, max_count: int | None, unit: str, dialect: Dialect) -> None:
    if max_count is not None and count > max_count:
        raise UnsupportedModelError(
            f"This model cannot be exported to {dialect.title}, which allows {max_count:,} {unit}; "
            f"it needs {count:,}. Train it with a lower max_features, or use another format."
        )
