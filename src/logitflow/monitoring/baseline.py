"""What a version's validation promised, with the sampling error of that promise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from logitflow.evaluation.metrics import Interval
from logitflow.evaluation.performance import Performance
from logitflow.evaluation.segments import Segment
from logitflow.stats.binary import Z_95
from logitflow.store.records import Metrics

# In logits. An estimate from six periods is noisy, and a larger one would mask a halved event rate.
_MAX_PERIOD_SD = 0.1


@dataclass(frozen=True)
class Baseline:
    """A field that ends in `_se` is a standard error."""

    auc: float
    auc_se: float
    log_loss: float
    log_loss_se: float
    event_rate: float
    intercept_se: float  # of the calibration intercept of later cases, around 0
    slope_se: float  # of their calibration slope, around 1

    @classmethod
    def from_performance(cls, performance: Performance, period_sd: float = 0) -> Baseline:
        return cls(
            auc=performance.auc.value,
            auc_se=compute_standard_error(performance.auc),
            log_loss=performance.log_loss.value,
            log_loss_se=compute_standard_error(performance.log_loss),
            event_rate=performance.predicted_rate,
            intercept_se=math.hypot(compute_standard_error(performance.intercept), period_sd),
            # A model that barely discriminates leaves its slope undetermined.
            slope_se=min(
                1, max(compute_standard_error(performance.slope), abs(performance.slope.value - 1))
            ),
        )

    @classmethod
    def from_metrics(cls, metrics: Metrics) -> Baseline:
        """Prefer forward validation, which also shows how calibration varies between periods."""
        if not metrics.forward:
            return cls.from_performance(metrics.performance)
        forward = metrics.forward
        return cls.from_performance(forward.performance, _estimate_period_sd(forward.periods))


def compute_standard_error(interval: Interval) -> float:
    return (interval.high - interval.low) / (2 * Z_95)


def _estimate_period_sd(periods: Sequence[Segment]) -> float:
    """Return the SD of the periods' calibration intercepts beyond sampling error, by moments."""
    errors = [period.observed_rate.value - period.expected_rate for period in periods]
    sampling_variance = fmean(compute_standard_error(p.observed_rate) ** 2 for p in periods)
    rate = fmean(period.expected_rate for period in periods)
    period_sd = math.sqrt(max(variance(errors) - sampling_variance, 0)) / (rate * (1 - rate))
    return min(period_sd, _MAX_PERIOD_SD)
