"""Reconciling Prefect's run states with the processes that exist, after a crash or downtime."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from prefect import State, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed, Scheduled

from logitflow.orchestration.home import hold_lock
from logitflow.orchestration.identifiers import (
    ACTIVE_STATES,
    CATCH_UP_LABEL,
    COMMAND_TAG,
    KILLED_COMMAND_MESSAGE,
)
from logitflow.orchestration.parameters import has_redacted_sources
from logitflow.orchestration.runs import find_runs, force_final_state
from logitflow.service.deployments import DeploymentPlan, apply_plan
from logitflow.store.versions import VersionStore

_QUEUED_STATE_NAME = "Queued"
_QUEUE_DELAY = timedelta(days=365)  # so that no worker takes a queued run before its release


def resume_deployments(plan: DeploymentPlan, redeploy: bool) -> None:
    """Before a worker starts, queue the runs that were interrupted or missed without one.

    A manual run keeps its parameters. One catch-up run replaces all that the schedule missed,
    unless the schedule is paused.
    """
    # This precedes the deployment, which deletes the schedule's runs.
    unfinished_runs = crash_orphaned_runs("its worker or server stopped") + _find_overdue_runs()
    if redeploy:
        apply_plan(plan)
    planned_names = {deployment["name"] for deployment in plan.deployments}
    with get_client(sync_client=True) as client:
        for deployment in client.read_deployments():
            name = deployment.name
            if name in planned_names:
                is_untrained = (
                    name in plan.dataset_names
                    and not VersionStore(plan.store, name).list_versions()
                )
                runs = [run for run in unfinished_runs if run.deployment_id == deployment.id]
                _queue_runs(client, deployment, runs, needs_first_run=redeploy and is_untrained)
            elif str(deployment.entrypoint).startswith("logitflow."):
                client.delete_deployment(deployment.id)  # its past runs remain
    release_queued_runs()


def release_queued_runs() -> None:
    """Make each idle deployment's oldest queued run due. Its limit would cancel a second one."""
    queued_filter = {"type": {"any_": ["SCHEDULED"]}, "name": {"any_": [_QUEUED_STATE_NAME]}}
    queued_runs = find_runs(["SCHEDULED"], state=queued_filter)
    if not queued_runs:
        return
    # The queries follow the order of a run's states, so a run that starts between them is seen.
    due_runs = find_runs(["SCHEDULED"], next_scheduled_start_time={"before_": datetime.now(UTC)})
    busy_deployment_ids = {run.deployment_id for run in due_runs + find_runs(ACTIVE_STATES)}
    with get_client(sync_client=True) as client:
        for run in queued_runs:
            if run.deployment_id not in busy_deployment_ids:
                busy_deployment_ids.add(run.deployment_id)
                client.set_flow_run_state(run.id, Scheduled(), force=True)


def schedule_upcoming_runs(client: SyncPrefectClient, deployment: DeploymentResponse) -> None:
    """Create the next runs without waiting for the scheduler. The endpoint ignores a pause."""
    if not deployment.paused:
        client.request("POST", "/deployments/{id}/schedule", path_params={"id": deployment.id})


def crash_orphaned_runs(cause: str) -> list[FlowRun]:
    """Mark the deployments' active runs as crashed, which frees their concurrency slots.

    No worker may be running.
    """
    runs = find_runs(ACTIVE_STATES, deployment_id={"is_null_": False})
    for run in runs:
        force_final_state(run, Crashed(message=f"The run was interrupted: {cause}."))
    return runs


def crash_killed_command_runs() -> None:
    """Mark the commands' active runs as crashed if no command holds the `commands` lock."""
    runs = find_runs(ACTIVE_STATES, tag=COMMAND_TAG, deployment_id={"is_null_": True})
    if not runs:
        return
    with hold_lock("commands", blocking=False) as is_acquired:
        if is_acquired:  # a run may have finished since the first query
            for run in find_runs(ACTIVE_STATES, id={"any_": [run.id for run in runs]}):
                force_final_state(run, Crashed(message=KILLED_COMMAND_MESSAGE))


def _find_overdue_runs() -> list[FlowRun]:
    """Return every scheduled run whose time has passed, oldest first."""
    past_filter = {"before_": datetime.now(UTC)}
    runs: list[FlowRun] = []
    while page := find_runs(["SCHEDULED"], offset=len(runs), expected_start_time=past_filter):
        runs += page
    return runs


def _queue_runs(
    client: SyncPrefectClient,
    deployment: DeploymentResponse,
    runs: list[FlowRun],
    needs_first_run: bool,
) -> None:
    """Queue one run for each distinct request among the interrupted and overdue `runs`."""
    queued_requests = []
    queued_time = datetime.now(UTC) + _QUEUE_DELAY

    def queue_run(run: FlowRun) -> None:
        queued_state: State[Any] = Scheduled(name=_QUEUED_STATE_NAME, scheduled_time=queued_time)
        client.set_flow_run_state(run.id, queued_state, force=True)

    def queue_new_run(**options: Any) -> None:
        queue_run(client.create_flow_run_from_deployment(deployment.id, **options))

    for run in runs:
        request = run.parameters, run.job_variables or {}
        is_manual = not _is_from_schedule(run) and run.state_type != StateType.CANCELLING
        is_needed = is_manual and request not in queued_requests
        if run.state_type != StateType.SCHEDULED:
            if is_needed and not has_redacted_sources(run.parameters):
                queue_new_run(
                    parameters=_build_retry_parameters(deployment, run),
                    job_variables=run.job_variables,
                )
                queued_requests.append(request)
        elif is_needed:
            queue_run(run)
            queued_requests.append(request)
        else:
            with suppress(ObjectNotFound):
                client.delete_flow_run(run.id)

    schedule_upcoming_runs(client, deployment)
    is_active = not deployment.paused and any(schedule.active for schedule in deployment.schedules)
    is_behind = needs_first_run or any(map(_is_from_schedule, runs))
    if is_active and is_behind and (deployment.parameters, {}) not in queued_requests:
        queue_new_run(labels={CATCH_UP_LABEL: True})


def _build_retry_parameters(deployment: DeploymentResponse, run: FlowRun) -> dict[str, Any]:
    """Give a scoring run's replacement the same `run_id`, since the run may have committed."""
    if deployment.entrypoint != "logitflow.flows.score.score":
        return run.parameters
    return run.parameters | {"run_id": run.parameters.get("run_id") or str(run.id)}


def _is_from_schedule(run: FlowRun) -> bool:
    return run.auto_scheduled or CATCH_UP_LABEL in (run.labels or {})
