"""Random tensors. A program draws them afresh in every call, from the stream that `al.seed` sets.

From one seed, eager code and a program draw the same numbers.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from autograd_lab.core.arrays import INT64, DType, as_dtype
from autograd_lab.core.dims import Dim, as_shape, broadcast, same_shape
from autograd_lab.core.op import public
from autograd_lab.core.promotion import SCALARS, as_tensor, cast
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.ops import draws
from autograd_lab.ops.shapes import broadcast_to

__all__ = ["bernoulli", "categorical", "integers", "normal", "permutation", "uniform"]

FLOAT32: DType = np.dtype(np.float32)


def _as_floats(dtype: Any, *operands: Any) -> list[Tensor]:
    """The operands in one dtype: the one asked for, or that of their floats, or else float32."""
    given = [x if isinstance(x, SCALARS) else as_tensor(x) for x in operands]
    floats = [x.dtype for x in given if isinstance(x, Tensor) and x.dtype.kind == "f"]
    chosen: DType = np.result_type(*floats or [FLOAT32]) if dtype is None else as_dtype(dtype)
    if chosen.kind != "f":
        raise ShapeError(f"this draws floats, not {chosen}. For whole numbers, see integers.")
    return [cast(as_tensor(x, chosen), chosen) for x in given]


def _spread(size: Any, first: Tensor, *others: Tensor) -> Tensor:
    """`first` in the shape of the draw, which is `size` or else that of the operands together."""
    together = broadcast(first.shape, *(x.shape for x in others))
    shape = together if size is None else as_shape(size)
    if not same_shape(broadcast(together, shape), shape):
        raise ShapeError(f"parameters of shape {together} do not fit the size {shape}")
    return first if same_shape(first.shape, shape) else broadcast_to(first, shape)


def _noise(kind: type[draws.UnitUniform], like: Tensor) -> Tensor:
    return cast(kind("float64" if like.dtype == np.float64 else "float32")(like), like.dtype)


def normal(loc: Any = 0, scale: Any = 1, size: Any = None, *, dtype: Any = None) -> Tensor:
    """loc + scale·ε for a standard normal ε, so the gradient reaches both parameters.

    >>> x = al.random.normal(5, 0.1, size=1000)
    >>> x.dtype, round(float(x.mean()), 1), round(float(x.std()), 1)
    (dtype('float32'), 5.0, 0.1)
    """
    if isinstance(scale, (int, float)) and not scale >= 0:
        raise ValueError(f"scale is a standard deviation, 0 or more, but is {scale}")
    mean, deviation = _as_floats(dtype, loc, scale)
    return _noise(draws.StandardNormal, _spread(size, mean, deviation)) * deviation + mean


def uniform(low: Any = 0, high: Any = 1, size: Any = None, *, dtype: Any = None) -> Tensor:
    """low + (high - low)·u for a u between 0 and 1, so the gradient reaches both bounds.

    >>> round(float(al.random.uniform(2, 4, size=1000).mean()))
    3
    """
    start, end = _as_floats(dtype, low, high)
    return _noise(draws.UnitUniform, _spread(size, start, end)) * (end - start) + start


@public(draws.Integers)
def integers(low: Any, high: Any = None, size: Any = None) -> Tensor:
    """Whole numbers from low up to high - 1. Given one bound, they start from 0.

    >>> sorted(set(al.random.integers(3, size=100).tolist()))
    [0, 1, 2]
    """
    given = (0, low) if high is None else (low, high)
    bounds = [as_tensor(x, INT64 if isinstance(x, Dim) else None) for x in given]
    if any(x.dtype.kind == "f" for x in bounds):
        raise ShapeError("the bounds of integers are whole numbers. For floats, see uniform.")
    return draws.Integers()(_spread(size, *bounds), bounds[1])


@public(draws.Permutation)
def permutation(n: Any) -> Tensor:
    """The numbers from 0 to n - 1 in random order. Given a tensor, its rows in random order.

    >>> sorted(al.random.permutation(4).tolist())
    [0, 1, 2, 3]
    """
    if isinstance(n, (int, np.integer, Dim)):
        return draws.Permutation()(broadcast_to(0, n))
    rows = as_tensor(n)
    if not rows.ndim:
        raise ShapeError(f"permutation takes a whole number or rows, not {rows.describe()}")
    return rows[permutation(rows.shape[0])]


@public(draws.Bernoulli)
def bernoulli(p: Any, size: Any = None, *, dtype: Any = None) -> Tensor:
    """1.0 with probability p, and 0.0 otherwise. No gradient passes through it.

    >>> al.random.bernoulli([0.0, 1.0]).tolist()
    [0.0, 1.0]
    """
    return draws.Bernoulli()(_spread(size, *_as_floats(dtype, p)))


@public(draws.Categorical)
def categorical(logits: Any) -> Tensor:
    """For each row of scores, a class drawn with the probabilities softmax(logits).

    >>> al.random.categorical([[0.0, 99.0], [0.0, -np.inf]]).tolist()
    [1, 0]
    """
    return draws.Categorical()(logits)
