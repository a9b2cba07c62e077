import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit
from sklearn import metrics
from support import CLINIC_SPEC, evaluate_dataset, make_clinic_frame, write_dataset

from logitflow.evaluation.differences import estimate_difference
from logitflow.evaluation.metrics import MetricSummary, compute_fold_metrics
from logitflow.evaluation.performance import evaluate_performance
from logitflow.evaluation.sample_size import compute_sample_size
from logitflow.evaluation.segments import HeldOutPredictions
from logitflow.evaluation.splits import build_random_plan
from logitflow.schemas.loading import load_dataset

SPEC = load_dataset("horse-colic").spec


def evaluate_logits(y, logits, groups):
    return evaluate_performance(SPEC, HeldOutPredictions(y, logits, groups))


def simulate_predictions(row_count, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0.3, 1.3, row_count).round(2)
    return 1.0 * (rng.random(row_count) < expit(logits)), logits


def test_fold_metrics_equal_scikit_learn():
    y, logits = simulate_predictions(200)
    logits[:2] = 900 * (1 - 2 * y[:2])
    actual, p = compute_fold_metrics([(y, logits)] * 10, [0] * 10), expit(logits)
    assert actual.error.mean == pytest.approx(1 - metrics.accuracy_score(y, p > 0.5))
    assert actual.auc.mean == pytest.approx(metrics.roc_auc_score(y, logits))
    assert actual.log_loss.mean == pytest.approx(metrics.log_loss(y, p))
    assert actual.brier.mean == pytest.approx(metrics.brier_score_loss(y, p))


def test_difference_is_a_paired_t_interval_widened_for_overlap():
    first, second = np.random.default_rng(0).random((2, 10))
    plain = stats.ttest_rel(first, second).confidence_interval()
    plan = build_random_plan(np.arange(100.0) % 2, np.arange(100), seed=0)
    difference = estimate_difference(
        MetricSummary.from_values(first), MetricSummary.from_values(second), plan
    )
    assert difference.high - difference.low == pytest.approx(
        (plain.high - plain.low) * np.sqrt(1 + 10 / 4)
    )


def test_calibration_thresholds_and_net_benefit_equal_their_definitions():
    y, logits = simulate_predictions(500)
    logits = 1.7 * logits - 0.401
    actual, p = evaluate_logits(y, logits, np.arange(500)), expit(logits)
    slope = sm.Logit(y, sm.add_constant(logits)).fit(disp=0)
    assert actual.slope.value == pytest.approx(slope.params[1], abs=1e-4)
    assert [actual.slope.low, actual.slope.high] == pytest.approx(slope.conf_int()[1], abs=0.04)
    offset = sm.GLM(y, np.ones(500), sm.families.Binomial(), offset=logits).fit()
    assert actual.intercept.value == pytest.approx(offset.params[0], abs=1e-4)
    assert [row.threshold for row in actual.thresholds] == pytest.approx([0.4, 0.5, 0.6, 2 / 3])
    for row in actual.thresholds:
        counts = [row.true_negatives, row.false_positives, row.false_negatives, row.true_positives]
        assert counts == metrics.confusion_matrix(y, p > row.threshold).ravel().tolist()
        assert row.precision.value == pytest.approx(metrics.precision_score(y, p > row.threshold))
    for threshold, benefit in zip(actual.net_benefit.x, actual.net_benefit.y, strict=True):
        treated = 1 - p >= threshold  # the adverse outcome is the non-event
        assert benefit == pytest.approx(
            np.mean(treated * (1 - y) - treated * y * threshold / (1 - threshold))
        )
    unlikely, _, likely = actual.bands
    assert (unlikely.row_count, likely.row_count) == ((p < 0.3).sum(), (p > 0.7).sum())
    assert [unlikely.accuracy.value, likely.accuracy.value] == pytest.approx(
        [1 - y[p < 0.3].mean(), y[p > 0.7].mean()]
    )


@pytest.mark.statistical
@pytest.mark.parametrize(("row_count", "group_size"), [(200, 1), (150, 4), (2500, 1)])
def test_intervals_cover_the_truth_with_repeated_rows(row_count, group_size):
    true_auc, covered = metrics.roc_auc_score(*simulate_predictions(400_000, seed=999)), []
    groups = np.arange(row_count * group_size) // group_size
    for seed in range(60):
        y, logits = simulate_predictions(row_count, seed)
        actual = evaluate_logits(y[groups], logits[groups], groups)
        covered += [
            not actual.auc.excludes(true_auc),
            not actual.slope.excludes(1),
            not actual.intercept.excludes(0),
        ]
    assert 0.89 <= np.mean(covered) <= 0.99


def test_sample_size_equals_the_pmsampsize_example():
    sample_size = compute_sample_size(parameter_count=24, r_squared=0.288, event_rate=0.174)
    assert (sample_size.for_shrinkage, sample_size.for_overall_risk) == (623, 221)
    assert sample_size.required_row_count == pytest.approx(
        662, rel=0.01
    )  # pmsampsize rounds the shrinkage


@pytest.mark.statistical
def test_random_labels_with_a_high_cardinality_id_have_no_skill(tmp_path):
    ids = [f"p{number}" for number in range(400)]
    frame = make_clinic_frame(400, weights=(0, 0, 0)).assign(patient=ids, ward=None, grade=None)
    spec = CLINIC_SPEC + f'patient = {{ kind = "category", levels = {ids} }}'
    evaluation = evaluate_dataset(write_dataset(tmp_path, frame, spec=spec), epochs=5)
    assert evaluation.metrics["newton/standardised"].auc.mean == pytest.approx(0.5, abs=0.08)


def test_slope_of_widely_spread_logits_equals_statsmodels():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 30, 3000)
    y = 1.0 * (rng.random(3000) < expit(4 * logits))
    with np.errstate(over="ignore"):
        expected = sm.Logit(y, sm.add_constant(logits)).fit(disp=0, maxiter=100).params[1]
    assert evaluate_logits(y, logits, np.arange(3000)).slope.value == pytest.approx(
        expected, rel=0.01
    )


def test_auc_interval_depends_only_on_the_ranking():
    y, logits = simulate_predictions(200)
    plain, saturated = (evaluate_logits(y, s, np.arange(200)).auc for s in (logits, logits + 80))
    assert [saturated.low, saturated.high] == pytest.approx([plain.low, plain.high], abs=0.003)
