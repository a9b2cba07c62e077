import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import psycopg
import pytest
from databases import PASSWORD, load_frame, run_truncating_proxy
from services import start_command
from support import (
    invoke_command,
    load_data,
    make_clinic_frame,
    run_command,
    snapshot_directory,
    train_in_process,
    wait_until,
    write_dataset,
)

import logitflow
from logitflow import Query
from logitflow.errors import DownloadError
from logitflow.io.raw_table import cast_to_text
from logitflow.io.read_options import ReadOptions
from logitflow.io.sources import fetching
from logitflow.io.sources.fetching import fetch_sources, read_location

pytestmark = pytest.mark.integration

SELECT_ALL = "select * from cases"


@pytest.fixture(autouse=True)
def _disable_retry_delays(monkeypatch):
    monkeypatch.setattr(fetching, "RETRY_DELAYS_SECONDS", [0, 0])


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    if request.param == "postgres":
        load_frame(url := request.getfixturevalue("postgres"), make_clinic_frame(300))
        return url
    with closing(sqlite3.connect("cases.db")) as file:
        make_clinic_frame(300).to_sql("cases", file, index=False)
    return "sqlite:///cases.db"


def read_query_texts(url, query, **options):
    table = read_location(Query(url=url, query=query, **options), ReadOptions({}))
    return {name: cast_to_text(column).to_pylist() for name, column in table.columns.items()}


def test_every_command_reads_a_query(database, tmp_path, store, monkeypatch):
    monkeypatch.setenv("CLINIC_DB", database)
    options = (
        "--query",
        f"{SELECT_ALL} where ward like '%t%'; ",
        "--target",
        "outcome",
        "--event",
        "ill",
    )
    assert invoke_command("init", "${CLINIC_DB}", *options).exit_code == 0
    assert "Valid: 300 cases" in invoke_command("validate", "cases.toml").stdout
    train_in_process("cases.toml", store, epochs=1)
    predictions_json = invoke_command(
        "predict", "cases", "--input", database, "--query", SELECT_ALL, "--json"
    ).stdout
    model = logitflow.load("cases", store)
    expected = model.predict(make_clinic_frame(300))["probability_ill"]
    assert [row["probability_ill"] for row in json.loads(predictions_json)] == pytest.approx(
        expected
    )
    assert model.drift(Query(url=database, query=SELECT_ALL)).untested.trained_on == 300


@pytest.mark.parametrize(
    "query",
    [
        "delete from cases returning *",
        "select 1; delete from cases",
        "commit; drop table cases",
        "with gone as (delete from cases returning *) select * from gone",
        "vacuum into 'copy.db'",
    ],
)
def test_query_cannot_write(database, query, tmp_path):
    with pytest.raises(DownloadError):
        read_query_texts(database, query)
    assert read_query_texts(database, "select count(*) as n from cases") == {"n": ["300"]}
    assert not (tmp_path / "copy.db").exists()


def test_function_called_by_a_query_cannot_write(postgres):
    with psycopg.connect(postgres) as database:
        database.execute("create sequence if not exists tickets")
    with pytest.raises(DownloadError, match="only a query that reads"):
        read_query_texts(postgres, "select nextval('tickets')")


def test_query_is_cancelled_when_the_command_is_killed(postgres, tmp_path):
    def is_query_sleeping():
        with psycopg.connect(postgres) as connection:
            query = "select 1 from pg_stat_activity where wait_event = 'PgSleep'"
            return connection.execute(query).fetchall()

    slow_arguments = "--source", postgres, "--query", "select pg_sleep(60)::text"
    with start_command(tmp_path, "validate", *slow_arguments) as process:
        wait_until(is_query_sleeping)
        process.kill()
    wait_until(lambda: not is_query_sleeping(), 20)


def test_query_timeout_is_enforced(database):
    endless_query = (
        "with recursive n(i) as (select 1 union all select i + 1 from n) select max(i) from n"
    )
    with pytest.raises(DownloadError, match=r"took over its `timeout` of 0\.3 s"):
        read_query_texts(database, endless_query, timeout=0.3)


@pytest.mark.parametrize(
    "query",
    [
        "select secret from cases",
        "select * from cases a b secret",
        "select [secret x] from cases",
        "select 'secret\n",
    ],
)
def test_invalid_query_is_not_quoted_or_retried(database, query, tmp_path):
    with pytest.raises(DownloadError, match=r"<word \d of the query>|near <…>") as failure:
        fetch_sources([Query(url=database, query=query)], tmp_path, {})
    assert ("secret" in str(failure.value), failure.value.transient) == (False, False)


def test_postgres_values_keep_their_types(postgres):
    key = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    values = {
        "12345678901234567891::numeric": "12345678901234567891",
        "9007199254740993": "9007199254740993",
        "38.1::real": "38.1",
        f"'{key}'::uuid": key,
        "date '2027-01-31'": "2027-01-31",
        "interval '26 hours'": "1 days 02:00:00",
        "true": "true",
        "12.5::money": "12.50",
        "1.234": "1.2340",
        "'NaN'::numeric": "NaN",
        "date 'infinity'": "infinity",
        "null::text": "",
    }
    query = ", ".join(f"{value} as v{n}" for n, value in enumerate(values))
    assert [
        texts[0] for texts in read_query_texts(postgres, f"select {query}; -- all").values()
    ] == [*values.values()]


