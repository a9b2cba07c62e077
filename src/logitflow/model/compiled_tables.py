"""Lookup tables packed into flat arrays, for the kernel that evaluates them on many rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from logitflow.model import kernels
from logitflow.model.features import Feature
from logitflow.model.tables import Axis, LookupTable, SparseTable, Table
from logitflow.stats.arrays import FloatArray, IntArray
from logitflow.stats.parallel import map_in_threads, split_into_chunks

_VALUES_PER_CHUNK, _MIN_ROWS_PER_CHUNK = 2**15, 128  # so that a chunk stays in the CPU's cache


class CompiledTables:
    """Computes several sums of tables. Tables with the same axis share each value's position."""

    def __init__(
        self,
        features: Sequence[Feature],
        sums: Sequence[Sequence[Table]],
        constants: Sequence[float] | None = None,
    ) -> None:
        """Each of `sums` is one output, which starts from its entry in `constants` or from 0."""
        self._constants = np.zeros(len(sums)) if constants is None else np.array(constants, float)
        self._rows_per_chunk = max(_MIN_ROWS_PER_CHUNK, _VALUES_PER_CHUNK // len(features))
        axes, layout, slopes = _AxisPacker(), [], []
        values: list[FloatArray] = [np.empty(0)]
        cells: list[IntArray] = [np.empty(0, np.int64)]
        value_count = cell_count = 0
        for output_index, tables in enumerate(sums):
            for table in tables:
                first_cell = cell_count
                if isinstance(table, SparseTable):
                    table_axes, slope = table.build_axes(features), 0.0
                    values.append(table.term.cell_effects)
                    cells.append(table.term.cell_indices)
                    cell_count += len(cells[-1])
                else:
                    assert isinstance(table, LookupTable)
                    table_axes, slope = table.axes, table.slope
                    values.append(table.values)
                indices = list(map(axes.add, table.feature_indices, table_axes, strict=True))
                position = output_index, indices[0], indices[-1], value_count, len(table_axes[-1])
                layout.append((*position, first_cell, cell_count))
                slopes.append(slope)
                value_count += len(values[-1])
        self._arrays = (
            np.array(axes.layout, np.int64).reshape(-1, 5),
            np.array(axes.knots, float),
            np.array(layout, np.int64).reshape(-1, 7),
            np.array(slopes, float),
            np.concatenate(values),
            np.concatenate(cells, dtype=np.int64),
            self._constants,
        )

    def evaluate(
        self, X: FloatArray, row_indices: IntArray | None = None, dtype: DTypeLike = float
    ) -> NDArray[Any]:
        """Return each sum, with shape (sum_count, row_count)."""
        row_count = len(X if row_indices is None else row_indices)
        out = np.empty((len(self._constants), row_count), dtype)
        if row_count <= self._rows_per_chunk and row_indices is None:  # quicker for a single row
            kernels.sum_tables(np.array(X.T, float, order="C"), *self._arrays, out, 0)
            return out

        def evaluate_chunk(chunk: slice) -> None:
            columns = X.T[:, chunk if row_indices is None else row_indices[chunk]]
            kernels.sum_tables(np.array(columns, float, order="C"), *self._arrays, out, chunk.start)

        chunks = split_into_chunks(row_count, self._rows_per_chunk)
        map_in_threads(evaluate_chunk, chunks, row_count * X.shape[1])
        return out


class _AxisPacker:
    """Collects the distinct axes, in the layout that `kernels.sum_tables` describes."""

    def __init__(self) -> None:
        self.layout: list[tuple[int, ...]] = []
        self.knots: list[float] = []
        self._indices: dict[tuple[int, bytes], int] = {}

    def add(self, feature_index: int, axis: Axis) -> int:
        """Return the index of `axis`."""
        key, knots = (feature_index, axis.knots.tobytes()), axis.knots
        if key not in self._indices:
            self._indices[key] = len(self.layout)
            is_uniform = len(knots) <= 2 or bool((np.diff(knots) == 1).all())
            sizes = len(knots), len(axis.special_values)
            self.layout.append((feature_index, len(self.knots), *sizes, is_uniform))
            self.knots += [*axis.special_values, *(knots[:2] if is_uniform else knots)]
        return self._indices[key]
