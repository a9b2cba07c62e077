"""Deploying prefect.yaml once for each dataset."""

import copy
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any
lazy import asyncio

import yaml
from pydantic import ValidationError
lazy from prefect import get_client
lazy from prefect.client.schemas.actions import WorkPoolCreate
lazy from prefect.exceptions import ObjectAlreadyExists
lazy from prefect.server.schemas.schedules import CronSchedule
lazy from prefect.workers.process import ProcessWorker

from logitflow.errors import LogitflowError
from logitflow.orchestration.home import get_home_directory
from logitflow.orchestration.identifiers import TIMEOUT_VARIABLE, build_dataset_key
from logitflow.schemas.loading import BUILT_IN_SPEC_PATHS, load_dataset
from logitflow.service.processes import build_module_command
from logitflow.text import quote_text
lazy from logitflow.orchestration.artifacts import reserve_artifact
lazy from logitflow.orchestration.links import find_dashboard_url
lazy from logitflow.orchestration.runs import is_schedule_disabled

_CRON_FIELD_COUNT = 5
_CRON_EXAMPLE = 'Try, for example: --cron "0 6 * * 1" --timezone Europe/Paris'
_MAX_OUTPUT_LENGTH = 2000


@dataclass(frozen=True)
class DeploymentPlan:
    """The deployments of prefect.yaml, instantiated for each dataset."""

    dataset_names: list[str]
    work_pool_name: str
    deployments: list[dict[str, Any]]
    store: Path


def plan_deployments(
    datasets: Sequence[str],
    store: Path,
    cron: str | None,
    interval_seconds: int | None,
    timezone: str | None,
    timeout_seconds: int,
) -> DeploymentPlan:
    """Plan each dataset's train deployment, and the monitor and score ones that its spec needs."""
    config = yaml.safe_load((files("logitflow") / "prefect.yaml").read_text())
    train_template, monitor_template, score_template = config["deployments"]
    schedule = _build_schedule(train_template["schedules"][0], cron, interval_seconds, timezone)
    job_variables = {
        # With an explicit command, runs stay in the worker's process group and end with it.
        "command": shlex.join(build_module_command("logitflow.service.run_launcher")),
        "env": {TIMEOUT_VARIABLE: str(timeout_seconds)},
    }
    dataset_names, deployments = [], []
    for dataset in datasets:
        spec = load_dataset(dataset).spec
        if spec.name in dataset_names:
            raise LogitflowError(f"Two datasets are named {quote_text(spec.name)}. Rename one.")
        dataset_names.append(spec.name)
        parameters = _build_parameters(dataset, store)
        templates = [train_template | {"schedules": [schedule]}]
        if spec.recent or spec.scoring.sources or spec.scoring.log_requests:
            templates.append(monitor_template | {"schedules": [schedule]})
        if spec.scoring.sources:
            templates.append(score_template)  # `follow_ups` starts its runs
        for template in templates:
            deployment = template | {
                "name": template["name"].replace(train_template["name"], spec.name),
                "parameters": parameters,
                "tags": [spec.name],
                "work_pool": template["work_pool"] | {"job_variables": job_variables},
                "pull": [],  # the code is installed, and every path is absolute
            }
            deployments.append(copy.deepcopy(deployment))
    return DeploymentPlan(dataset_names, train_template["work_pool"]["name"], deployments, store)


def validate_schedule(deployment_plan: DeploymentPlan) -> None:
    """Raise a LogitflowError if Prefect would reject or misread the cron schedule."""
    schedule = deployment_plan.deployments[0]["schedules"][0]
    if "cron" not in schedule:
        return
    cron = schedule["cron"]
    # Prefect reads a sixth field as seconds, whereas users expect the seconds to come first.
    if len(cron.split()) > _CRON_FIELD_COUNT:
        raise LogitflowError(
            f"{cron!r} has over five fields: minute, hour, day, month, weekday. {_CRON_EXAMPLE}"
        )
    try:
        asyncio.run(CronSchedule(**schedule).get_dates(n=1))
    except ValidationError as error:
        details = error.errors()[0]
        raise LogitflowError(
            f"{details['input']!r} is not a valid {details['loc'][0]}. {_CRON_EXAMPLE}"
        ) from None
    except ValueError:
        raise LogitflowError(f"{cron!r} matches no date. {_CRON_EXAMPLE}") from None


def apply_plan(deployment_plan: DeploymentPlan) -> None:
    """Create the work pool and run `prefect deploy`, as a team with its own server would."""
    work_pool = WorkPoolCreate(
        name=deployment_plan.work_pool_name,
        type="process",
        base_job_template=ProcessWorker.get_default_base_job_template(),
    )
    with get_client(sync_client=True) as client:
        with suppress(ObjectAlreadyExists):
            client.create_work_pool(work_pool)  # `prefect work-pool create` would contact GitHub
        disabled_names = {
            deployment.name
            for deployment in client.read_deployments()
            if is_schedule_disabled(deployment)
        }
    config = {"deployments": copy.deepcopy(deployment_plan.deployments)}
    for deployment in config["deployments"]:
        deployment["description"] = _format_links(dataset_name=deployment["tags"][0])
        if deployment["name"] in disabled_names:  # Prefect would switch a changed schedule on
            for schedule in deployment.get("schedules", ()):
                schedule["active"] = False
    (get_home_directory() / "prefect.yaml").write_text(yaml.safe_dump(config))
    command = build_module_command("prefect", "--no-prompt", "deploy", "--all")
    process = subprocess.run(command, cwd=get_home_directory(), capture_output=True, text=True)
    if process.returncode:
        output = process.stdout + process.stderr
        raise LogitflowError(f"`prefect deploy` failed:\n{output[-_MAX_OUTPUT_LENGTH:]}")


def _format_links(dataset_name: str) -> str:
    status_artifact = reserve_artifact(f"{build_dataset_key(dataset_name)}-status")
    links = f"[Current status](../../artifacts/artifact/{status_artifact.id})"
    if dashboard_url := find_dashboard_url():
        links += f" · [Dashboard]({dashboard_url})"
    return links


def _build_parameters(dataset: str, store: Path) -> dict[str, str]:
    if dataset not in BUILT_IN_SPEC_PATHS:
        dataset = str(Path(dataset).expanduser().resolve())
    parameters = {"dataset": dataset, "store": str(store)}
    for path in parameters.values():
        if "{{" in path:
            raise LogitflowError(f"Prefect would read the {{{{ in {path} as a template. Rename it.")
    return parameters


def _build_schedule(
    default: dict[str, Any], cron: str | None, interval_seconds: int | None, timezone: str | None
) -> dict[str, Any]:
    if interval_seconds:
        # Without a fixed anchor, each restart would delay the next run by a whole interval.
        return {"interval": interval_seconds, "anchor_date": "2020-01-01T00:00:00Z"}
    return {"cron": cron or default["cron"], "timezone": timezone or default["timezone"]}
