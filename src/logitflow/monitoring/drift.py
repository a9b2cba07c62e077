"""Comparing a batch of recent rows with a model's training data and validation metrics."""

import math
from dataclasses import asdict, dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from logitflow.data.design_weights import compute_relative_weights, draw_equal_weight_sample
from logitflow.data.encoder import MISSING_WEIGHT
from logitflow.data.frequencies import ExpandedRows, count_cases, expand_frequencies
from logitflow.data.parsed_rows import ParsedRows, parse_rows
from logitflow.data.subgroups import partition_rows
from logitflow.data.weight_column import add_weights
from logitflow.errors import DataError
from logitflow.evaluation.performance import Performance, evaluate_performance
from logitflow.evaluation.segments import HeldOutPredictions, Segment
from logitflow.evaluation.shifts import Shift, compute_feature_shifts
from logitflow.evaluation.subgroups import Subgroup, evaluate_subgroups
from logitflow.io.raw_table import RawTable
from logitflow.monitoring.alarms import (
    FALSE_ALARM_RATE,
    MIN_ROW_COUNT,
    AlarmKind,
    ShiftCheck,
    ShiftResult,
    evaluate_alarms,
)
from logitflow.monitoring.influence import compute_drift_influence
from logitflow.monitoring.label_checks import (
    ExclusionCounts,
    compute_auc_shift,
    compute_event_rate_shift,
    select_evaluation_rows,
)
from logitflow.monitoring.messages import (
    describe_shift,
    format_reason,
    get_check_label,
)
from logitflow.monitoring.stability import compute_psi
from logitflow.monitoring.training_overlap import find_training_rows
from logitflow.schemas.columns import Column, LearnedColumn
from logitflow.scoring.scorer import Scorer
from logitflow.scoring.served_model import ServedModel
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray
from logitflow.stats.binary import sigmoid
from logitflow.stats.clustering import compute_mean_group_size
from logitflow.stats.parallel import map_in_threads
from logitflow.stats.weighting import take_weight
from logitflow.store.serialization import encode_record
from logitflow.store.version import Version
from logitflow.text import format_count, format_list, sanitize_line

_SUBGROUP_ERROR_FRACTION = 0.2  # of the false alarm rate; the other checks use well under all of it
_MIN_EXPECTED_NEW_LEVEL_COUNT = 10
_QUANTILE_LEVELS = np.linspace(0.05, 0.95, 19)


@dataclass(frozen=True, repr=False)
class Drift:
    """The result of monitoring one batch."""

    version: str
    cases: int
    alarm: bool
    alarm_kinds: frozenset[AlarmKind]  # empty if only a subgroup raises the alarm
    reason: str
    # One row for each feature, and for each check of the predictions and labels: column, alarm,
    # change, size, p_value, missing_before, missing_now, unusable, moves_risks, psi.
    columns: pd.DataFrame
    # These three describe the evaluation rows, if there are enough.
    outcomes: Segment | None
    performance: Performance | None
    subgroups: list[Subgroup]
    untested: ExclusionCounts
    training_quantiles: FloatArray  # the probability at every fifth percentile
    batch_quantiles: FloatArray
    mean_risk: float | None  # None if no row can be scored
    tested: tuple[str, ...]  # "features" and "outcomes", if there were enough unseen rows for them
    is_conclusive: bool  # False if nothing was tested, or if there are labels and they were not
    false_alarm_rate: float
    scored_count: int
    # Of the scored rows or, if they have design weights, of a resample with equal weights.
    logits: FloatArray
    frequency_weight: FloatArray | None

    def __repr__(self) -> str:
        return f"<logitflow drift {self.version}: {self.reason}>"

    def _repr_html_(self) -> str:
        table = self.columns.to_html(index=False, na_rep="", float_format="{:.3g}".format)
        # Jupyter's MathJax would typeset a name between dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<strong>{escape(self.reason)}</strong>{table}</div>"
        )

    def summary(self) -> dict[str, Any]:
        """Return the JSON-serializable fields that `monitor --json` prints."""
        columns = self.columns.astype(object).where(self.columns.notna(), None)
        return {
            "version": self.version,
            "cases": self.cases,
            "conclusive": self.is_conclusive,
            "alarm": self.alarm,
            "reason": self.reason,
            "mean_risk": self.mean_risk,
            "columns": columns.to_dict("records"),
            "outcomes": self.outcomes and encode_record(self.outcomes),
            "performance": self.performance and encode_record(self.performance),
            "subgroups": list(map(encode_record, self.subgroups)),
            "untested": asdict(self.untested),
        }


