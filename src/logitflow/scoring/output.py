"""Formatting predictions as the tables that users get."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.internals import create_dataframe_from_blocks

from logitflow.io.raw_table import RawTable
from logitflow.io.read_options import RENAMED_INPUT_PREFIX
from logitflow.io.writers.xlsx import TEXT_FIELD_METADATA
from logitflow.model.compilation import is_interpreted
from logitflow.scoring.notes import NoteFormatter
from logitflow.scoring.predictions import Predictions
from logitflow.scoring.reasons import ReasonFormatter
from logitflow.scoring.served_model import BAND_NAMES, ServedModel
from logitflow.scoring.texts import Texts
from logitflow.stats.parallel import split_into_chunks
from logitflow.text import normalize_label

_BAND_NAMES = Texts.from_strings(BAND_NAMES)
_ROWS_PER_CHUNK = 2**17
_TEXT_DTYPE = pd.api.types.pandas_dtype("str")
_ESTIMATE_POSITIONS, _TEXT_POSITIONS = np.arange(3), np.arange(3, 7)[:, None]


class PredictionFormatter:
    """Formats one model's predictions. Reuse it, since it precomputes the fixed texts."""

    def __init__(self, model: ServedModel) -> None:
        self._model, self._version = model, Texts.from_strings([model.version])
        self._notes, self._reasons = NoteFormatter(model), ReasonFormatter(model)
        event_names = ("_".join(name.split()) for name in model.spec.target.event)
        probability_name = "probability_" + "_or_".join(event_names)
        self._names = [probability_name, "low", "high", "band", "reasons", "notes", "version"]
        self._column_index = pd.Index(self._names)

    def format_records(self, predictions: Predictions) -> list[dict[str, Any]]:
        """Return the API's objects, in which `reasons`, `notes` and `flags` are lists."""
        probabilities, row_count = predictions.probabilities, len(predictions)
        with is_interpreted.set(predictions.is_interpreted):
            columns = (
                *predictions.estimates.tolist(),
                map(BAND_NAMES.__getitem__, self._model.assign_bands(probabilities).tolist()),
                self._reasons.format_lists(predictions),
                self._notes.format_lists(predictions.flags, row_count),
                self._notes.encode_flags(predictions.flags, row_count),
            )
        records = [
            {
                "probability": probability,
                "low": low,
                "high": high,
                "band": band,
                "reasons": reasons,
                "notes": notes,
                "flags": flags,
            }
            for probability, low, high, band, reasons, notes, flags in zip(*columns, strict=True)
        ]
        for index in np.flatnonzero(~predictions.scored_mask).tolist():
            records[index] |= dict.fromkeys(["probability", "low", "high", "band"])
        return records

    def format_flat(self, predictions: Predictions) -> pa.Table:
        """Return the columns that `predict` adds, in which `reasons` and `notes` are text."""
        null_mask = ~predictions.scored_mask if predictions.unscored_count else None
        numbers = [pa.array(values, mask=null_mask) for values in predictions.estimates]
        texts = [_narrow_offsets(values) for values in self._format_texts(predictions)]
        return pa.table([*numbers, *texts], self._names)

    def format_frame(self, predictions: Predictions, index: pd.Index | None) -> pd.DataFrame:
        """Return those columns as a frame. Its constructor would take longer than scoring a row."""
        blocks: list[Any] = [(predictions.estimates, _ESTIMATE_POSITIONS)]
        for texts, position in zip(self._format_texts(predictions), _TEXT_POSITIONS, strict=True):
            blocks.append((pd.arrays.ArrowStringArray(texts, dtype=_TEXT_DTYPE), position))
        index = pd.RangeIndex(len(predictions)) if index is None else index.view()
        return create_dataframe_from_blocks(blocks, index, self._column_index.view())

    def _format_texts(self, predictions: Predictions) -> list[pa.Array]:
        """Return `band`, `reasons`, `notes` and `version`."""
        row_count = len(predictions)
        row_ends = np.arange(1, row_count + 1)
        with is_interpreted.set(predictions.is_interpreted):
            columns = [
                _BAND_NAMES.join_tokens(
                    self._model.assign_bands(predictions.probabilities), row_ends
                ),
                self._reasons.format_texts(predictions),
                self._notes.format_texts(predictions.flags, row_count),
                self._version.join_tokens(np.zeros(row_count, np.int64), row_ends),
            ]
        arrays = [texts.to_arrow() for texts in columns]
        if predictions.unscored_count:
            arrays[0] = pc.if_else(predictions.scored_mask, arrays[0], None)
        return arrays


def _narrow_offsets(texts: pa.Array) -> pa.ChunkedArray:
    """Convert from `large_string` to `string`, in chunks that are far below its limit of 2 GiB."""
    chunks = split_into_chunks(len(texts), _ROWS_PER_CHUNK)
    parts = [pa.concat_arrays([texts[rows]]) for rows in chunks] if len(chunks) > 1 else [texts]
    return pa.chunked_array([part.cast(pa.string()) for part in parts])


def append_predictions(table: RawTable, predictions: pa.Table) -> pa.Table:
    """Return the input's columns and then the predictions'. A clashing name gains `input_`."""
    reserved_names = set(map(normalize_label, predictions.column_names))
    fields: dict[str, pa.Field] = {}
    for header, values in table.columns.items():
        name = header
        while normalize_label(name) in reserved_names or name in fields:
            name = RENAMED_INPUT_PREFIX + name
        metadata = TEXT_FIELD_METADATA if header in table.text_headers else None
        fields[name] = pa.field(name, values.type, metadata=metadata)
    schema = pa.schema([*fields.values(), *predictions.schema])
    return pa.table([*table.columns.values(), *predictions.columns], schema=schema)
