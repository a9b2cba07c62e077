"""The Laplace approximation of the posterior, with prior variances fitted by marginal likelihood.

Between Newton steps, each term's prior variance takes MacKay's update, shrunk towards the pooled
variance of its kind by ν pseudo-coefficients:

    variance = shrinkage · (|coefficients|² + ν · pooled) / (effective degrees of freedom + ν)
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from logitflow.model.design import Design
from logitflow.model.features import Feature
from logitflow.model.linalg import (
    MAX_EXACT_ROW_COUNT,
    approximate_hessian,
    compute_inverse_cholesky,
    sample_hessian,
)
from logitflow.model.monotonic import build_constraint
from logitflow.model.search.candidates import TermKind
from logitflow.model.sparse_terms import RandomEffectTerm
from logitflow.model.terms import ScalableTerm
from logitflow.stats.arrays import FloatArray, IntArray, RealArray
from logitflow.stats.binary import sigmoid

# ν, which is otherwise 1. A term with one coefficient says least about its own variance.
_PSEUDO_COUNTS = {
    TermKind.LINEAR: 3.5,
    TermKind.NORMAL_SCORE: 3.5,
    TermKind.MISSING: 5.0,
    TermKind.LEVELS: 0.5,
    TermKind.SPECIAL: 0.5,
}
# Rows are scored at the posterior mode, which is more extreme than the mean prediction.
_PRIOR_VARIANCE_SHRINKAGE = 0.7
_VARIANCE_UPDATES_PER_STEP = 2
_INTERCEPT_PRIOR_VARIANCE = 1e6
_MAX_TRUSTED_LOGIT_STEP = 3.0
_MAX_REUSE_LOGIT_CHANGE = 0.4  # on average, after which a Hessian is computed again


@dataclass(frozen=True, eq=False)
class TermBlock:
    """A term during the search."""

    kind: TermKind
    term: ScalableTerm | RandomEffectTerm
    basis: RealArray  # single precision, with shape (coefficient_count, row_count)
    prior_variance: float
    is_required: bool = False
    # These three are set by `update_posterior`.
    coefficients: FloatArray | None = None
    degrees_of_freedom: float = 0.0
    covariance_factor: RealArray = field(default_factory=lambda: np.empty((0, 0)))  # RᵀR = Σ

    def get_coefficients(self) -> FloatArray:
        return np.zeros(len(self.basis)) if self.coefficients is None else self.coefficients

    def compute_contributions(self) -> RealArray:
        return self.get_coefficients().astype("f") @ self.basis


@dataclass(frozen=True, eq=False)
class Posterior:
    """The terms fitted to labels `y`, whose log-likelihoods are multiplied by `sample_weight`."""

    blocks: Sequence[TermBlock]
    intercept: float
    y: FloatArray
    sample_weight: FloatArray
    logits: FloatArray  # at the last update
    constrained_features: Sequence[Feature] = ()  # if given, the mode obeys their constraints

    def compute_working_residuals(self) -> tuple[FloatArray, FloatArray]:
        """Return each row's gradient of the log-likelihood in its logit, and its Hessian weight."""
        return _differentiate_likelihood(self.y, self.logits, self.sample_weight)

    def compute_loss(self) -> float:
        return float(self.sample_weight @ _compute_cross_entropies(self.y, self.logits))

    def compute_evidence_gain(self, blocks: Sequence[TermBlock]) -> float:
        """Return the log marginal likelihood, minus that of the same fit without `blocks`."""
        reduced_logits = self.logits - sum(block.compute_contributions() for block in blocks)
        loss_increase = replace(self, logits=reduced_logits).compute_loss() - self.compute_loss()
        factor = np.hstack([b.covariance_factor / np.sqrt(b.prior_variance) for b in blocks])
        squared_norm = sum(np.sum(b.get_coefficients() ** 2) / b.prior_variance for b in blocks)
        log_occam_factor = (np.linalg.slogdet(factor.T @ factor)[1] - squared_norm) / 2
        return float(loss_increase + log_occam_factor)


@dataclass(frozen=True)
class _Step:
    """The mode of one quadratic approximation, and what it implies for each block."""

    mode: FloatArray
    logits: FloatArray  # at the mode
    prior_variances: FloatArray  # by parameter, under which the mode was found
    factor: RealArray
    degrees_of_freedom: FloatArray
    block_variances: FloatArray  # after the update


