"""The ridge-penalized logistic loss, with its gradient and Hessian.

    loss(β, b) = Σᵢ wᵢ · log(1 + exp(−(2yᵢ − 1)(xᵢ·β + b))) + (penalty / 2) · |β|²

`parameters` is one vector: the coefficients β, then the intercept b.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from logitflow.model import kernels
from logitflow.model.design import Design
from logitflow.model.linalg import approximate_hessian, compute_inverse_cholesky
from logitflow.model.tables import build_axes, tabulate_basis
from logitflow.stats.arrays import FloatArray, IntArray, RealArray
from logitflow.stats.binary import compute_log_losses, sigmoid
from logitflow.stats.parallel import map_in_threads, split_into_chunks
from logitflow.stats.weighting import apply_weight, take_weight

# Fixed, so that sums are added in the same order on any number of cores.
_ELEMENTS_PER_GRADIENT_CHUNK = 2**21
_ROWS_PER_HESSIAN_CHUNK, _ROWS_PER_LOOKUP_CHUNK = 4096, 2**15


@dataclass(frozen=True, slots=True)
class Point:
    """An objective's value at `parameters`."""

    parameters: FloatArray
    loss: float
    gradient: FloatArray
    logits: FloatArray

    @property
    def label_variances(self) -> FloatArray:
        """p(1 − p) for each row."""
        exponentials = np.exp(-np.abs(self.logits))
        return exponentials / (1 + exponentials) ** 2


class Objective(Protocol):
    @property
    def penalty(self) -> float: ...

    def evaluate(self, parameters: FloatArray) -> Point: ...

    def compute_inverse_hessian(self, point: Point) -> FloatArray: ...


