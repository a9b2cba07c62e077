"""`boosting = true` through training, the store, the gate, scoring and the report."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from support import train_in_process

import logitflow
from logitflow.errors import LogitflowError

SPEC = """
name = "orders"
sources = ["orders.csv"]
boosting = true
pairs = []
target = { column = "late", event = "1", non_event = "0" }
training = { epochs = 1 }
columns = { a = { monotonic = "increasing" }, b = {}, c = {}, d = {} }
"""


def make_orders(row_count):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(4000, 4)).round(2), columns=list("abcd"))
    logits = frame["a"] + 4 * (frame[["b", "c", "d"]] > -0.3).all(axis=1) - 1
    return frame.assign(late=(rng.random(4000) < expit(logits)).astype(int))[:row_count]


@pytest.mark.integration
def test_boosted_version_is_stored_explained_monitored_and_replaced(tmp_path, store):
    (tmp_path / "orders.toml").write_text(SPEC)
    make_orders(1500).to_csv(tmp_path / "orders.csv", index=False)
    assert train_in_process(tmp_path / "orders.toml", store, report=True).status == "promoted"
    model, cases = logitflow.load("orders", store), make_orders(4000)[2000:]
    assert b"of the variance of its log-odds" in model.stored.read_file("report.md")

    explanation, probabilities = model.explain(cases), model.predict_proba(cases)[:, 1]
    assert explanation["(trees)"].std() > 0.1
    np.testing.assert_allclose(explanation.sum(axis=1), logit(probabilities), atol=1e-9)
    np.testing.assert_allclose(model.predict(cases).iloc[:, 0], probabilities, atol=1e-12)
    assert not model.drift(cases).alarm
    with pytest.raises(LogitflowError, match="boost"):
        model.export_sql(table="orders")

    make_orders(1530).to_csv(tmp_path / "orders.csv", index=False)
    assert train_in_process(tmp_path / "orders.toml", store).status == "promoted"


def test_boosted_classifier_survives_pickling():
    frame = make_orders(1500)
    y = frame.pop("late")
    classifier = logitflow.AdditiveClassifier(boosting=True, pairs=[]).fit(frame, y)
    restored = pickle.loads(pickle.dumps(classifier))
    assert restored._model.trees
    np.testing.assert_allclose(
        restored.explain(frame).sum(axis=1), classifier.decision_function(frame)
    )
