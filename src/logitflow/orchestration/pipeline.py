"""The `pipeline` decorator, which makes a function a flow and sets each run's name and state."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

import httpx
from coolname.data import config as coolname_config
from prefect import Flow, State, get_client, get_run_logger
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.runtime import flow_run

from logitflow.errors import LogitflowError, StoreError
from logitflow.io.sources.locations import redact_location
from logitflow.orchestration.artifacts import create_artifact
from logitflow.orchestration.external_api import is_managed_api_configured
from logitflow.orchestration.identifiers import COMMAND_TAG, FLOW_PREFIX, REASON_LABEL
from logitflow.orchestration.links import build_artifact_url, find_dashboard_url
from logitflow.orchestration.outcomes import (
    FlowResult,
    ReviewRequiredError,
    RunOutcome,
    encode_state,
)
from logitflow.orchestration.parameters import (
    DEFAULT_DATASET,
    find_store,
    redact_message,
    redact_parameters,
    require_persistent_store,
)
from logitflow.orchestration.prefect_internals import exclude_tag
from logitflow.orchestration.privacy import StepError, describe_unexpected_error
from logitflow.orchestration.runs import redact_run
from logitflow.orchestration.sync import sync_dataset
from logitflow.orchestration.timeout import enforce_timeout
from logitflow.report.document import render_string
from logitflow.store.log_settings import sync_log_settings
from logitflow.store.versions import VersionStore
from logitflow.text import sanitize_line

_MAX_REASON_LENGTH_IN_NAME = 90
_NAME_SUFFIX_PATTERN = re.compile(rf": (?:{'|'.join(RunOutcome)})(?:\. .*)?$")
_RESULT_TEMPLATE = """\
{% for label, url in links.items() %}
[{{ label }}]({{ url }}) {{ "" if loop.last else "·" }}
{% endfor %}

{% for line in lines %}
{{ line }}

{% endfor %}
"""


class _PipelineFlow[**Parameters](Flow[Parameters, Any]):
    """A flow that returns the value of a held or drifted run, and never records a secret.

    It overrides only public methods. `Flow` has no option for either behaviour.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except ReviewRequiredError as error:
            return error.value

    def with_options(self, **options: Any) -> _PipelineFlow[Parameters]:
        flow: Any = super().with_options(**options)
        flow.__class__ = type(self)
        return flow

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return super().serialize_parameters(redact_parameters(parameters))


def pipeline[**Parameters](function: Callable[Parameters, FlowResult]) -> Flow[Parameters, Any]:
    """Return the flow of `function`. Its caller receives the `value` of the FlowResult."""

    @wraps(function)
    def run_flow(*args: Parameters.args, **kwargs: Parameters.kwargs) -> State[Any]:
        store = find_store(flow_run.parameters)
        _start_run(store)
        links = _log_links(store)

        def fail_run(reason: str, error: Exception | None = None) -> State[Any]:
            reason = redact_message(reason, flow_run.parameters)
            return _finish_run(store, links, FlowResult(RunOutcome.FAILED, reason, error))

        try:
            # For each task run that has a tag, Prefect requests the tag's concurrency limit.
            with exclude_tag(COMMAND_TAG), enforce_timeout(_get_current_run(), fail_run):
                require_persistent_store(flow_run.parameters)
                return _finish_run(store, links, function(*args, **kwargs))
        # Prefect would pickle a raised exception to disk, with the data that it refers to.
        except StepError as error:
            return fail_run(str(error), error.original)
        except LogitflowError as error:
            return fail_run(str(error), error)
        except Exception as error:
            return fail_run(describe_unexpected_error(error), error)

    return _PipelineFlow(
        run_flow,
        name=FLOW_PREFIX + function.__name__,
        description=(function.__doc__ or "").partition("\n")[0],
        persist_result=False,
        on_completion=[_refresh_status],
        on_failure=[_refresh_status],
    )


