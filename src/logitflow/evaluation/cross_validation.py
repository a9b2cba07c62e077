"""Fitting each method on every split of a plan, and on all rows."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits

from logitflow.data.design_weights import trim_weights
from logitflow.data.training_data import TrainingData
from logitflow.errors import DataError, build_separation_error
from logitflow.evaluation.metrics import FoldMetrics, compute_fold_metrics
from logitflow.evaluation.periods import build_forward_periods
from logitflow.evaluation.splits import Split, SplitPlan, build_random_plan
from logitflow.model.boosting import BoostingUnavailableError
from logitflow.model.dated_fit import add_time_effect
from logitflow.model.design import Design, TermBuilder, build_linear_design, build_standardized_term
from logitflow.model.fit import FitConfig, Solver, fit_additive_model
from logitflow.model.newton import FitResult, NonFiniteError
from logitflow.model.ridge import fit_ridge
from logitflow.model.training import FittedModel, TrainingRows
from logitflow.schemas.spec import Spec
from logitflow.scoring.served_model import build_features
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.parallel import map_in_threads

NEWTON, ADDITIVE = "newton/standardised", "newton/additive"
ALL_FITS = slice(None)

_MIN_ELEMENT_COUNT_TO_LOG = 10_000_000

_logger = logging.getLogger("logitflow")


@dataclass(frozen=True)
class Experiment:
    """A plan, with the linear terms that each of its `splits_with_final` gives."""

    data: TrainingData
    plan: SplitPlan
    designs: list[Design]
    # Other designs that several trainers share, by a key of theirs.
    design_cache: dict[str, list[Design]] = field(default_factory=dict)

    @classmethod
    def from_data(
        cls,
        data: TrainingData,
        plan: SplitPlan | None = None,
        build_term: TermBuilder = build_standardized_term,
    ) -> Self:
        if plan is None:
            plan = build_random_plan(data.outcome, data.groups, data.spec.training.seed)
            plan = replace(plan, forward_periods=build_forward_periods(data))
        designs = [build_design(data, s.train_indices, build_term) for s in plan.splits_with_final]
        return cls(data, plan, designs)


@dataclass(frozen=True)
class Method:
    """A way to fit.

    Attributes:
        name: Its key in metrics.json.
        build_solver: Returns the solver for a split's linear terms. None for the additive model.
        is_listed: False if it only serves a study, and has no row in the comparison.
        threaded_sizes: The element counts of a table at which its fits run in parallel, each on one
            core. Smaller fits would only contend for the GIL, and larger ones for memory.
        is_served: Whether it has a time effect, and its final fit a summary, even if the spec
            requests another method.
        adjusts_for_time: See `TimeConfig.adjusts_features`.
    """

    name: str
    build_solver: Callable[[Design], Solver] | None
    is_listed: bool = True
    threaded_sizes: range = range(0)
    is_served: bool = False
    adjusts_for_time: bool = True


ADDITIVE_METHOD = Method(ADDITIVE, None, threaded_sizes=range(100_000, sys.maxsize))


@dataclass(frozen=True)
class FoldResult:
    """One fit, and its predictions for the split's test rows."""

    method: str
    is_listed: bool
    index: int  # among the plan's `splits_with_final`, followed by its forward periods
    model: FittedModel
    row_count: int  # of the training rows
    fit_seconds: float
    test_indices: IntArray
    test_logits: FloatArray
    feature_logits: FloatArray  # without the time effect, which cannot rank rows of one time


@dataclass(frozen=True)
class MethodResults:
    folds: list[FoldResult]
    final: FoldResult  # on all rows
    forward: list[FoldResult]


# Fits one optimizer's methods on a slice of an experiment's fits.
Trainer = Callable[[Experiment, slice], list[FoldResult]]
Trainers = Mapping[str, Trainer]  # by optimizer


def build_design(
    data: TrainingData, row_indices: IntArray, build_term: TermBuilder = build_standardized_term
) -> Design:
    """Return the linear terms of some rows. Standardization follows the design weights."""
    weights = data.get_normalized_weights(row_indices)
    if weights is not None and build_term is build_standardized_term:
        build_term = partial(build_standardized_term, sample_weight=trim_weights(weights))
    return build_linear_design(build_features(data.spec), data.values, row_indices, build_term)


