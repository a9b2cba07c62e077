"""The step that evaluates the fitted models."""

from collections.abc import Iterable
from itertools import chain

from logitflow.evaluation.cross_validation import Experiment, FoldResult
from logitflow.evaluation.summary import Evaluation, evaluate_results
from logitflow.orchestration.steps import log_info, step


@step("evaluate")
def evaluate_fits(
    experiment: Experiment, fits: Iterable[list[FoldResult]], version_id: str
) -> Evaluation:
    log_info(f"Evaluating on {experiment.plan.name}")
    return evaluate_results(experiment, chain.from_iterable(fits), version_id)
