"""Running the validation rules for parsed values through Pandera."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pandera.pandas as pandera
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaErrors

from logitflow.schemas.columns import Column
from logitflow.schemas.rules import RuleViolation, build_rules
from logitflow.stats.arrays import FloatArray


def build_schema(columns: Mapping[str, Column]) -> pandera.DataFrameSchema:
    schema_columns = {}
    for name, column in columns.items():
        checks = [_build_check(*rule) for rule in build_rules(column).items()]
        schema_columns[name] = pandera.Column(float, checks, nullable=True)
    return pandera.DataFrameSchema(schema_columns)


def validate_with_pandera(
    values: FloatArray, columns: Mapping[str, Column]
) -> Iterator[RuleViolation]:
    """Yield the violations in `values`, of shape (row_count, len(columns))."""
    frame = pd.DataFrame(values, columns=list(columns), copy=False)
    try:
        # Environment variables that are meant for another program may have disabled Pandera.
        with config_context(True, ValidationDepth.SCHEMA_AND_DATA):
            build_schema(columns).validate(frame, lazy=True, inplace=True)
    except SchemaErrors as errors:
        for error in errors.schema_errors:
            row_indices = np.flatnonzero(~error.check_output.to_numpy())
            yield error.schema.name, error.check.name, row_indices


def _build_check(message: str, find_invalid: Callable[[Any], Any]) -> pandera.Check:
    # The invalid rows are read from the check's output, so Pandera need not format them all.
    return pandera.Check(
        lambda values: ~find_invalid(values), name=message, ignore_na=False, n_failure_cases=1
    )
