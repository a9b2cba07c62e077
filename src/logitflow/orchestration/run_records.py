"""A dataset's runs and deployments as plain records, which are read without importing Prefect.

They come from the managed server's SQLite file, whether or not that server is running, or from the
REST API of any other server. The SQL returns the API's JSON, so that both are decoded alike.
"""

import json
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Self

from logitflow.orchestration.external_api import (
    PostFunction,
    connect_external_api,
    has_external_api,
)
from logitflow.orchestration.home import (
    build_corrupt_database_error,
    find_service_url,
    get_database_path,
    get_migration_marker_path,
    hold_lock,
)
from logitflow.orchestration.identifiers import (
    ACTIVE_STATES,
    COMMAND_TAG,
    FINISHED_STATES,
    FLOW_PREFIX,
    KILLED_COMMAND_MESSAGE,
)

_MAX_CLOCK_SKEW = timedelta(minutes=5)
_MAX_RUN_COUNT = 25  # for each query; some of them may belong to another store
_BUSY_TIMEOUT_SECONDS = 15  # the server may be rebuilding the database

_QUERIES = (
    ("train", FINISHED_STATES),
    ("train", ACTIVE_STATES),
    ("train", ("CANCELLED",)),
    ("train", ("SCHEDULED",)),
    ("monitor", FINISHED_STATES + ACTIVE_STATES),
    ("score", FINISHED_STATES + ACTIVE_STATES),
)

_RUN_QUERY = """
select json_object(
    'state', json_object('type', state_type, 'name', state_name, 'message', state.message),
    'start_time', start_time, 'expected_start_time', expected_start_time, 'end_time', end_time,
    'parameters', json(parameters), 'labels', json(run.labels), 'tags', json(run.tags),
    'deployment_id', deployment_id)
from flow_run as run join flow on flow.id = flow_id
left join flow_run_state as state on state.id = state_id
where flow.name = :flow and :tag in (select value from json_each(run.tags))
and state_type in (select value from json_each(:state_types))
and (state_type = 'SCHEDULED' or expected_start_time <= :max_time)
order by iif(state_type = 'SCHEDULED', expected_start_time, null),
    coalesce(start_time, expected_start_time) desc
limit :limit
"""
_DEPLOYMENT_QUERY = """
select json_object(
    'name', name, 'paused', paused, 'parameters', json(parameters),
    'schedules', json((select json_group_array(json_object('active', active))
        from deployment_schedule where deployment_id = deployment.id)))
from deployment where name in (select value from json_each(?))
"""

type _Json = dict[str, Any]


@dataclass(frozen=True)
class RunRecord:
    flow_name: str  # without FLOW_PREFIX
    state_type: str
    state_name: str
    message: str
    start_time: datetime  # the expected one, if the run has not started
    end_time: datetime | None
    parameters: dict[str, Any]
    labels: dict[str, Any]
    is_deployed: bool
    is_command: bool

    @classmethod
    def from_json(cls, flow_name: str, run: _Json) -> Self:
        return cls(
            flow_name=flow_name,
            state_type=run["state"]["type"],
            state_name=run["state"]["name"] or "",
            message=run["state"]["message"] or "",
            start_time=_parse_time(run["start_time"] or run["expected_start_time"]),
            end_time=_parse_time(run["end_time"]) if run["end_time"] else None,
            parameters=run["parameters"] or {},
            labels=run["labels"] or {},
            is_deployed=bool(run["deployment_id"]),
            is_command=not run["deployment_id"] and COMMAND_TAG in run["tags"],
        )


@dataclass(frozen=True)
class DeploymentRecord:
    name: str
    is_paused: bool
    is_schedule_disabled: bool  # it has schedules, and each is switched off
    parameters: dict[str, Any]

    @classmethod
    def from_json(cls, deployment: _Json) -> Self:
        active_flags = [schedule["active"] for schedule in deployment["schedules"]]
        return cls(
            name=deployment["name"],
            is_paused=bool(deployment["paused"]),
            is_schedule_disabled=bool(active_flags) and not any(active_flags),
            parameters=deployment["parameters"] or {},
        )


@dataclass(frozen=True)
class RunRecords:
    runs: list[RunRecord] = field(default_factory=list)  # those nearest to now, in no order
    deployments: list[DeploymentRecord] = field(default_factory=list)
    has_worker: bool = False  # `logitflow serve` is running, or the server is external


