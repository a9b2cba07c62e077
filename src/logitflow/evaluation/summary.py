"""From the fold results to the served model, and the metrics of it and the other methods."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from logitflow.data.leakage import find_leaks
from logitflow.data.training_data import TrainingData
from logitflow.evaluation.cross_validation import (
    ADDITIVE,
    NEWTON,
    Experiment,
    FoldResult,
    MethodResults,
    group_by_method,
    measure_folds,
)
from logitflow.evaluation.effects import Effects, compute_effects, find_unidentified_effects
from logitflow.evaluation.forward import (
    ForwardValidation,
    concatenate_predictions,
    evaluate_forward,
)
from logitflow.evaluation.metrics import ChallengerComparison, FoldMetrics, compute_fold_metrics
from logitflow.evaluation.model_choice import choose_model
from logitflow.evaluation.performance import Performance, evaluate_performance
from logitflow.evaluation.sample_size import SampleSize, compute_entropy, compute_sample_size
from logitflow.evaluation.segments import HeldOutPredictions
from logitflow.evaluation.splits import SplitPlan
from logitflow.evaluation.subgroups import Subgroup, evaluate_subgroups
from logitflow.evaluation.weighting import (
    DistributionWeighter,
    compute_weight_effect,
    count_effective_classes,
)
from logitflow.model.additive_model import AdditiveModel
from logitflow.model.training import FittedModel
from logitflow.scoring.served_model import ServedModel
from logitflow.stats.arrays import FloatArray
from logitflow.stats.binary import logit
from logitflow.stats.leakage import Leak
from logitflow.stats.profile import summarize_distribution

BASELINE = "baseline"


@dataclass(frozen=True)
class Evaluation:
    """The outcome of training, which the gate and the report read."""

    data: TrainingData
    plan: SplitPlan
    results: dict[str, MethodResults]  # by method
    metrics: dict[str, FoldMetrics]  # of each listed method, and of the baseline
    served_method: str
    model: ServedModel
    held_out_logits: FloatArray  # each row's mean over the splits that test it, or NaN
    performance: Performance  # of `held_out_logits`
    forward: ForwardValidation | None
    subgroups: list[Subgroup]
    effects: Effects
    sample_size: SampleSize
    challenger: ChallengerComparison | None = None

    @property
    def is_additive(self) -> bool:
        """True if the additive model is served, and False if a linear one is."""
        return self.served_method == ADDITIVE

    @cached_property
    def leaks(self) -> dict[str, Leak]:
        """The evidence for each feature that leaks the label."""
        return find_leaks(self.data)

    @property
    def headline(self) -> Performance:
        """The performance in forward validation if there was one, else in cross-validation."""
        return self.forward.performance if self.forward else self.performance

    @property
    def log_likelihood_gain(self) -> float:
        """Over the base rate, summed over the rows of `headline` and divided by `weight_effect`."""
        if self.forward:
            loss_reduction = self.forward.baseline_log_loss - self.headline.log_loss.value
            return (
                loss_reduction
                * self.headline.row_count
                / self.data.mean_weight
                / self.weight_effect
            )
        served_loss = self.metrics[self.served_method].log_loss.mean
        loss_reduction = self.metrics[BASELINE].log_loss.mean - served_loss
        return loss_reduction * self.model.row_count / self.weight_effect

    @property
    def weight_effect(self) -> float:
        """The design effect of the weights on the event rate."""
        return compute_weight_effect(self.data.outcome, self.data.get_normalized_weights())

    @property
    def event_rate(self) -> float:
        """That of `model`, without the rounding of a weighted `event_count`."""
        if self.data.design_weight is None:
            return self.model.event_count / self.model.row_count
        return self.data.event_rate

    @property
    def final_results(self) -> dict[str, FoldResult]:
        """Each listed method's fit on all its rows."""
        return {name: self.results[name].final for name in self.metrics if name != BASELINE}

    @property
    def min_training_row_count(self) -> int:
        """Among the listed methods, some of which may have used a subsample."""
        return min(result.row_count for result in self.final_results.values())


