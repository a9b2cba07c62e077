"""The exports on real engines: export.py [agreement | speed | wide | levels | scorecard]..."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import numpy as np
import pandas as pd
from databases import run_postgres_server
from export_engines import build_onnx_inputs, run_query
from harness import format_duration, print_header, print_row, time_call
from peer_environment import call_in_peer_environment, run_onnxruntime
from public_tables import MAIN_TABLES, load_public_table
from random_models import (
    assert_export_agrees,
    make_classifier,
    make_estimator_example,
    make_rows,
    make_stored_example,
    predict_probabilities,
)

from logitflow import AdditiveClassifier
from logitflow.model.features import Feature
from logitflow.schemas.learned_levels import NEW_LEVEL

DIALECTS = "sqlite", "postgres", "duckdb"
SEED_COUNT = 24
ROW_COUNT = 100_000


def run_onnx(onnx_model, frame, repeat_count=0):
    inputs = build_onnx_inputs(onnx_model, frame)
    content = onnx_model.SerializeToString()
    return call_in_peer_environment(run_onnxruntime, content, inputs, repeat_count)


def check_agreement():
    """Run the tests' random models on onnxruntime, which has no build for their Python."""
    print_header("Random models on onnxruntime", "Rows", "Scored", "Largest difference")
    for name, make_example in (
        ("stored", make_stored_example),
        ("estimator", make_estimator_example),
    ):
        errors = []
        for seed in range(SEED_COUNT):
            model, values = make_example(seed)
            frame, *masks = make_rows(values, seed)
            onnx_model, expected = model.export_onnx(), predict_probabilities(model, frame)
            actual, _ = run_onnx(onnx_model, frame)
            assert_export_agrees(actual, expected, *masks)
            assert run_onnx(onnx_model, frame[:0])[0].shape == (0,)
            errors.extend(np.abs(actual - expected))
        counts = f"{len(errors):,}", f"{np.isfinite(errors).sum():,}"
        print_row(f"{SEED_COUNT}, {name}", *counts, f"{np.nanmax(errors):.0e}")


def time_engines(title, model, frame):
    expected = predict_probabilities(model, frame)
    print_header(title, "Export", "Size", f"Scoring {len(frame):,} rows", "Largest difference")

    def print_result(engine, export_seconds, size, actual, seconds):
        durations = map(format_duration, (export_seconds, seconds))
        error = f"{np.abs(actual - expected).max():.0e}"
        print_row(engine, next(durations), f"{size / 1e6:.2f} MB", next(durations), error)

    onnx_model, export_seconds = time_call(model.export_onnx)
    print_result(
        "onnxruntime", export_seconds, onnx_model.ByteSize(), *run_onnx(onnx_model, frame, 3)
    )
    with run_postgres_server() as url:
        for dialect in DIALECTS:
            query, export_seconds = time_call(model.export_sql, "cases", dialect)
            _, actual, seconds = run_query(dialect, query, frame, url)
            print_result(dialect, export_seconds, len(query), actual, seconds)


def time_typical_model():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(ROW_COUNT, 15))).add_prefix("x")
    for index in range(5):
        frame[f"c{index}"] = rng.choice(list("abcdefgh"), ROW_COUNT)
    logits = np.sin(frame.iloc[:, :15]).sum(axis=1) / 2 + frame["x0"] * (frame["c0"] == "a")
    y = rng.logistic(size=ROW_COUNT) < logits + (frame.iloc[:, 15:] < "d").sum(axis=1) / 2
    classifier = AdditiveClassifier().fit(frame[:10_000], y[:10_000])
    time_engines("15 numbers and 5 categories", classifier, frame)


def time_wide_model(feature_count=1000):  # about the most doubles in a row of PostgreSQL
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(100, feature_count))).add_prefix("x")
    classifier = make_classifier(rng, list(map(Feature, frame)), frame.to_numpy())
    time_engines(f"{feature_count:,} numbers", classifier, frame)


def time_many_levels(level_count=100_000):
    rng = np.random.default_rng(0)
    levels = (*(f"shop {index}" for index in range(level_count)), NEW_LEVEL)
    features = [Feature("shop", "category", levels, is_high_cardinality=True), Feature("amount")]
    X = np.column_stack([np.arange(level_count + 1), rng.normal(size=level_count + 1)])
    classifier = make_classifier(rng, features, X)
    shops = [f"shop {index}" for index in rng.integers(1.1 * level_count, size=ROW_COUNT)]
    frame = pd.DataFrame({"shop": shops, "amount": rng.normal(size=ROW_COUNT)})
    time_engines(f"{level_count:,} levels, in a pair", classifier, frame)


def compare_scorecards():
    print_header("Held-out third", "Model's AUC", "Scorecard's", "Mean error", "Largest error")
    for name, arguments in list(MAIN_TABLES.items())[::3]:
        table = load_public_table(name, *arguments)
        frame, y = table.frame, table.y
        is_test = np.random.default_rng(0).random(len(y)) < 1 / 3
        classifier = AdditiveClassifier().fit(frame[~is_test], y[~is_test])
        accuracy = classifier.export_scorecard(frame[is_test], y[is_test]).accuracy
        values = accuracy.model_auc, accuracy.scorecard_auc, accuracy.mean_error, accuracy.max_error
        print_row(name, *(f"{value:.3f}" for value in values))


SECTIONS = {
    "agreement": check_agreement,
    "speed": time_typical_model,
    "wide": time_wide_model,
    "levels": time_many_levels,
    "scorecard": compare_scorecards,
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
