"""Scoring runs: their destinations, their atomicity, and the log that they leave."""

import asyncio
import json
import logging
import os
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import httpx
import pandas as pd
import psycopg
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from support import (
    CLINIC_SPEC,
    invoke_command,
    make_dated_frame,
    run_command,
    train_in_process,
    write_dataset,
)

import logitflow
from logitflow.app.credentials import Credentials
from logitflow.app.models import LiveModels
from logitflow.app.server import Application
from logitflow.errors import DataError, DownloadError, LogitflowError
from logitflow.io import table_stream
from logitflow.io.destinations import paths
from logitflow.io.destinations.table import TableDestination
from logitflow.io.spool import TableSpool
from logitflow.schemas.loading import load_dataset
from logitflow.schemas.spec import DatabaseTable
from logitflow.store.log_settings import sync_log_settings
from logitflow.store.prediction_log import LOG_SCHEMA, PredictionLog
from logitflow.store.versions import VersionStore
from logitflow.tasks.score import score_sources

pytestmark = pytest.mark.integration

HEADER = 'id = "patient"\ntime = "admitted"'
FRAME = make_dated_frame(4, 100).assign(patient=range(1, 401))
OPEN_CASES = FRAME[:300].drop(columns="outcome")
COLUMNS = ["patient", "probability_ill", "low", "high", "band", "reasons", "notes", "version"]
COLUMNS += ["scored_at", "run_id"]
SQLITE_TABLE = '{ url = "sqlite:///crm.db", table = "scores" }'


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scoring")
    train_in_process(write_dataset(directory, FRAME, HEADER), directory / "artifacts", epochs=1)
    return directory


@pytest.fixture(autouse=True)
def _copy_trained_store(trained_directory, tmp_path, monkeypatch):
    shutil.copytree(trained_directory, tmp_path, dirs_exist_ok=True)
    OPEN_CASES.to_csv(tmp_path / "open.csv", index=False)
    monkeypatch.setattr(table_stream, "CHUNK_BYTES", 6000)
    monkeypatch.setattr(paths, "_PART_ROW_COUNT", 200)


def write_spec(destination, sources="open.csv", settings=""):
    destination = destination if destination.startswith("{") else f'"{destination}"'
    section = f'[scoring]\nsources = "{sources}"\ndestination = {destination}\n{settings}'
    Path("clinic.toml").write_text(f'sources = "clinic.csv"\n{HEADER}\n{CLINIC_SPEC}\n{section}')


def score(run_id, dask_address=""):
    store = VersionStore(None, "clinic")
    model = store.get_version().model
    return score_sources(load_dataset("clinic.toml"), store, model, run_id, dask_address)


def read_log():
    batches = PredictionLog(Path("artifacts/clinic")).iterate_batches()
    return pa.Table.from_batches(batches, LOG_SCHEMA).to_pandas()


def run_sqlite(statement):
    with closing(sqlite3.connect("crm.db")) as connection, connection:
        return connection.execute(statement).fetchall()


def compute_expected(cases=OPEN_CASES):
    return logitflow.load("clinic").predict(cases)["probability_ill"].tolist()


@pytest.fixture(params=["csv", "parquet", "directory", "sqlite", "postgres", "s3", "s3 directory"])
def destination(request):
    """Write the spec, and return a reader of the destination and whether runs accumulate."""
    kind = request.param
    if kind == "sqlite":
        write_spec(SQLITE_TABLE)
        return lambda: pd.read_sql("scores", "sqlite:///crm.db"), True
    if kind == "postgres":
        url = request.getfixturevalue("postgres")
        with psycopg.connect(url) as connection:
            connection.execute("drop schema if exists crm cascade; create schema crm")
        write_spec(f'{{ url = "{url}", table = "crm.Risk scores" }}')
        url = url.replace("postgresql:", "postgresql+psycopg:")
        return lambda: pd.read_sql('select * from crm."Risk scores"', url), True
    if kind.startswith("s3"):
        bucket = request.getfixturevalue("bucket")
        write_spec("s3://exports/scores" + (".parquet" if kind == "s3" else "/"))
        return lambda: pd.concat(
            pd.read_parquet(bucket.open(path)) for path in bucket.glob("exports/**/*.parquet")
        ), kind != "s3"
    path = "scores/" if kind == "directory" else f"scores.{kind}"
    write_spec(path)
    return lambda: (pd.read_csv if kind == "csv" else pd.read_parquet)(path), kind == "directory"