@dataclass(frozen=True)
class _ScoredBatch:
    """A batch with each row repeated by its frequency. The arrays have one entry for each row."""

    parsed: ParsedRows
    rows: ExpandedRows
    values: FloatArray
    logits: FloatArray  # NaN for a row that cannot be scored
    is_rejected: BoolArray  # has an invalid feature value
    is_training_row: BoolArray | None  # None if unknown
    design_weight: FloatArray | None  # None if the batch has no weights, or equal ones

    def select_population_rows(self, indices: IntArray) -> IntArray:
        """Return `indices` or, if the rows have weights, a resample with equal weights."""
        if self.design_weight is None:
            return indices
        return indices[draw_equal_weight_sample(self.design_weight[indices])]


def check_drift(
    model: ServedModel,
    raw_tables: list[RawTable],
    version: Version | None = None,
    false_alarm_rate: float = FALSE_ALARM_RATE,
) -> Drift:
    """Test a batch for drift, and evaluate `model` on its labeled rows.

    The stored `version` identifies the training rows, which are excluded.
    """
    batch = _score_batch(model, raw_tables, version)
    parsed, rows, weights = batch.parsed, batch.rows, batch.rows.frequency_weight
    case_count = count_cases(np.ones(len(batch.logits)), weights)
    is_scored = ~np.isnan(batch.logits)
    checks = _build_distribution_checks(model, batch)

    evaluation_indices, exclusions = select_evaluation_rows(
        parsed, rows, is_scored, batch.is_training_row, model.unlabeled_fraction
    )
    predictions = HeldOutPredictions(
        parsed.outcome[rows.row_indices], batch.logits, rows.groups, weights, batch.design_weight
    )
    sample = predictions.take(evaluation_indices)
    outcomes, performance, subgroups = None, None, []
    if len(evaluation_indices) >= MIN_ROW_COUNT:
        outcomes = Segment.from_predictions("", sample)
        rate_shift = compute_event_rate_shift(model, sample, exclusions.waiting)
        checks.append(ShiftCheck(AlarmKind.EVENT_RATE, [rate_shift]))
    if sample.has_both_classes:
        performance = evaluate_performance(model.spec, sample)
        partitions = partition_rows(parsed, rows)
        significance_level = _SUBGROUP_ERROR_FRACTION * false_alarm_rate
        subgroups = evaluate_subgroups(
            model, partitions, evaluation_indices, sample, significance_level
        )
        checks.append(ShiftCheck(AlarmKind.AUC, [compute_auc_shift(model, sample)]))

    results = evaluate_alarms(checks, case_count, false_alarm_rate)
    alarm_kinds = frozenset(result.check.kind for result in results if result.is_alarm)
    has_alarm = bool(alarm_kinds) or _has_new_subgroup_failure(subgroups, version)
    has_tested_features = case_count - (exclusions.trained_on or 0) >= MIN_ROW_COUNT
    has_untested_labels = not outcomes and exclusions.labeled_count >= MIN_ROW_COUNT
    is_conclusive = has_alarm or (has_tested_features and not has_untested_labels)
    reason = format_reason(
        results,
        has_alarm=has_alarm,
        is_conclusive=is_conclusive,
        has_tested_features=has_tested_features,
        row_count=case_count,
        rejected_count=count_cases(batch.is_rejected, weights),
        spec=model.spec,
        performance=performance,
        subgroups=subgroups,
        exclusions=exclusions,
    )
    mean_risk, probabilities = None, np.array([np.nan])
    population_indices: IntArray = np.flatnonzero(is_scored)
    if is_scored.any():
        population_indices = batch.select_population_rows(population_indices)
        scored_weights = take_weight(predictions.sample_weight, is_scored)
        mean_risk = float(np.average(sigmoid(batch.logits[is_scored]), weights=scored_weights))
        probabilities = sigmoid(batch.logits[population_indices])
    return Drift(
        version=model.version,
        cases=case_count,
        alarm=has_alarm,
        alarm_kinds=alarm_kinds,
        reason=reason,
        columns=pd.DataFrame(list(map(_build_table_row, results))),
        outcomes=outcomes,
        performance=performance,
        subgroups=subgroups,
        untested=exclusions,
        training_quantiles=sigmoid(model.logit_distribution.compute_quantiles(_QUANTILE_LEVELS)),
        batch_quantiles=np.quantile(probabilities, _QUANTILE_LEVELS),
        mean_risk=mean_risk,
        tested=("features",) * has_tested_features + ("outcomes",) * bool(outcomes),
        is_conclusive=is_conclusive,
        false_alarm_rate=false_alarm_rate,
        scored_count=count_cases(is_scored, weights),
        logits=batch.logits[population_indices],
        frequency_weight=take_weight(weights, population_indices),
    )


