"""Gini, KS, average precision, the precision-recall curve and lift, against SciPy and sklearn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import ks_2samp, somersd
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_curve

from logitflow.evaluation.performance import evaluate_performance
from logitflow.evaluation.ranking import compute_gini
from logitflow.evaluation.segments import HeldOutPredictions
from logitflow.schemas.loading import load_dataset

SPEC = load_dataset("horse-colic").spec


def simulate(row_count, decimals=9, slope=1):
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, 1.3, row_count).round(decimals)
    return 1.0 * (rng.random(row_count) < expit(slope * logits)), logits


def evaluate(y, logits, **weights):
    return evaluate_performance(SPEC, HeldOutPredictions(y, logits, np.arange(len(y)), **weights))


@pytest.mark.parametrize(("decimals", "slope"), [(9, 1), (0, 1), (9, -1)])
def test_metrics_match_references_with_ties_and_reversed_scores(decimals, slope):
    y, logits = simulate(200, decimals, slope)
    performance = evaluate(y, logits)
    ks, average_precision = performance.ranking.ks, performance.ranking.average_precision
    assert ks.value == pytest.approx(ks_2samp(logits[y == 1], logits[y == 0]).statistic)
    assert average_precision.value == pytest.approx(average_precision_score(y, logits))
    assert compute_gini(performance.auc).value == pytest.approx(somersd(y, logits).statistic)
    assert all(0 <= i.low < i.value < i.high <= 1 for i in (ks, average_precision))


def test_weighted_metrics_match_scikit_learn():
    y, logits = simulate(3000)
    weights = np.random.default_rng(1).uniform(0.2, 3, 3000) * np.where(y, 1, 4)
    performance = evaluate(y, logits, design_weight=weights)
    false_positive_rates, recalls, _ = roc_curve(y, logits, sample_weight=weights)
    assert performance.ranking.ks.value == pytest.approx((recalls - false_positive_rates).max())
    assert performance.ranking.average_precision.value == pytest.approx(
        average_precision_score(y, logits, sample_weight=weights)
    )
    precisions, recalls, _ = precision_recall_curve(y, logits, sample_weight=weights)
    curve = performance.precision_recall
    # Between two thresholds the true positives grow, while the false ones are those of the next.
    indices = np.searchsorted(recalls[::-1], curve.x)
    false_positives = recalls[::-1][indices] * (1 / precisions[::-1][indices] - 1)
    assert_allclose(curve.y, curve.x / (curve.x + false_positives))


def test_lift_is_each_deciles_event_rate_over_the_base_rate():
    y, logits = simulate(200)
    counts = np.tile([1.0, 4.0], 100)
    order = np.argsort(-logits)
    rates = np.repeat(y[order], counts[order].astype(int)).reshape(10, -1).mean(axis=1)
    lifts = evaluate(y, logits, frequency_weight=counts).ranking.lifts
    assert_allclose(lifts, rates / rates.mean())


def test_constant_scores_have_no_lift():
    y, logits = simulate(200)
    ranking = evaluate(y, 0 * logits).ranking
    assert_allclose(ranking.lifts, 1)
    assert (ranking.ks.value, ranking.average_precision.value) == pytest.approx((0, y.mean()))