def update_posterior(posterior: Posterior, step_count: int) -> Posterior:
    """Take `step_count` Newton steps in the coefficients, updating the prior variances in each."""
    blocks, y, sample_weight = posterior.blocks, posterior.y, posterior.sample_weight
    basis = np.concatenate([*(block.basis for block in blocks), np.ones((1, len(y)), "f")])
    parameters = np.concatenate([*(b.get_coefficients() for b in blocks), [posterior.intercept]])
    block_sizes = [len(block.basis) for block in blocks]
    starts = np.cumsum([0, *block_sizes])
    block_variances = np.array([block.prior_variance for block in blocks])
    kind_indices = np.unique([block.kind for block in blocks], return_inverse=True)[1]
    pseudo_counts = np.array([_PSEUDO_COUNTS.get(block.kind, 1.0) for block in blocks])
    terms = [block.term for block in blocks]
    constraint = build_constraint(Design(posterior.constrained_features, terms))

    def solve_step(hessian: RealArray, gradient: RealArray, block_variances: FloatArray) -> _Step:
        right_side = gradient + hessian.astype(float) @ parameters
        for _ in range(_VARIANCE_UPDATES_PER_STEP):
            variances = np.r_[np.repeat(block_variances, block_sizes), _INTERCEPT_PRIOR_VARIANCE]
            factor = compute_inverse_cholesky(hessian, 1 / variances)
            mode = (factor.T @ (factor @ right_side.astype(factor.dtype))).astype(float)
            if constraint:
                mode = constraint.project(mode, factor, is_exact=False)
            posterior_variances = np.einsum("ij,ij->j", factor, factor)
            degrees = np.add.reduceat(1 - posterior_variances / variances, starts)[:-1].clip(1e-9)
            squared_norms = np.add.reduceat(mode**2, starts)[:-1]
            pooled = np.bincount(kind_indices, squared_norms) / np.bincount(kind_indices, degrees)
            numerators = squared_norms + pseudo_counts * pooled[kind_indices]
            block_variances = _PRIOR_VARIANCE_SHRINKAGE * numerators / (degrees + pseudo_counts)
            block_variances = block_variances.clip(1e-8, 100)
        mode_logits = (mode.astype("f") @ basis).astype(float)
        return _Step(mode, mode_logits, variances, factor, degrees, block_variances)

    logits = (parameters.astype("f") @ basis).astype(float)
    is_hessian_stale = True
    for step_index in range(step_count):
        gradients, hessian_weights = _differentiate_likelihood(y, logits, sample_weight)
        if is_hessian_stale:
            hessian = sample_hessian(basis, hessian_weights)
        gradient = basis @ gradients.astype("f")
        step = solve_step(hessian, gradient, block_variances)
        rows, curvatures = _find_overshot_rows(logits, step.logits)
        if len(rows):
            hessian += approximate_hessian(basis[:, rows], curvatures * sample_weight[rows])
            step = solve_step(hessian, gradient, block_variances)
        block_variances = step.block_variances
        mean_change = np.abs(step.logits - logits) @ hessian_weights / hessian_weights.sum()
        is_hessian_stale = len(y) <= MAX_EXACT_ROW_COUNT or mean_change > _MAX_REUSE_LOGIT_CHANGE
        if constraint and step_index == 0:  # the start may violate it, and so have a lower loss
            parameters, logits = step.mode, step.logits
        else:
            parameters, logits = _step_towards(step, parameters, logits, posterior)

    updated_blocks = [
        replace(
            block,
            prior_variance=float(block_variances[index]),
            coefficients=parameters[starts[index] : starts[index + 1]],
            degrees_of_freedom=float(step.degrees_of_freedom[index]),
            covariance_factor=step.factor[:, starts[index] : starts[index + 1]],
        )
        for index, block in enumerate(blocks)
    ]
    return replace(posterior, blocks=updated_blocks, intercept=float(parameters[-1]), logits=logits)


def _compute_cross_entropies(y: FloatArray, logits: FloatArray) -> FloatArray:
    """Return each row's log loss, for labels that may be probabilities."""
    return np.maximum(logits, 0) - y * logits + np.log1p(np.exp(-np.abs(logits)))


def _differentiate_likelihood(
    y: FloatArray, logits: FloatArray, sample_weight: FloatArray
) -> tuple[FloatArray, FloatArray]:
    probabilities = sigmoid(logits)
    hessian_weights = (probabilities * (1 - probabilities) + 1e-9) * sample_weight
    return (y - probabilities) * sample_weight, hessian_weights


def _find_overshot_rows(logits: FloatArray, new_logits: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the rows whose long step passes a higher curvature, and how much higher it gets.

    Newton's step overshoots for a small set of rows with a far higher event rate, such as those of
    a special value. A line search on all rows' loss does not notice, and the next step diverges.
    """
    rows = np.flatnonzero(np.abs(new_logits - logits) > _MAX_TRUSTED_LOGIT_STEP)
    starts, ends = logits[rows], new_logits[rows]
    nearest_to_zero = np.clip(0, np.minimum(starts, ends), np.maximum(starts, ends))
    initial, highest = (sigmoid(values) * sigmoid(-values) for values in (starts, nearest_to_zero))
    is_overshot = highest > 2 * initial
    return rows[is_overshot], (highest - initial)[is_overshot]


def _step_towards(
    target: _Step, parameters: FloatArray, logits: FloatArray, posterior: Posterior
) -> tuple[FloatArray, FloatArray]:
    """Return the parameters and logits after a step to `target`, halved until the loss falls."""
    step, logit_step = target.mode - parameters, target.logits - logits

    def compute_loss(step_length: float) -> float:
        losses = _compute_cross_entropies(posterior.y, logits + step_length * logit_step)
        prior_loss = (parameters + step_length * step) ** 2 @ (0.5 / target.prior_variances)
        return float(posterior.sample_weight @ losses + prior_loss)

    initial_loss, step_length = compute_loss(0), 1.0
    while step_length > 0.01 and compute_loss(step_length) > initial_loss:
        step_length /= 2
    return parameters + step_length * step, logits + step_length * logit_step
