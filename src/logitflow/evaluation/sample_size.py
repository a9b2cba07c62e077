"""The minimum sample size of Riley and others, Statistics in Medicine 2019;38:1276."""

import math
from dataclasses import dataclass

_MIN_SHRINKAGE_FACTOR = 0.9
_MAX_OPTIMISM = 0.05  # in Nagelkerke's R²
_MAX_RATE_ERROR = 0.05


@dataclass(frozen=True)
class SampleSize:
    parameter_count: int
    r_squared: float  # Cox and Snell's
    # The row count that each criterion requires. None if the model explains nothing.
    for_shrinkage: int | None
    for_optimism: int | None
    for_overall_risk: int

    @property
    def required_row_count(self) -> int | None:
        if self.for_shrinkage is None or self.for_optimism is None:
            return None
        return max(self.for_shrinkage, self.for_optimism, self.for_overall_risk)


def compute_entropy(rate: float) -> float:
    """Return the binary entropy in nats, which is the log loss of predicting the base `rate`."""
    return -sum(p * math.log(p) for p in (rate, 1 - rate) if p)


def compute_sample_size(
    parameter_count: int, r_squared: float, event_rate: float, design_effect: float = 1.0
) -> SampleSize:
    """Return the sizes of a simple random sample, multiplied by the weights' `design_effect`."""
    r_squared = max(r_squared, 0.0)
    max_r_squared = 1 - math.exp(-2 * compute_entropy(event_rate))

    def compute_row_count(shrinkage: float) -> int | None:
        if not 0 < r_squared < shrinkage:
            return None
        return math.ceil(
            design_effect
            * parameter_count
            / ((shrinkage - 1) * math.log(1 - r_squared / shrinkage))
        )

    return SampleSize(
        parameter_count,
        r_squared,
        for_shrinkage=compute_row_count(_MIN_SHRINKAGE_FACTOR),
        for_optimism=compute_row_count(r_squared / (r_squared + _MAX_OPTIMISM * max_r_squared)),
        for_overall_risk=math.ceil(
            design_effect * (1.96 / _MAX_RATE_ERROR) ** 2 * event_rate * (1 - event_rate)
        ),
    )
