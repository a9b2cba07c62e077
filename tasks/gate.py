"""The step that decides whether a candidate is promoted or held."""

from logitflow.evaluation.cross_validation import Trainers
from logitflow.evaluation.summary import Evaluation
from logitflow.gate.candidate import Candidate
from logitflow.gate.review import Review, review_candidate
from logitflow.orchestration.steps import step


@step("gate")
def run_gate(
    candidate: Candidate, evaluation: Evaluation, trainers: Trainers, force: bool
) -> Review:
    return review_candidate(candidate, evaluation, trainers, force)
