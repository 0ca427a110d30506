"""Where the non-zero weights of a matrix sit, and which kernel suits them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.core.arrays import Array, as_array
from autograd_lab.core.leaves import Variable
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError, ShapeError

# A sparse kernel does less arithmetic than BLAS, but does it far more slowly.
MIN_CSR_SIZE = 128 * 128
MAX_CSR_DENSITY = 0.05
MAX_CSR_DENSITY_FOR_ONE_ROW = 0.03


class Layouts(NamedTuple):
    """SciPy arrays of one pattern. Each holds, in place of a weight, that weight's number."""

    positions: Array
    by_row: Any
    transposed: Any
    by_column: Any


class Positions(Variable):
    """row · in + column for each stored weight, rising. It is saved and loaded with the values."""

    is_state = True
    limit: int

    def checked(self, data: Any) -> Array:
        positions = super().checked(data)
        if (np.diff(positions, prepend=-1, append=self.limit) <= 0).any():
            raise ShapeError(f"a sparse layer's positions must rise, and stay below {self.limit}")
        return positions


class Pattern:
    """Where the stored weights of an (out, in) matrix sit."""

    _layouts: Layouts | None = None

    def __init__(self, shape: tuple[int, int], positions: Any) -> None:
        array = np.array(positions, np.int64)
        self.shape = shape
        self.variable = Positions(array.shape, array.dtype, array)
        self.variable.limit = math.prod(shape)

    @property
    def positions(self) -> Array:
        assert self.variable.array is not None
        return self.variable.array

    @property
    def density(self) -> float:
        return len(self.positions) / max(math.prod(self.shape), 1)

    def uses_csr(self, one_row: bool) -> bool:
        limit = MAX_CSR_DENSITY_FOR_ONE_ROW if one_row else MAX_CSR_DENSITY
        return round(self.density, 4) <= limit and math.prod(self.shape) >= MIN_CSR_SIZE

    @property
    def layouts(self) -> Layouts:
        """Packed once, and again if other positions are loaded."""
        if self._layouts is None or self._layouts.positions is not self.positions:
            from scipy.sparse import csr_array

            rows, columns = np.divmod(self.positions, self.shape[1])
            starts = np.searchsorted(rows, np.arange(self.shape[0] + 1))
            indices = (columns.astype(np.int32), starts.astype(np.int32))
            csr = csr_array((np.arange(len(rows)), *indices), self.shape)
            self._layouts = Layouts(self.positions, csr, csr.T, csr.tocsc())
        return self._layouts

    def __repr__(self) -> str:
        return f"{self.shape[0]}x{self.shape[1]}, {1 - self.density:.0%} zeros"


def filled(layout: Any, values: Array) -> Any:
    """The layout over `values`. SciPy's constructor would check every index again."""
    matrix = object.__new__(type(layout))
    vars(matrix).update(vars(layout), data=values)
    return matrix


def split_weight(weight: Any) -> tuple[Pattern, Array]:
    """The pattern and the non-zero values of a SciPy sparse array, or of a dense one."""
    if isinstance(weight, Tensor):
        if weight.array is None or weight.requires_grad:
            raise GraphError(
                f"a sparse weight is static, fixed at definition, and {weight.describe()} is not. "
                "To train its non-zeros, use nn.SparseLinear or nn.prune."
            )
        weight = weight.value
    is_sparse = hasattr(weight, "tocoo")
    weight = weight if is_sparse else as_array(weight)
    if weight.ndim != 2:
        raise ShapeError(f"a sparse weight has shape (out, in), not {weight.shape}")
    if not is_sparse:
        return Pattern(weight.shape, np.flatnonzero(weight)), weight[weight != 0]
    entries = weight.tocsr(copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    entries = entries.tocoo()
    positions = entries.row.astype(np.int64) * weight.shape[1] + entries.col
    return Pattern(weight.shape, positions), as_array(entries.data)
