"""The loops over rows, which numba compiles. Every matrix is C-ordered."""

import math
from typing import Any

import numpy as np

from logitflow.model.compilation import allow_in_kernels, compile_kernel
from logitflow.stats.arrays import BoolArray, FloatArray, IntArray, RealArray

CELL_STRIDE = 2**20  # of a sparse table: above any number of levels or knots

_ROWS_PER_PRODUCT = 512  # this many factors of at most 2 cannot overflow
_MAX_OBSERVATIONS_PER_ROW = 16
_MAX_TREE_DEPTH = 256


@allow_in_kernels
def interpolate_linear(values: FloatArray, offset: Any, position: Any) -> Any:
    """Interpolate `values[offset:]` at `position`: an array in NumPy, or a scalar in numba."""
    index = np.intp(position)
    lower = values[np.uintp(offset + index)]  # unsigned, so that numba checks for no negative index
    return lower + (position - index) * (values[np.uintp(offset + index + 1)] - lower)


@allow_in_kernels
def interpolate_bilinear(
    values: FloatArray, offset: int, stride: int, row_position: Any, column_position: Any
) -> Any:
    """Interpolate a row-major table that starts at `offset`, with rows of length `stride`."""
    row_index = np.intp(row_position)
    lower = interpolate_linear(values, offset + row_index * stride, column_position)
    upper = interpolate_linear(values, offset + (row_index + 1) * stride, column_position)
    return lower + (row_position - row_index) * (upper - lower)


@compile_kernel
def accumulate_loss_gradient(
    matrix: FloatArray,
    y: FloatArray,
    coefficients: FloatArray,
    intercept: float,
    logits: FloatArray,
    gradient: FloatArray,
    sample_weight: FloatArray | None = None,
) -> float:
    """Return the summed log loss, in one pass over the design `matrix`.

    Fill `logits`, and add the loss's gradient to `gradient`, whose last entry is the intercept's.
    """
    row_count, coefficient_count = matrix.shape
    loss = 0.0
    for start in range(0, row_count, _ROWS_PER_PRODUCT):
        product = 1.0  # without weights, one logarithm serves all of these rows
        residual_sum = 0.0
        for row in range(start, min(start + _ROWS_PER_PRODUCT, row_count)):
            row_logit = intercept
            for k in range(coefficient_count):
                row_logit += matrix[row, k] * coefficients[k]
            logits[row] = row_logit
            exponential = math.exp(-abs(row_logit))
            sign = 1 - 2 * y[row]
            negative_margin = sign * row_logit
            residual = sign * (1.0 if negative_margin > 0 else exponential) / (1 + exponential)
            if sample_weight is None:
                product *= 1 + exponential
                loss += max(negative_margin, 0.0)
            else:
                loss += sample_weight[row] * (max(negative_margin, 0.0) + math.log1p(exponential))
                residual *= sample_weight[row]
            residual_sum += residual
            for k in range(coefficient_count):
                gradient[k] += residual * matrix[row, k]
        gradient[coefficient_count] += residual_sum
        loss += math.log(product)
    return loss


