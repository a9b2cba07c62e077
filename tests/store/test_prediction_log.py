"""The prediction log, and the spec's [scoring] section."""

from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from support import CLINIC_SPEC

from logitflow.data.linkage.fingerprints import hash_identifiers
from logitflow.errors import CorruptFileError, DataError
from logitflow.schemas.loading import load_dataset
from logitflow.store.prediction_log import LOG_SCHEMA, LogEntries, PredictionLog

NOW = datetime.now(UTC)
OLD_VERSION, NEW_VERSION = "20270101T000000Z", "20270102T000000Z"
SCORING = '[scoring]\nsources = "open.csv"\ndestination = "scores.csv"\n'


def hash_ids(*ids):
    return hash_identifiers(pa.chunked_array([list(ids)]))


def make_entries(probabilities_by_id, age_days=0, **columns):
    probabilities = np.array(list(probabilities_by_id.values()))
    scored_at = NOW - timedelta(days=age_days)
    return LogEntries(hash_ids(*probabilities_by_id), probabilities, scored_at, **columns)


def read_log(log, **options):
    return pa.Table.from_batches(log.iterate_batches(**options), LOG_SCHEMA).to_pydict()


def load_spec(directory, header, section):
    (directory / "clinic.toml").write_text(f"{header}\n{CLINIC_SPEC}\n{section}")
    return load_dataset(directory / "clinic.toml").spec


@pytest.fixture
def log(tmp_path):
    return PredictionLog(tmp_path / "clinic")


def test_entries_join_by_any_spelling_of_the_id(log):
    entries = make_entries(
        {"A_1": 0.25, "": 0.5, "007": np.nan},
        case_times=np.array([20_000.5, 1, np.nan]),
        source_labels=np.array([np.nan, 0, 1]),
    )
    log.append(OLD_VERSION, "run-1", [entries])
    assert read_log(log) == {
        "key": log.compute_keys(hash_ids(" a 1", "7.0")).tolist(),
        "scored_at": [NOW, NOW],
        "version": [OLD_VERSION] * 2,
        "probability": [0.25, None],
        "case_time": [20_000.5, None],
        "source_label": [None, 1],
        "run_id": ["run-1"] * 2,
    }
    assert set(read_log(log)["key"]).isdisjoint(entries.id_hashes.tolist())
    assert {path.stat().st_mode & 0o077 for path in log.directory.parent.rglob("*")} == {0}


def test_failed_run_adds_nothing_and_retry_adds_no_duplicates(log):
    def fail_midway():
        yield make_entries({"a": 0.1})
        raise DataError

    with pytest.raises(DataError):
        log.append(OLD_VERSION, "run-1", fail_midway())
    assert [path.name for path in log.directory.iterdir()] == ["key"]
    for age_days in (1, 0):
        log.append(OLD_VERSION, "run-1", [make_entries({"a": 0.1}, age_days)] * 2)
    assert read_log(log)["probability"] == [0.1, 0.1]


def test_requests_of_one_day_and_version_share_a_file(log):
    for version_id, probability in [(OLD_VERSION, 0.1), (NEW_VERSION, 0.2), (OLD_VERSION, 0.3)]:
        log.append_requests(version_id, [make_entries({"a": probability})])
    assert len(log.list_files()) == 2
    assert read_log(log, version_id=OLD_VERSION)["probability"] == [0.1, 0.3]


def test_erasure_covers_runs_requests_and_pending_runs(log):
    entries = [make_entries({"a": 0.1, "b": 0.2})]
    log.append(OLD_VERSION, "run-1", entries)
    log.append_requests(OLD_VERSION, entries)
    with log.stage_run(OLD_VERSION, "run-2", NOW) as add_entries:
        add_entries(*entries)
    assert log.erase_id(hash_ids("A")[0]) == 3
    log.resolve_pending_run("run-2", is_committed=True)
    assert read_log(log)["probability"] == [0.2] * 3
    assert [len(log.find_entries(id_hash)) for id_hash in hash_ids("a", "b")] == [0, 3]


def test_erasure_waits_for_a_run_in_progress(log):
    [id_hash] = hash_ids("7")
    with ThreadPoolExecutor(1) as pool, log.lock_runs():
        erasure = pool.submit(log.erase_id, id_hash)
        wait([erasure], timeout=0.2)
        log.append("V1", "a", [LogEntries(hash_ids("7"), np.array([0.5]), datetime.now(UTC))])
    assert (erasure.result(), len(log.find_entries(id_hash))) == (1, 0)


def test_expired_entries_are_deleted(log):
    log.append(OLD_VERSION, "run-1", [make_entries({"a": 0.1}, age_days=31)])
    log.append(NEW_VERSION, "run-2", [make_entries({"a": 0.2}, age_days=29)])
    log.delete_expired(30)
    assert log.list_version_ids() == {NEW_VERSION}


@pytest.mark.parametrize("pattern", ["key", "*.parquet"])
def test_lost_key_or_truncated_file_is_reported(log, pattern):
    log.append(OLD_VERSION, "run-1", [make_entries({"a": 0.1})])
    [path] = log.directory.glob(pattern)
    path.unlink() if pattern == "key" else path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(CorruptFileError, match=path.name):
        log.erase_id(hash_ids("a")[0])


@pytest.mark.parametrize(
    ("header", "section", "message"),
    [
        ("", SCORING, "needs the spec's `id`"),
        ("", "[scoring]\nlog_requests = true", "needs the spec's `id`"),
        ('id = "n"', '[scoring]\nsources = "open.csv"', "`destination`"),
        ('id = "n"', SCORING + "retention = 400", '"400 days"'),
        ('id = "n"\ntime = "t"\noutcome_after = "1 year"', SCORING + 'retention = "52 weeks"',
         "must be longer"),
    ],
)  # fmt: skip
def test_invalid_scoring_section_is_refused(tmp_path, header, section, message):
    with pytest.raises(DataError, match=message):
        load_spec(tmp_path, header, section)


def test_default_retention_outlasts_the_label_delay_and_section_is_not_stored(tmp_path):
    spec = load_spec(tmp_path, 'id = "n"\ntime = "t"\noutcome_after = "500 days"', SCORING)
    assert spec.retention_days == 1000
    assert "scoring" not in spec.model_dump()
