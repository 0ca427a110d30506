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


def as_matrix(shape: Shape, axes: tuple[int, ...]) -> tuple[Shape, int] | None:
    """The shape as a matrix with all of `axes` in one axis, and that axis, if there is one."""
    for axis, cut in (0, len(axes)), (1, len(shape) - len(axes)):
        if all((each >= cut) == axis for each in axes):
            return (math.prod(shape[:cut]), math.prod(shape[cut:])), axis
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
        if count <= LONGEST_SUM:
            x = _summed_by_product(x, axes if as_matrix(x.shape, axes) else axes[:1])
        elif wide == np.float32 and not is_pairwise:
            wide = FLOAT64
    return np.add.reduce(x, axis, wide, keepdims=True)


def _summed_by_product(x: Array, axes: tuple[int, ...]) -> Any:
    """x times a vector of ones, where BLAS can do that well. Otherwise x as it is."""
    found = as_matrix(x.shape, axes)
    if not found or x.dtype.char not in "fd" or not x.flags.c_contiguous:
        return x
    shape, axis = found
    if 1 in shape or (axis == 1 and shape[1] > UNPAIRED):
        return x
    matrix, ones = x.reshape(shape), np.ones(shape[axis], x.dtype)
    return (matrix @ ones if axis else ones @ matrix).reshape(kept(x.shape, axes))


def extreme(pick: np.ufunc, x: Array, axis: Any) -> Any:
    """The largest or the smallest element, with its axes kept."""
    if x.size >= WORTH_A_DETOUR and x.shape[-1] <= SHORT_ROW and x.flags.c_contiguous:
        if normalize_axes(axis, x.ndim) == (x.ndim - 1,):
            columns = x.reshape(-1, x.shape[-1]).T.copy()
            return pick.reduce(columns).reshape(*x.shape[:-1], 1)
    return pick.reduce(x, axis, keepdims=True)
