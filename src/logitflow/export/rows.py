"""The rows on which a scorecard is applied, and compared with its model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from logitflow.data.encoder import encode_columns, encode_target
from logitflow.errors import DataError
from logitflow.io.raw_table import RawTable
from logitflow.model.additive_model import AdditiveModel
from logitflow.schemas.columns import Column
from logitflow.schemas.rules import validate_with_numpy
from logitflow.scoring.array_scorer import ArrayScorer
from logitflow.scoring.served_model import ServedModel
from logitflow.stats.arrays import BoolArray, FloatArray
from logitflow.stats.profile import MIN_SUPPORT_ROW_COUNT, Distribution
from logitflow.text import quote_text

_SIMULATED_VALUE_COUNT, _SIMULATED_ROW_COUNT_LIMITS = 2_000_000, (2_000, 20_000)


@dataclass(frozen=True, eq=False)
class ScorecardRows:
    """Rows as the model reads them.

    Attributes:
        X: Shape (row_count, feature_count). A level without training rows is NaN.
        scored_mask: False for a row that is invalid, or has a value that the model would impute.
        y: 1 for the event, 0 otherwise, or NaN.
        sample_weight: Each row's.
        is_simulated: Whether they were drawn from the training distributions.
    """

    X: FloatArray
    scored_mask: BoolArray
    y: FloatArray
    sample_weight: FloatArray
    is_simulated: bool = False

    @classmethod
    def from_values(cls, model: AdditiveModel, X: FloatArray, y: FloatArray | None = None) -> Self:
        scorer = ArrayScorer(model)
        scorer.remove_unseen_levels(X)
        scored_mask = ~scorer.mask_unknown(np.isnan(X), True).any(axis=1)
        return cls(X, scored_mask, np.full(len(X), np.nan) if y is None else y, np.ones(len(X)))

    @classmethod
    def from_estimator(
        cls, model: AdditiveModel, X: FloatArray, y: Any, classes: Sequence[Any]
    ) -> Self:
        """Take encoded `X`, and labels `y` that are None or among the estimator's `classes`."""
        if y is None:
            return cls.from_values(model, X)
        labels = np.ravel(y)
        if len(labels) != len(X) or not np.isin(labels, classes).all():
            raise DataError(
                f"y must hold one of the labels {np.asarray(classes).tolist()} for each of the "
                f"{len(X):,} rows; got {len(labels):,} values, such as {labels[:3].tolist()}."
            )
        return cls.from_values(model, X, (labels == classes[1]).astype(float))

    @classmethod
    def from_raw_table(cls, model: ServedModel, table: RawTable, y: None = None) -> Self:
        """Encode `table`, with the spec's target, `weight` and `count` if it has them."""
        spec = model.spec
        if y is not None:
            raise DataError(
                "y must be None for a stored model, which reads the labels from the column "
                f"{quote_text(spec.target.column)} of cases."
            )
        table.require_columns(spec.features)
        encoded = encode_columns(
            table,
            spec.features,
            spec,
            fraction_rates=model.unit_interval_fractions,
            non_boolean_names=model.non_boolean_names,
        )
        labels = encode_target(table, spec, validate_with_numpy).values[:, 0]
        rows = cls.from_values(model, encoded.values, labels)
        rows.scored_mask[[*encoded.validation_errors["row"], *table.row_errors]] = False
        rows.scored_mask[np.isnan(rows.X).all(axis=1)] = False
        weight_columns = {name: Column() for name in (spec.weight, spec.count) if name}
        for weights in encode_columns(table, weight_columns, spec).values.T:
            if not np.isnan(weights).all():
                rows.sample_weight[:] *= np.nan_to_num(weights).clip(0)
        return rows

    @classmethod
    def from_simulation(cls, model: AdditiveModel) -> Self:
        """Draw each feature from its training distribution, with a Gaussian copula.

        The copula has the correlations of the features' contributions in training, so that the
        logits have about their true spread.
        """
        features, rng = model.design.features, np.random.default_rng(0)
        row_count = int(
            np.clip(_SIMULATED_VALUE_COUNT / len(features), *_SIMULATED_ROW_COUNT_LIMITS)
        )
        group_indices = {
            indices: index for index, indices in enumerate(model.design.terms_by_group)
        }
        main_groups = [group_indices[index,] for index in range(len(features))]
        assert model.imputer is not None
        covariance = model.imputer.covariance[np.ix_(main_groups, main_groups)]
        sds = np.sqrt(np.maximum(covariance.diagonal(), 1e-18))
        correlations = covariance / sds / sds[:, None]
        np.fill_diagonal(correlations, 1)
        scores = np.linalg.cholesky(correlations) @ rng.standard_normal((len(features), row_count))

        X = np.empty((row_count, len(features)), order="F")
        for index, feature in enumerate(features):
            values = _draw_values(model.profiles[feature.name].distribution, row_count, rng)
            contributions = model.lookup.tables[main_groups[index]].evaluate([values])
            X[np.argsort(scores[index]), index] = values[np.argsort(contributions)]
        return replace(cls.from_values(model, X), is_simulated=True)


def estimate_quantiles(distribution: Distribution, probabilities: FloatArray) -> FloatArray:
    """Return plausible ordinary values: integers if most were, and with exponential tails."""
    values, edges = distribution.compute_quantiles(probabilities), np.array(distribution.edges)
    if len(edges) > 3:
        for outer, inner, next_inner in (edges[:3], edges[:-4:-1]):
            fractions = (values - inner) / (outer - inner)
            is_in_tail = (fractions > 0) & (fractions < 1)
            # The scale at which the neighbouring bin would have as many rows as the tail.
            scale = (inner - next_inner) / math.log(2)
            masses = fractions[is_in_tail] * np.expm1((inner - outer) / scale)
            values[is_in_tail] = inner - scale * np.log1p(masses)
    return values.round() if has_integer_values(distribution) else values


def has_integer_values(distribution: Distribution) -> bool:
    """Return True if every edge is an integer, and many rows are exactly at an edge."""
    is_discrete = sum(distribution.counts[1::2]) > 0.2 * distribution.ordinary_count
    return is_discrete and all(edge % 1 == 0 for edge in distribution.edges)


def _draw_values(
    distribution: Distribution, row_count: int, rng: np.random.Generator
) -> FloatArray:
    codes = np.array([0, np.nan, *distribution.special_values])
    missing_count = distribution.missing_count * (
        distribution.missing_count >= MIN_SUPPORT_ROW_COUNT
    )
    counts = np.array([distribution.ordinary_count, missing_count, *distribution.special_counts])
    kinds = rng.choice(len(codes), row_count, p=counts / counts.sum())
    values, is_ordinary = codes[kinds], kinds == 0
    if is_ordinary.any():
        values[is_ordinary] = estimate_quantiles(distribution, rng.random(is_ordinary.sum()))
    return values