def test_run_is_whole_or_absent_and_retry_adds_nothing(destination, monkeypatch):
    read_scores, accumulates = destination
    cases = OPEN_CASES.assign(pulse=[*OPEN_CASES["pulse"][:-15], *[880] * 15])
    cases.to_csv("open.csv", index=False)
    result = score("first")
    scores = read_scores()
    assert (result.row_count, result.unscored_count, list(scores)) == (300, 15, COLUMNS)
    assert scores["patient"].astype(int).tolist() == cases["patient"].tolist()
    assert scores["probability_ill"].tolist() == pytest.approx(compute_expected(cases), nan_ok=True)
    assert "880.0 is outside" in scores["notes"].iloc[-1]

    cases.assign(pulse=[880, *cases["pulse"][1:]]).to_csv("open.csv", index=False)
    with pytest.raises(DataError, match=r"16 of 300 rows .* line 2, not scored: pulse"):
        score("failed")
    pd.testing.assert_frame_equal(read_scores(), scores)

    OPEN_CASES.to_csv("open.csv", index=False)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(PredictionLog, "resolve_pending_run", None)  # it fails after the commit
        score("second")
    assert score("second").row_count is None
    expected_counts = {"first": 300, "second": 300}
    assert read_log()["run_id"].value_counts().to_dict() == expected_counts
    assert read_scores()["run_id"].value_counts().to_dict() == (
        expected_counts if accumulates else {"second": 300}
    )


def test_ragged_row_is_written_without_an_id_or_a_probability():
    write_spec("scores.csv")
    lines = Path("open.csv").read_text().splitlines()
    Path("open.csv").write_text("\n".join([*lines[:5], f"7,{lines[5]}", *lines[6:]]))
    assert (score("a").unscored_count, len(read_log())) == (1, 299)
    row = pd.read_csv("scores.csv").iloc[4]
    assert row[["patient", "probability_ill"]].isna().all()
    assert "8 cells" in row["notes"]


def test_run_that_is_killed_in_its_transaction_leaves_nothing():
    write_spec(SQLITE_TABLE)
    script = """if True:
        import os, sqlalchemy
        from pathlib import Path
        from logitflow import load
        from logitflow.batch.job import PredictionLog, run_scoring_job
        from logitflow.io.destinations.sql import _Transaction
        from logitflow.schemas.loading import load_dataset
        append = _Transaction.append_tables
        _Transaction.append_tables = lambda *a: (append(*a), os.kill(os.getpid(), 9))
        log = PredictionLog(Path("artifacts/clinic"))
        run_scoring_job(load_dataset("clinic.toml"), load("clinic").model, log, "killed")"""
    assert run_command("-c", script, program=sys.executable).returncode == -signal.SIGKILL
    assert (run_sqlite("select name from sqlite_master"), len(read_log())) == ([], 0)
    score("next")
    assert run_sqlite("select run_id, count(*) from scores group by 1") == [("next", 300)]
    assert read_log()["run_id"].tolist() == ["next"] * 300
    assert not list(Path("artifacts").rglob("*.pending"))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (COLUMNS[1:], "it lacks patient"),
        ([*COLUMNS, "owner"], "it also has owner"),
        ([name + " integer" * (name == "low") for name in COLUMNS], "round low"),
    ],
)
def test_table_with_other_columns_is_refused(columns, message):
    write_spec(SQLITE_TABLE)
    run_sqlite(f"create table scores ({', '.join(columns)})")
    with pytest.raises(DataError, match=message):
        score("first")
    assert (run_sqlite("select * from scores"), len(read_log())) == ([], 0)


def test_error_among_the_rows_for_postgres_commits_nothing(postgres, monkeypatch):
    def load_first_table(spool, index, load=TableSpool.load):
        return load(spool, index) if index == 0 else 1 / 0

    monkeypatch.setattr(TableSpool, "load", load_first_table)
    destination = TableDestination(DatabaseTable(url=postgres, table="interrupted"), Path())
    with pytest.raises((ZeroDivisionError, LogitflowError)):
        destination.write_run("a", iter([pa.table({"run_id": ["a"]})] * 2))
    assert not destination.has_run("a")


