"""PSI and influence with boosted trees and high-cardinality categories; counted training rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import load_data, make_clinic_frame, train_in_process, write_dataset

import logitflow
from logitflow.api import LiveModel
from logitflow.evaluation.summary import build_served_model
from logitflow.model.fit import FitConfig, fit_additive_model
from logitflow.scoring.served_model import build_features

SPEC = """
[target]
column = "y"
event = 1
non_event = 0
[columns]
a = {}
b = {}
c = {}
shop = { kind = "category" }
"""


def make_frame(row_count, seed):
    """Return rows with an interaction, and a long tail of shops."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, row_count))
    shops = rng.zipf(1.2, row_count) % 5000
    logits = 2 * np.sign((a + 0.5) * (b + 0.5)) + np.where(shops % 2, 1, -1)
    y = 1 * (rng.random(row_count) < expit(logits))
    return pd.DataFrame({"a": a, "b": b, "c": c, "shop": [f"s{n}" for n in shops], "y": y})


@pytest.mark.parametrize("config", [FitConfig(), FitConfig(boosting=True, pairs=[])])
def test_psi_and_influence_are_small_without_drift_and_follow_it(tmp_path, config):
    data, _ = load_data(write_dataset(tmp_path, make_frame(3000, 0), spec=SPEC))
    fitted = fit_additive_model(data.values, data.outcome, build_features(data.spec), config)
    model = LiveModel(build_served_model(data, fitted, "20270101T000000Z", 0.9))
    assert bool(fitted.trees) == config.boosting
    frame = make_frame(2000, 1).drop(columns="y")
    steady = model.drift(frame).columns.set_index("column")
    assert (steady["psi"].max() < 0.05, steady["moves_risks"].max() < 0.03) == (True, True)
    for name, values in (("a", frame["a"] + 1), ("shop", "s1")):
        shifted = frame.assign(**{name: values})
        changes = model.predict(shifted).iloc[:, 0] - model.predict(frame).iloc[:, 0]
        row = model.drift(shifted).columns.set_index("column").loc[name]
        assert row["psi"] > 0.5
        assert row["moves_risks"] == pytest.approx(changes.abs().mean(), rel=0.25, abs=0.005)


@pytest.mark.integration
@pytest.mark.parametrize("max_count", [5, 2000])
def test_training_rows_with_counts_are_recognized(tmp_path, store, max_count):
    counts = np.random.default_rng(0).integers(1, max_count, 400)
    frame = make_clinic_frame(400).assign(n=counts)
    train_in_process(write_dataset(tmp_path, frame[:300], 'count = "n"'), store, epochs=1)
    drift = logitflow.load("clinic", store).drift(frame[100:])
    assert drift.untested.trained_on == counts[100:300].sum()


@pytest.mark.integration
def test_later_frequency_table_with_the_same_cells_is_not_training_data(tmp_path, store):
    def make_table(seed):
        frame = make_clinic_frame(3000, seed).assign(weight=70, pulse=80, marker=0)
        return frame.value_counts().reset_index(name="n")

    train_in_process(write_dataset(tmp_path, make_table(0), 'count = "n"'), store, epochs=1)
    model = logitflow.load("clinic", store)
    assert [model.drift(make_table(seed)).untested.trained_on for seed in (0, 1)] == [3000, 0]
