"""The inputs, parameters and outputs of `AdditiveClassifier`."""

import re
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import make_clinic_frame, train_in_process, write_dataset

import logitflow
from logitflow import AdditiveClassifier, LogitflowError

GRADE_DTYPE = pd.CategoricalDtype(["low", "middle", "high"], ordered=True)


def make_table(row_count=400, seed=0):
    frame = make_clinic_frame(row_count, seed).astype({"grade": GRADE_DTYPE})
    return frame.drop(columns="outcome"), (frame["outcome"] == "ill").to_numpy()


X, Y = make_table()
X["smoker"] = pd.array(np.where(np.arange(400) % 9 == 0, None, np.arange(400) % 2 == Y), "boolean")
X.loc[::20, "ward"] = None


@pytest.fixture(scope="module")
def classifier():
    return AdditiveClassifier().fit(X, Y)


def test_predictions_equal_the_pipelines_with_outliers_and_imputed_values(tmp_path, store):
    frame = make_clinic_frame(400)
    frame.loc[7, "weight"] = 9999
    train_in_process(write_dataset(tmp_path, frame), store)
    y = frame.pop("outcome") == "ill"
    classifier = AdditiveClassifier().fit(frame.astype({"grade": GRADE_DTYPE}), y)

    cases = make_clinic_frame(60, seed=1).drop(columns="outcome")
    cases.loc[:9, "pulse"], cases.loc[5:14, "ward"], cases.loc[15:19, "grade"] = None, "west", None
    expected = logitflow.load("clinic", store).predict(cases)
    assert_allclose(classifier.predict_proba(cases)[:, 1], expected["probability_ill"], atol=1e-5)
    assert_allclose(classifier.predict_interval(cases), expected[["low", "high"]], atol=1e-5)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype({"ward": "category", "weight": object, "smoker": object}),
        lambda frame: frame.assign(pulse=frame["pulse"].map(Decimal)),
        lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
        lambda frame: pa.table(frame),
        lambda frame: pa.record_batch(frame),
        lambda frame: pl.from_pandas(frame.astype({"grade": str})).cast(
            {"grade": pl.Enum(list(GRADE_DTYPE.categories)), "ward": pl.Categorical}
        ),
    ],
)
def test_each_kind_of_frame_gives_the_same_model(classifier, convert):
    expected = classifier.predict_proba(X)
    assert_array_equal(AdditiveClassifier().fit(convert(X), Y).predict_proba(X), expected)
    assert_array_equal(classifier.predict_proba(convert(X)), expected)


def test_object_array_and_nested_list_equal_the_frame():
    frame = X.drop(columns="grade")
    expected = AdditiveClassifier().fit(frame, Y).predict_proba(frame)
    for array in (frame.to_numpy(), frame.to_numpy().tolist()):
        assert_array_equal(AdditiveClassifier().fit(array, Y).predict_proba(array), expected)


def test_string_array_has_numeric_columns():
    frame = X[["weight", "marker"]].assign(ward=X["ward"].fillna("unknown"))
    array = frame.to_numpy().astype(str)
    expected = AdditiveClassifier().fit(frame, Y).predict_proba(frame)
    assert_allclose(AdditiveClassifier().fit(array, Y).predict_proba(array), expected, atol=1e-5)


@pytest.mark.parametrize("labels", [("no", "yes"), (-1, 1), (0.5, 1.5), (False, True)])
@pytest.mark.parametrize("convert", [pl.Series, pa.array, lambda y: pd.Series(y, dtype=object)])
def test_any_two_labels_are_predicted_as_given(classifier, labels, convert):
    y = convert(np.array(labels)[Y.astype(int)].tolist())
    predictions = AdditiveClassifier().fit(X, y).predict(X)
    assert predictions.tolist() == [labels[int(flag)] for flag in classifier.predict(X)]


def test_series_is_one_row(classifier):
    for position in (0, 1):
        row = X.iloc[position]
        assert_allclose(classifier.predict_proba(row), classifier.predict_proba(X)[[position]])
        assert classifier.explain(row).index.tolist() == [position]


