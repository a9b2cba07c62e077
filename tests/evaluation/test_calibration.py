import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit

from logitflow.evaluation.metrics import Interval
from logitflow.evaluation.performance import evaluate_performance
from logitflow.evaluation.segments import HeldOutPredictions
from logitflow.report.calibration_verdict import assess_calibration
from logitflow.report.number_formats import format_estimate
from logitflow.schemas.loading import load_dataset

SPEC = load_dataset("horse-colic").spec


def simulate_performance(row_count, seed, true_logit=lambda logits: logits, center=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(center, 1.3, row_count)
    y = (rng.random(row_count) < expit(true_logit(logits))).astype(float)
    return (
        evaluate_performance(SPEC, HeldOutPredictions(y, logits, np.arange(row_count))),
        y,
        logits,
    )


def test_smooth_curve_follows_lowess_where_slope_and_intercept_are_ideal():
    performance, y, logits = simulate_performance(
        40_000, 0, lambda s: 1.05 * s + 0.45 * (s**2 - 1.1)
    )
    curve = performance.smooth_calibration
    interior = slice(15, -15)
    lowess = sm.nonparametric.lowess(y, expit(logits), 0.1, 0, xvals=curve.x[interior])
    assert curve.y[interior] == pytest.approx(lowess, abs=0.025)
    assert assess_calibration(performance).kind == "off"


@pytest.mark.statistical
@pytest.mark.parametrize(("row_count", "center"), [(300, 0), (3000, -3.5)])
def test_true_probabilities_are_seldom_called_miscalibrated(row_count, center):
    verdicts = [
        assess_calibration(simulate_performance(row_count, n, center=center)[0]) for n in range(60)
    ]
    # Of 60 tries at 5%, more than 8 has a chance of 0.3%.
    assert sum(verdict.kind.endswith("off") for verdict in verdicts) <= 8


def test_formatted_interval_that_excludes_0_does_not_round_to_0():
    assert format_estimate(Interval(0.136, 0.0002, 0.271), 3) == "0.1360 (0.0002 to 0.2710)"
