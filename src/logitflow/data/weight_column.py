"""Parsing and validating the spec's `weight` column, which scoring does not need."""

from dataclasses import replace

import numpy as np
import pandas as pd

from logitflow.data.encoder import encode_weights
from logitflow.data.parsed_rows import ParsedRows, add_locations
from logitflow.schemas.rules import ValueValidator, validate_with_numpy


def add_weights(parsed: ParsedRows, check: ValueValidator = validate_with_numpy) -> ParsedRows:
    """Return `parsed` with its weights, and a validation error for each invalid one."""
    if not (parsed.spec.weight and parsed.has_column(parsed.spec.weight)):
        return parsed
    weights, error_frames = [], [parsed.validation_errors]
    offset = 0
    for raw_table in parsed.raw_tables:
        encoded = encode_weights(raw_table, parsed.spec, check)
        errors = add_locations(encoded.validation_errors, raw_table, offset)
        error_frames.append(errors[parsed.frequencies[errors["row"]] > 0])
        weights.append(encoded.values[:, 0])
        offset += len(encoded.values)
    errors = pd.concat(error_frames).sort_values("row", kind="stable", ignore_index=True)
    return replace(parsed, validation_errors=errors, weights=np.concatenate(weights))