def _score_batch(
    model: ServedModel, raw_tables: list[RawTable], version: Version | None
) -> _ScoredBatch:
    spec = model.spec
    for raw_table in raw_tables:
        raw_table.require_columns(spec.features)
    parsed = parse_rows(
        raw_tables,
        spec,
        fraction_rates=model.unit_interval_fractions,
        non_boolean_names=model.non_boolean_names,
    )
    parsed = _add_batch_weights(parsed)
    rows = expand_frequencies(parsed, np.arange(len(parsed.outcome)))
    row_indices = rows.row_indices
    if not len(row_indices):
        raise DataError(f"{format_list(table.name for table in raw_tables)} holds no cases.")
    values = parsed.values[row_indices] if spec.count else parsed.values
    errors = parsed.validation_errors
    is_rejected = np.isin(row_indices, errors["row"][errors["column"] != spec.target.column])
    design_weight = None
    if parsed.weights is not None:
        weights = parsed.weights[row_indices]  # a row with an invalid one is rejected
        design_weight = compute_relative_weights(np.nan_to_num(weights, nan=np.nanmedian(weights)))
    is_training_row = None
    if version and np.isfinite(parsed.outcome).any():
        is_training_row = find_training_rows(version, parsed)
    return _ScoredBatch(
        parsed=parsed,
        rows=rows,
        values=values,
        logits=Scorer(model).compute_expected_logits(values, is_rejected),
        is_rejected=is_rejected,
        is_training_row=None if is_training_row is None else is_training_row[row_indices],
        design_weight=design_weight,
    )


def _add_batch_weights(parsed: ParsedRows) -> ParsedRows:
    """Parse the weights. A batch without any is taken to be a sample with equal weights."""
    weighted, spec = add_weights(parsed), parsed.spec
    if weighted.weights is None:
        return parsed
    errors = weighted.validation_errors
    errors = errors[errors["column"] == spec.weight]
    if np.isnan(weighted.weights).all() and (errors["rule"] == MISSING_WEIGHT).all():
        return parsed
    if len(errors) > spec.max_bad_rows * len(parsed.outcome) or np.isnan(weighted.weights).all():
        file_name, line, problem = errors[["file", "line", "problem"]].iloc[0]
        raise DataError(
            f"{file_name}, line {line}, {sanitize_line(spec.weight)}: {problem}. The batch has "
            f"{format_count(len(errors), 'invalid weight')}. Correct them, or set max_bad_rows."
        )
    return weighted


