"""The logistic link, and metrics of binary labels. `y` holds 0 and 1, with shape (row_count,).

`sigmoid` and `logit` are not SciPy's, because importing `scipy.special` would slow `predict`.
"""

from typing import Any

import numpy as np

from logitflow.stats.arrays import FloatArray

Z_95 = 1.959963984540054  # the half-width of a 95% interval, in standard errors


def sigmoid(logits: FloatArray) -> FloatArray:
    """Return 1 / (1 + exp(−logits)), without overflow."""
    exponentials = np.exp(-np.abs(logits))
    return np.where(logits >= 0, 1.0, exponentials) / (1 + exponentials)


def logit(probability: Any) -> Any:
    """Return log(p / (1 − p)) of a scalar or an array."""
    return np.log(probability) - np.log1p(-probability)


def compute_log_losses(y: FloatArray, logits: FloatArray) -> FloatArray:
    """Return each row's negative log-likelihood. It is finite for any finite logit."""
    negative_margins = (1 - 2 * y) * logits
    return np.maximum(negative_margins, 0) + np.log1p(np.exp(-np.abs(negative_margins)))


def compute_auc(y: FloatArray, scores: FloatArray) -> float:
    """Return the area under the ROC curve, with ties counting half. It is 0.5 for one class."""
    positives, negatives = np.sort(scores[y == 1]), np.sort(scores[y == 0])
    if not len(positives) or not len(negatives):
        return 0.5
    lower_counts = np.searchsorted(negatives, positives, "left")
    lower_or_equal_counts = np.searchsorted(negatives, positives, "right")
    pair_count = len(positives) * len(negatives)
    return float((lower_counts + lower_or_equal_counts).sum() / (2 * pair_count))


def count_minority_class(y: FloatArray) -> int:
    positive_count = int(y.sum())
    return min(positive_count, len(y) - positive_count)
