"""Querying Prefect for a dataset's flow runs, and ending a run from outside its engine."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from prefect import State, get_client
from prefect.client.schemas.filters import FlowFilter, FlowFilterName, FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.sorting import FlowRunSort
from prefect.states import Crashed

from logitflow.orchestration.identifiers import ACTIVE_STATES, FLOW_PREFIX
from logitflow.orchestration.parameters import redact_parameters


def find_runs(
    state_types: Sequence[str],
    flow_name: str = "",
    tag: str = "",
    limit: int | None = None,
    offset: int = 0,
    **extra_filters: Any,
) -> list[FlowRun]:
    """Return the runs of `flow_name`, or of every logitflow flow, nearest to now first."""
    filters = {"state": {"type": {"any_": state_types}}, **extra_filters}
    if tag:
        filters["tags"] = {"all_": [tag]}
    sort_order = "EXPECTED_START_TIME_ASC" if "SCHEDULED" in state_types else "START_TIME_DESC"
    with get_client(sync_client=True) as client:
        return client.read_flow_runs(
            flow_filter=FlowFilter(name=FlowFilterName(like_=FLOW_PREFIX + flow_name)),
            flow_run_filter=FlowRunFilter.model_validate(filters),
            sort=FlowRunSort(sort_order),
            limit=limit,
            offset=offset,
        )


def find_next_scheduled_time(dataset_name: str) -> datetime | None:
    runs = find_runs(["SCHEDULED"], "train", dataset_name)
    return next((run.expected_start_time for run in runs if run.auto_scheduled), None)


def redact_run(run: FlowRun) -> None:
    """Remove the secrets from the run's parameters, which Prefect stores as they were typed."""
    parameters = redact_parameters(run.parameters)
    if parameters != run.parameters:
        with get_client(sync_client=True) as client:
            client.update_flow_run(run.id, parameters=parameters)


def force_final_state(run: FlowRun, state: State[Any]) -> None:
    """Set the state of `run`, and crash its active task runs, which would otherwise stay active."""
    active_filter = TaskRunFilter.model_validate(
        {"flow_run_id": {"any_": [run.id]}, "state": {"type": {"any_": ACTIVE_STATES}}}
    )
    with get_client(sync_client=True) as client:
        for task_run in client.read_task_runs(task_run_filter=active_filter):
            client.set_task_run_state(task_run.id, Crashed(message=state.message), force=True)
        client.set_flow_run_state(run.id, state, force=True)
    redact_run(run)  # it may not have started


def is_schedule_disabled(deployment: DeploymentResponse) -> bool:
    """Return True if `deployment` has schedules, and each is switched off."""
    schedules = deployment.schedules
    return bool(schedules) and not any(schedule.active for schedule in schedules)
