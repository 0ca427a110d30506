"""Ops that move elements along one axis, to places that are given or that sorting finds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.core.arrays import INT64, Array, DType
from autograd_lab.core.dims import Dim, Shape, is_known, normalize_axis
from autograd_lab.core.op import Composite, public
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import OutOfRangeError, ShapeError
from autograd_lab.ops.creation import Arange
from autograd_lab.ops.indexing import ARRAY, Scatter, along
from autograd_lab.ops.running import AlongAxis


def _places(shape: Shape, axis: int, indices: Tensor) -> list[Tensor]:
    """An index for each axis: the given one along `axis`, and 0, 1, ... along the others."""
    if indices.dtype.kind not in "iu":
        raise OutOfRangeError(f"indices are integers, and these are {indices.dtype}")
    if indices.ndim != len(shape):
        raise ShapeError("the indices need as many axes as x. Add one, as in indices[:, None].")
    spread = [(size, *[1] * (len(shape) - 1 - i)) for i, size in enumerate(shape)]
    return [indices if i == axis else Arange(s[0])().reshape(s) for i, s in enumerate(spread)]


@dataclass(eq=False, repr=False)
class TakeAlongAxis(Composite, built_in=True):
    axis: int = -1
    name, latex = "take_along_axis", r"\operatorname{take}(#1, #2)"
    operands, least_kind = ("x", "indices"), None
    samples = [Sample((2, 3), [[2, 2], [0, -1]]), Sample((3, 2, 2), [[[1, 0]]], axis=0)]

    def expand(self, x: Tensor, indices: Tensor) -> Tensor:
        return x[tuple(_places(x.shape, normalize_axis(self.axis, x.ndim), indices))]


@dataclass(eq=False, repr=False)
class ScatterAdd(Composite, built_in=True):
    axis: int = 0
    name, latex = "scatter_add", r"#1 + \operatorname{scatter}(#3, #2)"
    operands, uncast, least_kind = ("x", "index", "source"), (1,), "i"
    samples = [Sample((2, 3), [[2, 2], [0, 1]], (2, 2), axis=-1), Sample((3, 2), [2, 2], (2, 2))]
    samples += [Sample((3, 2), [[0], [2]], (3, 2)), Sample((3,), [0, 0, 1], ())]

    def expand(self, x: Tensor, index: Tensor, source: Tensor) -> Tensor:
        axis = normalize_axis(self.axis, x.ndim)
        if index.ndim == 1 and index.dtype.kind in "iu":  # it places whole slices
            shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
            key, places = (slice(None),) * axis + (ARRAY,), [index]
        else:
            shape, key, places = index.shape, (ARRAY,) * x.ndim, _places(index.shape, axis, index)
        if source.ndim:
            pairs = (pair for pair in zip(shape, source.shape) if is_known(pair))
            if source.ndim != x.ndim or any(needed > size for needed, size in pairs):
                raise ShapeError(f"the source needs an element for each place, in shape {shape}")
            if source.shape != shape:
                source = source[tuple(map(slice, shape))].reshape(shape)
        return x + Scatter(key, x.shape)(source.broadcast_to(shape), *places)


@dataclass(eq=False, repr=False)
class ArgSort(AlongAxis, built_in=True):
    descending: bool = False
    name, latex = "argsort", r"\operatorname{argsort}(#1)"
    least_kind, differentiable = "b", False
    samples = [*AlongAxis.samples, Sample([[1, 3, 3, 2]], descending=True)]

    def infer_dtype(self, x: Tensor) -> DType:
        return INT64

    def kernel(self, x: Array, out: Array) -> None:
        if self.descending:  # negating would not put a NaN first, and reversing would swap ties
            order = np.flip(x, self.axis).argsort(self.axis, "stable")
            np.subtract(x.shape[self.axis] - 1, np.flip(order, self.axis), out)
        else:
            out[...] = x.argsort(self.axis, "stable")


@dataclass(eq=False, repr=False)
class Sort(Composite, built_in=True):
    axis: int = -1
    name, latex, least_kind = "sort", r"\operatorname{sort}(#1)", "b"
    samples = AlongAxis.samples

    def expand(self, x: Tensor) -> Tensor:
        return take_along_axis(x, argsort(x, self.axis), self.axis)


@dataclass(eq=False, repr=False)
class TopK(Composite, built_in=True):
    """The values. Their indices come from `places`."""

    k: Any
    axis: int = -1
    name, latex, least_kind = "topk", r"\operatorname{topk}(#1)", "b"
    samples = [Sample((2, 4), k=2), Sample((3, 2), k=1, axis=0)]

    def places(self, x: Tensor) -> Tensor:
        size = x.shape[axis := normalize_axis(self.axis, x.ndim)]
        if not isinstance(self.k, Dim) and (self.k < 0 or (is_known(size) and self.k > size)):
            raise ShapeError(f"there are no {self.k} largest among {size} elements")
        order = along(ArgSort(axis, descending=True)(x), axis, slice(self.k))
        # With unknown sizes, this makes sure of k once they are known.
        return order.reshape((*x.shape[:axis], self.k, *x.shape[axis + 1 :]))

    def expand(self, x: Tensor) -> Tensor:
        return take_along_axis(x, self.places(x), self.axis)


class Largest(NamedTuple):
    values: Tensor
    indices: Tensor


def _flat_if_none(x: Any, axis: int | None) -> tuple[Any, int]:
    return (as_tensor(x).flatten(), 0) if axis is None else (x, axis)


@public(TakeAlongAxis)
def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Tensor:
    """y[i, j] = x[i, indices[i, j]], for the last axis. Each gradient goes back to its place.

    >>> al.take_along_axis([[1, 2], [3, 4]], [[1], [0]]).tolist()
    [[2], [3]]
    """
    x, axis = _flat_if_none(x, axis)
    return TakeAlongAxis(axis)(x, indices)


@public(ScatterAdd)
def scatter_add(x: Any, axis: int, index: Any, source: Any) -> Tensor:
    """x, with source[i, j] added at [index[i, j], j], for axis 0. Repeated places add up.

    An index with one axis places whole slices: source[i] is added to row index[i].

    >>> al.scatter_add([0, 0, 0], 0, [2, 0, 2], [1, 10, 100]).tolist()
    [10, 0, 101]
    """
    return ScatterAdd(axis)(x, index, source)


@public(ArgSort)
def argsort(x: Any, axis: int | None = -1) -> Tensor:
    """The positions that would sort x. Equal elements keep their order. It has no gradient.

    >>> al.argsort([3.0, 1.0, 2.0]).tolist()
    [1, 2, 0]
    """
    x, axis = _flat_if_none(x, axis)
    return ArgSort(axis)(x)


@public(Sort)
def sort(x: Any, axis: int | None = -1) -> Tensor:
    """x in rising order. Each gradient goes back to where its element came from.

    >>> al.sort([3.0, 1.0, 2.0]).tolist()
    [1.0, 2.0, 3.0]
    """
    x, axis = _flat_if_none(x, axis)
    return Sort(axis)(x)


@public(TopK)
def topk(x: Any, k: Any, axis: int = -1) -> Largest:
    """The `values` and the `indices` of the k largest elements, from the largest down.

    >>> [part.tolist() for part in al.topk([1.0, 5.0, 3.0], 2)]
    [[5.0, 3.0], [1, 2]]
    """
    op, x = TopK(k, axis), as_tensor(x)
    return Largest(op(x), op.places(x))
