"""SQL and ONNX give the model's probability, or none."""

import os
from functools import cache

import numpy as np
import pandas as pd
import pytest
from random_models import (
    assert_export_agrees,
    make_classifier,
    make_estimator_example,
    make_live_model,
    make_rows,
    make_spec,
    make_stored_example,
    predict_probabilities,
)
from support import COLIC, make_clinic_frame

import logitflow
from logitflow.model.features import Feature

SEED_COUNT = int(os.environ.get("EXPORT_SEED_COUNT", 4))


@cache
def make_scored_rows(make_example, seed):
    model, values = make_example(seed)
    frame, *masks = make_rows(values, seed)
    return model, frame, predict_probabilities(model, frame), masks


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_random_stored_model_agrees_on_every_kind_of_row(run_engine, seed):
    model, frame, expected, masks = make_scored_rows(make_stored_example, seed)
    assert_export_agrees(run_engine(model, frame), expected, *masks)


@pytest.mark.parametrize("seed", range(SEED_COUNT // 2))
def test_random_estimator_agrees_on_every_kind_of_row(run_engine, seed):
    model, frame, expected, masks = make_scored_rows(make_estimator_example, seed)
    assert_export_agrees(run_engine(model, frame), expected, *masks)


@pytest.fixture(scope="module")
def fitted_classifier():
    frame = make_clinic_frame(600)
    y, rng = frame.pop("outcome"), np.random.default_rng(0)
    frame = frame.assign(
        smoker=(y == "ill") ^ (rng.random(600) < 0.4),
        branch=np.where(rng.random(600) < 0.1, np.nan, (y == "ill") + rng.integers(3, size=600)),
        member=(y == "ill") ^ (rng.random(600) < 0.4),
        pulse=frame["pulse"].astype(int),
    )
    options = {"categorical_features": ["branch", "member"], "pairs": [("pulse", "ward")]}
    return logitflow.AdditiveClassifier(**options).fit(frame, y), frame


def test_fitted_estimator_reads_integers_booleans_and_float_codes(run_engine, fitted_classifier):
    classifier, frame = fitted_classifier
    expected = classifier.predict_proba(frame)[:, 1]
    np.testing.assert_allclose(run_engine(classifier, frame), expected, rtol=0, atol=1e-6)


@pytest.mark.integration
def test_trained_model_agrees_on_its_raw_training_file(run_engine, colic_store):
    model = logitflow.load("horse-colic", colic_store)
    frame = pd.read_csv(COLIC, na_values="?")
    actual, expected = run_engine(model, frame), predict_probabilities(model, frame)
    is_imputed = model.explain(frame)["(inferred)"].to_numpy() != 0
    assert_export_agrees(actual, expected, ~is_imputed & ~np.isnan(expected), is_imputed)


def test_stored_model_agrees_with_predict_proba(run_engine, clinic_model):
    frame = make_clinic_frame(200, seed=1)
    expected = clinic_model.predict_proba(frame)[:, 1]
    np.testing.assert_allclose(run_engine(clinic_model, frame), expected, rtol=0, atol=1e-6)


def test_row_without_any_value_has_no_probability(run_engine):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=100), rng.integers(2, size=100)])
    X[:10, 0] = X[10:20, 1] = np.nan
    spec = make_spec({"dose": {}, "arm": {"kind": "category", "levels": ["a", "b"]}})
    model = make_live_model(rng, spec, X)
    frame = pd.DataFrame({"dose": [np.nan, np.nan, 1], "arm": [None, "a", None]})
    actual = run_engine(model, frame)
    assert np.isnan(actual).tolist() == [True, False, False]
    np.testing.assert_allclose(actual, predict_probabilities(model, frame), atol=1e-6)


def test_fraction_in_a_column_of_large_percentages_has_no_probability(run_engine):
    rng = np.random.default_rng(0)
    spec = make_spec({"saturation": {"unit": "%"}})
    model = make_live_model(rng, spec, rng.uniform(80, 100, (100, 1)))
    frame = pd.DataFrame({"saturation": [95, 0.95, 0, 1]})
    actual = run_engine(model, frame)
    assert np.isnan(actual).tolist() == [False, True, False, False]
    np.testing.assert_allclose(actual, predict_probabilities(model, frame), atol=1e-6)


def test_expression_depth_is_far_below_the_number_of_terms(run_engine):
    """benchmarks/export.py runs a model of 1,000 features, under the engines' own limits."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(30, 150))).add_prefix("x")
    classifier = make_classifier(rng, list(map(Feature, frame)), frame.to_numpy())
    actual = run_engine(classifier, frame, max_depth=100)
    np.testing.assert_allclose(actual, classifier.predict_proba(frame)[:, 1], rtol=0, atol=1e-6)
