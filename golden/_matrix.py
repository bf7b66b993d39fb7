"""The sparse matrix W of one axis, with y = W x forward and dx = Wᵀ dy backward."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ._arrays import expect_shape, rounded

# Gathered values held at once: few enough to stay in cache.
CHUNK = 1 << 17


class Matrix(NamedTuple):
    """`weights[e]` stands at `(rows[e], columns[e])`, and entries that meet add."""

    shape: tuple[int, int]
    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray

    @classmethod
    def of_taps(cls, n: int, taps: np.ndarray, weights: np.ndarray | float) -> "Matrix":
        """From `[output, tap]` positions and weights. Zeros are left out, since 0 × inf is NaN."""
        weights = np.broadcast_to(weights, taps.shape).astype(np.float64)
        used = weights != 0
        return cls((len(taps), n), np.nonzero(used)[0], taps[used], weights[used])

    def transposed(self) -> "Matrix":
        return Matrix((self.shape[1], self.shape[0]), self.columns, self.rows, self.weights)

    def by_row(self) -> tuple[np.ndarray, np.ndarray]:
        """`[row, tap]` columns and weights. Short rows are filled with the column past the end."""
        m, n = self.shape
        order = np.argsort(self.rows, kind="stable")
        counts = np.bincount(self.rows, minlength=m)
        used = np.arange(counts.max(initial=1)) < counts[:, None]
        columns, weights = np.full(used.shape, n), np.zeros(used.shape)
        columns[used], weights[used] = self.columns[order], self.weights[order]
        return columns, weights

    def times(self, x: np.ndarray, axis: int) -> np.ndarray:
        """W applied along `axis`, each sum formed in double and rounded to float32."""
        m, n = self.shape
        lines = np.moveaxis(x, axis, 0)
        source = np.zeros((n + 1, *lines.shape[1:]), np.float32)
        source[:n] = lines
        source = source.reshape(n + 1, source[0].size)
        columns, weights = self.by_row()
        y = np.empty((m, source.shape[1]), np.float32)
        step = CHUNK // max(columns.shape[1] * source.shape[1], 1) + 1
        with np.errstate(invalid="ignore", over="ignore"):
            for start in range(0, m, step):
                part = slice(start, start + step)
                y[part] = np.einsum("ot,otl->ol", weights[part], source[columns[part]])
        return np.moveaxis(y.reshape(m, *lines.shape[1:]), 0, axis)


class AxisMatrices(NamedTuple):
    """A matrix for each spatial axis of an input of `shape`."""

    shape: Sequence[int]
    by_axis: dict[int, Matrix]

    def forward(self, x: np.ndarray) -> np.ndarray:
        y = x
        for axis, matrix in reversed(self.by_axis.items()):
            y = matrix.times(y, axis)
        return rounded(y, x.dtype)

    def backward(self, dy: np.ndarray) -> np.ndarray:
        lengths = {axis: matrix.shape[0] for axis, matrix in self.by_axis.items()}
        expect_shape(dy, [lengths.get(axis, n) for axis, n in enumerate(self.shape)])
        transposed = {axis: matrix.transposed() for axis, matrix in self.by_axis.items()}
        return AxisMatrices(dy.shape, transposed).forward(dy)