def test_postgres_table_keeps_its_declared_types_and_constraints(postgres):
    write_spec(f'{{ url = "{postgres}", table = "typed_scores" }}')
    types = {"patient": "int primary key", "probability_ill": "numeric", "scored_at": "timestamp"}
    columns = ", ".join(f"{name} {types.get(name, 'varchar(200)')}" for name in COLUMNS[::-1])
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute(f"create table typed_scores ({columns})")
        score("first")
        with pytest.raises(DownloadError, match="duplicate key") as raised:
            score("second")
        query = "select probability_ill::float8 from typed_scores order by patient"
        assert [row[0] for row in connection.execute(query)] == pytest.approx(compute_expected())
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("destination_path", "sources", "message"),
    [
        ("scores.db", "open.csv", ".db cannot be written"),
        ("scores.xlsx", "open.csv", "must be a .csv or .parquet"),
        ("sqlite:///crm.db", "open.csv", "needs a URL and a table"),
        ("clinic.csv", "open.csv", "among the spec's sources"),
        ("open-scores.csv", "open*.csv", "among the spec's sources"),
    ],
)
def test_unusable_destination_is_refused(destination_path, sources, message):
    write_spec(destination_path, sources)
    with pytest.raises(DataError, match=message):
        score("first")


def test_log_has_times_and_known_outcomes_and_supports_trace_and_erasure():
    write_spec("scores.csv")
    days = ["03/02/2024"] * 298 + ["25/02/2024", "unknown"]  # only a late row shows the order
    cases = OPEN_CASES.assign(admitted=days, outcome=["ill", "well", *[None] * 298])
    cases.to_csv("open.csv", index=False)
    result = score("first")
    entries = read_log()
    assert pd.to_datetime(entries["case_time"][[0, 298]], unit="D").astype(str).tolist() == [
        "2024-02-03",
        "2024-02-25",
    ]
    assert entries["source_label"].dropna().to_dict() == {0: 1, 1: 0}

    def trace(*arguments):
        return json.loads(invoke_command("trace", "clinic.toml", "--json", *arguments).stdout)

    [entry] = trace("--id", "007")["predictions"]
    assert (entry["version"], entry["run_id"]) == (result.version, "first")
    assert entry["probability"] == pytest.approx(compute_expected(cases)[6])
    assert trace("--id", "7", "--erase") == {"erased": 1}
    assert (trace("--id", "7"), len(read_log())) == ({"predictions": []}, 299)


def test_prune_keeps_a_version_until_its_entries_expire():
    write_spec("scores.csv", settings='retention = "30 days"')
    version_store, logged_id = VersionStore(None, "clinic"), score("first").version
    sync_log_settings("clinic.toml", version_store)
    sync_log_settings(write_dataset(Path(), FRAME, HEADER), version_store)  # it has no [scoring]
    for _ in range(2):
        result = train_in_process("clinic.toml", "artifacts", force=True, epochs=1)
        version_store.roll_back(), version_store.promote(result.version)
    version_store.promote(version_store.list_versions()[1].id)
    version_store.promote(result.version)

    def prune():
        return json.loads(invoke_command("prune", "clinic", "--keep", 1, "--json").stdout)

    assert logged_id in prune()["kept"]
    [file] = PredictionLog(version_store.directory).list_files()
    old_time = file.start_time - timedelta(days=31)
    file.path.rename(file.path.with_name(f"{old_time:%Y%m%d}{file.path.name[8:]}"))
    assert prune()["deleted"] == [logged_id]