@dataclass(frozen=True, slots=True)
class LogisticObjective:
    """The loss on a C-ordered design `matrix` of shape (row_count, coefficient_count)."""

    matrix: FloatArray
    y: FloatArray
    penalty: float
    fit_intercept: bool = True
    sample_weight: FloatArray | None = None

    def evaluate(self, parameters: FloatArray) -> Point:
        coefficients, intercept = parameters[:-1], parameters[-1]
        logits = np.empty(len(self.y))

        def evaluate_chunk(rows: slice) -> tuple[float, FloatArray]:
            gradient, weights = np.zeros(len(parameters)), take_weight(self.sample_weight, rows)
            loss = kernels.accumulate_loss_gradient(
                self.matrix[rows],
                self.y[rows],
                coefficients,
                intercept,
                logits[rows],
                gradient,
                weights,
            )
            return loss, gradient

        chunk_size = max(1, _ELEMENTS_PER_GRADIENT_CHUNK // len(parameters))
        chunks = split_into_chunks(len(logits), chunk_size)
        (loss, gradient), *other_results = map_in_threads(evaluate_chunk, chunks, self.matrix.size)
        for chunk_loss, chunk_gradient in other_results:
            loss += chunk_loss
            gradient += chunk_gradient
        loss += self.penalty / 2 * float(coefficients @ coefficients)
        gradient[:-1] += self.penalty * coefficients
        gradient[-1] *= self.fit_intercept
        return Point(parameters, loss, gradient, logits)

    def compute_hessian(self, point: Point) -> FloatArray:
        """Return XᵀWX + penalty · I, where the intercept is not penalized.

        Without `fit_intercept`, the intercept's row and column are those of the identity.
        """
        parameter_count = len(point.parameters)
        row_scales = np.sqrt(apply_weight(point.label_variances, self.sample_weight))[:, None]
        hessian = np.zeros((parameter_count, parameter_count))
        buffer = np.empty((min(len(row_scales), _ROWS_PER_HESSIAN_CHUNK), parameter_count))
        for rows in split_into_chunks(len(row_scales), len(buffer)):
            scaled_rows = buffer[: rows.stop - rows.start]
            np.multiply(self.matrix[rows], row_scales[rows], out=scaled_rows[:, :-1])
            scaled_rows[:, -1:] = row_scales[rows] if self.fit_intercept else 0
            hessian += scaled_rows.T @ scaled_rows
        hessian.flat[: -1 : parameter_count + 1] += self.penalty
        hessian[-1, -1] += not self.fit_intercept
        return hessian

    def invert_hessian(self, hessian: FloatArray) -> FloatArray:
        """Return the inverse, or the pseudo-inverse if no penalty resolves collinear columns."""
        # Equilibrated to a unit diagonal, so that the columns' units cost no precision.
        column_scales = np.sqrt(hessian.diagonal())
        column_scales[column_scales == 0] = 1
        scales = np.outer(column_scales, column_scales)
        if self.penalty > 1e-12 * hessian.diagonal().max() and hessian[-1, -1] > 0:
            return np.linalg.inv(hessian / scales) / scales
        return np.linalg.pinv(hessian / scales, rcond=1e-13, hermitian=True) / scales

    def compute_inverse_hessian(self, point: Point) -> FloatArray:
        return self.invert_hessian(self.compute_hessian(point))


@dataclass(frozen=True)
class HessianSample:
    """The rows from which a Hessian is estimated."""

    indices: IntArray  # among the objective's rows
    sample_weight: FloatArray  # each row's own weight, over its sampling probability


class LookupObjective:
    """The loss of a design with a penalty of 1, evaluated through lookup tables.

    A row reads two entries of each feature's table and four of each pair's. A pass therefore needs
    no design matrix, and its cost does not depend on the number of coefficients.
    """

    penalty = 1.0
    offsets: FloatArray | float = 0.0  # added to the logits

    def __init__(
        self,
        design: Design,
        columns: Sequence[FloatArray],
        row_indices: IntArray,
        y: FloatArray,
        sample_weight: FloatArray | None,
        hessian_sample: HessianSample,
    ) -> None:
        """`y` and `sample_weight` belong to the rows `row_indices` of the `columns`."""
        self._y, self._sample_weight, self._hessian_sample = y, sample_weight, hessian_sample
        axes, features = build_axes(design), design.features
        self._chunks = split_into_chunks(len(y), _ROWS_PER_LOOKUP_CHUNK)
        self._element_count = len(y) * len(columns)

        def locate_chunk(rows: slice) -> RealArray:
            indices = row_indices[rows]
            positions = np.empty((len(columns), len(indices)), dtype=np.float32)
            for column, axis, out in zip(columns, axes, positions, strict=True):
                values = column[indices].astype(float, copy=False)
                kernels.fill_positions(values, axis.knots, out)
                axis.relocate_special_values(values, out)
            return positions

        self._positions = map_in_threads(locate_chunk, self._chunks, self._element_count)

        sample_rows = row_indices[hessian_sample.indices]
        self._sample_basis = np.ones((design.coefficient_count + 1, len(sample_rows)), np.float32)
        self._table_bases: list[tuple[slice, slice, FloatArray]] = []
        layout, self._entry_count = [], 0
        for indices, members in design.terms_by_group.items():
            sample_columns = [columns[index][sample_rows] for index in indices]
            for term, span in members:
                term.fill_basis(
                    term.mask_inputs(sample_columns, features), self._sample_basis[span]
                )
                basis = tabulate_basis(term, [axes[index] for index in indices], features)
                entries = slice(self._entry_count, self._entry_count + basis.shape[1])
                self._table_bases.append((span, entries, basis))
            layout.append((indices[0], indices[-1], entries.start, len(axes[indices[-1]])))
            self._entry_count = entries.stop
        self._layout = np.array(layout)

    def compute_logits(self, parameters: FloatArray) -> FloatArray:
        table_values = np.zeros(self._entry_count)
        for span, entries, basis in self._table_bases:
            table_values[entries] += parameters[span] @ basis
        logits = np.full(len(self._y), parameters[-1]) + self.offsets

        def add_chunk(index: int) -> None:
            chunk_logits = logits[self._chunks[index]]
            kernels.accumulate_logits(
                self._positions[index], self._layout, table_values, chunk_logits
            )

        map_in_threads(add_chunk, range(len(self._chunks)), self._element_count)
        return logits

    def evaluate(self, parameters: FloatArray) -> Point:
        coefficients, logits = parameters[:-1], self.compute_logits(parameters)

        def evaluate_chunk(index: int) -> FloatArray:
            """Return the gradient in each table entry and in the intercept, and then the loss."""
            rows, sums = self._chunks[index], np.zeros(self._entry_count + 2)
            y, weights = self._y[rows], take_weight(self._sample_weight, rows)
            residuals = apply_weight(sigmoid(logits[rows]) - y, weights)
            kernels.accumulate_gradient(self._positions[index], self._layout, residuals, sums)
            sums[-2:] = (
                residuals.sum(),
                apply_weight(compute_log_losses(y, logits[rows]), weights).sum(),
            )
            return sums

        indices = range(len(self._chunks))
        sums = np.sum(map_in_threads(evaluate_chunk, indices, self._element_count), axis=0)
        gradient = np.append(coefficients, sums[-2])
        for span, entries, basis in self._table_bases:
            gradient[span] += basis @ sums[entries]
        return Point(
            parameters, float(sums[-1] + coefficients @ coefficients / 2), gradient, logits
        )

    def compute_inverse_hessian(self, point: Point) -> FloatArray:
        sample = self._hessian_sample
        hessian_weights = point.label_variances[sample.indices] * sample.sample_weight + 1e-12
        hessian = approximate_hessian(self._sample_basis, hessian_weights)
        factor = compute_inverse_cholesky(hessian, np.append(np.ones(len(hessian) - 1), 0))
        factor = factor.astype(float)  # in single precision, the product could be indefinite
        return factor.T @ factor
