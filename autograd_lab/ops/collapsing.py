"""Sums and maxima of plain arrays. NumPy is slow along a short axis, so these go around that."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autograd_lab.core.arrays import FLOAT64, Array, DType
from autograd_lab.core.dims import Shape, normalize_axes

LONGEST_SUM = 1 << 16  # terms that float32 can add one after another
WORTH_A_DETOUR = 8192  # elements
SHORT_ROW = 32
UNPAIRED = 128  # NumPy adds a longer row in pairs, which rounds less than a product does


def as_product(
    shape: Shape, axes: tuple[int, ...], dtype: DType, longest_row: int
) -> tuple[Shape, int] | None:
    """If a sum is best taken as a product with ones: the shape as a matrix, and the axis to sum.

    BLAS multiplies by a vector of ones many times faster than NumPy reduces a short axis.
    """
    for axis, cut in (1, len(shape) - len(axes)), (0, len(axes)):
        if dtype.char in "fd" and all((each >= cut) == axis for each in axes):
            matrix = math.prod(shape[:cut]), math.prod(shape[cut:])
            longest = longest_row if matrix[1] == 1 or axis == 1 else LONGEST_SUM
            return (matrix, axis) if 1 < matrix[axis] <= longest and 0 not in matrix else None
    return None


def kept(shape: Shape, axes: tuple[int, ...]) -> Shape:
    """The shape with size 1 in place of each collapsed axis."""
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def total(x: Array, axis: Any, dtype: DType) -> Any:
    """The sum with its axes kept, added up in `dtype`, or in a wider one if its length needs it."""
    wide = np.promote_types(dtype, np.float32) if dtype.kind == "f" else dtype
    if x.size >= WORTH_A_DETOUR:
        axes = normalize_axes(axis, x.ndim)
        if x.flags.fnc:  # it lies column by column
            return total(x.T, tuple([x.ndim - 1 - each for each in axes]), dtype).T
        count = math.prod([x.shape[each] for each in axes])
        is_pairwise = count == x.size and x.flags.c_contiguous  # otherwise, rounding errors pile up
        if count > LONGEST_SUM:
            wide = FLOAT64 if wide == np.float32 and not is_pairwise else wide
        elif x.flags.c_contiguous:  # failing all axes at once, the first may still go by product
            for some in (axes, axes[:1]):
                if found := as_product(x.shape, some, x.dtype, UNPAIRED):
                    matrix, ones = x.reshape(found[0]), np.ones(found[0][found[1]], x.dtype)
                    x = (matrix @ ones if found[1] else ones @ matrix).reshape(kept(x.shape, some))
                    break
    return np.add.reduce(x, axis, wide, keepdims=True)


def extreme(pick: np.ufunc, x: Array, axis: Any) -> Any:
    """The largest or the smallest element, with its axes kept."""
    if x.size >= WORTH_A_DETOUR and x.shape[-1] <= SHORT_ROW and x.flags.c_contiguous:
        if normalize_axes(axis, x.ndim) == (x.ndim - 1,):
            columns = x.reshape(-1, x.shape[-1]).T.copy()
            return pick.reduce(columns).reshape(*x.shape[:-1], 1)
    return pick.reduce(x, axis, keepdims=True)
