"""What a step passes to Prefect has no data, and what it passes to the terminal is complete."""

import logging
from types import SimpleNamespace

import pytest
from support import CLINIC_SPEC, make_clinic_frame, write_dataset

from logitflow.io.sources.fetching import fetch_sources
from logitflow.orchestration import steps
from logitflow.orchestration.parameters import redact_message, redact_parameters
from logitflow.orchestration.privacy import StepError, call_with_redaction
from logitflow.schemas.loading import load_dataset
from logitflow.tasks.validate import validate_data

NAME = 'Jane "JJ" Roe'
FRAME = make_clinic_frame(100).astype(object).assign(day="2027-01-31", copies="1")
FRAME.loc[99, "weight"] = "70,5"  # with both decimal marks in the column, 98,765 is ambiguous


def run_validation_task(path):
    dataset = load_dataset(path)
    sources = fetch_sources(dataset.spec.sources, dataset.sources_directory, {})
    return validate_data.task.fn(sources, dataset.spec)


@pytest.mark.parametrize(
    ("column", "row_count", "value", "spec_header", "expected"),
    [
        ("pulse", 1, NAME, "", "line 2, pulse: <…> is not a number"),
        ("pulse", 1, "98765", "", "line 2, pulse: <…> is outside"),
        ("weight", 1, "98,765", "", "line 2, weight: <…>"),
        ("grade", 1, NAME, "", '"low", "middle" or "high"'),
        ("outcome", 1, NAME, "", "line 2, outcome: <…>"),
        ("day", 1, NAME, 'time = "day"', "line 2, day: <…>"),
        ("day", 100, NAME, 'time = "day"', '"day" holds values such as <…>'),
        ("day", 100, "03/04/2027", 'time = "day"', "<…> in line 2"),
        ("copies", 1, NAME, 'count = "copies"', "line 2, copies: <…>"),
    ],
)
def test_invalid_value_is_masked(tmp_path, column, row_count, value, spec_header, expected):
    frame = FRAME.copy()
    frame.loc[: row_count - 1, column] = value
    with pytest.raises(StepError) as caught:
        run_validation_task(write_dataset(tmp_path, frame, spec_header))
    assert value in str(caught.value.original)
    assert expected in str(caught.value)
    assert value[-3:] not in str(caught.value)


def test_data_row_that_is_read_as_the_header_is_masked(tmp_path):
    path = write_dataset(tmp_path, FRAME.set_axis([NAME, *"abcdefg"], axis=1))
    with pytest.raises(StepError) as caught:
        run_validation_task(path)
    assert "Roe" in str(caught.value.original)
    assert ("Roe" in str(caught.value), '"pulse"' in str(caught.value)) == (False, True)


def test_new_level_is_masked_only_in_the_run_log(tmp_path, monkeypatch):
    run_messages, terminal_messages = [], []
    monkeypatch.setattr(steps, "is_in_run", lambda: True)
    monkeypatch.setattr(steps, "get_run_logger", lambda: SimpleNamespace(info=run_messages.append))
    monkeypatch.setattr(logging.getLogger("logitflow"), "info", terminal_messages.append)
    frame = FRAME.assign(ward=FRAME["ward"].mask(FRAME.index < 20, "oncology"))
    spec = CLINIC_SPEC.replace('"west"]', '"west"], open = true')
    run_validation_task(write_dataset(tmp_path, frame, spec=spec))
    assert "oncology" in str(terminal_messages)
    assert "A new level of ward: <…>, in 20 cases." in run_messages


def test_unexpected_error_is_reported_without_its_message():
    with pytest.raises(StepError, match="unexpected ValueError") as caught:
        call_with_redaction(float, NAME)
    assert ("Roe" in str(caught.value), caught.value.__context__) == (False, None)


@pytest.mark.parametrize("name", ["dataset", "dask", "store", "sources", "unknown"])
def test_url_secrets_are_redacted_in_any_field(name):
    parameters = {name: "https://me:hunter2@127.0.0.1/a.toml?key=hunter2"}
    assert "hunter2" not in str(redact_parameters(parameters))
    assert "hunter2" not in redact_message(f"No file {parameters[name]}", parameters)
