"""How the held-out loss depends on the number of features, under `max_features`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from logitflow.data.training_data import TrainingData
from logitflow.evaluation.cross_validation import FoldResult
from logitflow.model.additive_model import AdditiveModel
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.binary import compute_log_losses


@dataclass(frozen=True)
class SelectionCurve:
    """The result of selecting features on each split's training rows.

    Attributes:
        feature_counts: In descending order.
        log_losses: For each count, the mean over the splits' test rows.
        selection_counts: By feature name, the number of splits whose model has it.
    """

    feature_counts: IntArray
    log_losses: FloatArray
    selection_counts: Counter[str]


def compute_selection_curve(data: TrainingData, folds: Sequence[FoldResult]) -> SelectionCurve:
    def compute_log_loss(model: AdditiveModel, row_indices: IntArray) -> float:
        logits = model.compute_logits(data.values, row_indices)
        losses = compute_log_losses(data.outcome[row_indices], logits)
        return float(np.average(losses, weights=data.get_weights(row_indices)))

    log_losses = [
        [compute_log_loss(model, fold.test_indices) for model in fold.model.selection_path]
        for fold in folds
    ]
    feature_counts = [model.used_feature_mask.sum() for model in folds[0].model.selection_path]
    selection_counts = Counter(name for fold in folds for name in fold.model.used_feature_names)
    return SelectionCurve(np.array(feature_counts), np.mean(log_losses, axis=0), selection_counts)
