"""Run outcomes, the records of release 0.2, and the boundary around Prefect's internals."""

import ast
from types import SimpleNamespace

import pytest
from prefect import states
from support import ROOT

from logitflow.monitoring.active_alarm import affects_predictions
from logitflow.orchestration.identifiers import PROMOTION_TIME_KEY, STATUS_KEY, VERSION_KEY
from logitflow.orchestration.legacy import parse_legacy_metadata
from logitflow.orchestration.outcomes import RunOutcome, decode_outcome

PUBLIC_PREFECT_NAMES = (
    "prefect.Flow", "prefect.State", "prefect.Task", "prefect.get_client", "prefect.get_run_logger",
    "prefect.tags", "prefect.cache_policies", "prefect.client", "prefect.context.FlowRunContext",
    "prefect.context.TaskRunContext", "prefect.events.emit_event", "prefect.exceptions",
    "prefect.runtime", "prefect.server.schemas", "prefect.settings", "prefect.states",
    "prefect.utilities.annotations", "prefect.workers.process",
)  # fmt: skip


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (states.Completed(), RunOutcome.PROMOTED),
        (states.Completed(name="Unchanged"), RunOutcome.UNCHANGED),
        (states.Failed(name="Held"), RunOutcome.HELD),
        (states.Failed(name="Drifted"), RunOutcome.DRIFTED),
        (states.Failed(name="TimedOut"), RunOutcome.FAILED),
        (states.Crashed(), RunOutcome.CRASHED),
        (states.Cancelled(), RunOutcome.CANCELLED),
    ],
)
def test_final_state_is_decoded_to_outcome(state, expected):
    assert decode_outcome(state.type.value, state.name, RunOutcome.PROMOTED) is expected


@pytest.mark.parametrize(
    ("suffix", "status", "promotion_time"),
    [
        ("promoted", "promoted", ""),
        ("rolled back", "rolled back", ""),
        ("made live by hand at 2027-01-02T03:04:05+00:00", "", "2027-01-02T03:04:05+00:00"),
    ],
)
def test_legacy_report_description_is_parsed_to_metadata(suffix, status, promotion_time):
    expected = {VERSION_KEY: "V1", STATUS_KEY: status, PROMOTION_TIME_KEY: promotion_time}
    assert parse_legacy_metadata(f"Version V1, {suffix}") == expected


def test_only_prefect_internals_imports_non_public_prefect_names():
    """import-linter treats an external package as one module, so no contract can state this."""
    imports = set()
    for path in (ROOT / "src/logitflow").rglob("*.py", recurse_symlinks=True):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imports |= {(path.name, prefix + alias.name) for alias in node.names}
    public_prefixes = tuple(f"{name}." for name in PUBLIC_PREFECT_NAMES)
    importers = {
        file_name
        for file_name, name in imports
        if name.startswith("prefect.") and not f"{name}.".startswith(public_prefixes)
    }
    assert importers == {"prefect_internals.py", "prefect_event_delivery.py"}


@pytest.mark.parametrize(
    ("column", "probability_change", "mean_probability", "expected"),
    [
        ("pulse", 0.12, 0.3, True),
        ("pulse", 0.002, 0.3, False),
        ("pulse", 0.002, 0.01, True),
        ("the event rate", None, 0.3, True),
        ("outcome", None, 0.3, False),
    ],
)
def test_alarm_affects_predictions_unless_its_effect_is_negligible(
    column, probability_change, mean_probability, expected
):
    rows = [{"column": column, "alarm": True, "moves_risks": probability_change}]
    record = SimpleNamespace(
        columns=rows, subgroups=[], mean_probability=mean_probability, served=None
    )
    assert affects_predictions(record, "outcome") is expected
