"""The step that compares the served model with gradient-boosted trees."""

from dataclasses import replace

from logitflow.evaluation.challenger import compare_with_trees
from logitflow.evaluation.cross_validation import Trainers
from logitflow.evaluation.summary import Evaluation
from logitflow.orchestration.steps import log_info, step


@step("challenge")
def add_challenger(evaluation: Evaluation, trainers: Trainers) -> Evaluation:
    log_info("Comparing with boosted trees")
    method = evaluation.served_method
    comparison = compare_with_trees(
        evaluation.data, evaluation.plan, method, evaluation.results[method].folds, trainers
    )
    return replace(evaluation, challenger=comparison)
