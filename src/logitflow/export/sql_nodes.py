"""Constructors of sqlglot nodes. Unlike sqlglot's own builders, they neither parse nor copy."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

import sqlglot
from sqlglot import exp

from logitflow.export.description import UnsupportedModelError
from logitflow.export.dialects import Dialect
from logitflow.export.patterns import TextPattern, format_regex, translate_glob
from logitflow.text import quote_text

type Node = exp.Expr


def build_double(value: float) -> Node:
    """Return a literal with an exponent, without which DuckDB and SQL Server read a DECIMAL."""
    text = repr(float(value) + 0.0)  # −0.0 + 0.0 is 0.0
    return exp.Literal(this=text if "e" in text else f"{text}e0", is_string=False)


def build_integer(value: int) -> Node:
    return exp.Literal(this=str(value), is_string=False)


def build_null_double() -> Node:
    return exp.Cast(this=exp.Null(), to=exp.DataType(this=exp.DType.DOUBLE))


def build_string(text: str, dialect: Dialect) -> Node:
    _check_text(text)
    if dialect.name != "tsql":
        return exp.Literal(this=text, is_string=True)
    # In SQL Server, a backslash before a line break continues the literal.
    parts = re.split(r"(?<=\\)(?=[\r\n])", text)
    return combine_nodes(exp.DPipe, [exp.National(this=part) for part in parts])


def build_identifier(name: str) -> exp.Identifier:
    """Quote a user's name."""
    _check_text(name)
    return exp.Identifier(this=name, quoted=True)


def build_column(name: str, table: str = "") -> Node:
    """Refer to one of the query's own columns, whose name needs no quotes."""
    return exp.Column(this=exp.to_identifier(name), table=exp.to_identifier(table or None))


def build_case(
    branches: Iterable[tuple[Node, Node]], default: Node | None = None, operand: Node | None = None
) -> Node:
    conditions = [exp.If(this=condition, true=result) for condition, result in branches]
    if not conditions:
        return default or exp.Null()
    return exp.Case(this=operand, ifs=conditions, default=default)


def combine_nodes(operator: type[exp.Binary], nodes: Sequence[Node]) -> Node:
    """Return a balanced tree, whose depth is within every engine's limit for any `nodes`."""
    if len(nodes) > 16:
        group_size = -(-len(nodes) // 16)
        groups = (nodes[start : start + group_size] for start in range(0, len(nodes), group_size))
        nodes = [exp.Paren(this=combine_nodes(operator, group)) for group in groups]
    result, *others = nodes
    for node in others:
        result = operator(this=result, expression=node)
    return result


def build_is_null(node: Node) -> Node:
    return exp.Is(this=node, expression=exp.Null())


def build_between(node: Node, low: float, high: float) -> Node:
    return exp.Between(this=node, low=build_double(low), high=build_double(high))


def build_line(intercept: Node, slope: Node, value: Node, origin: Node) -> Node:
    """Return intercept + slope · (value − origin)."""
    distance = exp.Paren(this=exp.Sub(this=value, expression=origin))
    return exp.Add(this=intercept, expression=exp.Mul(this=slope, expression=distance))


def build_pattern_test(text: Node, pattern: TextPattern, dialect: Dialect) -> Node:
    match dialect.pattern_syntax:
        case "glob":
            alternatives = list(pattern.globs)
        case "like":
            alternatives = [translate_glob(glob, "%", "_") for glob in pattern.globs]
        case "regex":
            flags = "" if dialect.name == "snowflake" else "(?s)"
            alternatives = [f"{flags}^({format_regex(pattern.globs)})$"]
    literals = (build_string(alternative, dialect) for alternative in alternatives)
    tests = [fill_template(dialect.matches, dialect, x=text, pattern=node) for node in literals]
    condition: Node = exp.Paren(this=combine_nodes(exp.Or, tests))
    if pattern.exclusion:
        is_excluded = build_pattern_test(text, TextPattern((pattern.exclusion,)), dialect)
        condition = exp.And(this=exp.Not(this=is_excluded), expression=condition)
    return condition


def fill_template(template: str, dialect: Dialect, **nodes: Node) -> Node:
    """Return `template`, with each of its columns replaced by the node of that name."""
    expression = _parse_template(template, dialect.name).copy()
    for column in list(expression.find_all(exp.Column)):
        if column.name in nodes:
            column.replace(nodes[column.name])
    return expression


@cache
def _parse_template(template: str, dialect_name: str) -> Node:
    return sqlglot.parse_one(template, dialect=dialect_name)


def _check_text(text: str) -> None:
    if "\0" in text:
        raise UnsupportedModelError(
            f"This model cannot be exported to SQL: the name or level {quote_text(text)} has a NUL "
            "character, which a query cannot hold."
        )
