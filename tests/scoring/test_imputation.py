"""Scoring rows with absent features and missing values."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from support import invoke_command, make_numeric_spec, train_in_process, write_dataset

import logitflow


def make_patient_frame(row_count, seed=0):
    """`lactate` is strong, and correlated with `pressure`. A present `scan` raises the risk."""
    rng = np.random.default_rng(seed)
    lactate, noise, age, scan = rng.standard_normal((4, row_count))
    is_scanned = rng.random(row_count) < 0.5
    probabilities = expit(1.5 * lactate + 0.5 * age + 1.6 * (is_scanned - 0.5) - 0.5)
    columns = {"lactate": lactate, "pressure": -0.9 * lactate + 0.19**0.5 * noise, "age": age}
    columns["scan"] = np.where(is_scanned, scan, np.nan)
    return pd.DataFrame(columns).round(3).assign(y=1 * (rng.random(row_count) < probabilities))


@pytest.fixture(scope="module", params=["", "penalty = 1"], ids=["additive", "linear"])
def trained(request, tmp_path_factory):
    directory, frame = tmp_path_factory.mktemp("shock"), make_patient_frame(20_000)
    spec = write_dataset(directory, frame, request.param, make_numeric_spec(frame))
    result = train_in_process(spec, directory, report=not request.param, epochs=1)
    return logitflow.load("clinic", directory), result


@pytest.mark.statistical
def test_absent_feature_is_imputed_and_widens_the_interval(trained):
    model = trained[0]
    partial_row = {"pressure": -2, "age": 0}
    imputed, observed = (
        model.predict(record).iloc[0] for record in (partial_row, partial_row | {"lactate": 1.8})
    )
    lactate = 1.8 + 0.19**0.5 * np.random.default_rng(0).standard_normal((100_000, 1))
    expected = expit(1.5 * lactate + [-0.8, 0.8] - np.array(0.5)).mean()
    assert imputed.iloc[0] == pytest.approx(expected, abs=0.02)
    widths = [logit(row["high"]) - logit(row["low"]) for row in (imputed, observed)]
    assert widths[0] ** 2 - widths[1] ** 2 == pytest.approx((2 * 1.96 * 1.5) ** 2 * 0.19, rel=0.3)
    assert "not given, so imputed from the other features: lactate and scan" in imputed["notes"]
    assert "lactate" not in imputed["reasons"]


@pytest.mark.integration
def test_missing_value_unseen_in_training_is_imputed_equally_in_a_batch(trained):
    model, frame = trained[0], make_patient_frame(60, seed=1)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.3)
    batch = model.predict(frame)
    singles = pd.concat(model.predict(frame[row : row + 1]) for row in range(60))
    pd.testing.assert_frame_equal(singles, batch, atol=1e-12, rtol=0)
    record = {"pressure": -2, "age": 0, "scan": 0}
    missing, omitted = (model.predict(c).iloc[0] for c in (record | {"lactate": None}, record))
    assert missing.iloc[0] == omitted.iloc[0]
    assert "not measured, so imputed from the other features: lactate" in missing["notes"]


@pytest.mark.integration
@pytest.mark.parametrize("trained", [""], indirect=True)
def test_missing_value_gets_its_own_effect_which_is_reported_as_a_possible_leak(trained):
    model, result = trained
    record = {"lactate": 0, "pressure": 0, "age": 0}
    missing, omitted = (model.predict(c).iloc[0] for c in (record | {"scan": None}, record))
    assert missing.iloc[0] == pytest.approx(expit(-1.3), abs=0.02)
    assert omitted.iloc[0] == pytest.approx(expit([-1.3, 0.3]).mean(), abs=0.02)
    assert "has an effect of its own: scan" in missing["notes"]
    assert missing["reasons"] == "against: scan not measured"
    assert "being missing has a strong effect in scan" in Path(result.path, "report.md").read_text()
    arguments = [f"--case={name}={value}" for name, value in record.items()]
    store = Path(result.path).parents[2]
    assert (
        str(missing.iloc[0])[:8]
        in invoke_command("predict", "clinic", "--store", store, *arguments, "--case=scan=").stdout
    )
