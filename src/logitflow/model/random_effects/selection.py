"""Selecting random effects in rounds, each followed by a refit of the dense terms.

There are three kinds: the levels of a high-cardinality category, its cells with a second feature,
and the detail of a curve, which is an effect at each of many knots.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from logitflow.model.copies import group_copies, number_distinct_rows
from logitflow.model.features import Feature
from logitflow.model.random_effects.blocks import BlockAxis, Cells, score_cells
from logitflow.model.random_effects.fitting import Proposal, RandomEffects, fit_blocks
from logitflow.model.search.candidates import CURVE_KINDS
from logitflow.model.search.proposals import measure_features
from logitflow.model.search.selection import Selection
from logitflow.model.search.steps import FINE_KNOT_COUNT
from logitflow.model.training import TrainingRows
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.binary import sigmoid
from logitflow.stats.clustering import sample_groups
from logitflow.stats.weighting import apply_weight

# Refits the dense terms beside each row's offset, and returns their logits without it.
type DenseRefit = Callable[[FloatArray | float], FloatArray]

_PAIR_KNOT_COUNT = 4
# In log marginal likelihood. A declared category needs less evidence than what a search finds.
_MIN_LEVEL_GAIN, _MIN_GAIN = 0.0, 4.0
_MIN_DETAIL_GAIN_PER_ROW = 5e-4  # less is not worth a jagged curve
_PAIR_ROUND_COUNT, _MAX_PAIRS_PER_ROUND = 2, 8
_MAX_FIRST_FEATURE_COUNT, _MAX_SECOND_FEATURE_COUNT = 10, 12  # of the pairs that are screened
_MAX_SCREENING_ROW_COUNT = 100_000


@dataclass(frozen=True)
class Candidates:
    """The features that may have random effects.

    Attributes:
        features: All of the model's.
        ranked_indices: Those in use, the most important first.
        curved_indices: Those whose curve may get detail.
        pairs: "auto", or the only pairs to fit.
    """

    features: Sequence[Feature]
    ranked_indices: Sequence[int]
    curved_indices: Sequence[int]
    pairs: Literal["auto"] | Sequence[tuple[int, int]]

    @classmethod
    def from_selection(
        cls,
        features: Sequence[Feature],
        used_indices: Sequence[int],
        selection: Selection,
        pairs: Literal["auto"] | Sequence[tuple[int, int]],
    ) -> Self:
        curved_indices = {
            block.term.feature_indices[0] for block in selection.blocks if block.kind in CURVE_KINDS
        }
        if any(features[index].is_high_cardinality for index in used_indices):
            sizes = measure_features(selection.blocks, None)
            used_indices = sorted(used_indices, key=lambda index: -sizes[index])
        free_indices = [index for index in sorted(curved_indices) if not features[index].monotonic]
        return cls(features, used_indices, free_indices, pairs)

    @property
    def category_indices(self) -> list[int]:
        return [i for i in self.ranked_indices if self.features[i].is_high_cardinality]


def select_random_effects(
    candidates: Candidates,
    rows: TrainingRows,
    sample_positions: IntArray,
    dense_logits: FloatArray,
    refit_dense_terms: DenseRefit,
) -> RandomEffects:
    """Fit the random effects that the residuals of `dense_logits` support.

    Numbers are screened on the rows at `sample_positions`.
    """
    proposals = list(_propose_details(candidates, rows, sample_positions, dense_logits))
    if not (proposals or candidates.category_indices):
        return RandomEffects()
    rows = group_copies(rows)
    proposals += _propose_levels(candidates, rows, dense_logits)
    effects = RandomEffects()
    if proposals:
        effects = fit_blocks(effects, proposals, rows, dense_logits)
        dense_logits = refit_dense_terms(effects.held_out_logits)

    is_stale = bool(proposals)  # that refit has changed the offsets most
    for _ in range(_PAIR_ROUND_COUNT):
        logits = dense_logits + effects.held_out_logits
        proposals = _propose_pairs(candidates, effects, rows, sample_positions, logits)
        if not (proposals or is_stale):
            break
        effects, is_stale = fit_blocks(effects, proposals, rows, dense_logits), False
        dense_logits = refit_dense_terms(effects.held_out_logits)
    return effects


def _compute_residuals(rows: TrainingRows, logits: FloatArray) -> FloatArray:
    """Return each row's gradient and Hessian weight, with shape (2, row_count)."""
    probabilities = sigmoid(logits)
    residuals = np.array([rows.y - probabilities, probabilities * (1 - probabilities)])
    return apply_weight(residuals, rows.sample_weight)


