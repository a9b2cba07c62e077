"""The monitoring statistics, on arrays."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit, ndtr, ndtri
from sklearn.metrics import log_loss, precision_score, recall_score, roc_auc_score

from logitflow.evaluation.segments import HeldOutPredictions
from logitflow.monitoring.alarms import compute_scheduled_rate
from logitflow.monitoring.baseline import Baseline
from logitflow.monitoring.estimation import estimate_quality
from logitflow.monitoring.served import evaluate_windows
from logitflow.monitoring.shortfalls import ServedCases, compute_auc_tolerance
from logitflow.monitoring.stability import compute_psi
from logitflow.schemas.columns import Column
from logitflow.stats.profile import summarize_distribution

BASELINE = Baseline(0.8, 0.008, 0.407, 0.007, 0.2, 0.04, 0.04)


def draw_cases(daily_aucs, daily_count=200, intercept=0.0, slope=1.0):
    """Return cases with an event rate of 20%, and each day's true AUC."""
    rng = np.random.default_rng(0)
    separations = np.repeat(np.sqrt(2) * ndtri(daily_aucs), daily_count)
    indices = np.arange(len(separations))
    y = 1.0 * (rng.random(len(indices)) < 0.2)
    logits = slope * separations * (rng.normal(size=len(y)) + separations * (y - 0.5))
    predictions = HeldOutPredictions(y, logits + logit(0.2) + intercept, indices)
    days = np.floor(indices / daily_count)
    return ServedCases(predictions, days, 0 * indices, indices >= 0, 0 * y)


@pytest.mark.parametrize(
    ("cases", "expected_alarms"),
    [
        (draw_cases([0.8] * 200), set()),
        (draw_cases([0.79] * 200), set()),
        (draw_cases([0.9] * 20), set()),
        (draw_cases([0.74] * 40), {"auc"}),
        (draw_cases([0.8] * 200 + [0.6] * 5), {"auc"}),
        (draw_cases([0.6] * 100 + [0.8] * 35), set()),
        (draw_cases([0.8] * 40, intercept=-0.5), {"observed_over_expected"}),
        (draw_cases([0.8] * 40, intercept=-0.5, slope=2.5), {"log_loss"}),
    ],
    ids=["steady", "negligible", "better", "lower", "recent", "recovered", "level", "slope"],
)
def test_alarms_name_the_metrics_that_fall_short(cases, expected_alarms):
    assert {alarm.metric for alarm in evaluate_windows(cases, [BASELINE])[2]} == expected_alarms


def test_drop_within_the_error_of_validation_raises_no_alarm():
    assert not evaluate_windows(draw_cases([0.74] * 40), [replace(BASELINE, auc_se=0.04)])[2]


@pytest.mark.statistical
@pytest.mark.parametrize("validation_variance", [1e-3, 1e-4, 1e-7])
def test_sequential_boundary_is_crossed_in_under_a_tenth_of_steady_years(validation_variance):
    rng, nights = np.random.default_rng(0), np.arange(1, 366)
    drops = rng.normal(0, 0.05, (4000, 365)).cumsum(axis=1) / nights
    drops += rng.normal(0, validation_variance**0.5, (4000, 1))
    tolerances = [compute_auc_tolerance(validation_variance, 0.05**2 / n, True) for n in nights]
    assert (drops > tolerances).any(axis=1).mean() < 3 * ndtr(-1.9) < 0.1


def test_scheduled_batches_share_a_yearly_false_alarm_rate():
    assert sum(map(compute_scheduled_rate, range(365))) < 0.04


def test_estimates_equal_the_metrics_of_fractional_labels():
    logits = np.random.default_rng(0).normal(-1, 1.3, 3000)
    estimated, p = estimate_quality(logits, BASELINE, 0.3), expit(logits)
    y, scores = np.repeat([1, 0], len(p)), np.tile(p, 2)
    for interval, metric, predictions in (
        (estimated.auc, roc_auc_score, scores),
        (estimated.log_loss, log_loss, scores),
        (estimated.precision, precision_score, scores > 0.3),
        (estimated.recall, recall_score, scores > 0.3),
    ):
        expected = metric(y, predictions, sample_weight=np.append(p, 1 - p))
        assert interval.low < interval.value == pytest.approx(expected, abs=1e-4)
        assert interval.value < interval.high


def test_constant_probability_below_the_threshold_has_no_precision():
    estimated = estimate_quality(np.full(20, -9.0), BASELINE, 0.5)
    assert (estimated.auc.value, estimated.precision) == (pytest.approx(0.5), None)


def test_psi_of_levels_equals_its_definition():
    old, new = np.array([500, 300, 150, 50]), np.array([300, 300, 200, 200])
    samples = [np.repeat([0, 1, 2, np.nan], counts) for counts in (old, new)]
    column = Column(kind="category", levels=["a", "b", "c"])
    psi = compute_psi(column, summarize_distribution(samples[0], 3), samples[1])
    assert psi == pytest.approx((new - old) @ np.log(new / old) / 1000)


@pytest.mark.parametrize("shift", [0, 0.5, 1])
def test_psi_of_a_number_equals_that_of_its_deciles(shift):
    old, new = np.random.default_rng(0).normal(size=(2, 20_000))
    fractions = np.diff(ndtr(ndtri(np.linspace(0, 1, 11)) - shift))
    expected = (fractions - 0.1) @ np.log(fractions / 0.1)
    psi = compute_psi(Column(), summarize_distribution(old), new + shift)
    assert psi == pytest.approx(expected, rel=0.08, abs=0.005)
