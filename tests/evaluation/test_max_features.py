"""`max_features`, in the core and from the spec to scoring."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import evaluate_dataset, make_numeric_spec, train_in_process, write_dataset

import logitflow
from logitflow.errors import LogitflowError
from logitflow.model.features import Feature
from logitflow.model.fit import FitConfig, fit_additive_model


def simulate_frame(row_count, seed=0):
    """x0 is linear, x1 U-shaped, and x2 and x3 interact. x4 repeats x0, and the rest are noise."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((12, row_count)).round(3)
    x[4] = x[0] + rng.normal(0, 0.01, row_count)
    logits = x[0] + 0.5 * (x[1] ** 2 - 1) + x[2] * x[3]
    frame = pd.DataFrame(x.T).add_prefix("x")
    return frame.assign(y=1 * (rng.random(row_count) < expit(logits)))


def test_selection_keeps_curves_and_pairs_and_one_of_two_copies():
    frame = simulate_frame(3000).assign(x11=1.0)
    y, X = frame.pop("y").to_numpy(float), frame.to_numpy()
    model = fit_additive_model(X, y, list(map(Feature, frame)), FitConfig(max_features=4))
    assert set(model.used_feature_names) - {"x1", "x2", "x3"} in ({"x0"}, {"x4"})
    narrow_model = model.select_features(model.used_feature_mask)
    X[::3, 1] = np.nan
    narrow_X = X[:, model.used_feature_mask]
    np.testing.assert_allclose(
        narrow_model.decompose_logits(narrow_X, np.isnan(narrow_X)).logits,
        model.decompose_logits(X, np.isnan(X)).logits,
    )
    np.testing.assert_allclose(
        narrow_model.compute_logit_variances(narrow_X, np.isnan(narrow_X)),
        model.compute_logit_variances(X, np.isnan(X)),
    )


@pytest.mark.statistical
def test_selection_among_noise_shows_no_skill():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((200, 100)).round(2)).add_prefix("x")
    frame["y"] = rng.integers(2, size=200)
    spec = write_dataset(Path(), frame, "max_features = 5", make_numeric_spec(frame))
    assert evaluate_dataset(spec, epochs=1).performance.auc.low < 0.5


@pytest.mark.integration
def test_scoring_and_monitoring_need_only_the_selected_columns(store):
    frame = simulate_frame(2400)
    spec = write_dataset(Path(), frame[:2000], "max_features = 4", make_numeric_spec(frame))
    result = train_in_process(spec, store, report=True, epochs=1)
    assert "It uses 4 of the 12 features" in Path(result.path, "report.md").read_text()
    assert Path(result.path, "plots/selection.png").exists()
    model = logitflow.load("clinic", store)
    names = list(model.model.spec.features)
    predictions = model.predict(frame[names])
    pd.testing.assert_frame_equal(predictions, model.predict(frame.assign(x9="invalid")))
    logits = model.stored.model.compute_logits(frame.drop(columns="y").to_numpy())
    np.testing.assert_allclose(predictions["probability_1"], expit(logits))
    assert not model.drift(frame[2000:][[*names, "y"]]).alarm
    assert "trained on 2,000 of them" in model.drift(frame).reason

    write_dataset(Path(), frame, "max_features = 4", make_numeric_spec(frame))
    assert train_in_process(spec, store, epochs=1).status == "promoted"


@pytest.mark.integration
def test_promotion_names_a_column_that_scoring_now_needs(store):
    frame = simulate_frame(600)[["x0", "x4", "y"]]
    spec = "max_features = 1\n" + make_numeric_spec(frame)
    train_in_process(write_dataset(Path(), frame, spec=spec), store, epochs=1)
    model = logitflow.load("clinic", store).stored.model
    [old_name], [new_name] = model.used_feature_names, model.unselected_names
    spec = spec.replace(f"{old_name} = {{}}", f'{old_name} = {{ ignore = "withdrawn" }}')
    result = train_in_process(write_dataset(Path(), frame, spec=spec), store, epochs=1)
    assert (result.status, f"Scoring now needs {new_name}" in result.reason) == ("promoted", True)


def test_linear_model_refuses_max_features():
    frame = simulate_frame(100)
    spec = write_dataset(Path(), frame, "max_features = 4", make_numeric_spec(frame))
    with pytest.raises(LogitflowError, match=r"max_features.* got sga"):
        evaluate_dataset(spec, optimizer="sga")