def test_unseen_level_counts_as_missing_or_joins_the_rare_levels(classifier):
    unseen, missing = (classifier.predict_proba(X.assign(ward=ward)) for ward in ("new", None))
    assert_array_equal(unseen, missing)

    codes = np.where(Y & (np.arange(400) < 200), 1000 + np.arange(400), np.arange(400) % 2)
    pooled = AdditiveClassifier(categorical_features=[0]).fit(codes[:, None], Y)
    common, rare, unseen = pooled.predict_proba([[1.0], [codes.max()], [5000]])[:, 1]
    assert common < 0.5 < rare == unseen


def test_empty_constant_and_unique_columns_have_no_effect(classifier):
    frame = X.assign(blank=None, constant=1, id=[f"row {index}" for index in range(400)])
    padded = AdditiveClassifier().fit(frame, Y)
    assert_allclose(
        padded.predict_proba(frame.assign(blank="a")), classifier.predict_proba(X), 0.01
    )


def test_integer_weights_equal_repeated_rows():
    frame, weights = X.copy(), np.arange(400) % 4
    frame.loc[[1, 4], "weight"], frame.loc[[3, 7], "ward"] = 9999, "rare"
    rows = np.arange(400).repeat(weights)
    weighted = AdditiveClassifier().fit(frame, Y, sample_weight=weights)
    repeated = AdditiveClassifier().fit(frame.iloc[rows], Y[rows])
    assert_array_equal(weighted.predict_proba(frame), repeated.predict_proba(frame))
    fractional = AdditiveClassifier().fit(X, Y, sample_weight=weights * (1 + 1e-9))
    repeated.fit(X.iloc[rows], Y[rows])
    assert_allclose(fractional.predict_proba(X), repeated.predict_proba(X), atol=5e-3)


def test_copies_within_a_group_add_no_evidence(classifier):
    rows = np.arange(400).repeat(5)
    grouped = AdditiveClassifier().fit(X.iloc[rows], Y[rows], groups=rows.astype(str))
    ungrouped = AdditiveClassifier().fit(X.iloc[rows], Y[rows])
    expected = classifier.predict_proba(X)
    errors = [np.abs(model.predict_proba(X) - expected).mean() for model in (grouped, ungrouped)]
    assert errors[0] < errors[1] / 3


@pytest.mark.parametrize(
    "constraints", [{"weight": -1, "grade": -1}, {0: -1, 4: -1}, np.array([-1, 0, 0, 0, -1, 0])]
)
def test_monotonic_constraints_override_the_data(constraints):
    constrained = AdditiveClassifier(monotonic_cst=constraints).fit(X, Y)
    for name, values in {"weight": [50, 75, 100], "grade": GRADE_DTYPE.categories}.items():
        logits = [constrained.decision_function(X.assign(**{name: value})) for value in values]
        assert np.diff(logits, axis=0).max() < 1e-6


def test_special_values_have_their_own_effects_and_points():
    rng = np.random.default_rng(0)
    months = rng.choice([-7, -8, np.nan, *range(7)], 4000)
    y = rng.random(4000) < np.select([months == -7, months == -8], [0.6, 0.15], 0.35)
    classifier = AdditiveClassifier(special_values={0: [-7, -8]}).fit(months[:, None], y)
    assert_allclose(classifier.predict_proba([[-7], [-8], [3]])[:, 1], [0.6, 0.15, 0.35], atol=0.06)

    [axes] = classifier.plot_effects().axes
    assert [label.get_text() for label in axes.get_xticklabels()][-3:] == ["-8", "-7", "missing"]
    curve, points = axes.lines[:2]
    assert (curve.get_xdata().min(), curve.get_xdata().max()) == (0, 6)
    logits = classifier.decision_function([[-8], [-7], [np.nan]])
    assert_allclose(np.diff(points.get_ydata()), np.diff(logits))


