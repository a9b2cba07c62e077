"""A two-group prior for a wide table, in which a few features may have nearly all the signal.

With one pooled variance, many null features shrink the strong ones, and those keep the null ones
from vanishing. So the strong ones get a pooled variance of their own.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from logitflow.model.search.candidates import TermKind
from logitflow.model.search.posterior import Posterior, TermBlock, update_posterior
from logitflow.model.search.screening import PRIOR_VARIANCE_GRID, compute_gains

_SINGLE_KINDS = TermKind.LINEAR, TermKind.NORMAL_SCORE, TermKind.MISSING  # of one coefficient
_MIN_WIDE_FEATURE_COUNT = 100
_MAX_ROUND_COUNT = 3
_NEGLIGIBLE_DEGREES_OF_FREEDOM = 0.1


def separate_strong_terms(posterior: Posterior) -> Posterior:
    """Move each term that gains clearly from a larger prior variance to the kind `STRONG`."""
    if not _is_wide(posterior):
        return posterior
    min_gain = float(np.log(len(posterior.blocks)))
    for _ in range(_MAX_ROUND_COUNT):
        variances = [b.prior_variance for b in posterior.blocks if b.kind is TermKind.LINEAR]
        typical_variance = float(np.median(variances))
        blocks = [_widen_prior(block, typical_variance, min_gain) for block in posterior.blocks]
        if blocks == list(posterior.blocks):
            break
        posterior = update_posterior(replace(posterior, blocks=blocks), 2)
    return posterior


def remove_negligible_terms(posterior: Posterior, keeps_lines: bool) -> Posterior:
    """Remove terms of nearly no variance. A line stays beside other terms on its feature."""
    if not _is_wide(posterior):
        return posterior
    block_counts = Counter(i for block in posterior.blocks for i in block.term.feature_indices)

    def is_removable(block: TermBlock) -> bool:
        if block.kind is TermKind.LINEAR:
            return not keeps_lines and block_counts[block.term.feature_indices[0]] == 1
        return block.kind in _SINGLE_KINDS

    blocks = [
        block
        for block in posterior.blocks
        if block.degrees_of_freedom > _NEGLIGIBLE_DEGREES_OF_FREEDOM or not is_removable(block)
    ]
    return replace(posterior, blocks=blocks)


def _is_wide(posterior: Posterior) -> bool:
    line_count = sum(block.kind is TermKind.LINEAR for block in posterior.blocks)
    return line_count >= _MIN_WIDE_FEATURE_COUNT


def _widen_prior(block: TermBlock, typical_variance: float, min_gain: float) -> TermBlock:
    if block.kind not in _SINGLE_KINDS:
        return block
    # The score and information of the data alone, given the other terms.
    precision = 1 / float(np.sum(block.covariance_factor**2))
    score = block.get_coefficients() * precision
    information = np.array([block.degrees_of_freedom * precision])
    variances = np.append(PRIOR_VARIANCE_GRID, typical_variance)
    gains = compute_gains(score, information, variances)[:, 0]
    if gains.max() - gains[-1] < min_gain or variances[gains.argmax()] < typical_variance:
        return block
    return replace(block, kind=TermKind.STRONG, prior_variance=float(variances[gains.argmax()]))
