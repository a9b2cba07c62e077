"""The boosted trees that the served model is compared with."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from support import (
    evaluate_dataset,
    make_numeric_spec,
    read_published_json,
    train_in_process,
    write_dataset,
)

from logitflow.evaluation import challenger
from logitflow.evaluation.boosted_trees import BinnedTable, predict_with_trees
from logitflow.flows.train import TRAINERS


def simulate_triple_interaction(row_count):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((row_count, 3)).round(2)
    logits = 3 * np.sign(X + 0.3).prod(axis=1) + X[:, 0]
    return X, 1.0 * (rng.random(row_count) < expit(logits))


def predict_second_half(columns, category_mask, y, weights=None, groups=None):
    groups = np.arange(len(y)) if groups is None else groups
    table = BinnedTable.from_columns(columns, category_mask, y, weights, groups)
    return expit(predict_with_trees(table, *np.split(np.arange(len(y)), 2), 0, 0))


def test_trees_are_as_accurate_as_scikit_learns():
    X, y = simulate_triple_interaction(8000)
    X[X[:, 1] > 1, 1] = np.nan
    peer = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    expected_loss = log_loss(y[4000:], peer.fit(X[:4000], y[:4000]).predict_proba(X[4000:]))
    assert log_loss(y[4000:], predict_second_half(X.T, [False] * 3, y)) < 1.03 * expected_loss


def test_trees_learn_many_levels_without_memorizing_unique_ones():
    rng = np.random.default_rng(0)
    levels = rng.integers(300, size=12_000)
    probabilities = expit(rng.normal(0, 1.5, 300)[levels])
    y = 1.0 * (rng.random(len(levels)) < probabilities)
    columns = [levels * 300.0, rng.permutation(100_000)[: len(y)] * 1.0]
    loss = log_loss(y[6000:], predict_second_half(columns, [True, True], y))
    assert loss < log_loss(y[6000:], probabilities[6000:]) + 0.04


def test_trees_predict_the_weighted_rate_from_an_empty_column():
    y = np.arange(1000) % 2.0
    probabilities = predict_second_half([np.full(1000, np.nan)], [False], y, weights=4 - 3 * y)
    assert probabilities == pytest.approx(0.2, abs=0.01)


@pytest.mark.integration
def test_cost_of_a_triple_interaction_is_published(tmp_path, store, monkeypatch):
    monkeypatch.setattr(challenger, "_ELEMENT_BUDGET", 100_000)
    X, y = simulate_triple_interaction(1500)
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=y.astype(int))
    spec_path = write_dataset(tmp_path, frame, spec=make_numeric_spec(frame))
    result = train_in_process(spec_path, store, report=True, epochs=1)
    metrics = read_published_json(result)
    comparison = metrics["challenger"]
    served_losses = metrics["models"][metrics["served"]]["log_loss"]["splits"]
    served_loss = np.mean(served_losses[: comparison["splits"]])
    assert comparison["served_log_loss"] == pytest.approx(served_loss)
    difference = comparison["log_loss_difference"]
    assert 0 < difference["low"] < served_loss - comparison["log_loss"] < difference["high"]
    assert "## What interpretability costs" in Path(result.path, "report.md").read_text()


@pytest.mark.integration
@pytest.mark.parametrize("optimizer", ["newton", "batch"])
def test_served_model_is_refitted_to_the_trees_sample(tmp_path, monkeypatch, optimizer):
    monkeypatch.setattr(challenger, "_ELEMENT_BUDGET", 10_000)
    monkeypatch.setattr(challenger, "_MIN_SAMPLE_ROW_COUNT", 300)
    X, y = simulate_triple_interaction(600)
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=y.astype(int))
    spec_path = write_dataset(tmp_path, frame, spec=make_numeric_spec(frame))
    evaluation = evaluate_dataset(spec_path, optimizer=optimizer, epochs=1)
    comparison = challenger.compare_with_trees(
        evaluation.data, evaluation.plan, evaluation.served_method, [], TRAINERS
    )
    assert comparison.row_count == pytest.approx(300, abs=15)
    assert comparison.log_loss_difference.value == pytest.approx(
        comparison.served_log_loss - comparison.log_loss
    )
