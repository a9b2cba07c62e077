import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from support import (
    CLINIC_SPEC,
    evaluate_dataset,
    load_data,
    make_clinic_frame,
    sample_case_control,
    train_in_process,
    write_dataset,
)

import logitflow
from logitflow.errors import DataError
from logitflow.evaluation.cross_validation import fit_rows
from logitflow.evaluation.performance import evaluate_performance
from logitflow.evaluation.segments import HeldOutPredictions, Segment
from logitflow.io.read_options import ReadOptions
from logitflow.io.sources.fetching import fetch_sources, read_snapshot
from logitflow.model.fit import FitConfig
from logitflow.model.terms import OneHotTerm
from logitflow.monitoring.drift import check_drift
from logitflow.schemas.spec import Spec
from logitflow.stats.binary import sigmoid
from logitflow.store.versions import VersionStore
from logitflow.textbook.optimizers import run_gradient_ascent

SPEC = Spec(name="a", target={"column": "y", "event": "1", "non_event": "0"}, columns={"x": {}})
HEADER = 'weight = "w"'
POPULATION = make_clinic_frame(6000, intercept=-3)
SAMPLE = sample_case_control(POPULATION, 0.1)


@pytest.fixture(scope="module")
def weighted_run(tmp_path_factory):
    """The store and the result of a training run on `SAMPLE`, with its report."""
    directory = tmp_path_factory.mktemp("weighted")
    spec_path = write_dataset(directory, SAMPLE, f'{HEADER}\nsubgroups = ["ward"]')
    return directory, train_in_process(spec_path, directory, report=True)


def test_metrics_equal_scikit_learns():
    rng = np.random.default_rng(0)
    logits, weights = rng.standard_normal(500), rng.lognormal(size=500)
    y = 1.0 * (rng.random(500) < sigmoid(logits))
    predictions = HeldOutPredictions(y, logits, np.arange(500), design_weight=weights)
    performance = evaluate_performance(SPEC, predictions)
    assert performance.row_count == 500
    assert performance.auc.value == pytest.approx(roc_auc_score(y, logits, sample_weight=weights))
    expected_loss = log_loss(y, sigmoid(logits), sample_weight=weights)
    assert performance.log_loss.value == pytest.approx(expected_loss)


@pytest.mark.parametrize("design", ["case-control", "stratified"])
def test_interval_widths_match_the_sampling_error(design):
    rng = np.random.default_rng(0)
    logits = 1.3 * rng.standard_normal(100_000) - 2.2
    y = 1.0 * (rng.random(len(logits)) < sigmoid(logits))
    rates = np.where(y == 1 if design == "case-control" else logits > -1, 10.0, 1.0)
    samples = [
        HeldOutPredictions(y[rows], logits[rows], np.arange(800), design_weight=1 / rates[rows])
        for rows in rng.choice(len(y), (400, 800), p=rates / rates.sum())
    ]

    def estimate_rates(sample):
        is_positive, is_event = sample.logits > 0, sample.y == 1
        pairs = (is_positive, is_event), (is_event, is_positive)
        return [sample.estimate_proportion(*pair) for pair in pairs]

    def estimate_analytically(sample):
        segment = Segment.from_predictions("", sample)
        return [segment.auc, *estimate_rates(sample), segment.observed_rate]

    def estimate_by_bootstrap(sample):
        performance = evaluate_performance(SPEC, sample)
        [threshold] = (t for t in performance.thresholds if t.threshold == 0.5)
        return [performance.auc, threshold.recall, threshold.precision]

    def compute_mean_widths(intervals):
        return np.mean([[each.high - each.low for each in row] for row in intervals], axis=0)

    analytic = list(map(estimate_analytically, samples))
    expected_widths = 3.92 * np.std([[each.value for each in row] for row in analytic], axis=0)
    np.testing.assert_allclose(compute_mean_widths(analytic), expected_widths, rtol=0.15)
    bootstrap_widths = compute_mean_widths(map(estimate_by_bootstrap, samples[:8]))
    np.testing.assert_allclose(bootstrap_widths, expected_widths[:3], rtol=0.2)


def test_linear_model_is_the_weighted_maximum_likelihood_fit(tmp_path):
    spec = CLINIC_SPEC.partition("marker")[0]
    evaluation = evaluate_dataset(write_dataset(tmp_path, SAMPLE, f"{HEADER}\npenalty = 0", spec))
    X = SAMPLE[["weight", "pulse"]].to_numpy()
    reference = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10)
    reference.fit(X, SAMPLE["outcome"] == "ill", sample_weight=SAMPLE["w"])
    logits = evaluation.model.compute_logits(X)
    np.testing.assert_allclose(logits, reference.decision_function(X), atol=1e-4)
    baseline_loss = evaluation.metrics["baseline"].log_loss.mean
    for optimizer in ("batch", "sga", "improved-sga"):
        assert evaluation.metrics[f"{optimizer}/standardised"].log_loss.mean < baseline_loss


