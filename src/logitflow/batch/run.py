"""What identifies a scoring run, and the scoring of one chunk in it."""

import re
import uuid
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from logitflow.batch.log_entries import build_log_entries
from logitflow.data.linkage.fingerprints import MISSING_ID
from logitflow.errors import DataError
from logitflow.io.destinations.base import RUN_ID_COLUMN
from logitflow.io.raw_table import RawTable
from logitflow.schemas.spec import Spec
from logitflow.scoring.output import PredictionFormatter, append_predictions
from logitflow.scoring.predictions import FlagCode
from logitflow.scoring.scorer import Scorer
from logitflow.scoring.served_model import ServedModel
from logitflow.store.prediction_log import LogEntries
from logitflow.text import quote_text

_RUN_ID_PATTERN = re.compile(r"(?!requests-)[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


@dataclass(frozen=True)
class RunStamp:
    run_id: str = field(default_factory=lambda: str(uuid.uuid7()))
    scored_at: datetime = field(default_factory=lambda: datetime.now(UTC))

    def __post_init__(self) -> None:
        if not _RUN_ID_PATTERN.fullmatch(self.run_id):
            raise DataError(
                "run_id must be up to 64 letters, digits, - and _, and must not start with "
                f'"requests-"; got {quote_text(self.run_id)}.'
            )

    def append_columns(self, predictions: pa.Table) -> pa.Table:
        time = pa.scalar(self.scored_at, pa.timestamp("us", "UTC"))
        predictions = predictions.append_column("scored_at", pa.repeat(time, len(predictions)))
        return predictions.append_column(RUN_ID_COLUMN, pa.repeat(self.run_id, len(predictions)))


@dataclass
class BatchSummary:
    row_count: int = 0
    unscored_count: int = 0
    unidentified_count: int = 0  # of the rows without an `id`
    out_of_range_count: int = 0  # of the rows with a value outside the training range
    first_unscored: str = ""  # that row's source and line
    warnings: list[str] = field(default_factory=list)  # of the readers

    def add(self, later: BatchSummary) -> None:
        self.row_count += later.row_count
        self.unscored_count += later.unscored_count
        self.unidentified_count += later.unidentified_count
        self.out_of_range_count += later.out_of_range_count
        self.first_unscored = self.first_unscored or later.first_unscored
        self.warnings += later.warnings


@dataclass
class ScoredRows:
    """Consecutive rows: as `tables`, or as the part that a worker wrote."""

    tables: list[pa.Table]
    entries: list[LogEntries]
    summary: BatchSummary
    part_name: str = ""


class ChunkScorer:
    """Scores chunks into the rows of `score`. `spec` has the `id` and `time` to read."""

    def __init__(self, model: ServedModel, spec: Spec, stamp: RunStamp) -> None:
        self._scorer, self._formatter = Scorer(model), PredictionFormatter(model)
        self._spec, self._stamp = spec, stamp

    def __call__(self, chunk: RawTable) -> ScoredRows:
        spec = self._spec
        chunk.require_columns([*spec.id, *self._scorer.model.spec.features])
        for name in spec.id:
            chunk.check_column_type(name)
        chunk = chunk.blank_unreadable_rows()  # whose ids cannot be trusted
        predictions = self._scorer.score(chunk)
        id_table = replace(chunk, columns={name: chunk.find_column(name) for name in spec.id})
        added_columns = self._stamp.append_columns(self._formatter.format_flat(predictions))
        probabilities = predictions.probabilities.copy()  # so that the other estimates are freed
        entries = build_log_entries(chunk, spec, probabilities, self._stamp.scored_at)
        unscored_lines = chunk.line_numbers[~predictions.scored_mask]
        summary = BatchSummary(
            row_count=len(predictions),
            unscored_count=len(unscored_lines),
            unidentified_count=int(np.count_nonzero(entries.id_hashes == MISSING_ID)),
            out_of_range_count=predictions.count_flagged_rows(FlagCode.OUT_OF_RANGE),
            warnings=list(chunk.warnings),
        )
        if len(unscored_lines):
            note = added_columns["notes"][int(predictions.scored_mask.argmin())].as_py()
            summary.first_unscored = f"{chunk.name}, line {unscored_lines[0]}, {note}"
        table = append_predictions(id_table, added_columns)
        return ScoredRows([table], [entries], summary)
