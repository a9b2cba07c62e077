"""Proposing steps: sharp changes of a feature's curve, which its few knots can only smear."""

from collections.abc import Iterator, Sequence

import numpy as np

from logitflow.model.search.candidates import CURVE_KINDS, BinnedFeature, TermKind
from logitflow.model.search.posterior import Posterior, TermBlock
from logitflow.model.search.screening import PRIOR_VARIANCE_GRID, compute_gains
from logitflow.model.terms import PiecewiseLinearTerm
from logitflow.stats.arrays import FloatArray, IntArray

FINE_KNOT_COUNT = 256  # a step rises between two adjacent ones

_MAX_STEPS_PER_ROUND = 3  # of one feature
_MIN_GAIN = 1.0  # in log marginal likelihood, beyond the cost of choosing the location


class StepProposer:
    """Proposes steps for the features that have a curve. A real step always attracts one."""

    def __init__(self, features: Sequence[BinnedFeature], groups: IntArray | None) -> None:
        self._untried_features = {feature.index: feature for feature in features}
        self._groups = groups

    def propose_blocks(self, posterior: Posterior) -> list[TermBlock]:
        """Return new steps. A feature is tried again only if it gets one."""
        residuals, new_blocks = posterior.compute_working_residuals(), []
        curved = {b.term.feature_indices[0] for b in posterior.blocks if b.kind in CURVE_KINDS}
        for index in sorted(curved & self._untried_features.keys()):
            feature = self._untried_features.pop(index)
            blocks = [b for b in posterior.blocks if b.term.feature_indices == (index,)]
            fine_feature = feature.refine(self._groups, FINE_KNOT_COUNT)
            if len(fine_feature.knots) <= len(feature.knots):
                continue
            for step in _find_steps(fine_feature, blocks, residuals):
                self._untried_features[index] = feature
                new_blocks.append(step)
        return new_blocks


def _find_steps(
    feature: BinnedFeature, blocks: Sequence[TermBlock], residuals: tuple[FloatArray, FloatArray]
) -> Iterator[TermBlock]:
    """Yield the best steps in turn, each scored beside the feature's curves and earlier steps."""
    gradients, weights = map(feature.sum_by_knot, residuals)
    whitened_curves = [
        np.sqrt(block.prior_variance) * block.term.evaluate_basis([feature.knots])
        for block in blocks
        if isinstance(block.term, PiecewiseLinearTerm)
    ]
    curves = np.vstack([*whitened_curves, np.full(len(weights), 10.0)])  # and a free constant
    covariance = np.linalg.inv(curves * weights @ curves.T + np.eye(len(curves)))

    # Step j is 1 from knot j + 1 on, so a sum over it is a cumulative sum from the end.
    scores, tail_weights, overlaps = (
        values[..., :0:-1].cumsum(axis=-1)[..., ::-1]
        for values in (gradients, weights, curves * weights)
    )
    information = np.minimum.outer(tail_weights, tail_weights) - overlaps.T @ covariance @ overlaps
    for _ in range(_MAX_STEPS_PER_ROUND):
        gains = compute_gains(scores, information.diagonal().clip(0))
        variance_index, index = np.unravel_index(gains.argmax(), gains.shape)
        if gains.max() < _MIN_GAIN + np.log(len(scores)):
            return
        prior_variance = float(PRIOR_VARIANCE_GRID[variance_index])
        knot_basis = np.c_[[0.0, 1.0]] - feature.knot_fractions[index + 1 :].sum()
        step = PiecewiseLinearTerm(feature.index, feature.knots[[index, index + 1]], knot_basis)
        values = feature.feature.mask_special_values(feature.values)
        basis = step.evaluate_basis([values], np.float32)
        yield TermBlock(TermKind.STEP, step, basis, prior_variance)
        slopes = information[index] / (information[index, index] + 1 / prior_variance)
        scores = scores - slopes * scores[index]
        information = information - np.outer(slopes, information[index])