def test_max_features_limits_the_columns_that_are_needed_explained_and_plotted():
    classifier = AdditiveClassifier(max_features=2, pairs=[]).fit(X, Y)
    names = classifier.selected_features_.tolist()
    assert len(names) == 2
    assert_array_equal(classifier.predict_proba(X[names]), classifier.predict_proba(X))
    assert list(classifier.explain(X)) == ["(intercept)", *names]
    assert {axes.get_title() for axes in classifier.plot_effects().axes} == set(names)


def test_explanations_sum_to_the_decision_function():
    classifier = AdditiveClassifier(pairs=[("weight", "ward")]).fit(X, Y)
    cases = X.assign(pulse=X["pulse"].where(X.index % 2 == 0)).set_axis(X.index + 1000)
    contributions = classifier.explain(cases)
    assert list(contributions) == ["(intercept)", *X]
    assert contributions["(intercept)"].nunique() == 1
    assert contributions.index.equals(cases.index)
    assert_allclose(contributions.sum(axis=1), classifier.decision_function(cases), atol=1e-9)


def test_plot_and_summary_show_names_as_text():
    name = r"<b>$\x$"
    frame = X.rename(columns={"weight": name}).replace({"north": r"$\y$"})
    classifier = AdditiveClassifier(pairs=[(name, "ward")]).fit(frame, Y)
    figure = classifier.plot_effects()
    assert {axes.get_title() for axes in figure.axes} >= set(frame)
    assert [axes.get_xlabel() for axes in figure.axes if axes.images] == [name]
    assert figure._repr_png_().startswith(b"\x89PNG")
    html = classifier._repr_mimebundle_()["text/html"]
    assert "&lt;b&gt;" in html and "<b>" not in html
    assert "AdditiveClassifier" in AdditiveClassifier()._repr_html_()


@pytest.mark.parametrize(
    ("parameter", "value", "expected"),
    [
        ("monotonic_cst", {"wieght": 1}, "got 'wieght'; did you mean \"weight\""),
        ("monotonic_cst", {"weight": "up"}, "must be -1, 0 or 1; got 'up'"),
        ("monotonic_cst", pd.Series({"wieght": 1}), "got 'wieght'"),
        ("monotonic_cst", [1, 0], "an array of length 6; got [1, 0]"),
        ("monotonic_cst", {"ward": 1}, "0 for the unordered category 'ward'; got 1"),
        ("special_values", {"pulse": -7}, "a list of finite numbers; got -7"),
        ("special_values", {"ward": [1]}, "numeric columns; got 'ward'"),
        ("special_values", [-7], "a dict of lists by column; got [-7]"),
        ("categorical_features", "pulse", "a boolean mask of length 6; got 'pulse'"),
        ("categorical_features", [6], "(0 to 5); got 6"),
        ("max_features", 0.5, "an integer of 1 or more; got 0.5"),
        ("pairs", 3, "column pairs; got 3"),
        ("pairs", [("weight", 0)], "two different columns; got ('weight', 0)"),
        ("random_state", -1, "or a RandomState; got -1"),
    ],
)
def test_invalid_parameter_is_named_with_its_value(parameter, value, expected):
    with pytest.raises(LogitflowError, match=f"^{parameter}.*{re.escape(expected)}"):
        AdditiveClassifier(**{parameter: value}).fit(X, Y)


@pytest.mark.parametrize(
    ("argument", "value", "expected"),
    [
        ("X", X.assign(pulse=np.inf), "'pulse'; got inf"),
        ("X", X.assign(pulse=pd.Timestamp("2027-01-01")), "got Timestamp in the column 'pulse'"),
        ("y", np.arange(400) % 3, "got 3 classes: 0, 1 and 2"),
        ("y", ["a", "b", np.nan, "a"] * 100, "at index 2"),
        ("sample_weight", -np.ones(400), "0 or more; got -1"),
        ("groups", [1, 2], "shape (400,), one value for each row of X; got (2,)"),
    ],
)
def test_invalid_argument_is_named_with_its_value(argument, value, expected):
    with pytest.raises((ValueError, TypeError), match=f"{argument} .*{re.escape(expected)}"):
        AdditiveClassifier().fit(**{"X": X, "y": Y, argument: value})
