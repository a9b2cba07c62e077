"""The kernels against NumPy, and typed input against the parser, on random models."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from random_models import make_stored_example
from support import make_clinic_frame

from logitflow.errors import DataError
from logitflow.model.compilation import is_interpreted
from logitflow.scoring.scorer import EncodedRows
from logitflow.scoring.text_kernels import NUMBER
from logitflow.scoring.texts import Texts


def sample_records(values, rng, row_count, kinds=("scored", "blank", "unusual")):
    choices = {name: [x for kind in kinds for x in getattr(v, kind)] for name, v in values.items()}
    return [
        {name: options[rng.integers(len(options))] for name, options in choices.items()}
        for _ in range(row_count)
    ]


def parse_and_score(model, cases):
    return model.scorer.score(model.read_input(cases))


@pytest.mark.parametrize("seed", range(4))
def test_kernels_equal_the_design_matrix(seed, monkeypatch):
    monkeypatch.setattr("logitflow.model.additive_model._TRIANGLE_BLOCK_SIZE", 7)
    live_model, values = make_stored_example(seed)
    rng, model = np.random.default_rng(seed), live_model.model
    X = parse_and_score(live_model, sample_records(values, rng, 300)).values
    basis = np.column_stack([model.design.build_matrix(X), np.ones(len(X))])
    expected = basis @ np.append(model.coefficients, model.intercept)
    np.testing.assert_allclose(model.compute_logits(X), expected, rtol=1e-9, atol=1e-9)
    with is_interpreted.set(True):
        np.testing.assert_allclose(
            model.compute_logits(X[:20]), expected[:20], rtol=1e-9, atol=1e-9
        )
    factor = rng.normal(size=(basis.shape[1],) * 2)
    model.covariance[:] = factor @ factor.T
    del model.__dict__["_variance_inputs"]
    expected = ((basis @ factor) ** 2).sum(axis=1)
    np.testing.assert_allclose(model.compute_logit_variances(X, None), expected, rtol=1e-8)


@pytest.mark.parametrize("seed", range(6))
def test_typed_input_gives_what_the_parser_does(seed):
    model, values = make_stored_example(seed)
    rng, typed_count = np.random.default_rng(seed), 0
    records = sample_records(values, rng, 60, ["scored", "blank"]) + sample_records(values, rng, 30)
    for record in records:
        [expected] = parse_and_score(model, record).probabilities
        typed_count += isinstance(model._encode(record), EncodedRows)
        if np.isnan(expected):
            with pytest.raises(DataError, match="cannot be scored"):
                model.predict_proba(record)
        else:
            np.testing.assert_allclose(
                model.predict_proba(record), [[1 - expected, expected]], atol=1e-12
            )
    assert typed_count >= 10


@pytest.mark.parametrize("row_count", [1, 200])
@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table, pl.from_pandas])
def test_typed_table_gives_the_parsers_texts(clinic_model, convert, row_count):
    frame = make_clinic_frame(row_count, seed=3).astype({"ward": "category"})
    frame.loc[0, ["weight", "grade"]] = 500, None
    table, original = convert(frame), frame.copy()
    assert isinstance(clinic_model._encode(table), EncodedRows)
    expected = clinic_model.formatter.format_frame(parse_and_score(clinic_model, table), None)
    pd.testing.assert_frame_equal(clinic_model.predict(table), expected)
    pd.testing.assert_frame_equal(frame, original)


def test_array_has_the_features_in_order(clinic_model):
    frame = make_clinic_frame(5, seed=3)[clinic_model.feature_names]
    expected = clinic_model.predict_proba(frame)
    np.testing.assert_allclose(clinic_model.predict_proba(frame.to_numpy()), expected)
    np.testing.assert_allclose(clinic_model.predict_proba(frame.to_numpy()[2]), expected[2:3])
    with pytest.raises(DataError, match=r"shape \(case_count, 5\).*got shape \(5, 4\)"):
        clinic_model.predict_proba(frame.to_numpy()[:, 1:])


@pytest.mark.parametrize(("name", "value"), [("pulse", np.inf), ("grade", "hihg"), ("pulse", "x")])
def test_predict_proba_names_an_invalid_value(clinic_model, name, value):
    frame = make_clinic_frame(100, seed=3).astype({name: type(value)})
    frame.loc[70, name] = value
    with pytest.raises(DataError, match=f"1 case of 100 .* position 70: {name}: .?{value}"):
        clinic_model.predict_proba(frame)


def test_numbers_are_written_with_up_to_15_digits():
    rng = np.random.default_rng(0)
    decimals = [
        round(x, rng.integers(7))
        for x in rng.normal(size=3000) * 10.0 ** rng.integers(7, size=3000)
    ]
    edges = [0, 1, -10, 0.1, 1e-7, 1e14, 0.9999999999999999, 99.99999999999999, 0.09999999999999999]
    numbers = np.array([*decimals, *edges, 0.1 + 0.2, 1 / 3, 1e15, -2.5e-30, 1e100])
    tokens = np.full(len(numbers), NUMBER)
    texts = (
        Texts.from_strings([""]).join_tokens(tokens, np.arange(len(numbers)) + 1, numbers).to_list()
    )
    expected = [np.format_float_positional(float(f"{x:.15g}") + 0, trim="-") for x in numbers[:-3]]
    assert texts == [*expected, "1e+15", "-2.5e-30", "1e+100"]


def test_loaded_model_can_be_pickled_and_scores_an_empty_table(clinic_model):
    frame = pl.from_pandas(make_clinic_frame(5, seed=3))
    restored = pickle.loads(pickle.dumps(clinic_model))
    np.testing.assert_array_equal(restored.predict_proba(frame), clinic_model.predict_proba(frame))
    assert restored.predict_proba(frame.filter(pl.col("pulse") < 0)).shape == (0, 2)
