"""Choosing what to serve: the additive or the linear model, and how much of its time effect."""

from dataclasses import dataclass, replace

import numpy as np

from logitflow.evaluation.cross_validation import (
    ADDITIVE,
    ADDITIVE_METHOD,
    NEWTON,
    Experiment,
    FoldResult,
    Method,
    MethodResults,
    add_fold_time_effect,
    build_ridge_method,
    cross_validate,
    get_requested_method,
    measure_folds,
)
from logitflow.evaluation.differences import estimate_difference
from logitflow.evaluation.forward import TimeChoice
from logitflow.evaluation.time_choice import are_features_adjusted, choose_time_fractions
from logitflow.model.dated_fit import scale_time_offset
from logitflow.model.training import FittedModel
from logitflow.schemas.spec import Spec


@dataclass(frozen=True)
class ModelChoice:
    method: str
    results: MethodResults  # the final fit has its summary, and every fit its time effect
    time: TimeChoice | None  # None without forward validation


def choose_model(experiment: Experiment, results: dict[str, MethodResults]) -> ModelChoice:
    """Take the spec's method, unless the linear model satisfies the spec and clearly beats it."""
    spec = experiment.data.spec
    linear_folds = _find_better_linear_folds(experiment, results)
    if linear_folds is None:
        name = get_requested_method(spec)
        return choose_time_effect(experiment, name, results[name])
    method, solved = replace(build_ridge_method(spec), is_served=True), results[NEWTON].final
    forward = _fit_forward_periods(experiment, method)
    # The final coefficients are known. Only the time effect and the summary are added.
    method = replace(method, build_solver=lambda _: lambda *_: solved.model.fit_result)
    final = replace(_fit_all_rows(experiment, method), fit_seconds=solved.fit_seconds)
    return choose_time_effect(experiment, NEWTON, MethodResults(linear_folds, final, forward))


def choose_time_effect(experiment: Experiment, name: str, results: MethodResults) -> ModelChoice:
    """Scale the time effect of the method `name` by the fraction that forward validation favors."""
    data, final = experiment.data, results.final
    if not results.forward:
        return ModelChoice(name, results, None)
    unadjusted_method, unadjusted_fits = replace(ADDITIVE_METHOD, adjusts_for_time=False), []
    if name == ADDITIVE and are_features_adjusted(data, results.forward):
        unadjusted_fits = _fit_forward_periods(experiment, unadjusted_method)
    time_choice, forward = choose_time_fractions(data, results.forward, unadjusted_fits)
    if unadjusted_fits and not time_choice.fraction:
        final = _fit_all_rows(experiment, unadjusted_method)
    final = replace(final, model=scale_time_offset(final.model, time_choice.fraction))
    return ModelChoice(name, MethodResults(results.folds, final, forward), time_choice)


def is_linear_model_allowed(spec: Spec, linear_model: FittedModel) -> bool:
    """Return True if `linear_model` satisfies the constraints and explicit settings of `spec`."""
    features = linear_model.design.features
    if spec.pairs != "auto" and spec.pairs:
        return False
    if spec.max_features and spec.max_features < len(features):
        return False
    for index, feature in enumerate(features):
        if feature.monotonic:
            _, span = linear_model.design.terms_by_group[index,][0]
            if np.any(linear_model.coefficients[span] * feature.monotonic < 0):
                return False
    return True


def _find_better_linear_folds(
    experiment: Experiment, results: dict[str, MethodResults]
) -> list[FoldResult] | None:
    """Return the linear folds if the 95% interval of their gain in log loss is above 0."""
    data = experiment.data
    if not data.spec.is_additive:
        return None
    if not is_linear_model_allowed(data.spec, results[NEWTON].final.model):
        return None
    linear_folds = [add_fold_time_effect(experiment, fold) for fold in results[NEWTON].folds]
    additive_loss = measure_folds(data, results[ADDITIVE].folds).log_loss
    linear_loss = measure_folds(data, linear_folds).log_loss
    gain = estimate_difference(additive_loss, linear_loss, experiment.plan)
    return linear_folds if gain.low > 0 else None


def _fit_all_rows(experiment: Experiment, method: Method) -> FoldResult:
    index = len(experiment.plan.splits)
    return cross_validate(experiment, method, slice(index, index + 1))[0]


def _fit_forward_periods(experiment: Experiment, method: Method) -> list[FoldResult]:
    return cross_validate(experiment, method, slice(len(experiment.plan.splits) + 1, None))
