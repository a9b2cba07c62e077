"""From a raw table or typed values to predictions: parse, validate, evaluate."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitflow.data.encoder import encode_columns
from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable, cast_to_text
from logitflow.model.compilation import is_interpreted
from logitflow.scoring.array_scorer import ArrayScorer
from logitflow.scoring.blas import limit_blas_threads
from logitflow.scoring.flags import Flagger, MissingValues, describe_first_error, flag_input_errors
from logitflow.scoring.kernels import rank_contributions
from logitflow.scoring.predictions import (
    REASONS_PER_SIGN,
    FlagCode,
    Flags,
    Predictions,
    remove_contradicted_reasons,
)
from logitflow.scoring.served_model import ServedModel
from logitflow.scoring.typed_input import TypedEncoder
from logitflow.stats.arrays import BoolArray, FloatArray
from logitflow.stats.parallel import map_in_threads

_MIN_REASON_LOGIT = 0.05
_WORK_PER_ELEMENT = 4  # of the design matrix, relative to a pass over an array
# Rows times coefficients. Plain Python scores this many before numba would have loaded.
_MAX_INTERPRETED_ELEMENT_COUNT = 12_000


@dataclass(frozen=True, slots=True)
class EncodedRows:
    """Rows that are ready for the model.

    Attributes:
        values: Shape (row_count, feature_count). A level that training lacked is NaN.
        has_missing_values: False only if no value is NaN.
        unknown_mask: The missing values that are imputed, or None if there are none.
        supplied_mask: The values that the input had, even as a blank.
        errors: The flags of the rows that are not scored.
        unseen_levels: The flags of the levels that training lacked.
        unlisted_masks: By column, the rows whose value counts as its pool or as missing.
        level_texts: As in `Predictions`.
    """

    values: FloatArray
    has_missing_values: bool = False
    unknown_mask: BoolArray | None = None
    supplied_mask: BoolArray | None = None
    errors: Sequence[Flags] = ()
    unseen_levels: Sequence[Flags] = ()
    unlisted_masks: Mapping[str, BoolArray] = field(default_factory=dict)
    level_texts: Mapping[int, pa.Array] = field(default_factory=dict)

    def mask_scored_rows(self) -> BoolArray:
        scored_mask = np.ones(len(self.values), dtype=bool)
        for flags in self.errors:
            scored_mask[flags.row_indices] = False
        return scored_mask


class Scorer:
    """Scores tables with one model. Reuse it, since it precomputes what every table needs."""

    def __init__(self, model: ServedModel) -> None:
        self.model, self._columns = model, model.spec.features
        self._arrays, self._flagger = ArrayScorer(model), Flagger(model)
        features = model.design.features
        self._text_indices = [i for i, f in enumerate(features) if f.is_high_cardinality]
        self.shows_input_texts = bool(self._text_indices)
        self._may_interpret = not model.trees

    def score(self, source: RawTable | EncodedRows) -> Predictions:
        """Return a prediction for each row of `source`."""
        rows = self._encode(source)
        X, unknown_mask, scored_mask = rows.values, rows.unknown_mask, rows.mask_scored_rows()
        estimates = np.empty((3, len(X)))
        reason_features = np.empty((len(X), 2 * REASONS_PER_SIGN), dtype=np.int64)
        reason_contributions = np.empty(reason_features.shape)

        def evaluate_chunk(chunk: slice) -> None:
            values, mask = X[chunk], None if unknown_mask is None else unknown_mask[chunk]
            parts = self.model.decompose_logits(values, mask)
            estimates[:, chunk] = self._arrays.compute_estimates(values, mask, parts)
            _, contributions = self.model.attribute_logits(values, mask, parts)
            if parts.imputation:
                contributions[mask] = 0
            if rows.errors:
                contributions[~scored_mask[chunk]] = 0
            reasons = reason_features[chunk], reason_contributions[chunk]
            rank_contributions(np.ascontiguousarray(contributions.T), _MIN_REASON_LOGIT, *reasons)
            if parts.imputation:
                # Reasons are measured from the mean logit, which is not the base rate's logit.
                indices = chunk.start + parts.imputed_rows
                is_above_base_rate = estimates[0, indices] > self.model.base_rate
                remove_contradicted_reasons(reason_features, indices, is_above_base_rate)

        # A command scores once. A caller that returns is better served by the compiled kernels.
        is_small = len(X) * self.model.design.coefficient_count <= _MAX_INTERPRETED_ELEMENT_COUNT
        interprets = self._may_interpret and is_small and "numba" not in sys.modules
        self._may_interpret = False
        with is_interpreted.set(interprets):
            self._run_in_chunks(evaluate_chunk, X)
            flags = self._list_flags(rows, scored_mask)
        if rows.errors:
            estimates[:, ~scored_mask] = np.nan
        return Predictions(
            values=X,
            scored_mask=scored_mask,
            estimates=estimates,
            reason_features=reason_features,
            reason_contributions=reason_contributions,
            flags=flags,
            level_texts=rows.level_texts,
            is_interpreted=interprets,
        )

    def compute_probabilities(self, source: RawTable | EncodedRows) -> FloatArray:
        """Return shape (row_count, 2), or raise DataError if a row cannot be scored."""
        rows = self._encode(source)
        if rows.errors:
            raise DataError(
                describe_first_error(rows.errors, list(self._columns), len(rows.values))
            )
        return self._arrays.compute_probabilities(rows.values, rows.unknown_mask)

    def explain(self, source: RawTable | EncodedRows) -> FloatArray:
        """Return each row's intercept, contributions, imputed part and any trees' part, or NaN."""
        rows, group_count = self._encode(source), len(self.model.tables)
        parts = np.empty((len(rows.values), group_count + 2 + bool(self.model.trees)))
        parts[:, 0] = self.model.intercept

        def decompose_chunk(chunk: slice) -> None:
            mask = None if rows.unknown_mask is None else rows.unknown_mask[chunk]
            decomposition = self.model.decompose_logits(rows.values[chunk], mask)
            parts[chunk, 1 : group_count + 1] = decomposition.contributions
            parts[chunk, group_count + 1] = decomposition.imputed_means
            if self.model.trees:
                parts[chunk, -1] = decomposition.boosted_logits

        self._run_in_chunks(decompose_chunk, rows.values)
        parts[~rows.mask_scored_rows()] = np.nan
        return parts

    def attribute_features(self, source: RawTable | EncodedRows) -> FloatArray:
        """Return every feature's contribution, of which `score` keeps the largest as reasons."""
        rows = self._encode(source)
        _, contributions = self.model.attribute_logits(rows.values, rows.unknown_mask)
        if rows.unknown_mask is not None and self.model.imputer:
            contributions[rows.unknown_mask] = 0
        return contributions

    def compute_expected_logits(self, values: FloatArray, invalid_mask: BoolArray) -> FloatArray:
        """Return the logit of each probability that `score` gives for parsed `values`, or NaN."""
        rows = self._validate(EncodedRows(values.copy("F")))
        logits = self._arrays.compute_expected_logits(rows.values, rows.unknown_mask)
        return np.where(rows.mask_scored_rows() & ~invalid_mask, logits, np.nan)

    def accept_typed_values(self, values: FloatArray, encoder: TypedEncoder) -> EncodedRows | None:
        """Finish what `encoder` returned, or return None to leave the input to the parser."""
        counts = self._arrays.screen_values(values, encoder.limits)
        if counts is None:
            return EncodedRows(values)
        outside_counts, missing_counts = counts.tolist()
        if any(outside_counts):
            converted = encoder.apply_rules(values, counts[0].nonzero()[0].tolist())
            if converted is None:
                return None
            values = converted
            counts[1] = np.isnan(values).sum(axis=0)  # with the missing codes
            missing_counts = counts[1].tolist()
        if all(missing_counts) and _has_empty_row(values):
            return None
        return EncodedRows(values, True, self._arrays.find_unknown(values, counts))

    def _encode(self, source: RawTable | EncodedRows) -> EncodedRows:
        if isinstance(source, EncodedRows):
            return source
        source = source.blank_unreadable_rows()
        parsed = encode_columns(
            source,
            self._columns,
            self.model.spec,
            fraction_rates=self.model.unit_interval_fractions,
            non_boolean_names=self.model.non_boolean_names,
        )
        names = list(self._columns)
        supplied_mask = np.empty_like(parsed.values, dtype=bool)
        for index, name in enumerate(names):
            supplied_mask[:, index] = source.get_supplied_mask(name)
        rows = EncodedRows(
            parsed.values,
            supplied_mask=supplied_mask,
            errors=list(flag_input_errors(source, parsed, names)),
            unlisted_masks=parsed.unknown_level_masks,
            level_texts={i: _read_texts(source, names[i]) for i in self._text_indices},
        )
        return self._validate(rows)

    def _validate(self, rows: EncodedRows) -> EncodedRows:
        """Find the unseen levels, the empty rows and the values to impute. It modifies `values`."""
        unseen_levels = Flags(
            FlagCode.UNSEEN_LEVEL, *self._arrays.remove_unseen_levels(rows.values)
        )
        missing_mask, scored_mask = np.isnan(rows.values), rows.mask_scored_rows()
        empty_mask = missing_mask.all(axis=1) & scored_mask
        errors = list(rows.errors)
        if empty_mask.any():
            errors.append(Flags(FlagCode.EMPTY_ROW, np.flatnonzero(empty_mask)))
        if errors:
            missing_mask &= (scored_mask & ~empty_mask)[:, None]
        supplied_mask = True if rows.supplied_mask is None else rows.supplied_mask
        unknown_mask = self._arrays.mask_unknown(missing_mask, supplied_mask)
        return replace(
            rows,
            has_missing_values=True,
            unknown_mask=unknown_mask if unknown_mask.any() else None,
            errors=errors,
            unseen_levels=[unseen_levels],
        )

    def _list_flags(self, rows: EncodedRows, scored_mask: BoolArray) -> list[Flags]:
        """Return the flags that occur, in the order of `FlagCode`."""
        flagger, X = self._flagger, rows.values
        flags = [*rows.errors, *rows.unseen_levels]
        flags += flagger.flag_new_levels(X, scored_mask, rows.level_texts)
        missing = MissingValues.from_rows(X, scored_mask) if rows.has_missing_values else None
        if missing:
            flags.append(flagger.flag_key_features(missing))
        counts = self._arrays.screen_values(X, flagger.training_ranges)
        if counts is not None and counts[0].any():
            flags.append(flagger.flag_out_of_range(X, scored_mask, counts[0].nonzero()[0]))
        flags += flagger.flag_unlisted_levels(rows.unlisted_masks)
        if missing:
            flags += flagger.flag_missing_values(missing, rows.unknown_mask, rows.supplied_mask)
        return [occurrences for occurrences in flags if len(occurrences.row_indices)]

    def _run_in_chunks(self, function: Callable[[slice], None], values: FloatArray) -> None:
        chunks = self._arrays.split_rows(len(values))
        if len(chunks) == 1:
            return function(chunks[0])
        with limit_blas_threads():  # they would contend with ours for the cores
            map_in_threads(
                function,
                chunks,
                _WORK_PER_ELEMENT * len(values) * self.model.design.coefficient_count,
            )


def _has_empty_row(values: FloatArray) -> bool:
    row_indices = np.flatnonzero(np.isnan(values[:, 0]))
    return bool(np.isnan(values[row_indices]).all(axis=1).any())


def _read_texts(table: RawTable, name: str) -> pa.Array:
    raw_values = table.find_column(name)
    if raw_values is None:
        return pa.repeat("", len(table.line_numbers))
    return pc.utf8_trim_whitespace(cast_to_text(raw_values).combine_chunks())