def group_by_method(results: Iterable[FoldResult]) -> dict[str, MethodResults]:
    results_by_method: dict[str, list[FoldResult]] = {}
    for result in sorted(results, key=lambda result: result.index):
        results_by_method.setdefault(result.method, []).append(result)
    grouped = {}
    for name, fits in results_by_method.items():
        final_index = next(index for index, fit in enumerate(fits) if not len(fit.test_indices))
        grouped[name] = MethodResults(
            fits[:final_index], fits[final_index], fits[final_index + 1 :]
        )
    return grouped


def get_requested_method(spec: Spec) -> str:
    """Return the method that is served unless a simpler one clearly beats it."""
    return ADDITIVE if spec.is_additive else f"{spec.training.optimizer}/standardised"


def cross_validate(
    experiment: Experiment, method: Method, fit_slice: slice = ALL_FITS
) -> list[FoldResult]:
    """Run the fits that `fit_slice` selects, so that several machines can divide them."""
    data, splits = experiment.data, experiment.plan.splits_with_final
    element_count = len(splits[-1].train_indices) * data.values.shape[1]
    if method.is_served or method.name == get_requested_method(data.spec):
        method = replace(method, is_served=True)
        splits += [period.split for period in experiment.plan.forward_periods]

    def fit_index(index: int) -> FoldResult:
        if element_count > _MIN_ELEMENT_COUNT_TO_LOG:
            _logger.info("  fit %d of %d", index + 1, len(splits))
        design = experiment.designs[index] if index < len(experiment.designs) else None
        return _fit_split(data, method, index, splits[index], design)

    indices = range(len(splits))[fit_slice]
    if element_count >= method.threaded_sizes.stop:
        return list(map(fit_index, indices))
    with threadpool_limits(1):  # which also makes the sums the same on any machine
        is_threaded = element_count in method.threaded_sizes
        return map_in_threads(fit_index, indices, sys.maxsize if is_threaded else 0)


def cross_validate_newton(experiment: Experiment, fit_slice: slice = ALL_FITS) -> list[FoldResult]:
    """Cross-validate the ridge regression, and the additive model if that is requested."""
    spec = experiment.data.spec
    fit_ridge(np.eye(2), np.arange(2.0), penalty=1.0)  # so that no timed fit loads the kernels
    results = cross_validate(experiment, build_ridge_method(spec), fit_slice)
    if spec.is_additive:
        results += cross_validate(experiment, ADDITIVE_METHOD, fit_slice)
    return results


def build_ridge_method(spec: Spec) -> Method:
    solver = partial(fit_ridge, penalty=spec.penalty)
    return Method(NEWTON, lambda _: solver, threaded_sizes=range(100_000, 5_000_000))


def refit_method(
    data: TrainingData, plan: SplitPlan, name: str, trainers: Trainers, fit_slice: slice
) -> list[FoldResult]:
    """Fit the served method `name` to a slice of another plan's splits."""
    experiment = Experiment(data, plan, designs=[])
    if name in (ADDITIVE, NEWTON):
        method = ADDITIVE_METHOD if name == ADDITIVE else build_ridge_method(data.spec)
        return cross_validate(experiment, replace(method, is_served=True), fit_slice)
    results = trainers[data.spec.training.optimizer](experiment, fit_slice)
    return [result for result in results if result.method == name]


def add_fold_time_effect(experiment: Experiment, fold: FoldResult) -> FoldResult:
    """Return a linear fit to one of the plan's splits as it would be if it were served."""
    data = experiment.data
    if data.timeline is None or fold.model.time_effect:
        return fold
    rows = TrainingRows(
        X=data.values,
        indices=np.arange(len(data.outcome)),
        y=data.outcome,
        sample_weight=data.sample_weight,
        support_counts=data.support_counts,
        groups=data.fit_groups,
        times=data.timeline.times,
    ).take(experiment.plan.splits[fold.index].train_indices)
    model = add_time_effect(fold.model, rows, data.time_config)
    test_logits = _add_time_levels(model, data, fold.test_indices, fold.feature_logits)
    return replace(fold, model=model, test_logits=test_logits)