@pytest.mark.parametrize("log_requests", ["true", "false"])
def test_requests_are_logged_only_if_the_spec_asks(log_requests):
    write_spec("scores.csv", settings=f"log_requests = {log_requests}")
    sync_log_settings("clinic.toml", VersionStore(None, "clinic"))
    models = LiveModels(Path("artifacts"), [])
    models.reload_versions()
    models.request_log.reload_settings()
    cases = [{"Patient": 7, "pulse": 80, "admitted": "1970-01-11"}, {"pulse": 90}, "invalid"]

    async def send_requests():
        transport = httpx.ASGITransport(Application(models, Credentials("token")))
        options = {"base_url": "http://127.0.0.1", "headers": {"Authorization": "Bearer token"}}
        async with httpx.AsyncClient(transport=transport, **options) as client:
            response = await client.post("/api/clinic/predict", json={"cases": cases})
            await client.post("/api/clinic/scores", content=OPEN_CASES[:2].to_csv(index=False))
        return response.json()["predictions"][0]["probability"]

    probabilities = [asyncio.run(send_requests()), *compute_expected(OPEN_CASES[:2])]
    models.request_log.flush()
    entries, expected = read_log(), probabilities if log_requests == "true" else []
    assert entries["probability"].tolist() == expected
    assert entries["case_time"][:1].tolist() == [10] * bool(expected)


def test_predict_appends_to_a_table():
    arguments = "--input", "open.csv", "--output", "sqlite:///crm.db", "--table", "scores"
    for _ in range(2):
        assert invoke_command("predict", "clinic", *arguments).exit_code == 0
    assert run_sqlite("select count(pulse) from scores group by run_id") == [(300,), (300,)]


def test_workers_write_every_partition_once_although_one_is_killed():
    class KillOnce(WorkerPlugin):
        """Kills the first worker to finish a partition, before it reports the result."""

        def __init__(self, marker_path):
            self.marker_path = marker_path

        def transition(self, key, start, finish, **_):
            if (start, finish) == ("executing", "memory") and not self.marker_path.exists():
                self.marker_path.touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)

    # Only the last partition shows that the comma is a decimal mark.
    cases = OPEN_CASES.assign(weight=["70,125"] * 299 + ["70,5"], site=OPEN_CASES.index // 50)
    cases.to_parquet("open", partition_cols=["site"])
    write_spec("scores/", "open")
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        client.register_plugin(KillOnce(Path("killed").absolute()))
        score("first", cluster.scheduler_address)
    expected = compute_expected(cases.assign(weight=[70.125] * 299 + [70.5]))
    assert Path("killed").exists()
    assert sorted(path.name for path in Path("scores").rglob("*")) == [
        "_SUCCESS",
        "first",
        *(f"part-{index:05}.parquet" for index in range(6)),
    ]
    assert pd.read_parquet("scores")["probability_ill"].tolist() == pytest.approx(expected)
    assert read_log()["probability"].tolist() == pytest.approx(expected)


def test_run_in_a_bucket_keeps_other_files(bucket):
    bucket.pipe("exports/scores/monday/invoices.csv", b"amount\n1\n")
    write_spec("s3://exports/scores/")
    with pytest.raises(DataError, match="other files under monday/"):
        score("monday")
    assert bucket.exists("exports/scores/monday/invoices.csv")


@pytest.mark.parametrize("lost_path", ["crm.db", "artifacts/clinic/private/predictions"])
def test_run_id_in_only_the_log_or_the_destination_is_refused(lost_path):
    write_spec(SQLITE_TABLE)
    score("monday")
    Path(lost_path).rename("lost")
    with pytest.raises(DataError, match="Choose another run id"):
        score("monday")


@pytest.mark.parametrize(
    ("cases", "message"), [(OPEN_CASES[:0], "no rows"), (OPEN_CASES.assign(patient=""), "no `id`")]
)
def test_file_keeps_its_mode_and_survives_a_useless_source(cases, message):
    write_spec("scores.csv")
    Path("scores.csv").touch(0o600)
    score("monday")
    assert Path("scores.csv").stat().st_mode & 0o777 == 0o600
    cases.to_csv("open.csv", index=False)
    with pytest.raises(DataError, match=message):
        score("tuesday")
    assert len(pd.read_csv("scores.csv")) == len(OPEN_CASES)


def test_rows_outside_the_training_range_are_counted_across_chunks():
    weights = [70, 70_000, 70] * 100
    OPEN_CASES.assign(weight=weights).to_csv("open.csv", index=False)
    write_spec("scores.csv")
    result = score("first")
    assert (result.unscored_count, result.out_of_range_count) == (0, 100)
    assert "100 with a value outside the training range" in result.reason
