"""What interpretability costs: the served model against gradient-boosted trees."""

import sys
from itertools import product

import numpy as np

from logitflow.data.training_data import TrainingData
from logitflow.evaluation.boosted_trees import (
    FOLD_COUNT,
    MAX_COLUMNS_PER_TREE,
    BinnedTable,
    predict_with_trees,
)
from logitflow.evaluation.cross_validation import FoldResult, Trainers, refit_method
from logitflow.evaluation.differences import estimate_loss_difference
from logitflow.evaluation.metrics import ChallengerComparison, compute_weighted_auc
from logitflow.evaluation.splits import SplitPlan
from logitflow.model.time_effect import TimeBins
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.binary import compute_log_losses
from logitflow.stats.parallel import map_in_threads

# The sample is a tenth of the rows, within these limits.
_MIN_SAMPLE_ROW_COUNT, _MIN_WIDE_SAMPLE_ROW_COUNT = 40_000, 5_000
_MAX_SAMPLE_ELEMENT_COUNT = 4_000_000
_MAX_SAMPLED_FRACTION = 0.8  # a larger sample would not pay for refitting the served model
# A fit costs about a microsecond for each row and column, plus 10 for each row.
_ELEMENT_BUDGET, _ROW_OVERHEAD = 1_500_000, 10


def compare_with_trees(
    data: TrainingData,
    plan: SplitPlan,
    served_method: str,
    served_folds: list[FoldResult],
    trainers: Trainers,
) -> ChallengerComparison:
    """Fit the trees to as many of the splits as a fixed amount of work allows."""
    sampled_plan = plan.subsample(data.outcome, _choose_row_count(*data.values.shape))
    row_indices = np.flatnonzero(sampled_plan.row_mask)
    column_count = min(data.values.shape[1], MAX_COLUMNS_PER_TREE)
    fit_element_count = len(sampled_plan.splits[0].train_indices) * (column_count + _ROW_OVERHEAD)
    fit_count = max(_ELEMENT_BUDGET // fit_element_count, 1)
    splits = sampled_plan.splits[: max(fit_count // 2, 1)]
    ensemble_size = min(fit_count // len(splits), FOLD_COUNT)
    folds = served_folds[: len(splits)]
    if sampled_plan is not plan:
        folds = refit_method(data, sampled_plan, served_method, trainers, slice(len(splits)))
    table = _build_table(data, row_indices)

    def predict_split(job: tuple[int, int]) -> FloatArray:
        split, fold_index = splits[job[0]], job[1]
        train_indices, test_indices = (
            np.flatnonzero(mask[row_indices]) for mask in (split.train_mask, split.test_mask)
        )
        seed = data.spec.training.seed + job[0]
        return predict_with_trees(table, train_indices, test_indices, fold_index, seed)

    jobs = list(product(range(len(splits)), range(ensemble_size)))
    predictions = map_in_threads(predict_split, jobs, sys.maxsize)
    tree_logits = [
        np.mean(predictions[start : start + ensemble_size], axis=0)
        for start in range(0, len(jobs), ensemble_size)
    ]
    test_indices = [fold.test_indices for fold in folds]
    served_logits = [fold.test_logits for fold in folds]
    log_loss, auc = _measure_logits(data, test_indices, tree_logits)
    served_log_loss, served_auc = _measure_logits(data, test_indices, served_logits)
    difference = estimate_loss_difference(data, test_indices, served_logits, tree_logits)
    return ChallengerComparison(
        row_count=round(len(row_indices) * data.row_accounting.row_count / len(data.outcome)),
        split_count=len(splits),
        log_loss=log_loss,
        auc=auc,
        served_log_loss=served_log_loss,
        served_auc=served_auc,
        log_loss_difference=difference,
    )


def _choose_row_count(row_count: int, feature_count: int) -> int:
    max_row_count = max(_MAX_SAMPLE_ELEMENT_COUNT // feature_count, _MIN_WIDE_SAMPLE_ROW_COUNT)
    sample_size = min(max(row_count // 10, _MIN_SAMPLE_ROW_COUNT), max_row_count)
    return sample_size if sample_size < _MAX_SAMPLED_FRACTION * row_count else row_count


def _build_table(data: TrainingData, row_indices: IntArray) -> BinnedTable:
    """The trees get the time as the served model does: in the bins of its time effect."""
    y, weights = data.outcome[row_indices], data.get_weights(row_indices)
    columns = [values[row_indices] for values in data.values.T]
    category_mask = [column.kind == "category" for column in data.spec.features.values()]
    if data.timeline:
        times = data.timeline.times[row_indices]
        if bins := TimeBins.from_times(times, y, weights):
            columns.append(bins.assign_bins(times))
            category_mask.append(False)
    return BinnedTable.from_columns(columns, category_mask, y, weights, data.groups[row_indices])


def _measure_logits(
    data: TrainingData, test_indices: list[IntArray], test_logits: list[FloatArray]
) -> tuple[float, float]:
    """Return the mean log loss and the mean AUC of the splits."""
    metrics = []
    for row_indices, logits in zip(test_indices, test_logits, strict=True):
        y, weights = data.outcome[row_indices], data.get_weights(row_indices)
        loss = np.average(compute_log_losses(y, logits), weights=weights)
        metrics.append((loss, compute_weighted_auc(y, logits, weights)))
    log_loss, auc = np.mean(metrics, axis=0).tolist()
    return log_loss, auc
