"""Tables with a `count`, and the evaluation of weighted rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from support import (
    evaluate_dataset,
    load_data,
    make_clinic_frame,
    make_numeric_spec,
    write_dataset,
)

from logitflow.api import LiveModel
from logitflow.evaluation.performance import evaluate_performance
from logitflow.evaluation.segments import HeldOutPredictions, Segment
from logitflow.evaluation.splits import build_random_plan
from logitflow.monitoring.alarms import AlarmKind
from logitflow.schemas.loading import load_dataset
from logitflow.stats.binary import sigmoid

COEFFICIENTS = np.array([0.8, -0.6, 0.4])


def write_counted_dataset(directory, frame):
    return write_dataset(
        directory, frame, 'count = "n"', make_numeric_spec(frame.drop(columns="n"))
    )


def make_frequency_table(case_count, intercept=-1):
    """Return the 16 cells of three yes/no features and the label, and their true logits."""
    cells = pd.DataFrame(np.indices((2, 2, 2, 2)).reshape(4, -1).T, columns=list("abcy"))
    logits = cells[list("abc")].to_numpy() @ COEFFICIENTS + intercept
    probabilities = sigmoid(logits * (2 * cells["y"].to_numpy() - 1)) / 8
    return cells.assign(n=np.random.default_rng(0).multinomial(case_count, probabilities)), logits


@pytest.mark.parametrize("count", [5, 10, 10**9])
def test_copies_of_a_row_stay_in_one_fold_and_are_bounded(tmp_path, count):
    frame = make_clinic_frame(600).assign(n=count)
    data, _ = load_data(write_dataset(tmp_path, frame, 'count = "n"'))
    assert data.row_accounting.row_count == 600 * count
    assert len(data.outcome) <= 16 * 600
    for split in build_random_plan(data.outcome, data.groups, 0).splits:
        assert set(data.row_indices[split.train_mask]).isdisjoint(data.row_indices[split.test_mask])


@pytest.mark.integration
def test_reported_auc_of_copies_equals_the_auc_on_new_rows(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_600, 8)).round(3)
    y = 1 * (rng.random(len(X)) < sigmoid(X[:, :3] @ COEFFICIENTS))
    frame = pd.DataFrame(X[:600], columns=list("abcdefgh"))
    frame = frame.assign(y=y[:600], n=rng.choice([5, 10], 600))
    model = evaluate_dataset(write_counted_dataset(tmp_path, frame), epochs=2).model
    true_auc = roc_auc_score(y[600:], model.compute_logits(X[600:]))
    assert true_auc > 0.72  # the true logits give 0.76
    assert model.auc == pytest.approx(true_auc, abs=0.05)  # 2.5 standard errors


@pytest.mark.integration
@pytest.mark.parametrize("intercept", [-1, -4])
def test_large_frequency_table_recovers_its_probabilities(tmp_path, intercept):
    frame, logits = make_frequency_table(10**9, intercept)
    evaluation = evaluate_dataset(write_counted_dataset(tmp_path, frame), epochs=2)
    model, performance = evaluation.model, evaluation.performance
    assert (performance.row_count, performance.event_count) == (10**9, frame["n"] @ frame["y"])
    assert model.compute_logits(frame[list("abc")].to_numpy(float)) == pytest.approx(
        logits, abs=0.02
    )
    assert (
        performance.auc.low
        < roc_auc_score(frame["y"], logits, sample_weight=frame["n"])
        < performance.auc.high
    )


@pytest.mark.integration
def test_drift_check_of_a_large_frequency_table_finds_a_higher_event_rate(tmp_path):
    frame, _ = make_frequency_table(10**6)
    live_model = LiveModel(evaluate_dataset(write_counted_dataset(tmp_path, frame), epochs=2).model)
    same, higher = (live_model.drift(make_frequency_table(3 * 10**6, b)[0]) for b in (-1, -0.5))
    assert (same.cases, same.alarm) == (3 * 10**6, False)
    assert higher.alarm_kinds == {AlarmKind.EVENT_RATE}


def test_cells_of_a_sparse_frequency_table_are_independent(tmp_path):
    rng = np.random.default_rng(0)
    age = rng.integers(20, 90, 3000)
    frame = pd.DataFrame({"age": age, "y": 1 * (rng.random(3000) < sigmoid((age - 60) / 15))})
    data, _ = load_data(write_counted_dataset(tmp_path, frame.value_counts().reset_index(name="n")))
    assert data.row_accounting.group_count == 3000


def test_weighted_metrics_equal_those_of_repeated_rows():
    rng = np.random.default_rng(0)
    logits, weights = rng.normal(size=300).round(1), rng.integers(1, 9, 300)
    y = 1.0 * (rng.random(300) < sigmoid(logits))
    weighted = HeldOutPredictions(y, logits, np.arange(300), weights.astype(float))
    repeated = replace(weighted, frequency_weight=None).take(np.repeat(np.arange(300), weights))
    spec = load_dataset("horse-colic").spec
    actual, expected = (evaluate_performance(spec, sample) for sample in (weighted, repeated))
    assert actual.auc.value == pytest.approx(roc_auc_score(y, logits, sample_weight=weights))
    assert actual.log_loss.value == pytest.approx(
        log_loss(y, sigmoid(logits), sample_weight=weights)
    )
    for name in ("auc", "error", "brier", "slope", "intercept"):
        assert vars(getattr(actual, name)) == pytest.approx(
            vars(getattr(expected, name)), abs=0.005
        )
    assert actual.bands == expected.bands
    actual, expected = (Segment.from_predictions("", sample) for sample in (weighted, repeated))
    assert vars(actual.observed_rate) == pytest.approx(vars(expected.observed_rate))
    assert vars(actual.auc) == pytest.approx(vars(expected.auc), abs=0.005)