def test_sqlite_column_of_mixed_types_is_read_as_text(tmp_path):
    query = "select 1.234 as x union all select 'NA' union all select 2"
    sqlite3.connect("empty.db").close()
    assert read_query_texts("sqlite:///empty.db", "select value from json_each('[1]')") == {
        "value": ["1"]
    }
    assert read_query_texts("sqlite:///empty.db", query) == {"x": ["1.2340", "NA", "2"]}


def test_wrong_password_is_reported_but_not_shown(postgres):
    with pytest.raises(DownloadError, match="refused the user or password") as failure:
        read_query_texts(postgres.replace(PASSWORD, "wrong-one"), SELECT_ALL)
    assert "wrong-one" not in str(failure.value)


@pytest.mark.parametrize(
    "address",
    ["jdbc:postgresql://h/db?password=hunter2", "host=h password=hunter2", "me:hunter2@h/db"],
)
def test_connection_string_password_is_not_shown(address):
    for arguments in (["--source", address], ["postgresql://me:hunter2@h/db"]):
        result = invoke_command("validate", *arguments)
        assert (result.exit_code, "hunter2" in result.stderr) == (2, False)


def test_dropped_connection_is_retried(postgres):
    load_frame(postgres, make_clinic_frame(20_000), "many")
    with run_truncating_proxy(postgres, 500_000, truncation_count=1) as url:
        assert len(read_query_texts(url, "select * from many")["ward"]) == 20_000


def test_persistent_disconnect_fails_the_run_and_stores_no_secret(postgres, tmp_path, store):
    load_frame(postgres, make_clinic_frame(20_000), "many")
    home, spec, query = (
        tmp_path / "home",
        write_dataset(tmp_path, make_clinic_frame(300)),
        "select * from many as xyzzy",
    )
    train_in_process(spec, store, Query(url=postgres, query=f"{query} limit 300"), epochs=1)
    before = snapshot_directory(store)
    with run_truncating_proxy(postgres, 500_000, truncation_count=9) as url:
        result = run_command("train", spec, "--source", url, "--query", query, LOGITFLOW_HOME=home)
    assert (result.returncode, result.stderr.count("cut the connection")) == (2, 5)
    assert snapshot_directory(store) == before
    stored_contents = [
        result.stderr.encode(),
        *filter(None, (snapshot_directory(home) | before).values()),
    ]
    assert not any(
        secret in content for content in stored_contents for secret in (b"hunter2", b"xyzzy")
    )


def test_same_rows_from_any_source_are_unchanged(postgres, bucket, tmp_path, store):
    import pyreadstat

    frame = make_clinic_frame(300).assign(
        patient=np.arange(300) + 5000, admitted=pd.Timestamp("2026-01-01")
    )
    frame["admitted"] = (frame["admitted"] + pd.to_timedelta(frame.index, "D")).dt.date
    spec = write_dataset(tmp_path, frame, 'id = "patient"\ntime = "admitted"')
    assert train_in_process(spec, store, epochs=1).status == "promoted"
    load_frame(postgres, frame)
    for month, part in enumerate((frame[:100], frame[100:]), 1):
        bucket.pipe(f"exports/cases/{month}.parquet", part.to_parquet(index=False))
    value_labels = {
        name: dict(enumerate(frame[name].unique(), 5)) for name in ("ward", "grade", "outcome")
    }
    coded = frame.assign(
        **{n: frame[n].map({v: k for k, v in value_labels[n].items()}) for n in value_labels}
    )
    labels = {"variable_value_labels": value_labels}
    pyreadstat.write_dta(coded, "cases.dta", **labels)
    pyreadstat.write_sav(
        coded.fillna({"marker": -99}), "cases.sav", missing_ranges={"marker": [-99]}, **labels
    )
    pyreadstat.write_xport(frame, "cases.xpt")
    query = Query(url=postgres, query=SELECT_ALL)
    buckets = "s3://exports/cases/*.parquet", "s3://exports/cases"
    for source in (query, *buckets, "cases.sav", "cases.dta", "cases.xpt"):
        assert train_in_process(spec, store, source, epochs=1).status == "unchanged", source


def test_init_and_predict_accept_a_bucket_glob(bucket, store):
    frame = make_clinic_frame(300).assign(patient_id=np.arange(300) + 70_000)
    for month in (1, 2):
        bucket.pipe(
            f"exports/2027-0{month}/all.csv", frame[: 150 * month].to_csv(index=False).encode()
        )
    invoke_command("init", "s3://exports/*/all.csv", "--target", "outcome", "--event", "ill")
    table = load_data("all.toml")[0]
    assert (table.row_accounting.row_count, table.spec.id) == (300, ["patient_id"])
    train_in_process("all.toml", store, epochs=1)
    assert len(logitflow.load("all", store).predict("s3://exports/*/all.csv")) == 450
    with pytest.raises(DownloadError, match="No file matches s3://exports/none"):
        load_data("all.toml", "s3://exports/none.csv")


