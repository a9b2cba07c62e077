"""The hash by which the prediction log knows a case, in any source and on the command line."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitflow.data.linkage.fingerprints import MISSING_ID, combine_identifiers, hash_identifiers
from logitflow.io.raw_table import RawTable
from logitflow.schemas.spec import Spec
from logitflow.stats.arrays import HashArray

_TIMESTAMP = r"^\s*(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d)"
# Applied in order, these leave the shortest ISO 8601 text of a time: 2027-01-08 for its midnight.
_TIMESTAMP_REPLACEMENTS = (
    (_TIMESTAMP + r"([:.\d]*)(?:Z|\+00(?::?00)?)?\s*$", r"\1 \2\3"),
    (_TIMESTAMP + r"(:\d\d)(?:\.0*|(\.\d*[1-9])0*)$", r"\1 \2\3\4"),
    (_TIMESTAMP + r":00$", r"\1 \2"),
    (r"^(\d{4}-\d\d-\d\d) 00:00$", r"\1"),
)


def hash_case_ids(
    id_columns: Sequence[pa.ChunkedArray], missing_tokens: Sequence[str] = ()
) -> HashArray:
    """Hash an id. Unlike in a fingerprint, a time's type and precision make no difference."""
    return combine_identifiers(
        [hash_identifiers(_shorten_timestamps(column), missing_tokens) for column in id_columns]
    )


def hash_table_ids(table: RawTable, spec: Spec) -> HashArray:
    """Return `hash_case_ids` of each row, or MISSING_ID if `table` lacks an `id` column."""
    columns = list(map(table.find_column, spec.id))
    if not columns or any(column is None for column in columns):
        return np.full(len(table.line_numbers), MISSING_ID)
    return hash_case_ids(columns, spec.missing)


def has_timestamps(values: pa.ChunkedArray) -> bool:
    is_text = values.type == pa.string()
    return is_text and bool(pc.any(pc.match_substring_regex(values, _TIMESTAMP)).as_py())


def _shorten_timestamps(values: pa.ChunkedArray) -> pa.ChunkedArray:
    for pattern, replacement in _TIMESTAMP_REPLACEMENTS if has_timestamps(values) else ():
        values = pc.replace_substring_regex(values, pattern, replacement)
    return values