def evaluate_results(
    experiment: Experiment, fold_results: Iterable[FoldResult], version: str
) -> Evaluation:
    """Compute every method's metrics, and build the served model as `version`."""
    data, plan, results = experiment.data, experiment.plan, group_by_method(fold_results)
    choice = choose_model(experiment, results)
    results[choice.method] = choice.results
    names = sorted(results, key=lambda name: name in (NEWTON, ADDITIVE))  # next to the baseline
    metrics = {
        n: measure_folds(data, results[n].folds) for n in names if results[n].final.is_listed
    }
    metrics[BASELINE] = _measure_base_rate(data, plan)

    served_method = choice.method
    served, served_metrics = results[served_method], metrics[served_method]
    forward = None
    if plan.forward_periods:
        forward = evaluate_forward(data, plan.forward_periods, served.forward, choice.time)
    auc, event_rate = served_metrics.auc.mean, data.event_rate
    model = build_served_model(data, served.final.model, version, auc, forward)
    if data.design_weight is not None:
        logits = _compute_training_logits(served.final.model, data)
        model = _weight_statistics(model, data, served.forward if forward else served.folds, logits)

    held_out_logits = average_by_row(served.folds, [f.test_logits for f in served.folds], data)
    tested_rows = np.flatnonzero(~np.isnan(held_out_logits))
    tested = HeldOutPredictions(
        data.outcome, held_out_logits, data.groups, data.frequency_weight, data.design_weight
    ).take(tested_rows)
    if forward:
        subgroup_rows = np.concatenate([result.test_indices for result in served.forward])
        subgroup_predictions = concatenate_predictions(data, served.forward)
    else:
        subgroup_rows, subgroup_predictions = tested_rows, tested
    r_squared = 1 - math.exp(2 * (served_metrics.log_loss.mean - compute_entropy(event_rate)))
    return Evaluation(
        data=data,
        plan=plan,
        results=results,
        metrics=metrics,
        served_method=served_method,
        model=model,
        held_out_logits=held_out_logits,
        performance=evaluate_performance(data.spec, tested, auc, event_rate),
        forward=forward,
        subgroups=evaluate_subgroups(model, data.partitions, subgroup_rows, subgroup_predictions),
        effects=compute_effects(model),
        sample_size=compute_sample_size(
            max(round(model.effective_parameter_count), 1),
            r_squared,
            event_rate,
            compute_weight_effect(data.outcome, data.get_normalized_weights()),
        ),
    )


def build_served_model(
    data: TrainingData,
    model: AdditiveModel,
    version: str,
    auc: float,
    forward: ForwardValidation | None = None,
) -> ServedModel:
    """Add the spec and the training statistics. `auc` applies if there is no `forward` result."""
    accounting, performance = data.row_accounting, forward.performance if forward else None
    auc_tested = None
    if performance:
        counts = performance.row_count, performance.event_count
        tested_count, tested_event_count = (math.ceil(count / data.mean_weight) for count in counts)
        auc_tested = tested_count, tested_event_count
    return ServedModel(
        **{field.name: getattr(model, field.name) for field in fields(AdditiveModel)},
        version=version,
        spec=data.spec.model_copy(update={"sources": [], "recent": []}),
        unidentified=find_unidentified_effects(data, model),
        logit_distribution=summarize_distribution(
            _compute_training_logits(model, data), groups=data.groups
        ),
        row_count=len(data.outcome),
        event_count=int(data.outcome.sum()),
        auc=performance.auc.value if performance else auc,
        auc_tested=auc_tested,
        unlabeled_fraction=accounting.unlabeled_count
        / (accounting.unlabeled_count + accounting.row_count),
    )


def _compute_training_logits(model: AdditiveModel, data: TrainingData) -> FloatArray:
    """Return each row's logit without what its own label adds, as that of a later row is."""
    logits = model.compute_logits(data.values)
    if isinstance(model, FittedModel) and model.optimism is not None:
        logits -= model.optimism
    return logits


def _weight_statistics(
    model: ServedModel, data: TrainingData, tested_folds: Sequence[FoldResult], logits: FloatArray
) -> ServedModel:
    """Describe the weighted population, which later exports and batches are compared with."""
    weights = data.sample_weight
    assert weights is not None
    weighter, columns = DistributionWeighter(weights), data.feature_columns
    profiles = {
        name: replace(profile, distribution=weighter.reweight(profile.distribution, columns[name]))
        for name, profile in model.profiles.items()
    }
    tested_rows = np.unique(np.concatenate([fold.test_indices for fold in tested_folds]))
    return replace(
        model,
        profiles=profiles,
        logit_distribution=weighter.reweight(model.logit_distribution, logits),
        event_count=min(max(round(data.event_rate * model.row_count), 1), model.row_count - 1),
        auc_tested=count_effective_classes(data.outcome[tested_rows], weights[tested_rows]),
    )


def average_by_row(
    folds: Sequence[FoldResult], fold_values: Sequence[FloatArray], data: TrainingData
) -> FloatArray:
    """Return each row's mean of `fold_values` over the folds that test it, or NaN if none does."""
    sums, counts = np.zeros((2, len(data.outcome)))
    for fold, values in zip(folds, fold_values, strict=True):
        sums[fold.test_indices] += values
        counts[fold.test_indices] += 1
    return np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)


def _measure_base_rate(data: TrainingData, plan: SplitPlan) -> FoldMetrics:
    y, predictions = data.outcome, []
    for split in plan.splits:
        test_y = y[split.test_mask]
        rate = np.average(y[split.train_mask], weights=data.get_weights(split.train_mask))
        predictions.append((test_y, np.full(len(test_y), logit(rate))))
    weights = [data.get_weights(split.test_mask) for split in plan.splits]
    return compute_fold_metrics(predictions, [0.0] * len(predictions), sample_weights=weights)
