"""Starting a dataset's scoring run after each of its retraining runs, however that ended.

This polls the runs' states. A trigger would miss a run that ended as the server was killed, and
its run would be cancelled if another scoring run were active.
"""

from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import get_client

from logitflow.orchestration.identifiers import ACTIVE_STATES, FINISHED_STATES
from logitflow.orchestration.runs import find_runs
from logitflow.service.deployments import DeploymentPlan


class ScoringFollowUps:
    def __init__(self, plan: DeploymentPlan) -> None:
        deployment_names = {deployment["name"] for deployment in plan.deployments}
        self._dataset_names = [n for n in plan.dataset_names if f"{n}-score" in deployment_names]
        self._followed_run_ids: dict[str, UUID] = {}  # by dataset name

    def start_due_runs(self) -> None:
        """Follow each dataset's last retraining, once no scoring run of it is active or due."""
        if not self._dataset_names:
            return
        client, until_now = get_client(sync_client=True), {"before_": datetime.now(UTC)}
        deployments = {deployment.name: deployment for deployment in client.read_deployments()}
        for name in self._dataset_names:
            training, scoring = deployments.get(name), deployments.get(f"{name}-score")
            if not (training and scoring) or scoring.paused:
                continue
            training_runs = find_runs(
                FINISHED_STATES,
                limit=1,
                deployment_id={"any_": [training.id]},
                expected_start_time=until_now,
            )
            if not training_runs or training_runs[0].id == self._followed_run_ids.get(name):
                continue
            # One query, so that a run that starts meanwhile is seen.
            filters: dict[str, Any] = {
                "deployment_id": {"any_": [scoring.id]},
                "expected_start_time": until_now,
            }
            if find_runs(["SCHEDULED", *ACTIVE_STATES], limit=1, **filters):
                continue
            # After a restart, the key keeps a retraining from being followed twice.
            run_id = training_runs[0].id
            client.create_flow_run_from_deployment(scoring.id, idempotency_key=f"after-{run_id}")
            self._followed_run_ids[name] = run_id
