"""The step that parses and validates the sources."""

from dataclasses import replace

from logitflow.data.training_data import TrainingData, load_training_data
from logitflow.gate.candidate import Candidate
from logitflow.gate.label_delay import allow_for_label_delay
from logitflow.io.sources.snapshot import SourceSnapshot
from logitflow.orchestration.privacy import allow_spec_texts
from logitflow.orchestration.steps import log_info, step
from logitflow.schemas.spec import Spec
from logitflow.text import format_count


@step("validate")
def validate_data(sources: list[SourceSnapshot], spec: Spec) -> TrainingData:
    allow_spec_texts(spec)
    data = load_training_data(sources, spec)
    row_accounting = data.row_accounting
    message = (
        f"Validated {format_count(row_accounting.row_count, 'row')} "
        f"with {format_count(len(spec.features), 'feature')}"
    )
    excluded_count = row_accounting.unlabeled_count + row_accounting.invalid_row_count
    if excluded_count:
        message += f", excluding {format_count(excluded_count, 'row')}"
    log_info(message)
    for warning in row_accounting.format_warnings():
        log_info(warning)
    return data


def exclude_immature_rows(candidate: Candidate, spec: Spec) -> Candidate:
    """Leave out the rows that earlier exports show to be too recent for their labels."""
    data = allow_for_label_delay(candidate, spec)
    immature = data.row_accounting.immature
    if immature and immature != candidate.data.row_accounting.immature:
        log_info(immature.describe())
    return replace(candidate, data=data)