@allow_in_kernels
def _locate_values(values: FloatArray, knots: FloatArray, positions: RealArray) -> None:
    """Compute `terms.locate_values`. The rows take each step of a binary search together."""
    knot_indices, length = np.zeros(len(values), np.uintp), len(knots) - 1
    while length > 1:
        half = np.uintp(length // 2)
        for row in range(len(values)):
            knot_indices[row] += half * np.uintp(knots[knot_indices[row] + half] <= values[row])
        length -= length // 2
    for row in range(len(values)):
        index, fraction = knot_indices[row], 0.0
        if length:
            fraction = (values[row] - knots[index]) / (knots[index + np.uintp(1)] - knots[index])
        position = np.intp(index) + min(max(fraction, 0.0), 1.0)
        positions[row] = len(knots) if math.isnan(values[row]) else position


@compile_kernel
def fill_positions(values: FloatArray, knots: FloatArray, positions: RealArray) -> None:
    _locate_values(values, knots, positions)


@allow_in_kernels
def _locate_on_axis(
    values: FloatArray, axis: IntArray, all_knots: FloatArray, out: FloatArray
) -> None:
    _, start, knot_count, special_count, is_uniform = axis
    knots = all_knots[start + special_count : start + special_count + knot_count]
    if is_uniform:  # as a category's levels and a straight line are; this loop vectorizes
        origin, step = knots[0], knots[1] - knots[0] if knot_count > 1 else 1.0
        for row in range(len(values)):
            position = min(max((values[row] - origin) / step, 0.0), knot_count - 1)
            out[row] = knot_count if math.isnan(values[row]) else position
    else:
        _locate_values(values, knots, out)
    for index in range(special_count):
        for row in range(len(values)):
            if values[row] == all_knots[start + index]:
                out[row] = knot_count + 1 + index


@allow_in_kernels
def _interpolate_cells(
    cells: IntArray, effects: FloatArray, level: float, position: float
) -> float:
    """Compute `CellEffectTerm.fill_basis` for one row."""
    cell, fraction, total = int(level) * CELL_STRIDE + int(position), position % 1, 0.0
    entry = int(np.searchsorted(cells, cell))
    for index in range(entry, min(entry + 2, len(cells))):
        if cells[index] == cell:
            total += (1 - fraction) * effects[index]
        elif cells[index] == cell + 1:
            total += fraction * effects[index]
    return total


@compile_kernel
def sum_tables(
    columns: FloatArray,
    axes: IntArray,
    knots: FloatArray,
    tables: IntArray,
    slopes: FloatArray,
    values: FloatArray,
    cells: IntArray,
    constants: FloatArray,
    out: RealArray,
    first_row: int,
) -> None:
    """Evaluate `CompiledTables` on `columns`, into the rows of `out` from `first_row` on.

    Args:
        columns: Shape (feature_count, row_count).
        axes: By axis: its feature, its start in `knots`, its numbers of knots and of special
            values, and whether its knots are evenly spaced.
        knots: Each axis's special values, and then its knots: the first two, if evenly spaced.
        tables: By table: its output, its first and last axis, its start in `values`, the length of
            its last axis, and the range of `cells` that it has if it is sparse.
        slopes: Each table's `LookupTable.slope`.
        values: Each table's, flattened.
        cells: Each sparse table's cell indices.
        constants: By output, its initial value.
        out: Shape (output_count, at least first_row + row_count).
        first_row: See `out`.
    """
    row_count = columns.shape[1]
    positions = np.empty((len(axes), row_count))
    for axis in range(len(axes)):
        _locate_on_axis(columns[axes[axis, 0]], axes[axis], knots, positions[axis])
    for output in range(len(constants)):
        out[output, first_row : first_row + row_count] = constants[output]
    for table in range(len(tables)):
        output, first, last, offset, stride, first_cell, last_cell = tables[table]
        sums = out[output, first_row : first_row + row_count]
        if first_cell < last_cell:
            table_cells, effects = cells[first_cell:last_cell], values[offset:]
            for row in range(row_count):
                sums[row] += _interpolate_cells(
                    table_cells, effects, positions[first, row], positions[last, row]
                )
        elif first == last and stride <= 4 and not axes[first, 3]:  # a line, which vectorizes
            knot_count, start_value, missing_value = (
                stride - 2,
                values[offset],
                values[offset + stride - 2],
            )
            change = values[offset + knot_count - 1] - start_value
            for row in range(row_count):
                position = positions[first, row]
                sums[row] += (
                    start_value + position * change if position < knot_count else missing_value
                )
        elif first == last:
            for row in range(row_count):
                sums[row] += interpolate_linear(values, offset, positions[first, row])
        else:
            for row in range(row_count):
                sums[row] += interpolate_bilinear(
                    values, offset, stride, positions[first, row], positions[last, row]
                )
        if slopes[table]:
            feature, start, knot_count, special_count, _ = axes[first]
            origin = knots[start + special_count]
            for row in range(row_count):
                if positions[first, row] < knot_count:
                    sums[row] += slopes[table] * (columns[feature, row] - origin)


@compile_kernel
def accumulate_by_knot(
    knot_indices: IntArray, fractions: FloatArray, row_values: FloatArray, totals: FloatArray
) -> None:
    """Divide each row's value between its knot and the next, which gets `fractions` of it."""
    for row, value in enumerate(row_values):
        totals[np.uintp(knot_indices[row])] += value - value * fractions[row]
        totals[np.uintp(knot_indices[row] + 1)] += value * fractions[row]


@compile_kernel
def accumulate_logits(
    positions: RealArray, layout: IntArray, values: FloatArray, logits: FloatArray
) -> None:
    """Add every lookup table's interpolated value to `logits`.

    `positions` has shape (feature_count, row_count). A row of `layout` holds a table's first and
    last feature index, its offset in `values`, and the length of its last axis.
    """
    for first, last, offset, stride in layout:
        if first == last:
            for row in range(len(logits)):
                logits[row] += interpolate_linear(values, offset, positions[last, row])
        else:
            for row in range(len(logits)):
                logits[row] += interpolate_bilinear(
                    values, offset, stride, positions[first, row], positions[last, row]
                )


@compile_kernel
def accumulate_gradient(
    positions: RealArray, layout: IntArray, residuals: FloatArray, gradient: FloatArray
) -> None:
    """Apply the transpose of `accumulate_logits`: add each residual to the entries that it read."""
    for first, last, offset, stride in layout:
        for row in range(len(residuals)):
            position, lower_residual = positions[last, row], residuals[row]
            index, fraction = offset + int(position), position - int(position)
            if first != last:
                position = positions[first, row]
                index += int(position) * stride
                upper_residual = lower_residual * (position - int(position))
                lower_residual -= upper_residual
                gradient[np.uintp(index + stride)] += upper_residual - upper_residual * fraction
                gradient[np.uintp(index + stride + 1)] += upper_residual * fraction
            gradient[np.uintp(index)] += lower_residual - lower_residual * fraction
            gradient[np.uintp(index + 1)] += lower_residual * fraction


@compile_kernel
def update_messages(
    cells: IntArray,
    group_ends: IntArray,
    y: FloatArray,
    sample_weight: FloatArray,
    offsets: FloatArray,
    posteriors: FloatArray,
    messages: RealArray,
    held_out_means: RealArray,
) -> None:
    """Run one sweep of expectation propagation, over rows that are sorted by group.

    `cells` has shape (row_count, block_count), and is negative where a row has no cell. The last
    axis of `posteriors` and `messages` holds the two natural parameters.
    """
    block_count, start = cells.shape[1], 0
    means, variances = np.empty(block_count), np.empty(block_count)
    for end in group_ends:
        for row in range(start, end):
            for block in range(block_count):
                if cells[row, block] >= 0:
                    posteriors[cells[row, block], 0] -= messages[row, block, 0]
                    posteriors[cells[row, block], 1] -= messages[row, block, 1]
        for row in range(start, end):
            for block in range(block_count):
                cell = cells[row, block]
                if cell >= 0:
                    held_out_means[row, block] = posteriors[cell, 1] / posteriors[cell, 0]
        for row in range(start, end):
            for block in range(block_count):
                cell = cells[row, block]
                variances[block] = 1 / posteriors[cell, 0] if cell >= 0 else 0.0
                means[block] = posteriors[cell, 1] * variances[block]
            slope, curvature = _differentiate_evidence(
                y[row], sample_weight[row], offsets[row], means.sum(), variances.sum() + 1e-12
            )
            for block in range(block_count):
                if cells[row, block] >= 0:
                    factor = 1 / (1 - variances[block] * curvature)
                    messages[row, block, 0] = curvature * factor
                    messages[row, block, 1] = (slope + means[block] * curvature) * factor
                    posteriors[cells[row, block], 0] += messages[row, block, 0]
                    posteriors[cells[row, block], 1] += messages[row, block, 1]
        start = end


@allow_in_kernels
def _differentiate_evidence(
    label: float, weight: float, offset: float, mean: float, variance: float
) -> tuple[float, float]:
    """Return the slope and negative curvature, in `mean`, of a row's log marginal likelihood.

    The sum of its random effects is normal, which MacKay's approximation integrates out. `offset`
    is on the marginal scale already. A weight above 1 is applied as repeated observations.
    """
    step_count = min(math.ceil(weight), _MAX_OBSERVATIONS_PER_ROW)
    step_weight, new_mean, new_variance = min(weight / step_count, 1.0), mean, variance
    for _ in range(step_count):
        scale = 1 / math.sqrt(1 + math.pi / 8 * new_variance)
        probability = 1 / (1 + math.exp(-offset - scale * new_mean))
        new_mean += new_variance * step_weight * scale * (label - probability)
        new_variance -= step_weight * (new_variance * scale) ** 2 * probability * (1 - probability)
    return (new_mean - mean) / variance, (variance - new_variance) / variance**2


@compile_kernel
def traverse_trees(
    X: FloatArray,
    unknown_mask: BoolArray,
    structure: tuple[IntArray, IntArray, IntArray, IntArray],
    numbers: tuple[FloatArray, FloatArray, FloatArray],
    level_sets: tuple[IntArray, IntArray],
    is_missing_left: BoolArray,
    booster_logits: FloatArray,
    contributions: FloatArray,
) -> None:
    """Add the trees of a `Forest`, whose arrays are the four middle arguments, to the last two."""
    root_indices, booster_indices, feature_indices, left_indices = structure
    thresholds, left_fractions, values = numbers
    level_starts, left_levels = level_sets
    # The right children of the unknown features' splits, which are still to be visited.
    pending_nodes, pending_weights = np.empty(_MAX_TREE_DEPTH, np.intp), np.empty(_MAX_TREE_DEPTH)
    for tree, root in enumerate(root_indices):
        for row in range(len(X)):
            node, weight, pending_count = root, 1.0, 0
            while True:
                feature, child = feature_indices[node], left_indices[node]
                if feature < 0:
                    booster_logits[row, booster_indices[tree]] += weight * values[node]
                    if not pending_count:
                        break
                    pending_count -= 1
                    node, weight = pending_nodes[pending_count], pending_weights[pending_count]
                elif unknown_mask[row, feature]:
                    pending_nodes[pending_count] = child + 1
                    pending_weights[pending_count] = weight * (1 - left_fractions[node])
                    pending_count += 1
                    node, weight = child, weight * left_fractions[node]
                else:
                    value = X[row, feature]
                    if math.isnan(value):
                        is_left = is_missing_left[node]
                    elif level_starts[node] == level_starts[node + 1]:
                        is_left = value <= thresholds[node]
                    else:
                        is_left = False
                        for entry in range(level_starts[node], level_starts[node + 1]):
                            is_left |= left_levels[entry] == value
                    child += not is_left
                    contributions[row, feature] += weight * (values[child] - values[node])
                    node = child
