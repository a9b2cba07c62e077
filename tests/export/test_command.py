"""`logitflow export`, and what every format shares."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from export_engines import run_export, run_query
from random_models import make_classifier, make_estimator_example, predict_probabilities
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from support import ROOT, invoke_command, make_clinic_frame

import logitflow
from logitflow.api import LiveModel
from logitflow.model.features import Feature

METHOD_NAMES = ["export_sql", "export_onnx", "export_scorecard"]


@pytest.fixture
def export_clinic(clinic_model):
    directory = clinic_model.stored.directory.parents[2]

    def run_export_command(format_name, output, *options, dataset=directory / "clinic.toml"):
        arguments = "--store", directory, "--format", format_name, "--output", output
        return invoke_command("export", dataset, *arguments, *options)

    return run_export_command


def test_each_file_names_its_dataset_and_version(export_clinic, clinic_model):
    outputs = {"a.sql": "sql", "a.onnx": "onnx", "a.csv": "scorecard", "a.html": "scorecard"}
    for output, format_name in outputs.items():
        assert export_clinic(format_name, output).exit_code == 0
        content = Path(output).read_bytes()
        assert b"clinic" in content and clinic_model.version.encode() in content
    export_clinic("scorecard", "a.xlsx")
    about = pd.read_excel("a.xlsx", "about", index_col="property", engine="openpyxl")["value"]
    assert about[["dataset", "version"]].tolist() == ["clinic", clinic_model.version]
    assert onnx.load("a.onnx") == clinic_model.export_onnx()


def test_listed_columns_are_those_in_which_a_blank_gives_null(export_clinic, clinic_model):
    result = json.loads(export_clinic("sql", "a.sql", "--json").stdout)
    frame = make_clinic_frame(20).drop(columns="outcome").dropna()[:5].reset_index(drop=True)
    frame = frame.mask(np.eye(5, dtype=bool))
    probabilities = run_query("sqlite", Path("a.sql").read_text(), frame).probabilities
    null_names = frame.columns[np.isnan(probabilities)].tolist()
    assert (
        result["unscored_columns"]["missing"] == null_names == ["weight", "pulse", "ward", "grade"]
    )
    assert result["unscored_columns"]["out_of_range"] == ["pulse"]
    assert '"weight", "pulse", "ward", "grade"' in export_clinic("sql", "a.sql").stdout


def test_scorecard_query_takes_the_options_of_both_formats(export_clinic, clinic_model):
    export_clinic("scorecard", "a.sql", "--pdo", 40, "--dialect", "duckdb", "--column", "score")
    scorecard = clinic_model.export_scorecard(points_to_double_odds=40)
    assert Path("a.sql").read_text() == scorecard.export_sql("cases", "duckdb", column="score")


def test_scorecard_is_measured_on_the_sources_the_input_or_simulated_rows(
    export_clinic, clinic_model
):
    def get_accuracy(*options, **dataset):
        result = export_clinic("scorecard", "a.csv", "--json", *options, **dataset)
        return json.loads(result.stdout)["accuracy"]

    assert get_accuracy()["row_count"] == 400
    assert get_accuracy(dataset="clinic")["is_simulated"]
    frame = make_clinic_frame(100, seed=5)
    frame.to_csv("new.csv", index=False)
    expected = roc_auc_score(frame["outcome"] == "ill", predict_probabilities(clinic_model, frame))
    assert get_accuracy("--input", "new.csv")["model_auc"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("scorecard", "a.pdf"), 'must end in .csv, .xlsx, .html or .sql; got "a.pdf"'),
        (("onnx", "a.onnx", "--dialect", "duckdb"), "--dialect needs --format sql"),
        (("scorecard", "a.csv", "--table", "visits"), "--table needs --format sql"),
        (("scorecard", "a.sql", "--dialect", "oracle"), "dialect"),
        (("sql", "a.sql", "--version", "1"), "version"),
        (("sql", "absent/a.sql"), "cannot be written"),
    ],
)
def test_invalid_options_write_nothing(export_clinic, arguments, message):
    result = export_clinic(*arguments)
    assert result.exit_code == 2 and message in result.stderr
    assert not list(Path().iterdir())


@pytest.mark.parametrize("method_name", METHOD_NAMES)
def test_boosted_or_unfitted_model_is_refused(method_name):
    classifier, _ = make_estimator_example(0)
    classifier._model = replace(classifier._model, trees=object())
    with pytest.raises(logitflow.LogitflowError, match="it has a boosted-tree term"):
        getattr(classifier, method_name)()
    with pytest.raises(NotFittedError):
        getattr(logitflow.AdditiveClassifier(), method_name)()


def test_unselected_features_are_not_inputs(clinic_model):
    model = LiveModel(replace(clinic_model.model, unselected_names=frozenset({"pulse", "ward"})))
    frame = make_clinic_frame(20)[["weight", "marker", "grade"]]
    for engine in ("sqlite", "onnx"):
        actual = run_export(model, frame, engine)
        np.testing.assert_allclose(actual, predict_probabilities(model, frame), atol=1e-6)


def test_export_says_that_it_holds_the_names_of_rare_levels():
    features = [Feature("shop", "category", ("a", "b", "c"), is_high_cardinality=True)]
    X = np.repeat([0.0, 1, 2], [20, 4, 1])[:, None]
    classifier = make_classifier(np.random.default_rng(0), features, X)
    texts = classifier.export_sql(), classifier.export_onnx().doc_string
    for text in (*texts, classifier.export_scorecard()._repr_html_().replace("&#34;", '"')):
        assert '2 levels of "shop" with under 5 training rows' in text


@pytest.mark.parametrize("dataset", ["clinic", "loans", "survey"])
def test_version_of_an_earlier_release_is_exported(dataset, tmp_path):
    directory = shutil.copytree(ROOT / "tests/store/format-2", tmp_path / "store")
    model = logitflow.load(dataset, directory / "artifacts")
    frame = pd.read_csv(directory / f"{dataset}-cases.csv", dtype=str, keep_default_na=False)
    frame = frame.replace("%$", "", regex=True)  # an export reads no unit in a text
    actual = run_export(model, frame, "sqlite")
    is_scored = ~np.isnan(actual)
    assert is_scored.mean() > 0.5
    expected = predict_probabilities(model, frame)
    np.testing.assert_allclose(actual[is_scored], expected[is_scored], rtol=0, atol=1e-6)
    model.export_onnx(), model.export_scorecard().save("card.html")
