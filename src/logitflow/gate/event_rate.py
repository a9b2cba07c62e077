"""The gate's test of an event rate against a range of baseline rates."""

import math
from dataclasses import dataclass

lazy from scipy.special import ndtri

from logitflow.stats.binary import logit
from logitflow.stats.significance import compute_binomial_tail

# A step from 30% to 42% multiplies the odds by 1.7. A larger change requires a manual review.
_MAX_PLAUSIBLE_LOG_ODDS_RATIO = math.log(1.8)

SIGNIFICANT_RATE_Z = 3.1  # 0.1%, one-sided
_IMPLAUSIBLE_Z = 2.05  # 2%, one-sided
_SUSPECT_Z = 1.5
_MAX_CONFIRMED_STANDARD_ERROR = 0.15  # of the log-odds


@dataclass(frozen=True)
class EventRateTest:
    """An exact one-sided binomial test of `event_count` events in `row_count` rows.

    A rate is plausible if its odds are within a factor of 1.8 of the nearest baseline rate.
    """

    row_count: int
    event_count: float  # weighted
    baseline_range: tuple[float, float]  # the lowest and highest rate that count as no change
    baseline_row_count: float  # the effective sample size behind `baseline_range`
    design_effect: float = 1.0  # the variance inflation from groups and weights together
    weight_effect: float = 1.0  # that from design weights alone

    @property
    def observed_rate(self) -> float:
        return self.event_count / max(self.row_count, 1)

    @property
    def expected_rate(self) -> float:
        """The rate in `baseline_range` that is nearest to `observed_rate`."""
        low, high = self.baseline_range
        return min(max(self.observed_rate, low), high)

    @property
    def is_above_expected(self) -> bool:
        return self.observed_rate > self.expected_rate

    @property
    def z_score(self) -> float:
        return self._compute_z_score(self.expected_rate)

    @property
    def is_in_plausible_range(self) -> bool:
        low, high = self._plausible_range
        return not self.row_count or low <= self.observed_rate <= high

    @property
    def is_suspect(self) -> bool:
        return not self.is_in_plausible_range and self.z_score > _SUSPECT_Z

    @property
    def is_confirmed(self) -> bool:
        """Whether the rate is plausible, on enough rows to have revealed a data error."""
        standard_error = compute_logit_standard_error(
            self.row_count, self.event_count, self.weight_effect
        )
        return self.is_in_plausible_range and standard_error < _MAX_CONFIRMED_STANDARD_ERROR

    def is_implausible(self, is_harmful: bool = False) -> bool:
        """Return True if the rate differs significantly from the baseline and the plausible range.

        `is_harmful` halves the second critical value, for a change that is costly if it is an
        error.
        """
        if self.is_in_plausible_range or self.z_score < SIGNIFICANT_RATE_Z:
            return False
        low, high = self._plausible_range
        nearest_limit = high if self.is_above_expected else low
        critical_z = _IMPLAUSIBLE_Z / 2 if is_harmful else _IMPLAUSIBLE_Z
        return self._compute_z_score(nearest_limit) > critical_z

    @property
    def _plausible_range(self) -> tuple[float, float]:
        return (
            shift_rate(self.expected_rate, -_MAX_PLAUSIBLE_LOG_ODDS_RATIO),
            shift_rate(self.expected_rate, _MAX_PLAUSIBLE_LOG_ODDS_RATIO),
        )

    def _compute_z_score(self, null_rate: float) -> float:
        """Return -Φ⁻¹(binomial tail) / √(1 + row_count / baseline_row_count).

        The denominator allows for the sampling error of the baseline.
        """
        trial_count = self.row_count / self.design_effect
        success_count = self.event_count / self.design_effect
        tail_probability = compute_binomial_tail(
            success_count, trial_count, null_rate, self.is_above_expected
        )
        z_score = -float(ndtri(max(tail_probability, 1e-300)))
        return z_score / math.sqrt(
            1 + self.row_count / self.weight_effect / self.baseline_row_count
        )


def shift_rate(rate: float, logit_shift: float) -> float:
    """Return sigmoid(logit(rate) + logit_shift)."""
    rate = min(max(rate, 1e-9), 1 - 1e-9)
    return 1 / (1 + math.exp(-logit(rate) - logit_shift))


def compute_rate_divergence(first_rate: float, second_rate: float) -> float:
    """Return the symmetrized Kullback-Leibler divergence (p - q)(logit p - logit q) / 2.

    It is the excess log loss per row of predicting one rate where the other is true.
    """
    p, q = (min(max(rate, 1e-6), 1 - 1e-6) for rate in (first_rate, second_rate))
    return float((p - q) * (logit(p) - logit(q)) / 2)


def compute_logit_standard_error(
    row_count: float, event_count: float, weight_effect: float
) -> float:
    """Return the standard error of a rate's log-odds, with the Haldane-Anscombe correction."""
    row_count, event_count = row_count / weight_effect, event_count / weight_effect
    return math.sqrt(1 / (event_count + 0.5) + 1 / (row_count - event_count + 0.5))
