"""What differs between SQL engines, beyond the syntax that sqlglot translates."""

from dataclasses import dataclass
from typing import Literal

from logitflow.errors import DataError
from logitflow.text import format_list, quote_text

_NUMERAL = "'^ *[-+]?([0-9]{1,99}([.][0-9]{0,99})?|[.][0-9]{1,99})([eE][-+]?[0-9]{1,2})? *$'"
_DUCKDB_NUMBER_TYPES = "'U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|DOUBLE|FLOAT|DECIMAL.*'"
_DUCKDB_IS_NUMBER = f"REGEXP_FULL_MATCH(TYPEOF(x), {_DUCKDB_NUMBER_TYPES})"
_POSTGRES_IS_NUMBER = (
    "CAST(PG_TYPEOF(x) AS OID) IN (20, 21, 23, 700, 701, 1700)"  # the built-in numeric types
)


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """An engine. Each template is an expression in its dialect, of a column `x` of any type.

    Attributes:
        name: sqlglot's.
        title: The engine's.
        is_tested: False if its queries were only parsed.
        advice: For whoever runs the query.
        is_number: Template: whether `x` has a numeric type.
        is_numeral: Template: whether `x` is the text of a number.
        number: Template: `x` as a double, or NULL for NaN. One of those two conditions holds.
        decimal_number: Likewise, if a float32 must be widened by its shortest decimal.
        text: Template: `x` as text that compares by code point.
        level_text: Likewise, but an integral float has no fraction, and NaN is NULL.
        pattern_syntax: That of `pattern` in `matches`.
        matches: Template: whether all of the text `x` matches `pattern`.
        excludes_columns: Whether it has `SELECT * EXCLUDE`. If not, a correlated subquery keeps
            intermediate values out of the result.
        inlines_subqueries: Whether it needs `OFFSET 0` to evaluate an intermediate value once.
        ignores_trailing_spaces: Whether 'a' = 'a '.
        ignores_name_case: Whether quoted names that differ only in case are the same.
    """

    name: str
    title: str
    is_tested: bool = False
    advice: str = ""
    is_number: str
    is_numeral: str
    number: str
    decimal_number: str = ""
    text: str
    level_text: str = ""
    pattern_syntax: Literal["regex", "glob", "like"] = "regex"
    matches: str
    excludes_columns: bool = False
    inlines_subqueries: bool = False
    ignores_trailing_spaces: bool = False
    ignores_name_case: bool = True
    max_column_count: int | None = None
    max_join_count: int | None = None
    max_values_row_count: int | None = None
    max_query_length: int | None = None

    def format_notes(self) -> list[str]:
        notes = [self.advice] if self.advice else []
        if not self.is_tested:
            notes.append(f"Queries for {self.title} were only parsed, and never run.")
            notes.append("Compare this one's probabilities with logitflow's before you use it.")
        return notes


