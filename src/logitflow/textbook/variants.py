"""Cross-validating each textbook optimizer with each kind of preprocessing."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitflow.data.design_weights import normalize_weights
from logitflow.data.training_data import TrainingData
from logitflow.evaluation.cross_validation import (
    ALL_FITS,
    Experiment,
    FoldResult,
    Method,
    cross_validate,
    get_requested_method,
)
from logitflow.evaluation.splits import SplitPlan
from logitflow.model.design import Design
from logitflow.model.fit import Solver
from logitflow.model.newton import FitResult
from logitflow.model.terms import OneHotTerm
from logitflow.schemas.spec import Training
from logitflow.scoring.served_model import build_features
from logitflow.stats.arrays import FloatArray
from logitflow.textbook.optimizers import (
    DEFAULT_STEP_SIZES,
    compute_stable_step_size,
    run_gradient_ascent,
)
from logitflow.textbook.preprocessing import TERM_BUILDER_FACTORIES, Preprocessing

TEXTBOOK_OPTIMIZERS = tuple(DEFAULT_STEP_SIZES)
LISTED_PREPROCESSING: tuple[Preprocessing, ...] = ("raw", "standardised")
SHORT_RUN_EPOCHS = 20  # of "improved-sga", which the textbook compares with a full "batch" run

_MAX_SAMPLE_ELEMENT_COUNT, _MIN_SAMPLE_ROW_COUNT = 400_000, 300


@dataclass(frozen=True)
class Variant:
    optimizer: str
    preprocessing: Preprocessing = "standardised"
    epochs: int | None = None

    @property
    def name(self) -> str:
        name = f"{self.optimizer}/{self.preprocessing}"
        return f"{name}, {self.epochs} epochs" if self.epochs else name

    def build_method(self, training: Training, is_weighted: bool = False) -> Method:
        """`is_weighted` is False without design weights: frequency weights are nearly equal."""
        is_standardized = self.preprocessing in ("standardised", "zero-filled, standardised")

        def fit(
            design: Design, X: FloatArray, y: FloatArray, _: object, weights: FloatArray | None
        ) -> FitResult:
            weights = normalize_weights(weights) if is_weighted else None
            step_size = training.step_size or DEFAULT_STEP_SIZES[self.optimizer]
            if is_standardized and self.optimizer == "batch":
                step_size = min(step_size, compute_stable_step_size(X, weights))
            result = run_gradient_ascent(
                X,
                y,
                self.optimizer,
                intercept=is_standardized,
                step_size=step_size,
                epochs=self.epochs or training.epochs,
                seed=training.seed,
                sample_weight=weights,
            )
            if self.preprocessing == "standardised":
                return _remove_null_components(result, design, X)
            return result

        def build_solver(design: Design) -> Solver:
            return partial(fit, design)

        is_listed = self.preprocessing in LISTED_PREPROCESSING and not self.epochs
        return Method(self.name, build_solver, is_listed, threaded_sizes=range(1_000, 5_000_000))


def build_comparison_plan(data: TrainingData, plan: SplitPlan) -> SplitPlan:
    """Restrict `plan` to `comparison_rows` rows, and by default to fewer of a wide table."""
    row_count = data.spec.training.comparison_rows
    if row_count == Training().comparison_rows:
        coefficient_count = sum(f.linear_coefficient_count for f in build_features(data.spec))
        affordable_count = _MAX_SAMPLE_ELEMENT_COUNT // coefficient_count
        row_count = min(row_count, max(affordable_count, _MIN_SAMPLE_ROW_COUNT))
    return plan.subsample(data.outcome, row_count)


def cross_validate_optimizer(
    optimizer: str, experiment: Experiment, fit_selection: slice = ALL_FITS
) -> list[FoldResult]:
    """Fit every variant of `optimizer`: the served one on all rows, and the others on a sample."""
    data, spec = experiment.data, experiment.data.spec
    plan = build_comparison_plan(data, experiment.plan)
    # Load the kernel first, so that no fit's time includes that.
    weights = None if data.design_weight is None else np.ones(2)
    run_gradient_ascent(
        np.eye(2), np.arange(2.0), optimizer, intercept=False, sample_weight=weights
    )
    has_missing_values = any(np.isnan(column.min()) for column in data.values.T)
    results = []
    for preprocessing in TERM_BUILDER_FACTORIES if has_missing_values else LISTED_PREPROCESSING:
        sampled = _prepare_experiment(experiment, plan, preprocessing)
        variants = [Variant(optimizer, preprocessing)]
        if optimizer == "improved-sga" and preprocessing in LISTED_PREPROCESSING:
            variants.append(Variant(optimizer, preprocessing, SHORT_RUN_EPOCHS))
        for variant in variants:
            is_served = variant.name == get_requested_method(spec)
            method = variant.build_method(spec.training, data.design_weight is not None)
            results += cross_validate(experiment if is_served else sampled, method, fit_selection)
    return results


TEXTBOOK_TRAINERS = {name: partial(cross_validate_optimizer, name) for name in TEXTBOOK_OPTIMIZERS}


def _prepare_experiment(
    experiment: Experiment, plan: SplitPlan, preprocessing: Preprocessing
) -> Experiment:
    """Return the experiment on the comparison's `plan`. All optimizers share its designs."""
    data, cache = experiment.data, experiment.design_cache
    if preprocessing == "standardised" and plan is experiment.plan:
        return experiment
    if preprocessing not in cache:
        build_term = TERM_BUILDER_FACTORIES[preprocessing](data.spec)
        cache[preprocessing] = Experiment.from_data(data, plan, build_term).designs
    return Experiment(data, plan, cache[preprocessing])


def _remove_null_components(fit: FitResult, design: Design, X: FloatArray) -> FitResult:
    """Remove what remains of the initial 1s in the directions that have no gradient.

    Those are a constant column's coefficient, and the mean of a one-hot term's coefficients. No
    training row's logit changes, and the signs of the coefficients become interpretable.
    """
    path = fit.path.copy()
    coefficients = path[:, :-1]
    is_used = np.count_nonzero(X, axis=0) > 0
    for term, span in design.iterate_terms():
        if isinstance(term, OneHotTerm) and is_used[span].any():
            coefficients[:, span] -= coefficients[:, span][:, is_used[span]].mean(1, keepdims=True)
    coefficients[:, ~is_used] = 0
    return replace(fit, path=path)
