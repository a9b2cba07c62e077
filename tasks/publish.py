"""The step that saves a version, and then shows it in Prefect."""

from prefect.runtime import flow_run

from logitflow.evaluation.summary import Evaluation
from logitflow.gate.candidate import Candidate, TrainingResult
from logitflow.gate.publishing import save_version
from logitflow.gate.review import Review
from logitflow.orchestration.artifacts import create_version_artifacts
from logitflow.orchestration.events import EVENTS_BY_ACTION, emit_dataset_event
from logitflow.orchestration.steps import is_in_run, step
from logitflow.report.current_status import get_version_status
from logitflow.report.document import Document


# The UI's list of reports shows the task run's name.
@step("publish", task_run_name="publish {candidate.id}")
def publish_version(
    candidate: Candidate, evaluation: Evaluation, review: Review, document: Document
) -> TrainingResult:
    files = document.render_files()
    result = save_version(candidate, evaluation.model, review, files, flow_run.id, document.advice)
    if is_in_run():
        dataset_name = candidate.store.name
        status = get_version_status(candidate.store, result.version)
        record = review.record
        create_version_artifacts(
            dataset_name, status, document, record.metrics, record.coefficients
        )
        event = EVENTS_BY_ACTION[result.status]
        emit_dataset_event(event, dataset_name, version=result.version, reason=result.reason)
    return result
