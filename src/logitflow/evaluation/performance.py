"""The discrimination, calibration and net benefit of held-out predictions."""

from dataclasses import dataclass

import numpy as np

from logitflow.data.row_accounting import is_imbalanced
from logitflow.evaluation.bootstrap import (
    EVENT_MASK,
    BinnedResamples,
    Bootstrap,
    compute_percentile_interval,
)
from logitflow.evaluation.calibration import (
    fit_calibration,
    fit_calibration_curve,
    fit_calibration_to_labels,
)
from logitflow.evaluation.metrics import Interval
from logitflow.evaluation.ranking import (
    PositiveCounts,
    RankingMetrics,
    count_positives,
    count_resampled_positives,
    evaluate_ranking,
)
from logitflow.evaluation.segments import HeldOutPredictions
from logitflow.schemas.real import Real
from logitflow.schemas.spec import Spec
from logitflow.scoring.served_model import BAND_NAMES
from logitflow.stats.arrays import BoolArray, FloatArray
from logitflow.stats.binary import compute_log_losses, sigmoid
from logitflow.text import format_percent

THRESHOLDS = (0.4, 0.5, 0.6)

_MIN_RANGE_LENGTH = 3  # of the decision curve's points; a shorter run may be chance


@dataclass(frozen=True)
class Curve:
    x: list[Real]
    y: list[Real]
    low: list[Real]
    high: list[Real]


@dataclass(frozen=True)
class SmoothCurve(Curve):
    row_fractions: list[Real]  # at each point


@dataclass(frozen=True)
class ThresholdMetrics:
    """The confusion matrix when a probability above `threshold` predicts an event."""

    threshold: float
    origin: str  # such as "base rate"; empty for the fixed `THRESHOLDS`
    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int
    precision: Interval | None
    recall: Interval | None
    specificity: Interval | None


@dataclass(frozen=True)
class BandMetrics:
    name: str
    row_count: int
    event_count: int
    accuracy: Interval | None  # None for the middle band, which predicts no class


@dataclass(frozen=True)
class Performance:
    """With design weights, the counts are weighted, and scaled so that they sum to `row_count`."""

    row_count: int
    event_count: int
    predicted_rate: float
    adverse_rate: float
    auc: Interval
    error: Interval
    log_loss: Interval
    brier: Interval
    slope: Interval
    intercept: Interval  # with the slope fixed at 1
    roc: Curve
    calibration: Curve  # in quantile bins
    net_benefit: Curve  # the decision curve of the adverse class
    thresholds: list[ThresholdMetrics]
    bands: list[BandMetrics]
    smooth_calibration: SmoothCurve | None = None  # None in a version of format 1
    # These two describe the event, and are None in a version of format 1 or 2.
    ranking: RankingMetrics | None = None
    precision_recall: Curve | None = None  # precision against recall

    @property
    def treat_all_benefit(self) -> FloatArray:
        """The net benefit of treating every row, at each threshold of `net_benefit`."""
        thresholds = np.array(self.net_benefit.x)
        return self.adverse_rate - (1 - self.adverse_rate) * thresholds / (1 - thresholds)

    def get_event_rate(self, spec: Spec) -> float:
        """Return the weighted event rate, which the rounded `event_count` only approximates."""
        return self.adverse_rate if spec.target.adverse == "event" else 1 - self.adverse_rate

    def format_longest_range(self, mask: BoolArray) -> str:
        """Format the longest run of `mask` over `net_benefit`'s thresholds, as "20% to 45%"."""
        runs = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
        start, stop = max(runs, key=lambda run: run[1] - run[0], default=(0, 0))
        if stop - start < _MIN_RANGE_LENGTH:
            return ""
        ends = self.net_benefit.x[start], self.net_benefit.x[stop - 1]
        return " to ".join(dict.fromkeys(map(format_percent, ends)))


def compute_cost_threshold(spec: Spec) -> float | None:
    """Return the event probability at which both decisions have the same expected cost."""
    if spec.cost_ratio is None:
        return None
    adverse_threshold = 1 / (1 + spec.cost_ratio)
    return adverse_threshold if spec.target.adverse == "event" else 1 - adverse_threshold


def choose_decision_threshold(spec: Spec, event_rate: float) -> float:
    """Return the cost threshold if any, else the base rate of imbalanced classes, else 0.5."""
    return compute_cost_threshold(spec) or (event_rate if is_imbalanced(event_rate) else 0.5)


