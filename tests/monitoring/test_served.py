"""Joining the prediction log to outcomes, from arrays and through the flow's steps."""

import os
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from support import make_clinic_frame, train_in_process, write_dataset

import logitflow
from logitflow.batch.log_entries import build_log_entries
from logitflow.data.parsed_rows import parse_rows
from logitflow.flows.monitor import run_monitoring_steps
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.typed import read_frame
from logitflow.monitoring.active_alarm import affects_predictions
from logitflow.monitoring.check import Check
from logitflow.monitoring.outcomes import parse_outcomes
from logitflow.monitoring.served import ServedResult, evaluate_log
from logitflow.monitoring.served_messages import describe_served
from logitflow.store.prediction_log import LogEntries, PredictionLog
from logitflow.store.versions import VersionStore

HEADER = 'id = "id"\ntime = "admitted"\noutcome_after = "30 days"\nsubgroups = "ward"'
TODAY = int(time.time() // 86_400)


def make_cohort(row_count, first_id, days, seed=0, **options):
    """Return clinic rows that are dated `days` after today."""
    dates = (TODAY + np.broadcast_to(days, row_count)).astype("M8[D]").astype(str)
    ids = np.arange(first_id, first_id + row_count)
    return make_clinic_frame(row_count, [seed, first_id], **options).assign(id=ids, admitted=dates)


TRAINING = make_cohort(900, 0, np.arange(900) // 3 - 500)


def read_table(frame, spec):
    return read_frame(frame, ReadOptions.from_spec(spec))


def log_predictions(store, version, frame, day, probabilities=None, has_time=True, labels=None):
    """Log the predictions of `frame` as made at 02:00, `day` days after today."""
    spec = version.model.spec
    if probabilities is None:
        live = logitflow.load("clinic", store.directory.parent, version.id)
        probabilities = live.predict(frame)["probability_ill"].to_numpy()
    times = frame["admitted"].to_numpy("M8[D]").astype(float)
    entries = LogEntries(
        parse_rows([read_table(frame, spec)], spec).id_hashes,
        np.broadcast_to(probabilities, len(frame)).copy(),
        datetime.fromtimestamp(0, UTC) + timedelta(days=TODAY + day, hours=2),
        times if has_time else None,
        None if labels is None else np.full(len(frame), labels, dtype=float),
    )
    PredictionLog(store.directory).append(version.id, os.urandom(4).hex(), [entries])
    return probabilities


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("served")
    train_in_process(write_dataset(directory, TRAINING, HEADER), directory / "artifacts", epochs=1)
    return directory


@pytest.fixture
def versions(trained_directory, tmp_path, monkeypatch):
    (trained_directory / "artifacts").copy(tmp_path / "artifacts")
    monkeypatch.setattr("logitflow.report.document.render_charts", lambda *_: {})
    return VersionStore(tmp_path / "artifacts", "clinic")


@pytest.fixture
def evaluate(versions, monkeypatch):
    def evaluate_export(frame, day, **spec_changes):
        """Evaluate the log on `frame`, as exported `day` days after today."""
        monkeypatch.setattr(time, "time", lambda: (TODAY + day + 0.5) * 86_400)
        version = versions.get_version()
        spec = version.model.spec.model_copy(update=spec_changes)
        version_ids = sorted(PredictionLog(versions.directory).list_version_ids())
        outcomes = parse_outcomes([read_table(frame, spec)], spec)
        return evaluate_log(versions, version, version_ids, outcomes).quality

    return evaluate_export


def test_metrics_are_those_of_each_cases_first_prediction(versions, evaluate):
    cohort, version = make_cohort(500, 1000, 1), versions.get_version()
    probabilities = log_predictions(versions, version, cohort, 1)
    log_predictions(versions, version, cohort, 2, probabilities=0.99)
    quality, y = evaluate(cohort, 40), cohort["outcome"] == "ill"
    assert (quality.case_count, quality.prediction_count, quality.alarms) == (500, 1000, [])
    assert quality.auc.value == pytest.approx(roc_auc_score(y, probabilities))
    assert quality.log_loss.value == pytest.approx(log_loss(y, probabilities))
    assert quality.observed_over_expected.value == pytest.approx(y.sum() / probabilities.sum())
    assert sum(level.row_count for level in quality.subgroups[0].levels) == 500


@pytest.mark.parametrize(("export_day", "expected_count"), [(20, 0), (35, 50), (45, 100)])
def test_outcomes_count_once_they_are_mature_at_export(
    versions, evaluate, export_day, expected_count
):
    cohorts = [make_cohort(50, 1000 * day, day) for day in (1, 10)]
    for cohort, day in zip(cohorts, (1, 10), strict=True):
        log_predictions(versions, versions.get_version(), cohort, day, 0.4)
    quality = evaluate(pd.concat(cohorts), export_day)
    assert (quality.case_count, quality.immature_count) == (expected_count, 100 - expected_count)


@pytest.mark.parametrize("has_time", [True, False])
def test_recurring_id_is_matched_by_time(versions, evaluate, has_time):
    months = [make_cohort(40, 1000, day, seed=day) for day in (1, 32, 63)]
    for frame, day in zip(months[:2], (1, 32), strict=True):
        oracle = np.where(frame["outcome"] == "ill", 0.9, 0.1)
        log_predictions(versions, versions.get_version(), frame, day, oracle, has_time)
    quality = evaluate(pd.concat(months), 100)
    assert (quality.case_count, quality.auc.value) == (80, 1)


@pytest.mark.parametrize("has_time", [True, False])
def test_outcome_beyond_the_horizon_does_not_count(versions, evaluate, has_time):
    log_predictions(versions, versions.get_version(), make_cohort(40, 1000, 1), 1, 0.4, has_time)
    assert evaluate(make_cohort(40, 1000, 20), 100).case_count == 40
    assert evaluate(make_cohort(40, 1000, 45), 100).case_count == 0


@pytest.mark.parametrize(
    ("label", "scoring_day", "expected_count"), [(1, 2, 0), (0, 2, 40), (0, 35, 0)]
)
def test_only_an_event_or_a_mature_non_event_is_already_known(
    versions, evaluate, label, scoring_day, expected_count
):
    cohort = make_cohort(40, 1000, 1)
    log_predictions(versions, versions.get_version(), cohort, scoring_day, 0.4, labels=label)
    quality = evaluate(cohort, 60)
    assert (quality.case_count, quality.known_count) == (expected_count, 40 - expected_count)


def test_training_rows_are_already_known_but_later_rows_of_their_ids_are_not(versions, evaluate):
    later = make_cohort(100, 0, 1)
    for frame in (TRAINING, later):
        log_predictions(versions, versions.get_version(), frame, 1, 0.4)
    quality = evaluate(pd.concat([TRAINING, later]), 60)
    assert (quality.case_count, quality.known_count) == (100, 900)
    assert evaluate(later, 60).case_count == 100  # a rolling export


def test_late_predictions_count_only_as_a_backtest(versions, evaluate):
    old, new = make_cohort(40, 1000, -60), make_cohort(30, 2000, 1)
    log_predictions(versions, versions.get_version(), pd.concat([old, new]), 1, 0.4)
    before, after = evaluate(old, 2), evaluate(pd.concat([old, new]), 40)
    assert [(q.case_count, q.is_backtest) for q in (before, after)] == [(40, True), (30, False)]


def test_events_that_arrive_first_raise_no_alarm(versions, evaluate):
    cohort = make_cohort(1500, 1000, 1)
    log_predictions(versions, versions.get_version(), cohort, 1)
    arrived = cohort[(cohort["outcome"] == "ill") | (cohort.index % 4 == 0)]
    quality = evaluate(arrived, 5, outcome_after="")
    assert (quality.observed_over_expected.low > 1.3, quality.alarms) == (True, [])


def test_scoring_only_the_cases_that_are_still_open_raises_no_alarm(versions, evaluate):
    cohort = make_cohort(3000, 1000, 1)
    still_open = cohort[(cohort["outcome"] == "well") | (cohort.index % 3 == 0)]
    log_predictions(versions, versions.get_version(), still_open, 20)
    quality = evaluate(cohort, 40)
    assert (quality.observed_over_expected.high < 0.7, quality.alarms) == (True, [])
    assert not quality.is_excess_risk_tested
    assert "could not be tested" in describe_served(quality)


@pytest.mark.parametrize(("export_day", "is_stale"), [(75, False), (85, True)])
def test_old_outcomes_do_not_vouch_for_later_predictions(versions, evaluate, export_day, is_stale):
    first, later = make_cohort(300, 1000, 1), make_cohort(300, 2000, 50)
    log_predictions(versions, versions.get_version(), first, 1)
    log_predictions(versions, versions.get_version(), later, 50)
    quality = evaluate(first, export_day)
    assert quality.stale_since == (first["admitted"][0] if is_stale else None)
    assert Check("", None, ServedResult(quality, None), None).is_conclusive is not is_stale
    assert evaluate(pd.concat([first, later]), export_day).stale_since is None


def test_timestamp_in_an_id_joins_the_same_date(versions, evaluate):
    cohort, version = make_cohort(60, 1000, 1), versions.get_version()
    spec = version.model.spec.model_copy(update={"id": ["id", "admitted"]})
    scoring_time = datetime.fromisoformat(cohort["admitted"][0]).replace(tzinfo=UTC)
    entries = build_log_entries(read_table(cohort, spec), spec, np.full(60, 0.4), scoring_time)
    PredictionLog(versions.directory).append(
        version.id, "a", [replace(entries, source_labels=None)]
    )
    export = cohort.assign(admitted=pd.to_datetime(cohort["admitted"], utc=True))
    assert evaluate(export, 40, id=spec.id).case_count == 60


def test_miscalibrated_subgroup_raises_an_alarm(versions, evaluate):
    cohort = make_cohort(1500, 1000, 1)
    log_predictions(versions, versions.get_version(), cohort, 1)
    cohort.loc[cohort["ward"] == "east", "outcome"] = "well"
    assert "ward = east" in [alarm.name for alarm in evaluate(cohort, 40).alarms]


@pytest.mark.integration
def test_scrambled_cohort_raises_an_alarm_before_and_after_a_retraining(versions, tmp_path):
    cohort, first = make_cohort(600, 1000, np.arange(600) // 30 - 150), versions.get_version()
    scrambled = cohort.assign(outcome=cohort["outcome"].to_numpy()[::-1])
    scrambled.to_csv("cohort.csv", index=False)
    later = make_cohort(60, 5000, -60)
    spec = str(write_dataset(tmp_path, pd.concat([TRAINING, scrambled, later]), HEADER))
    before = run_monitoring_steps(spec, versions, ["cohort.csv"])
    assert (before["alarm"], before["outcomes"]["cases"]) == (True, 600)

    log_predictions(versions, first, cohort, -1)
    result = train_in_process(spec, versions.directory.parent, epochs=1)
    if result.status != "promoted":
        versions.promote(result.version)
    after = run_monitoring_steps(spec, versions, ["cohort.csv"])
    assert (after["version"], after["outcomes"]) == (first.id, before["outcomes"])
    served = run_monitoring_steps(spec, versions, [])
    assert (served["alarm"], served["served"]["case_count"]) == (True, 600)
    assert "What was served" in Path(served["path"], "report.md").read_text()
    assert affects_predictions(versions.get_last_monitor_run()[0], "outcome")

    untested = run_monitoring_steps(spec, versions, ["cohort.csv"], result.version)
    assert (untested["conclusive"], untested["tested"], untested["served"]) == (False, [], None)
    assert "no drift" not in untested["reason"].lower()
    assert [check.is_manual for check in versions.read_checks()] == [True, True, False, True]


def test_series_has_the_recent_cases_apart_from_the_total(versions, tmp_path):
    cohorts = make_cohort(100, 1000, -120), make_cohort(70, 2000, -60)
    for cohort, day in zip(cohorts, (-120, -60), strict=True):
        log_predictions(versions, versions.get_version(), cohort, day)
    spec_path = write_dataset(tmp_path, pd.concat([TRAINING, *cohorts]), HEADER)
    run_monitoring_steps(str(spec_path), versions, [])
    [check] = versions.read_checks()
    assert (check.served.case_count, check.recently_served.case_count) == (170, 70)


def test_each_version_counts_a_case_once(versions, evaluate):
    cohort, first = make_cohort(600, 1000, 1), versions.get_version()
    second = type(first)(first.directory.copy(first.directory.with_name("20990101T000000Z")))
    probabilities = log_predictions(versions, first, cohort, 1)
    log_predictions(versions, second, cohort, 2, probabilities[::-1])
    quality = evaluate(cohort, 40)
    assert [quality.case_count, *(each.case_count for each in quality.versions)] == [600] * 3
    assert {(alarm.scope, alarm.name) for alarm in quality.alarms} == {("version", second.id)}


def test_batch_maturity_follows_the_modification_time(versions):
    make_cohort(200, 1000, np.arange(200) // 10 - 60).to_csv("cohort.csv", index=False)
    model = logitflow.load("clinic", versions.directory.parent)
    assert model.drift("cohort.csv").untested.unsettled == 0
    os.utime("cohort.csv", (0, (TODAY - 20.5) * 86_400))
    assert model.drift("cohort.csv").untested.unsettled == 100
    os.utime("cohort.csv", (0, 0))
    drift = model.drift("cohort.csv")
    assert (drift.untested.unsettled, drift.is_conclusive) == (200, False)
    assert "no drift" not in drift.reason.lower()


def test_check_before_any_outcome_is_inconclusive_and_has_estimates(versions, tmp_path):
    cohort = make_cohort(300, 1000, 0).drop(columns="outcome")
    cohort.to_csv("open.csv", index=False)
    for day in (0, 1):
        log_predictions(versions, versions.get_version(), cohort, day)
    scoring = 'scoring = { sources = "open.csv", destination = "scores.csv" }'
    from_log, from_sources = (
        run_monitoring_steps(str(write_dataset(tmp_path, TRAINING, header)), versions, [])
        for header in (HEADER, f"{HEADER}\n{scoring}")
    )
    assert from_log["estimated"]["auc"] == pytest.approx(from_sources["estimated"]["auc"], abs=0.01)
    for result in (from_log, from_sources):
        assert (result["conclusive"], result["estimated"]["case_count"]) == (False, 300)
        assert "no drift" not in result["reason"].lower()
    assert [len(check.features) for check in versions.read_checks()] == [0, 5]


def test_false_alarm_rate_falls_with_each_new_scheduled_batch(versions, tmp_path):
    spec = str(write_dataset(tmp_path, TRAINING, f'{HEADER}\nrecent = "week.csv"'))
    for seed, check_count in ((1, 100), (1, 100), (2, 296)):  # 1 / (0.02 / 6 + 0.00005)
        make_cohort(30, 1000, 0, seed).drop(columns="outcome").to_csv("week.csv", index=False)
        report_path = Path(run_monitoring_steps(spec, versions, [])["path"], "report.md")
        assert f"once in {check_count} checks" in report_path.read_text()


def test_series_outlasts_the_runs_and_recovers_lost_lines(versions):
    make_cohort(50, 1000, -50).to_csv("cohort.csv", index=False)
    paths = [Path(run_monitoring_steps("clinic", versions, ["cohort.csv"])["path"]) for _ in "ab"]
    expected = repr(versions.read_checks())
    [series_path] = versions.directory.glob("monitor/*.jsonl")
    content = series_path.read_bytes()
    series_path.unlink()
    series_path.write_bytes(content[:-50])
    paths[0].rename("pruned")
    assert repr(versions.read_checks()) == expected
    assert [check.id for check in versions.read_checks(1)] == [paths[1].name]


def test_download_is_as_old_as_its_last_modified_header(versions, site):
    content = make_cohort(200, 1000, np.arange(200) // 10 - 60).to_csv(index=False).encode()
    headers = {"Last-Modified": formatdate((TODAY - 20.5) * 86_400, usegmt=True)}
    site.pages["/cohort.csv"] = lambda handler: handler.reply(200, content, **headers)
    drift = logitflow.load("clinic", versions.directory.parent).drift(f"{site.url}/cohort.csv")
    assert drift.untested.unsettled == 100


def test_inexact_time_joins_recurring_and_single_ids_alike(versions, evaluate):
    first_month = make_cohort(60, 1000, 1)
    second_month = make_cohort(60, 1000, 32, seed=1)[first_month["outcome"] == "well"]
    log_predictions(versions, versions.get_version(), make_cohort(60, 1000, 2), 2, 0.4)
    assert evaluate(pd.concat([first_month, second_month]), 100).case_count == 60


def test_undated_row_is_not_a_mature_outcome(versions, evaluate):
    cohort = make_cohort(60, 1000, 1)
    log_predictions(versions, versions.get_version(), cohort, 1, 0.4, has_time=False)
    export = pd.concat([TRAINING, cohort.assign(admitted="", outcome="well")])
    assert evaluate(export, 2).case_count == 0


def test_excess_risk_is_tested_if_cases_are_scored_the_next_night(versions, evaluate):
    cohort = make_cohort(3000, 1000, 1, intercept=-2)
    log_predictions(versions, versions.get_version(), cohort, 2)
    assert "observed_over_expected" in evaluate(cohort, 40, outcome_after="7 days").shortfalls


@pytest.mark.parametrize("change", ["classes", "column"])
def test_predictions_of_another_target_are_not_evaluated(versions, tmp_path, change):
    cohort = make_cohort(300, 1000, -60)
    log_predictions(versions, versions.get_version(), cohort, -60)
    path = write_dataset(tmp_path, pd.concat([TRAINING, cohort]).assign(relapse="ill"), HEADER)
    text = path.read_text()
    swapped = text.replace("ill", "\0").replace("well", "ill").replace("\0", "well")
    path.write_text(swapped if change == "classes" else text.replace('"outcome"', '"relapse"'))
    summary = run_monitoring_steps(str(path), versions, [])
    assert (summary["served"], summary["alarm"], summary["conclusive"]) == (None, False, False)