def _build_distribution_checks(model: ServedModel, batch: _ScoredBatch) -> list[ShiftCheck]:
    """Compare the features and predictions with their training distributions; count errors."""
    spec, parsed = model.spec, batch.parsed
    if parsed.group_hashes.any() or (spec.count and parsed.has_column(spec.count)):
        group_size = compute_mean_group_size(batch.rows.groups)
    else:  # without the group column, assume the group size of the training data
        group_size = min(model.logit_distribution.mean_group_size, len(batch.values))

    # In a cumulative export, the training rows would dilute the drift of the new rows.
    selection: BoolArray | IntArray | slice = slice(None)
    is_training_row = batch.is_training_row
    if (
        is_training_row is not None
        and is_training_row.any()
        and (~is_training_row).sum() >= MIN_ROW_COUNT
    ):
        selection = ~is_training_row
    rejected_fraction = float(batch.is_rejected[selection].mean())
    if batch.design_weight is not None:
        selection = batch.select_population_rows(np.arange(len(batch.values))[selection])
    values, logits = batch.values[selection], batch.logits[selection]
    columns = dict(zip(spec.features, values.T, strict=True))
    invalid_counts = parsed.validation_errors["column"].value_counts().to_dict()
    influences = compute_drift_influence(model, values)

    def build_feature_check(item: tuple[str, Column]) -> ShiftCheck:
        name, column = item
        baseline = model.profiles[name].distribution
        return ShiftCheck(
            AlarmKind.FEATURE_DRIFT,
            compute_feature_shifts(column, baseline, columns[name], group_size),
            name,
            invalid_counts.get(name, 0),
            influences[name],
            compute_psi(column, baseline, columns[name]),
        )

    checks = list(map_in_threads(build_feature_check, list(spec.features.items()), values.size))
    logits = logits[~np.isnan(logits)]
    if len(logits) and not _is_in_sample(model, columns):
        location_shifts = compute_feature_shifts(
            Column(), model.logit_distribution, logits, group_size
        )[1:2]
        checks.append(ShiftCheck(AlarmKind.PREDICTION_DRIFT, location_shifts))
    if batch.is_rejected.any():
        shift = Shift("refused", 0.0, rejected_fraction, 0.0)
        checks.append(ShiftCheck(AlarmKind.REJECTED_ROWS, [shift]))
    if spec.target.column in invalid_counts:
        shift = Shift("unknown", 0.0, invalid_counts[spec.target.column] / len(parsed.outcome), 0.0)
        checks.append(ShiftCheck(AlarmKind.UNKNOWN_LABELS, [shift], spec.target.column))
    return checks


def _is_in_sample(model: ServedModel, columns: dict[str, FloatArray]) -> bool:
    """Return True if most rows are training rows, as shown by too few new levels.

    Random effects fit such rows' own labels, so their logits are not those of later rows.
    """
    expected_count, new_count = 0.0, 0
    for name, column in model.spec.features.items():
        if isinstance(column, LearnedColumn) and model.importance[name]:
            learned, values = column.learned, columns[name]
            expected_count += learned.expected_new_fraction * int(np.isfinite(values).sum())
            new_count += int((values == learned.new_level_index).sum())
    return expected_count >= _MIN_EXPECTED_NEW_LEVEL_COUNT and new_count < expected_count / 2


def _has_new_subgroup_failure(subgroups: list[Subgroup], version: Version | None) -> bool:
    """Return True if a subgroup fails in a way that the version's own report does not show."""
    failures = _collect_failures(subgroups)
    if failures and version:
        failures -= _collect_failures(version.metrics.subgroups)
    return bool(failures)


def _collect_failures(subgroups: list[Subgroup]) -> set[tuple[str, str, str]]:
    return {
        (subgroup.column, level.name, level.miscalibration)
        for subgroup in subgroups
        for level in subgroup.levels
        if level.miscalibration
    }


def _build_table_row(result: ShiftResult) -> dict[str, Any]:
    first_shift = result.check.shifts[0]
    is_missing_test = first_shift.aspect == "missing"
    return {
        "column": get_check_label(result.check),
        "alarm": result.is_alarm,
        "change": describe_shift(result),
        "size": result.shift.size,
        "p_value": result.p_value,
        "missing_before": first_shift.before if is_missing_test else math.nan,
        "missing_now": first_shift.after if is_missing_test else math.nan,
        "unusable": result.check.invalid_count,
        "moves_risks": result.check.influence,
        "psi": result.check.psi,
    }