DIALECTS = (
    Dialect(
        name="sqlite",
        title="SQLite",
        is_tested=True,
        is_number="TYPEOF(x) IN ('integer', 'real')",
        # The comparison converts a well-formed text to a number, whereas a cast reads 'a' as 0.
        is_numeral="CAST(x AS REAL) = x",
        number="CAST(x AS REAL)",
        text="CAST(x AS TEXT) COLLATE BINARY",
        # The concatenation drops the cast's affinity, with which a join could use no index.
        level_text="""CAST(CASE WHEN TYPEOF(x) = 'real' AND x = CAST(x AS INTEGER)
            THEN CAST(x AS INTEGER) ELSE x END AS TEXT) COLLATE BINARY || ''""",
        pattern_syntax="glob",
        matches="x GLOB pattern",
        inlines_subqueries=True,
        max_column_count=2000,
        max_join_count=63,
    ),
    Dialect(
        name="postgres",
        title="PostgreSQL",
        is_tested=True,
        advice="Run SET jit = off first: compiling this query can take longer than running it.",
        is_number=_POSTGRES_IS_NUMBER,
        is_numeral=f"CAST(x AS TEXT) ~ {_NUMERAL}",
        # Through text, since casting a boolean is an error even in a branch that is not taken.
        number="NULLIF(CAST(CAST(x AS TEXT) AS DOUBLE PRECISION), 'NaN')",
        text='CAST(x AS TEXT) COLLATE "C"',
        level_text=f"""CASE WHEN {_POSTGRES_IS_NUMBER}
            THEN NULLIF(REGEXP_REPLACE(CAST(x AS TEXT), '[.]0+$', ''), 'NaN')
            ELSE CAST(x AS TEXT) END COLLATE "C" """,
        matches="x ~ pattern",
        inlines_subqueries=True,
        ignores_name_case=False,
        max_column_count=1600,
    ),
    Dialect(
        name="duckdb",
        title="DuckDB",
        is_tested=True,
        is_number=_DUCKDB_IS_NUMBER,
        is_numeral=f"REGEXP_MATCHES(CAST(x AS TEXT), {_NUMERAL})",
        number="NULLIF(TRY_CAST(x AS DOUBLE), CAST('NaN' AS DOUBLE))",
        decimal_number="""NULLIF(CASE WHEN TYPEOF(x) = 'FLOAT'
            THEN TRY_CAST(CAST(x AS TEXT) AS DOUBLE) ELSE TRY_CAST(x AS DOUBLE) END,
            CAST('NaN' AS DOUBLE))""",
        text='CAST(x AS TEXT) COLLATE "binary"',
        level_text=f"""CASE WHEN {_DUCKDB_IS_NUMBER}
            THEN NULLIF(REGEXP_REPLACE(CAST(x AS TEXT), '[.]0+$|^-?nan$', ''), '')
            ELSE CAST(x AS TEXT) END COLLATE "binary" """,
        matches="REGEXP_MATCHES(x, pattern)",
        excludes_columns=True,
    ),
    Dialect(
        name="snowflake",
        title="Snowflake",
        is_number="TYPEOF(TO_VARIANT(x)) IN ('INTEGER', 'DECIMAL', 'DOUBLE')",
        is_numeral=f"REGEXP_LIKE(CAST(x AS VARCHAR), {_NUMERAL})",
        number="NULLIF(CAST(TO_VARIANT(x) AS DOUBLE), CAST('NaN' AS DOUBLE))",
        text="COLLATE(CAST(x AS VARCHAR), '')",
        matches="REGEXP_LIKE(x, pattern, 's')",
        excludes_columns=True,
        ignores_name_case=False,
        max_values_row_count=200_000,
    ),
    Dialect(
        name="bigquery",
        title="BigQuery",
        is_number="TYPEOF(x) IN ('INT64', 'FLOAT64', 'NUMERIC', 'BIGNUMERIC')",
        is_numeral=f"REGEXP_CONTAINS(CAST(x AS STRING), {_NUMERAL})",
        number="""IF(IS_NAN(SAFE_CAST(CAST(x AS STRING) AS FLOAT64)), NULL,
            SAFE_CAST(CAST(x AS STRING) AS FLOAT64))""",
        text="COLLATE(CAST(x AS STRING), '')",
        matches="REGEXP_CONTAINS(x, pattern)",
        excludes_columns=True,
        max_column_count=10_000,
        max_query_length=1_024_000,
    ),
    Dialect(
        name="tsql",
        title="SQL Server",
        # A number has no type test that accepts every column, and is read as a numeral.
        is_number="1 = 0",
        is_numeral="CAST(x AS NVARCHAR(4000)) LIKE '%[0-9]%' AND TRY_CAST(x AS FLOAT) IS NOT NULL",
        number="TRY_CAST(x AS FLOAT)",
        text="CAST(x AS NVARCHAR(4000)) COLLATE Latin1_General_100_BIN2",
        pattern_syntax="like",
        matches="x LIKE pattern",
        ignores_trailing_spaces=True,
        max_column_count=1024,
    ),
)

_ALIASES = {"postgresql": "postgres", "sqlserver": "tsql", "mssql": "tsql"}


def get_dialect(name: str) -> Dialect:
    dialects = {dialect.name: dialect for dialect in DIALECTS}
    key = str(name).lower()
    if dialect := dialects.get(_ALIASES.get(key, key)):
        return dialect
    raise DataError(f"dialect must be {format_list(dialects, 'or')}; got {quote_text(str(name))}.")
