"""Comparing the optimizers on the same test rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from logitflow.evaluation.cross_validation import (
    FoldResult,
    MethodResults,
    build_design,
    measure_folds,
)
from logitflow.evaluation.differences import estimate_difference
from logitflow.evaluation.metrics import FoldMetrics, Interval
from logitflow.evaluation.splits import SplitPlan
from logitflow.evaluation.summary import Evaluation
from logitflow.model.newton import FitResult
from logitflow.textbook.convergence import (
    LossCurve,
    StepSizeSweep,
    compute_loss_curves,
    sweep_step_sizes,
)
from logitflow.textbook.preprocessing import TERM_BUILDER_FACTORIES, Preprocessing
from logitflow.textbook.variants import (
    LISTED_PREPROCESSING,
    TEXTBOOK_OPTIMIZERS,
    Variant,
    build_comparison_plan,
)


@dataclass(frozen=True)
class Comparison:
    plan: SplitPlan  # of the sample
    results: Mapping[str, MethodResults]
    metrics: Mapping[str, FoldMetrics]  # on the sample's test rows, whatever each was trained on
    loss_curves: Mapping[str, LossCurve]  # by optimizer, on standardized values
    sweeps: Mapping[Preprocessing, StepSizeSweep]

    def compare(self, first: Variant, second: Variant, metric: str = "error") -> Interval:
        """Estimate the `metric` of `first` minus that of `second`."""
        first_summary = getattr(self.metrics[first.name], metric)
        second_summary = getattr(self.metrics[second.name], metric)
        return estimate_difference(first_summary, second_summary, self.plan)

    def get_final_fit(self, variant: Variant) -> FitResult:
        return self.results[variant.name].final.model.fit_result

    def has_extra_rows(self, variant: Variant) -> bool:
        """Return True if `variant` was trained on more rows than the sample has."""
        return self.results[variant.name].final.row_count > int(self.plan.row_mask.sum())


def compare_optimizers(evaluation: Evaluation) -> Comparison:
    data, results = evaluation.data, evaluation.results
    plan = build_comparison_plan(data, evaluation.plan)
    row_indices = plan.splits_with_final[-1].train_indices

    def restrict_to_sample(fold: FoldResult) -> FoldResult:
        is_sampled = plan.row_mask[fold.test_indices]
        fields = ("test_indices", "test_logits", "feature_logits")
        return replace(fold, **{field: getattr(fold, field)[is_sampled] for field in fields})

    y, weights = data.outcome[row_indices], data.get_normalized_weights(row_indices)
    matrices, sweeps = {}, {}
    for name in LISTED_PREPROCESSING:
        build_term = TERM_BUILDER_FACTORIES[name](data.spec)
        design = build_design(data, row_indices, build_term)
        matrices[name] = design.build_matrix(data.values, row_indices)
        sweeps[name] = sweep_step_sizes(
            matrices[name], y, name != "raw", data.spec.training.epochs, weights
        )
    final_fits = {
        name: results[Variant(name).name].final.model.fit_result
        for name in (*TEXTBOOK_OPTIMIZERS, "newton")
    }
    metrics = {
        name: measure_folds(data, list(map(restrict_to_sample, result.folds)))
        for name, result in results.items()
    }
    fit_weights = None if weights is None else data.get_weights(row_indices)  # the penalty's scale
    loss_curves = compute_loss_curves(matrices["standardised"], y, final_fits, fit_weights)
    return Comparison(plan, results, metrics, loss_curves, sweeps)
