"""The served model: an additive model, its spec and its training statistics. It is model.json."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from logitflow.errors import CorruptFileError
from logitflow.model.additive_model import AdditiveModel
from logitflow.model.features import Feature
from logitflow.schemas.columns import LearnedColumn
from logitflow.schemas.rules import MAX_FRACTION_VALUE
from logitflow.schemas.spec import Spec
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.binary import logit, sigmoid
from logitflow.stats.profile import Distribution

BAND_NAMES = ("unlikely", "examine further", "likely")

_BAND_ODDS_RATIO = 7 / 3  # as between the default limits, 0.3 and 0.7, and an even chance
_MINORITY_BAND_ODDS_RATIO = 4
_MONOTONIC_SIGNS = {"increasing": 1, "decreasing": -1, None: 0}


@dataclass(frozen=True, eq=False, kw_only=True)
class ServedModel(AdditiveModel):
    """Everything that scoring and monitoring need.

    Attributes:
        version: The version's id.
        spec: Without its sources, which can hold secrets.
        unidentified: The (term group, level) effects that other features determine.
        logit_distribution: Of the training rows.
        row_count: Of the labeled training rows, unweighted, as their fingerprints count them.
        event_count: Of the events among them. Under a `weight`, it gives the weighted event rate.
        auc: The held-out AUC.
        auc_tested: The row and event counts behind `auc`, if it is from forward validation.
        unlabeled_fraction: Of the mature rows, those that had no label.
    """

    covariance: FloatArray
    version: str
    spec: Spec
    unidentified: list[tuple[str, str]]
    logit_distribution: Distribution
    row_count: int
    event_count: int
    auc: float
    auc_tested: tuple[int, int] | None
    unlabeled_fraction: float

    @cached_property
    def base_rate(self) -> float:
        """The training rows' event rate, at the latest level of any time effect."""
        return float(
            sigmoid(logit(self.event_count / self.row_count) - self.training_period_offset)
        )

    @property
    def auc_counts(self) -> tuple[int, int]:
        return self.auc_tested or (self.row_count, self.event_count)

    @cached_property
    def unit_interval_fractions(self) -> dict[str, float]:
        """For each feature too large to be a proportion, how often a value looked like one."""
        return {
            name: profile.distribution.unit_interval_fraction
            for name, profile in self.profiles.items()
            if profile.distribution.edges and profile.distribution.edges[-1] > MAX_FRACTION_VALUE
        }

    @cached_property
    def non_boolean_names(self) -> frozenset[str]:
        """The numeric features that held other values than 0 and 1."""
        return frozenset(
            name
            for name, profile in self.profiles.items()
            if profile.distribution.edges and not profile.distribution.is_boolean
        )

    def drop_unselected(self) -> Self:
        """Return the same model with a spec that ignores the features that it does not use."""
        if not self.unselected_names:
            return self
        columns = {
            name: self.spec.columns[name].model_copy(update={"ignore": "not selected"})
            for name in self.unselected_names
        }
        spec = self.spec.replace_columns(columns)
        return replace(self.select_features(self.used_feature_mask), spec=spec)

    def assign_bands(self, probabilities: FloatArray) -> IntArray:
        """Return indices into `BAND_NAMES`."""
        lower_limit, upper_limit = self.spec.bands
        return (probabilities >= lower_limit).astype(int) + (probabilities > upper_limit)


def build_features(spec: Spec) -> list[Feature]:
    return [
        Feature(
            name=name,
            kind=column.kind,
            levels=tuple(column.levels),
            allow_nonlinear=(column.shape or spec.shape) == "auto",
            monotonic=_MONOTONIC_SIGNS[column.monotonic],
            special_values=tuple(column.special),
            is_high_cardinality=column.is_high_cardinality,
            common_level_count=(
                len(column.learned.common_names) if isinstance(column, LearnedColumn) else None
            ),
        )
        for name, column in spec.features.items()
    ]


def suggest_bands(event_rate: float) -> tuple[float, float]:
    """Return band limits around `event_rate`. Predicting the minority class takes more evidence."""
    minority_odds = min(event_rate, 1 - event_rate) / max(event_rate, 1 - event_rate)
    lower_odds = minority_odds / _BAND_ODDS_RATIO
    upper_odds = max(
        minority_odds * _BAND_ODDS_RATIO, min(minority_odds * _MINORITY_BAND_ODDS_RATIO, 1)
    )
    lower, upper = (float(f"{odds / (1 + odds):.2g}") for odds in (lower_odds, upper_odds))
    return (lower, upper) if event_rate <= 0.5 else (round(1 - upper, 10), round(1 - lower, 10))


def check_model_is_finite(model: ServedModel) -> None:
    """Raise unless the model gives a finite logit for the median training row."""
    distributions = [profile.distribution for profile in model.profiles.values()]
    medians = [d.compute_quantile(0.5) if d.present_count else np.nan for d in distributions]
    if not np.isfinite(model.compute_logits(np.array([medians]))).all():
        raise CorruptFileError(f"Version {model.version} gives no score. Use `logitflow rollback`.")