def is_generated_name(run_name: str) -> bool:
    """Return True if `run_name` is a coolname slug, as Prefect's default names are: `brave-otter`.

    Prefect does not record whether a user chose the name.
    """
    adjective, _, noun = run_name.partition("-")
    return _is_in_word_list(adjective, "adj_any") and _is_in_word_list(noun, "subj")


def _is_in_word_list(word: str, list_name: str) -> bool:
    word_list: Any = coolname_config[list_name]
    nested_names = word_list.get("lists", ())
    return word in word_list.get("words", ()) or any(
        _is_in_word_list(word, name) for name in nested_names
    )


def _get_current_run() -> FlowRun:
    context = FlowRunContext.get()
    assert context and context.flow_run
    return context.flow_run


def _start_run(store: VersionStore | None) -> None:
    """Redact the run's parameters, and tag it with its dataset's name, by which it is found."""
    redact_run(_get_current_run())
    changes: dict[str, Any] = {}
    if store:
        changes["tags"] = sorted({*flow_run.tags, store.name})
    _update_run(store, name_suffix="", **changes)


def _log_links(store: VersionStore | None) -> dict[str, str]:
    """Start the log with links to the current status, and return their URLs by label."""
    links = {}
    if store:
        with suppress(httpx.HTTPError, LogitflowError):  # the UI's pages never stop a run
            status_artifact = sync_dataset(store, with_reports=False)
            links["Current status"] = build_artifact_url(status_artifact.id)
    if dashboard_url := find_dashboard_url():
        links["Dashboard"] = dashboard_url
    if links:
        get_run_logger().info("\n".join(f"{label}: {url}" for label, url in links.items()))
    return links


def _finish_run(
    store: VersionStore | None, links: dict[str, str], result: FlowResult
) -> State[Any]:
    """Record `result` in the run's name, label, log and artifact, and return its final state."""
    if store:  # any run of a spec applies its retention, and passes `log_requests` to the app
        with suppress(StoreError):
            sync_log_settings(flow_run.parameters.get("dataset") or DEFAULT_DATASET, store)
    outcome = result.outcome
    name_suffix = f": {outcome}"
    if outcome.requires_review:  # the UI's lists show only a run's name and state
        name_suffix += f". {sanitize_line(result.reason, _MAX_REASON_LENGTH_IN_NAME)}"
    _update_run(store, name_suffix)
    get_client(sync_client=True).update_flow_run_labels(
        _get_current_run().id, {REASON_LABEL: result.reason}
    )
    message = result.reason
    if store:
        message += f"\nLive when this run ended: {_describe_live_version(store)}."
    logger = get_run_logger()
    if outcome.is_error:
        logger.error(message)
    else:
        log = logger.warning if outcome.requires_review else logger.info
        log(f"{outcome.capitalize()}. {message}")
    lines = f"{outcome.capitalize()}. {message}".splitlines()
    markdown = render_string(_RESULT_TEMPLATE, links=links, lines=lines)
    with suppress(httpx.HTTPError):
        create_artifact(None, markdown, f"Result: {outcome}", {})
    return encode_state(result, message)


def _describe_live_version(store: VersionStore) -> str:
    try:
        live = store.get_version()
        return f"{live.id}, with an AUC of {live.metrics.headline['auc']:.2f}"
    except StoreError:
        return "none"


def _update_run(store: VersionStore | None, name_suffix: str, **changes: Any) -> None:
    """Apply `changes`, and name the run. `name_suffix` replaces that of an earlier attempt."""
    run = _get_current_run()
    base_name = _NAME_SUFFIX_PATTERN.sub("", run.name)
    if is_generated_name(base_name):
        dataset = redact_location(flow_run.parameters.get("dataset", ""))
        base_name = store.name if store else Path(dataset).stem
    get_client(sync_client=True).update_flow_run(run.id, name=base_name + name_suffix, **changes)


def _refresh_status(flow: Any, flow_run: Any, state: Any) -> None:
    if store := find_store(flow_run.parameters):
        # Only `serve` shows the managed server's reports, and it updates them in the background.
        sync_dataset(store, with_reports=not is_managed_api_configured())
