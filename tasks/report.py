"""The step that renders the training report."""

from logitflow.evaluation.summary import Evaluation
from logitflow.gate.candidate import Candidate
from logitflow.gate.review import Review
from logitflow.orchestration.steps import log_info, step
from logitflow.report.document import Document, Section
from logitflow.report.training import build_training_report


@step("report")
def build_report(
    candidate: Candidate, evaluation: Evaluation, review: Review, sections: list[Section]
) -> Document:
    log_info("Rendering the report")
    return build_training_report(candidate, evaluation, review, sections)