def evaluate_performance(
    spec: Spec,
    predictions: HeldOutPredictions,
    auc: float | None = None,
    event_rate: float | None = None,
) -> Performance:
    """Compute every metric, with its cluster bootstrap interval.

    Args:
        spec: Gives the adverse class, the bands, the costs and the seed.
        predictions: They must include both classes.
        auc: If the logits come from several fits, the mean of those fits' AUCs. Pooling the logits
            understates it, most of all where many rows are similar.
        event_rate: That of training, if these rows are a subset.
    """
    y, logits = predictions.y, predictions.logits
    probabilities = sigmoid(logits)
    is_event_adverse = spec.target.adverse == "event"
    adverse_probabilities = probabilities if is_event_adverse else 1 - probabilities
    max_threshold = np.clip(np.quantile(adverse_probabilities, 0.995), 1e-6, 0.8)
    adverse_thresholds = np.linspace(0, max_threshold, 41)[1:]
    event_thresholds = adverse_thresholds if is_event_adverse else 1 - adverse_thresholds
    origins = _select_thresholds(spec, event_rate or predictions.compute_mean(y))

    bootstrap = Bootstrap(predictions.groups, spec.training.seed, predictions.sample_weight)
    edges = [*event_thresholds, *origins, *spec.bands]
    bins = BinnedResamples(bootstrap, y, logits, edges, predictions.case_weight)
    slope, intercept = fit_calibration_to_labels(logits, y, predictions.sample_weight)
    slopes, intercepts = fit_calibration(bins.logits, bins.event_counts, bins.row_counts)
    positives = count_positives(y, logits, predictions.sample_weight)
    resampled_positives = count_resampled_positives(bins)
    return Performance(
        row_count=predictions.case_count,
        event_count=round(predictions.compute_sum(y)),
        predicted_rate=predictions.compute_mean(probabilities),
        adverse_rate=predictions.compute_mean(y == is_event_adverse),
        auc=bins.estimate_auc(auc),
        error=bootstrap.estimate_mean(((logits > 0) != y).astype(float)),
        log_loss=bootstrap.estimate_mean(compute_log_losses(y, logits)),
        brier=bootstrap.estimate_mean((probabilities - y) ** 2),
        slope=compute_percentile_interval(slopes, slope),
        intercept=compute_percentile_interval(intercepts, intercept),
        roc=_compute_roc_curve(resampled_positives),
        calibration=_compute_binned_calibration(bins),
        net_benefit=_compute_decision_curve(bins, adverse_thresholds, is_event_adverse),
        thresholds=[_evaluate_threshold(bins, *item) for item in sorted(origins.items())],
        bands=_evaluate_bands(bins, spec),
        smooth_calibration=_compute_smooth_calibration(bins),
        ranking=evaluate_ranking(positives, resampled_positives),
        precision_recall=_compute_precision_recall_curve(positives, resampled_positives),
    )


def _select_thresholds(spec: Spec, event_rate: float) -> dict[float, str]:
    """Return the origin of each threshold to report."""
    origins = dict.fromkeys(THRESHOLDS, "")
    if is_imbalanced(event_rate):
        origins |= {limit: "a band's limit" for limit in spec.bands if 0 < limit < 1}
        origins[event_rate] = "base rate"
    if (cost_threshold := compute_cost_threshold(spec)) is not None:
        origins[round(cost_threshold, 12)] = "cost ratio"
    return origins


def _summarize_curves(x: FloatArray, curves: FloatArray) -> Curve:
    """Add a pointwise 95% band. `curves` has shape (resample_count, len(x))."""
    low, high = np.percentile(curves, [2.5, 97.5], axis=0)
    return Curve(x.tolist(), curves[0].tolist(), low.tolist(), high.tolist())


def _compute_roc_curve(resampled_positives: PositiveCounts) -> Curve:
    grid = np.linspace(0, 1, 101)
    recalls, false_positive_rates = (counts / counts[:, -1:] for counts in resampled_positives)
    curves = [np.interp(grid, x, y) for x, y in zip(false_positive_rates, recalls, strict=True)]
    return _summarize_curves(grid, np.array(curves))