@pytest.mark.parametrize(
    ("module", "source", "extra"),
    [
        (
            "adbc_driver_postgresql",
            ["postgresql://127.0.0.1:9/x", "--query", SELECT_ALL],
            "postgres",
        ),
        ("s3fs", ["s3://exports/a.csv"], "s3"),
        ("pyreadstat", ["cases.sav"], "stats"),
    ],
)
def test_missing_extra_is_named(tmp_path, module, source, extra):
    (tmp_path / f"{module}.py").write_text("raise ImportError")
    (tmp_path / "cases.sav").write_text("$FL2")
    result = run_command("validate", "--source", *source, PYTHONPATH=tmp_path)
    assert (result.returncode, f'pip install ".[{extra}]"' in result.stderr) == (2, True)


def test_latin1_database_is_read_as_unicode(postgres):
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute("create database latin encoding 'LATIN1' locale 'C' template template0")
    url = postgres.removesuffix("postgres") + "latin"
    load_frame(url, pd.DataFrame({"durée": ["sévère"]}))
    query = """select "durée", "durée" = 'sévère' as is_severe from cases"""
    assert read_query_texts(url, query) == {"durée": ["sévère"], "is_severe": ["true"]}


def test_sqlalchemy_host_options_select_the_server(postgres):
    login, _, address = postgres.removesuffix("/postgres").rpartition("@")
    for options in (f"host={address}", f"host=127.0.0.1:9&host={address}"):
        url = f"{login}@/postgres?{options}&application_name=a+b"
        query = "select current_setting('application_name') as name"
        assert read_query_texts(url, query) == {"name": ["a b"]}


def test_postgres_domain_is_read_as_its_base_type_and_an_array_is_unsupported(postgres):
    with psycopg.connect(postgres) as connection:
        connection.execute("create domain stay as interval")
    query = "select '90 minutes'::stay as stay, array[1] as codes, '\\xff'::bytea as photo"
    table = read_location(Query(url=postgres, query=query), ReadOptions({}))
    assert table.columns["stay"].to_pylist() == ["0 days 01:30:00"]
    assert table.unsupported_types == {"codes": "integer[]", "photo": "bytea"}


@pytest.mark.parametrize("options", ["uri=true", "mode=rwc&uri=true", "immutable=1&uri=true"])
def test_sqlite_uri_filename_is_opened_read_only(tmp_path, options):
    with closing(sqlite3.connect("my cases.db")) as connection:
        make_clinic_frame(300).to_sql("cases", connection, index=False)
    url = f"sqlite:///file:my%20cases.db?{options}"
    assert len(read_query_texts(url, SELECT_ALL)["ward"]) == 300
    assert (
        len(read_query_texts(url.replace("file:", f"file:{tmp_path}/"), SELECT_ALL)["ward"]) == 300
    )
    with pytest.raises(DownloadError, match="only a query that reads"):
        read_query_texts(url, "with n as (select 1) delete from cases returning *")
    arguments = (
        "--query",
        SELECT_ALL,
        "--target",
        "outcome",
        "--event",
        "ill",
        "--output",
        "specs/a.toml",
    )
    invoke_command("init", url, *arguments)
    assert load_data("specs/a.toml")[0].row_accounting.row_count == 300


def test_sqlite_virtual_tables_are_read():
    with closing(sqlite3.connect("a.db")) as connection:
        connection.executescript(
            "create virtual table notes using fts5(body); insert into notes values ('mild pain');"
            "create virtual table boxes using rtree(id, low, high);"
            "insert into boxes values (1, 2, 3)"
        )
    query = "select body, high from notes, boxes where notes match 'pain'"
    assert read_query_texts("sqlite:///a.db", query) == {"body": ["mild pain"], "high": ["3"]}


def test_sqlite_blob_beside_an_integer_is_unsupported():
    sqlite3.connect("empty.db").close()
    query = Query(url="sqlite:///empty.db", query="select 1 as x union all select x'ff'")
    assert read_location(query, ReadOptions({})).unsupported_types == {"x": "binary"}


def test_named_postgres_composite_is_unsupported(postgres):
    with psycopg.connect(postgres) as connection:
        connection.execute("create type pressure as (systolic int, diastolic int)")
    query = Query(url=postgres, query="select (120, 80)::pressure as x, 1 as y")
    assert read_location(query, ReadOptions({})).unsupported_types == {"x": "record"}


def test_sqlite_schema_can_be_queried():
    with closing(sqlite3.connect("a.db")) as connection:
        connection.execute("create table t (pulse)")
    query = "select name from pragma_table_info('t')"
    assert read_query_texts("sqlite:///a.db", query) == {"name": ["pulse"]}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select 1 a; /* end */", "1"),
        ("select 1 a; -- it's done", "1"),
        ("select 'x; -- y' a", "x; -- y"),
        ("select $$x; -- y$$ a;", "x; -- y"),
    ],
)
def test_postgres_query_can_end_with_a_comment(postgres, query, expected):
    assert read_query_texts(postgres, query) == {"a": [expected]}