def read_run_records(dataset_name: str) -> RunRecords:
    """Read from the server that the commands use. Raise a LogitflowError if it cannot be read."""
    if has_external_api():
        with connect_external_api() as post:
            return fetch_run_records(post, dataset_name)
    if not get_database_path().exists():
        return RunRecords()
    records = _read_database(dataset_name)
    if any(run.is_command and run.state_type in ACTIVE_STATES for run in records.runs):
        with hold_lock("commands", blocking=False) as is_acquired:
            if is_acquired:  # no command is alive, but one may have finished since the first read
                return _mark_crashed(
                    _read_database(dataset_name), lambda run: run.is_command, KILLED_COMMAND_MESSAGE
                )
    return records


def fetch_run_records(post: PostFunction, dataset_name: str) -> RunRecords:
    """Read from the REST API behind `post`."""

    def find_runs(flow_name: str, state_types: Sequence[str], max_time: datetime) -> list[_Json]:
        run_filter: _Json = {
            "tags": {"all_": [dataset_name]},
            "state": {"type": {"any_": state_types}},
        }
        sort_order = "EXPECTED_START_TIME_ASC"
        if "SCHEDULED" not in state_types:
            run_filter["expected_start_time"] = {"before_": max_time.isoformat()}
            sort_order = "START_TIME_DESC"
        body = {"flows": {"name": {"any_": [flow_name]}}, "flow_runs": run_filter}
        return list(post("/flow_runs/filter", body | {"sort": sort_order, "limit": _MAX_RUN_COUNT}))

    name_filter = {"name": {"any_": _list_deployment_names(dataset_name)}}
    deployments = post("/deployments/filter", {"deployments": name_filter})
    return _decode_records(find_runs, deployments, has_worker=True)


def _read_database(dataset_name: str) -> RunRecords:
    def select(connection: sqlite3.Connection, query: str, parameters: Any) -> list[_Json]:
        return [json.loads(text) for (text,) in connection.execute(query, parameters)]

    def find_runs(
        connection: sqlite3.Connection,
        flow_name: str,
        state_types: Sequence[str],
        max_time: datetime,
    ) -> list[_Json]:
        parameters = {
            "flow": flow_name,
            "tag": dataset_name,
            "state_types": json.dumps(state_types),
            "max_time": max_time.strftime("%Y-%m-%d %H:%M:%S"),
            "limit": _MAX_RUN_COUNT,
        }
        return select(connection, _RUN_QUERY, parameters)

    has_worker = find_service_url() is not None
    has_schema = get_migration_marker_path().exists()
    uri = f"{get_database_path().as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=_BUSY_TIMEOUT_SECONDS)) as connection:
            connection.execute("begin")  # one snapshot, so that a run is in exactly one state
            names = json.dumps(_list_deployment_names(dataset_name))
            deployments = select(connection, _DEPLOYMENT_QUERY, [names])
            records = _decode_records(partial(find_runs, connection), deployments, has_worker)
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_ERROR and not has_schema:
            return RunRecords(has_worker=has_worker)  # a server is creating the tables
        raise build_corrupt_database_error() from error
    if has_worker:
        return records
    return _mark_crashed(records, lambda run: run.is_deployed, "Its service was killed.")


def _decode_records(
    find_runs: Callable[[str, Sequence[str], datetime], list[_Json]],
    deployments: list[_Json],
    has_worker: bool,
) -> RunRecords:
    # A run that was recorded under a clock that ran ahead would stay the latest indefinitely.
    max_time = datetime.now(UTC) + _MAX_CLOCK_SKEW
    runs = [
        RunRecord.from_json(flow_name, run)
        for flow_name, state_types in _QUERIES
        for run in find_runs(FLOW_PREFIX + flow_name, state_types, max_time)
    ]
    return RunRecords(runs, list(map(DeploymentRecord.from_json, deployments)), has_worker)


def _mark_crashed(
    records: RunRecords, is_orphaned: Callable[[RunRecord], bool], message: str
) -> RunRecords:
    """Return `records` with the active runs whose process is gone in the state Crashed."""
    runs = [
        replace(run, state_type="CRASHED", state_name="Crashed", message=message)
        if run.state_type in ACTIVE_STATES and is_orphaned(run)
        else run
        for run in records.runs
    ]
    return replace(records, runs=runs)


def _list_deployment_names(dataset_name: str) -> list[str]:
    return [dataset_name, f"{dataset_name}-monitor", f"{dataset_name}-score"]


def _parse_time(text: str) -> datetime:
    time = datetime.fromisoformat(text)
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)  # SQLite's are naive