def _propose_levels(
    candidates: Candidates, rows: TrainingRows, logits: FloatArray
) -> Iterator[Proposal]:
    residuals = _compute_residuals(rows, logits)
    for index in candidates.category_indices:
        axes = (BlockAxis(index, candidates.features[index], np.empty(0)),)
        score = score_cells(Cells.from_block(axes, rows), residuals, rows.groups)
        if score.gain > _MIN_LEVEL_GAIN:
            yield Proposal(axes, score.prior_variance)


def _propose_details(
    candidates: Candidates, rows: TrainingRows, positions: IntArray, logits: FloatArray
) -> Iterator[Proposal]:
    if not candidates.curved_indices:
        return
    sample = rows.take(positions)
    logit_shift = sample.compute_base_logit() - rows.compute_base_logit()  # it is sampled by class
    residuals = _compute_residuals(sample, logits[positions] + logit_shift)
    min_gain = _MIN_GAIN + _MIN_DETAIL_GAIN_PER_ROW * len(positions)
    for index in candidates.curved_indices:
        axis = BlockAxis.from_rows(index, candidates.features[index], sample, FINE_KNOT_COUNT)
        axes = (axis.add_common_values(sample, FINE_KNOT_COUNT),)
        cells = Cells.from_block(axes, sample)
        if score_cells(cells, residuals, sample.groups).gain > min_gain:
            # A value must recur among different rows, and not through copies of one.
            score = score_cells(cells, residuals, number_distinct_rows(sample))
            if score.gain > min_gain:
                yield Proposal(axes, score.prior_variance)


def _propose_pairs(
    candidates: Candidates,
    effects: RandomEffects,
    rows: TrainingRows,
    sample_positions: IntArray,
    logits: FloatArray,
) -> list[Proposal]:
    """Screen each category's pairs on a sample of its levels, which keeps every cell whole."""
    sample, features, scored = rows.take(sample_positions), candidates.features, []
    for first_index, second_indices in _list_untried_pairs(candidates, effects).items():
        first = BlockAxis(first_index, features[first_index], np.empty(0))
        levels = np.nan_to_num(rows.get_values(first_index)).astype(np.intp)
        positions = sample_groups(levels, _MAX_SCREENING_ROW_COUNT, seed=0)
        level_rows = rows.take(positions)
        residuals = _compute_residuals(level_rows, logits[positions])
        for index in second_indices:
            axes = first, BlockAxis.from_rows(index, features[index], sample, _PAIR_KNOT_COUNT)
            cells = Cells.from_block(axes, level_rows)
            fitted_variances = effects.sum_variances((first_index, index), positions)
            score = score_cells(cells, residuals, level_rows.groups, fitted_variances)
            if len(cells.keys) and (score.gain > _MIN_GAIN or candidates.pairs != "auto"):
                scored.append((score.gain, Proposal(axes, score.prior_variance)))
    proposals = [proposal for _, proposal in sorted(scored, key=lambda item: -item[0])]
    return proposals[:_MAX_PAIRS_PER_ROUND] if candidates.pairs == "auto" else proposals


def _list_untried_pairs(candidates: Candidates, effects: RandomEffects) -> dict[int, list[int]]:
    """Return the second features of each high-cardinality category. None of them is monotonic."""
    sizes = {
        block.axes[0].index: float(np.var(block.held_out_logits))
        for block in effects.blocks
        if len(block.axes) == 1
    }
    first_indices = sorted(candidates.category_indices, key=lambda index: -sizes.get(index, 0))
    dense_indices = [
        index
        for index in candidates.ranked_indices
        if index not in first_indices and not candidates.features[index].monotonic
    ]
    if candidates.pairs == "auto":
        first_indices = first_indices[:_MAX_FIRST_FEATURE_COUNT]
        dense_indices = dense_indices[:_MAX_SECOND_FEATURE_COUNT]
    fitted_pairs = [{axis.index for axis in block.axes} for block in effects.blocks]
    return {
        first: [
            second
            for second in first_indices[rank + 1 :] + dense_indices
            if {first, second} not in fitted_pairs
            and (candidates.pairs == "auto" or {first, second} in map(set, candidates.pairs))
        ]
        for rank, first in enumerate(first_indices)
    }