@pytest.mark.statistical
def test_additive_model_of_a_case_control_sample_is_not_overshrunk(tmp_path):
    sample = sample_case_control(make_clinic_frame(30_000, intercept=-5.5), 0.01)
    data, _ = load_data(write_dataset(tmp_path, sample, HEADER))
    model = fit_rows(data, np.arange(len(data.outcome)), FitConfig())
    test_data, _ = load_data(write_dataset(tmp_path, make_clinic_frame(100_000, 1, intercept=-5.5)))
    logits, y = model.compute_logits(test_data.values), test_data.outcome
    [[slope]] = LogisticRegression(alpha=0).fit(logits[:, None], y).coef_
    assert slope == pytest.approx(1, abs=0.25)
    assert y.sum() / sigmoid(logits).sum() == pytest.approx(1, abs=0.25)


def test_privacy_thresholds_count_rows(tmp_path):
    frame = make_clinic_frame(1500).assign(w=1.0)
    frame.loc[frame["ward"] == "east", "w"] = 0.001
    frame.loc[0, ["ward", "weight", "pulse", "outcome", "w"]] = "west", 133.7, np.nan, "ill", 30
    model = evaluate_dataset(write_dataset(tmp_path, frame, HEADER)).model
    terms = {type(term): term for term in model.design.terms if term.feature_indices == (3,)}
    assert (terms[OneHotTerm].level_fractions > 0).tolist() == [True, True, True, False]
    assert "pulse not measured" not in model.design.coefficient_names
    assert 133.7 not in model.design.terms[0].knots
    _, _, east_count, west_count = model.profiles["ward"].distribution.counts
    assert (east_count, west_count) == (5, 1)


def test_batch_ascent_takes_a_weight_as_repeated_rows():
    rng = np.random.default_rng(0)
    X, y, counts = rng.standard_normal((30, 2)), np.arange(30) % 2.0, rng.integers(1, 4, 30)
    weighted = run_gradient_ascent(X, y, "batch", intercept=True, sample_weight=counts * 1.0)
    repeated = run_gradient_ascent(X.repeat(counts, 0), y.repeat(counts), "batch", intercept=True)
    np.testing.assert_allclose(weighted.path, repeated.path, atol=1e-10)


def test_model_is_calibrated_to_the_population_and_scores_without_weights(weighted_run):
    directory, _ = weighted_run
    probabilities = logitflow.load("clinic", directory).predict(POPULATION)["probability_ill"]
    assert probabilities.mean() == pytest.approx((POPULATION["outcome"] == "ill").mean(), abs=0.015)


def test_report_gives_the_effective_sample_size_and_unweighted_case_counts(weighted_run):
    path = Path(weighted_run[1].path)
    kish_size = SAMPLE.w.sum() ** 2 / (SAMPLE.w**2).sum()
    assert f"effective sample size (Kish) is {kish_size:,.0f}" in (path / "report.md").read_text()
    [subgroup] = json.loads((path / "metrics.json").read_text())["subgroups"]
    case_counts = {level["name"]: level["cases"] for level in subgroup["levels"]}
    assert case_counts == SAMPLE["ward"].value_counts().to_dict()


@pytest.fixture
def monitor_frame(weighted_run, tmp_path):
    version = VersionStore(weighted_run[0], "clinic").get_version()

    def monitor(frame):
        frame.to_csv(tmp_path / "batch.csv", index=False)
        [snapshot] = fetch_sources(["batch.csv"], tmp_path, {})
        table = read_snapshot(snapshot, ReadOptions.from_spec(version.model.spec))
        return check_drift(version.model, [table], version)

    return monitor


def test_monitoring_compares_weighted_populations(monitor_frame):
    batch = make_clinic_frame(5000, seed=3, intercept=-3)
    sample = sample_case_control(batch, 0.05)
    for frame in (batch, batch.assign(w=None), sample):
        drift = monitor_frame(frame)
        assert not drift.alarm, drift.reason
    assert monitor_frame(sample.assign(w=1)).alarm
    assert monitor_frame(sample.assign(pulse=sample["pulse"] + 10).drop(columns="outcome")).alarm


def test_monitoring_names_an_invalid_weight(monitor_frame):
    with pytest.raises(DataError, match="line 2, w: -1 is not above 0"):
        monitor_frame(SAMPLE[:50].assign(w=[-1] + [1] * 49))
