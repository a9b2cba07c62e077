"""Monitoring a labeled batch."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import (
    make_clinic_frame,
    make_dated_frame,
    make_narrow_frame,
    train_in_process,
    write_dataset,
)

import logitflow
from logitflow.evaluation.segments import HeldOutPredictions
from logitflow.flows.monitor import run_monitoring_steps
from logitflow.monitoring.check import Check
from logitflow.report.drift import build_monitor_report
from logitflow.stats.significance import compute_auc_z_score
from logitflow.store.records import MonitorRecord
from logitflow.store.serialization import decode_record
from logitflow.store.versions import VersionStore


def test_reason_starts_with_calibration_and_auc_failures(clinic_model):
    reason = clinic_model.drift(
        make_clinic_frame(600, 1, weights=(-0.9, 0.8, -0.6), intercept=2.5)
    ).reason
    assert reason.startswith("Its risks are too low: it predicted “ill” for ")
    assert "It ranks these cases backwards" in reason
    assert "worse than acting on everyone" in reason


def test_metrics_use_the_same_probabilities_as_predict(clinic_model):
    frame = make_clinic_frame(300, 1)
    frame.loc[:199, "pulse"], frame.loc[250:, "weight"] = 999, np.nan
    drift, probabilities = clinic_model.drift(frame), clinic_model.predict(frame)["probability_ill"]
    assert drift.reason.startswith("200 of 300 cases cannot be scored")
    assert drift.performance.row_count == 100
    assert drift.performance.predicted_rate == pytest.approx(probabilities.mean())


def test_training_rows_are_excluded_from_evaluation(clinic_model):
    assert clinic_model.drift(make_clinic_frame(400)[::-2]).performance is None
    drift = clinic_model.drift(pd.concat([make_clinic_frame(400), make_clinic_frame(150, 1)]))
    assert (drift.performance.row_count, drift.untested.trained_on) == (150, 400)


@pytest.mark.integration
def test_new_rows_that_collide_with_training_rows_are_evaluated(tmp_path, store):
    train_in_process(write_dataset(tmp_path, make_narrow_frame(500, 0)), store, epochs=1)
    model = logitflow.load("clinic", store)
    assert model.drift(make_narrow_frame(200, 1)).performance.row_count == 200
    assert model.drift(make_narrow_frame(500, 0)).performance is None


@pytest.mark.integration
def test_immature_labels_raise_no_alarm(tmp_path, store):
    frame = make_dated_frame(8, 200)
    train_in_process(write_dataset(tmp_path, frame[:1000], 'time = "admitted"'), store, epochs=1)
    frame.loc[(frame["admitted"] >= "2024-07-15") & (frame["outcome"] == "well"), "outcome"] = None
    drift = logitflow.load("clinic", store).drift(frame[1000:])
    assert (drift.alarm, drift.untested.unsettled > 100) == (False, True)


@pytest.mark.integration
@pytest.mark.parametrize("dropped_columns", [[], ["admitted"]])
def test_entirely_immature_batch_raises_no_alarm(tmp_path, store, dropped_columns):
    train_in_process(
        write_dataset(tmp_path, make_dated_frame(5, 200), 'time = "admitted"'), store, epochs=1
    )
    batch = make_dated_frame(1, 300, seed=1).drop(columns=dropped_columns)
    batch.loc[(batch["outcome"] == "well") & (batch.index % 5 > 0), "outcome"] = None
    assert not logitflow.load("clinic", store).drift(batch).alarm


def test_training_rows_do_not_dilute_drift_of_new_rows(clinic_model):
    new = make_clinic_frame(40, 1).assign(pulse=lambda frame: frame["pulse"] + 10)
    assert "pulse (" in clinic_model.drift(pd.concat([make_clinic_frame(400), new])).reason


@pytest.mark.integration
def test_columns_are_sorted_by_influence_on_probabilities(tmp_path, store):
    train_in_process(
        write_dataset(tmp_path, make_clinic_frame(3000, weights=(1.2, 0.05, 0.6))), store, epochs=1
    )
    model, frame = (
        logitflow.load("clinic", store),
        make_clinic_frame(2000, 1).drop(columns="outcome"),
    )
    heavier = frame.assign(weight=frame["weight"] + 6)
    columns = model.drift(heavier.assign(pulse=frame["pulse"] + 25)).columns
    assert columns["column"][:2].tolist() == ["weight", "pulse"]
    expected_change = (
        (model.predict(heavier).iloc[:, 0] - model.predict(frame).iloc[:, 0]).abs().mean()
    )
    assert columns["moves_risks"][0] == pytest.approx(expected_change, rel=0.2)


@pytest.mark.statistical
def test_auc_test_is_calibrated_for_rare_events_with_skewed_probabilities():
    rng = np.random.default_rng(0)

    def simulate_auc(row_count):
        logits = 0.6 * rng.lognormal(size=row_count) - 5
        sample = HeldOutPredictions(
            1.0 * (rng.random(row_count) < expit(logits)), logits, np.arange(row_count)
        )
        return *sample.estimate_auc(), (row_count, sample.y.sum())

    z_scores = []
    for _ in range(500):
        (old, _, old_counts), (new, variance, counts) = simulate_auc(5000), simulate_auc(1000)
        z_scores.append(compute_auc_z_score(old, old_counts, new, counts, variance))
    assert np.std(z_scores) < 1.1


@pytest.mark.integration
def test_batches_are_plotted_and_only_recent_sources_set_status(tmp_path, store):
    spec = write_dataset(
        tmp_path, make_clinic_frame(400), 'recent = "week.csv"\nsubgroups = "ward"'
    )
    train_in_process(spec, store, epochs=1)
    make_clinic_frame(200, 1).to_csv("week.csv", index=False)
    make_clinic_frame(200, 2, intercept=3).to_csv("odd.csv", index=False)
    version_store = VersionStore(store, "clinic")
    first, repeated, manual = (
        run_monitoring_steps(str(spec), version_store, sources) for sources in ([], [], ["odd.csv"])
    )
    assert (manual["alarm"], version_store.get_last_monitor_run()[0].alarm) == (True, False)
    assert [
        Path(result["path"], "plots/batches.png").exists() for result in (first, repeated, manual)
    ] == [0, 0, 1]
    assert [level["name"] for level in first["subgroups"][0]["levels"]] == [
        "north",
        "south",
        "east",
    ]


@pytest.mark.parametrize(
    ("batch", "advice"),
    [
        (make_clinic_frame(200, 1), ""),
        (make_clinic_frame(200, 1).assign(pulse=999), "Correct the invalid values"),
        (make_clinic_frame(200, 1, intercept=2.5), "Do not rely on it"),
        (
            make_clinic_frame(200, 1).assign(weight=120).drop(columns="outcome"),
            "Check whether those features",
        ),
    ],
)
def test_report_gives_advice_for_each_alarm(clinic_model, batch, advice, monkeypatch):
    monkeypatch.setattr("logitflow.report.document.render_charts", lambda *_: {})
    drift = clinic_model.drift(batch)
    run_details = {"time": "", "by_hand": False, "sources": [], "checksum": ""}
    record = decode_record(MonitorRecord, drift.summary() | run_details)
    check = Check(drift.version, drift, None, None)
    report = build_monitor_report(clinic_model.model, check, [record], []).markdown
    assert (f"**What to do.** {advice}" in report) == bool(advice)