def measure_folds(data: TrainingData, folds: Sequence[FoldResult]) -> FoldMetrics:
    predictions = [(data.outcome[fold.test_indices], fold.test_logits) for fold in folds]
    fit_seconds = [fold.fit_seconds for fold in folds]
    ranking_logits = [fold.feature_logits for fold in folds]
    weights = [data.get_weights(fold.test_indices) for fold in folds]
    return compute_fold_metrics(predictions, fit_seconds, ranking_logits, weights)


def fit_rows(
    data: TrainingData, row_indices: IntArray, config: FitConfig, with_time_effect: bool = True
) -> FittedModel:
    """Fit a model to some rows of `data`, with the spec's features and pairs."""
    spec, timeline = data.spec, data.timeline if with_time_effect else None
    if spec.pairs != "auto":
        names = list(spec.features)
        config = replace(config, pairs=[(names.index(a), names.index(b)) for a, b in spec.pairs])
    try:
        return fit_additive_model(
            data.values,
            data.outcome,
            config.linear_design.features if config.linear_design else build_features(spec),
            replace(
                config,
                time=config.time or data.time_config,
                max_features=spec.max_features,
                boosting=spec.boosting,
            ),
            sample_weight=data.sample_weight,
            likelihood_weight=data.likelihood_weight,
            support_counts=data.support_counts,
            groups=data.fit_groups,
            times=timeline.times if timeline else None,
            row_indices=row_indices,
        )
    except BoostingUnavailableError as error:
        raise DataError(f"boosting = true: {error}") from error
    except NonFiniteError as error:
        message = f"{spec.training.optimizer}'s weights overflowed. Use a smaller step."
        raise DataError(message) from error


def _fit_split(
    data: TrainingData, method: Method, index: int, split: Split, design: Design | None
) -> FoldResult:
    """Fit `method` to the split's training rows, and predict its test rows."""
    train_indices, test_indices = split.train_indices, split.test_indices
    is_served, time_config = method.is_served, data.time_config
    config = FitConfig(
        summarize=is_served and not len(test_indices),
        trace_selection=len(test_indices) > 0,
        time=time_config and replace(time_config, adjusts_features=method.adjusts_for_time),
    )
    solver_seconds: list[float] = []
    if method.build_solver:
        design = design or build_design(data, train_indices)
        solver = _time_solver(method.build_solver(design), solver_seconds)
        config = replace(config, linear_solver=solver, linear_design=design)
    start_time = time.perf_counter()
    model = fit_rows(data, train_indices, config, with_time_effect=is_served)
    fit_seconds = solver_seconds[0] if solver_seconds else time.perf_counter() - start_time
    if config.summarize and (separating := model.fit_result.separating_indices):
        raise build_separation_error(model.design.coefficient_names[i] for i in separating)

    feature_logits = _predict_without_time(model, data, test_indices, is_served)
    return FoldResult(
        method=method.name,
        is_listed=method.is_listed,
        index=index,
        model=model,
        row_count=len(train_indices),
        fit_seconds=fit_seconds,
        test_indices=test_indices,
        test_logits=_add_time_levels(model, data, test_indices, feature_logits),
        feature_logits=feature_logits,
    )


def _add_time_levels(
    model: FittedModel, data: TrainingData, row_indices: IntArray, feature_logits: FloatArray
) -> FloatArray:
    if not (model.time_effect and data.timeline):
        return feature_logits
    return feature_logits + model.time_effect.get_levels(data.timeline.times[row_indices])


def _time_solver(solver: Solver, seconds: list[float]) -> Solver:
    """Append each call's duration to `seconds`. Optimizers are compared without preprocessing."""

    def run_solver(
        matrix: FloatArray, y: FloatArray, groups: IntArray | None, weights: FloatArray | None
    ) -> FitResult:
        start_time = time.perf_counter()
        result = solver(matrix, y, groups, weights)
        seconds.append(time.perf_counter() - start_time)
        return result

    return run_solver


def _predict_without_time(
    model: FittedModel, data: TrainingData, row_indices: IntArray, is_served: bool
) -> FloatArray:
    if not is_served:  # used once, so lookup tables would cost more than they save
        logits = model.fit_result.compute_logits(
            model.design.build_matrix(data.values, row_indices)
        )
    else:
        latest_level = model.time_effect.latest_level if model.time_effect else 0.0
        logits = model.compute_logits(data.values, row_indices) - latest_level
    return np.nan_to_num(logits)
