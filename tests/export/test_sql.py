"""What is specific to SQL: column types, collations, names, dialects and their limits."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import sqlglot
from export_engines import ROW_COLUMN, quote_name, run_export, run_query
from random_models import (
    make_classifier,
    make_estimator_example,
    make_live_model,
    make_spec,
    make_stored_example,
    predict_probabilities,
)
from sqlglot import exp

from logitflow import LogitflowError
from logitflow.export.patterns import build_spelling_patterns
from logitflow.model.features import Feature
from logitflow.text import fold_case_and_spacing


def make_dose_model(name="dose", center=5, **keys):
    """Return a model of one number and one category, in which a blank is scored."""
    rng = np.random.default_rng(1)
    X = np.column_stack([rng.normal(center, 2, 100), rng.integers(3, size=100)])
    X[:10, 0] = X[10:20, 1] = np.nan
    arm = {"kind": "category", "levels": ["a", "A", "7"], "pool": "7"}
    return make_live_model(rng, make_spec({name: {}, "arm": arm}, **keys), X)


def make_number_classifier(names):
    rng = np.random.default_rng(0)
    return make_classifier(rng, list(map(Feature, names)), rng.normal(size=(20, len(names))), 0)


def test_text_in_a_numeric_column_is_a_number_a_blank_or_unscored(dialect, postgres_url):
    model = make_dose_model()
    scored, invalid = (
        ["4", " 4.5 ", "-.5", "1e1", "?", "", "N/A", None],
        ["abc", "4x", "1_0", "0x4"],
    )
    frame = pd.DataFrame({"dose": scored + invalid, "arm": "a"})
    actual = run_export(model, frame, dialect, postgres_url=postgres_url)
    assert np.isnan(actual).tolist() == [False] * len(scored) + [True] * len(invalid)
    np.testing.assert_allclose(actual, predict_probabilities(model, frame), atol=1e-6)


def test_padding_in_a_level_is_ignored(dialect, postgres_url):
    rng = np.random.default_rng(0)
    spec = make_spec({"ward": {"kind": "category", "levels": ["far east", "west"]}})
    model = make_live_model(rng, spec, rng.integers(2, size=(50, 1)) * 1.0)
    frame = pd.DataFrame({"ward": [f" Far{' ' * count}east  " for count in range(1, 11)]})
    actual = run_export(model, frame, dialect, postgres_url=postgres_url)
    np.testing.assert_allclose(actual, predict_probabilities(model, frame), equal_nan=False)


def test_text_with_a_thousands_separator_is_not_read_as_a_fraction(dialect, postgres_url):
    model = make_dose_model(decimal=",")
    frame = pd.DataFrame({"dose": ["4.125", "4"], "arm": "a"})
    actual = run_export(model, frame, dialect, postgres_url=postgres_url)
    assert np.isnan(actual).tolist() == [True, False]


def test_float32_column_is_read_as_the_model_reads_it(dialect, postgres_url):
    model = make_dose_model(center=100_000)
    frame = pd.DataFrame({"dose": np.arange(999_950, 1_000_050, 7) / 10, "arm": "a"})
    actual = run_export(
        model, frame, dialect, postgres_url=postgres_url, column_types={"dose": "real"}
    )
    expected = predict_probabilities(model, frame.astype({"dose": "float32"}))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6)


def test_nan_and_decimals_in_the_database_are_missing_values_and_numbers(dialect, postgres_url):
    if dialect == "sqlite":
        pytest.skip("SQLite stores NaN as NULL, and has no decimal type.")
    model = make_dose_model()
    frame = pd.DataFrame({"dose": ["NaN", "4", "4"], "arm": ["7", "NaN", "7"]})
    types = {"dose": "double precision", "arm": "double precision"}
    expected = predict_probabilities(model, frame)
    actual = run_export(model, frame, dialect, postgres_url=postgres_url, column_types=types)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6)
    types = dict.fromkeys(frame, "decimal(9, 3)")
    actual = run_export(model, frame[2:], dialect, postgres_url=postgres_url, column_types=types)
    np.testing.assert_allclose(actual, expected[2:], rtol=0, atol=1e-6)


@pytest.mark.parametrize("dialect", ["sqlite", "duckdb"])
def test_case_insensitive_collation_does_not_merge_levels(dialect):
    rng = np.random.default_rng(0)
    features = [Feature("arm", "category", ("a", "A"))]
    classifier = make_classifier(rng, features, rng.integers(2, size=(50, 1)) * 1.0)
    frame = pd.DataFrame({"dose": 4, "arm": ["a", "A"]})
    for model, rows in ((make_dose_model(), frame), (classifier, frame[["arm"]])):
        actual = run_export(model, rows, dialect, column_types={"arm": "text collate nocase"})
        np.testing.assert_allclose(actual, predict_probabilities(model, rows), atol=1e-6)


def test_result_has_the_columns_of_the_table_and_then_the_probability(dialect, postgres_url):
    model = make_dose_model()
    frame = pd.DataFrame({"id": 1, "dose": [4, 5], "arm": "a", "probability": 9.0})
    for column, expected_name in ((None, "probability"), ('risk "2"', 'risk "2"')):
        query = model.export_sql("cases", dialect, column=column)
        names, actual, _ = run_query(dialect, query, frame, postgres_url)
        assert names == [*frame, ROW_COLUMN, expected_name]
        np.testing.assert_allclose(actual, predict_probabilities(model, frame), atol=1e-6)


def test_feature_named_probability_keeps_its_name(dialect, postgres_url):
    model = make_dose_model("Probability")
    frame = pd.DataFrame({"Probability": [4, 5], "arm": "a"})
    names, actual, _ = run_query(dialect, model.export_sql("cases", dialect), frame, postgres_url)
    assert names[-1] == model.export_onnx().graph.output[0].name == "predicted_probability"
    np.testing.assert_allclose(actual, predict_probabilities(model, frame), atol=1e-6)


def test_line_breaks_in_a_name_stay_out_of_the_header_comment(dialect, postgres_url):
    names = ["a\nselect 1; --", "b\r*/"]
    classifier, frame = make_number_classifier(names), pd.DataFrame([[0.5, 1]], columns=names)
    actual = run_export(classifier, frame, dialect, postgres_url=postgres_url)
    np.testing.assert_allclose(actual, classifier.predict_proba(frame)[:, 1], atol=1e-6)


def test_sqlite_joins_a_large_table_of_levels_by_an_index():
    classifier, values = make_estimator_example(0)
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"create table cases ({', '.join(map(quote_name, values))})")
        plan = connection.execute(f"explain query plan {classifier.export_sql()}").fetchall()
    joins = [step for *_, step in plan if step.endswith("LEFT-JOIN")]
    assert joins and all(step.startswith("SEARCH") for step in joins)


def test_absent_column_is_an_error_in_sqlite():
    query = make_dose_model().export_sql()
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        run_query("sqlite", query, pd.DataFrame({"dose": [1]}))


@pytest.mark.parametrize("dialect", ["snowflake", "bigquery", "tsql"])
def test_other_dialects_parse_as_one_select_with_the_same_names_and_levels(dialect):
    for model, values in (make_stored_example(1), make_estimator_example(0, level_count=501)):
        query = model.export_sql('crm."my.cases"', dialect)
        [statement] = sqlglot.parse(query, dialect)
        assert isinstance(statement, exp.Select) and "only parsed" in query
        assert statement.named_selects[-1] == "probability"
        identifiers = {node.name for node in statement.find_all(exp.Identifier)}
        assert {name for name in values if "." not in name} | {"crm"} <= identifiers
    texts = {node.name for node in statement.find_all(exp.Literal, exp.National)}
    levels = {level for feature in model._model.design.features for level in feature.levels}
    assert {level for level in levels if "\n" not in level and "§" not in level} <= texts


@pytest.mark.parametrize(
    ("names", "dialect", "reason"),
    [
        (["age", "Age"], "duckdb", '"age" and "Age" would be the same column'),
        (["a\0b"], "sqlite", "has a NUL character"),
        ([f"x{index}" for index in range(1024)], "tsql", "allows 1,024 columns; it needs 1,025"),
    ],
)
def test_model_that_an_engine_cannot_hold_is_refused(names, dialect, reason):
    with pytest.raises(LogitflowError, match=reason):
        make_number_classifier(names).export_sql("cases", dialect)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("cases", "oracle"), 'dialect must be sqlite, .* or tsql; got "oracle"'),
        (("", "sqlite"), "table must be NAME"),
        (("a..b", "sqlite"), 'table must be NAME.*got "a..b"'),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(LogitflowError, match=message):
        make_dose_model().export_sql(*arguments)


def test_each_character_that_needs_no_exact_match_is_folded_by_lower_case_alone():
    [pattern] = build_spelling_patterns([])
    texts = [f"{character}{character}" for character in map(chr, range(0x10000))]
    plain_texts = [text for text in texts if not pattern.matches(text)]
    assert len(plain_texts) > 30_000
    assert all(fold_case_and_spacing(t) == t.encode().lower().decode() for t in plain_texts)