def _compute_precision_recall_curve(
    positives: PositiveCounts, resampled_positives: PositiveCounts
) -> Curve:
    """Interpolate the counts, since precision is not linear between two thresholds."""
    recalls = np.linspace(0.005, 0.995, 100)
    curves = []
    for true_positives, false_positives in [positives, *zip(*resampled_positives, strict=True)]:
        event_counts = recalls * true_positives[-1]
        non_event_counts = np.interp(event_counts, true_positives, false_positives)
        curves.append(event_counts / (event_counts + non_event_counts))
    return _summarize_curves(recalls, np.array(curves))


def _compute_binned_calibration(bins: BinnedResamples) -> Curve:
    """Return the observed rate in 3 to 10 quantile bins of the predicted probability."""
    row_counts = bins.row_counts[0]
    minority_count = min(bins.event_counts[0].sum(), bins.non_event_counts[0].sum())
    quantiles = (row_counts.cumsum() - row_counts / 2) / row_counts.sum()
    point_indices = (quantiles * np.clip(minority_count // 15, 3, 10)).astype(int)
    points = []
    for point_index in np.unique(point_indices):
        mask = point_indices == point_index
        if observed := bins.estimate_proportion(EVENT_MASK, mask):
            predicted = np.average(bins.probabilities[mask], weights=row_counts[mask])
            points.append((float(predicted), observed.value, observed.low, observed.high))
    return Curve(*map(list, zip(*points, strict=True)))


def _compute_smooth_calibration(bins: BinnedResamples) -> SmoothCurve:
    mask = bins.row_counts[0] > 0
    logits, row_counts = bins.logits[mask], bins.row_counts[:, mask]
    observed, margin = fit_calibration_curve(logits, bins.event_counts[:, mask], row_counts)
    x, y, low, high = sigmoid(np.array([logits, observed, observed - margin, observed + margin]))
    row_fractions = row_counts[0] / row_counts[0].sum()
    return SmoothCurve(x.tolist(), y.tolist(), low.tolist(), high.tolist(), row_fractions.tolist())


def _compute_decision_curve(
    bins: BinnedResamples, thresholds: FloatArray, is_event_adverse: bool
) -> Curve:
    """Return the net benefit (TP − FP · t / (1 − t)) / n at each adverse threshold t."""
    row_counts, benefits = bins.row_counts.sum(axis=1), []
    for threshold in thresholds:
        if is_event_adverse:
            true_positives, false_positives = bins.count_above(threshold)
        else:
            false_positives, true_positives = bins.count_up_to(1 - threshold)
        net_count = true_positives - false_positives * threshold / (1 - threshold)
        benefits.append(net_count / row_counts)
    return _summarize_curves(thresholds, np.column_stack(benefits))


def _evaluate_threshold(bins: BinnedResamples, threshold: float, origin: str) -> ThresholdMetrics:
    true_positives, false_positives = bins.count_above(threshold)
    false_negatives, true_negatives = bins.count_up_to(threshold)
    positive_mask = bins.mask_above(threshold)
    return ThresholdMetrics(
        threshold=threshold,
        origin=origin,
        true_positives=round(true_positives[0]),
        false_positives=round(false_positives[0]),
        false_negatives=round(false_negatives[0]),
        true_negatives=round(true_negatives[0]),
        precision=bins.estimate_proportion(EVENT_MASK, positive_mask),
        recall=bins.estimate_proportion(positive_mask, EVENT_MASK),
        specificity=bins.estimate_proportion(~positive_mask, ~EVENT_MASK),
    )


def _evaluate_bands(bins: BinnedResamples, spec: Spec) -> list[BandMetrics]:
    cumulative_counts = np.array([bins.count_up_to(limit) for limit in (*spec.bands, 1)])
    # Each has shape (band_count, resample_count).
    event_counts, non_event_counts = np.diff(cumulative_counts, axis=0, prepend=0).swapaxes(0, 1)
    row_counts = event_counts + non_event_counts
    accuracies = (
        bins.estimate_proportion(~EVENT_MASK, ~bins.mask_above(spec.bands[0])),
        None,
        bins.estimate_proportion(EVENT_MASK, bins.mask_above(spec.bands[1])),
    )
    return [
        BandMetrics(
            name, round(row_counts[index, 0]), round(event_counts[index, 0]), accuracies[index]
        )
        for index, name in enumerate(BAND_NAMES)
    ]
