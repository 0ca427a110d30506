"""Ops that collapse axes. Their gradients spread back out over those axes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import BOOL, INT64, Array, DType
from autograd_lab.core.dims import Dim, Shape, normalize_axes, normalize_axis
from autograd_lab.core.hints import wrong_call
from autograd_lab.core.op import Composite, Gradients, Op, public
from autograd_lab.core.promotion import cast
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.ops.arithmetic import square
from autograd_lab.ops.collapsing import extreme, kept, total
from autograd_lab.ops.elementary import sqrt
from autograd_lab.ops.selection import mask
from autograd_lab.ops.shapes import broadcast_to


def widened(x: Tensor) -> Tensor:
    """In float16, a square or a count overflows past 65,504."""
    return x if x.dtype.itemsize > 2 else x.astype(np.float32)


def shared_among(x: Tensor, count: Any) -> Tensor:
    return cast(widened(x) / count, x.dtype)


@dataclass(eq=False, repr=False)
class Reduction(Op, built_in=True):
    axis: Any = None
    keepdims: Any = False
    samples = [
        Sample((2, 3)),
        Sample((2, 3), axis=-1),
        Sample((2, 3, 2), axis=(0, -1), keepdims=True),
        Sample((2, 3, 2), axis=(2, 1)),
        Sample((0, 3), axis=1),
    ]

    def __post_init__(self) -> None:
        if isinstance(self.axis, list):
            self.axis = tuple(self.axis)

    def axes(self, x: Tensor) -> tuple[int, ...]:
        return normalize_axes(self.axis, x.ndim)

    def count(self, x: Tensor) -> Any:
        """How many elements go into each result."""
        return math.prod([x.shape[axis] for axis in self.axes(x)])

    def infer_shape(self, x: Tensor) -> Shape:
        axes = self.axes(x)
        if self.keepdims:
            return kept(x.shape, axes)
        return tuple([size for axis, size in enumerate(x.shape) if axis not in axes])

    def with_axes(self, result: Tensor, x: Tensor) -> Tensor:
        """Put the collapsed axes back with size 1, so that `result` broadcasts against x."""
        is_ready = self.keepdims or not result.shape
        return result if is_ready else result.reshape(kept(x.shape, self.axes(x)))


class Sum(Reduction, built_in=True):
    name, latex, least_kind = "sum", r"\operatorname{sum}(#1)", "i"
    samples = [*Reduction.samples, Sample(()), Sample((0, 3), axis=0)]

    def infer_dtype(self, x: Tensor) -> DType:
        return x.dtype if x.dtype.kind == "f" else INT64

    def kernel(self, x: Array, out: Array) -> None:
        out[...] = total(x, self.axis, out.dtype).reshape(out.shape)

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return broadcast_to(self.with_axes(grad, x), x.shape)


class Mean(Reduction, built_in=True):
    name, latex = "mean", r"\operatorname{mean}(#1)"
    samples = [*Reduction.samples, Sample(())]

    def kernel(self, x: Array, out: Array) -> None:
        count = np.int64(x.size // (out.size or 1))
        out[...] = total(x, self.axis, out.dtype).reshape(out.shape) / count

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return broadcast_to(shared_among(self.with_axes(grad, x), self.count(x)), x.shape)


class Extreme(Reduction, built_in=True):
    least_kind = "b"

    def __post_init__(self) -> None:
        if isinstance(self.axis, Tensor):
            raise wrong_call("max")
        super().__post_init__()

    def infer_shape(self, x: Tensor) -> Shape:
        if self.count(x) == 0:
            raise ShapeError("an empty axis has no largest or smallest element")
        return super().infer_shape(x)

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        winners = x == self.with_axes(output, x)
        ties = sum(cast(winners, x.dtype), self.axis, keepdims=True)
        return mask(self.with_axes(grad, x) / ties, winners)


class Max(Extreme, built_in=True):
    name, latex = "max", r"\max(#1)"

    def kernel(self, x: Array, out: Array) -> None:
        out[...] = extreme(np.maximum, x, self.axis).reshape(out.shape)


class Min(Extreme, built_in=True):
    name, latex = "min", r"\min(#1)"

    def kernel(self, x: Array, out: Array) -> None:
        out[...] = extreme(np.minimum, x, self.axis).reshape(out.shape)


class ArgMax(Extreme, built_in=True):
    name, latex, differentiable = "argmax", r"\operatorname{argmax}(#1)", False
    samples = [Sample((2, 3)), Sample((2, 3), axis=-1), Sample((2, 3), axis=0, keepdims=True)]

    def axes(self, x: Tensor) -> tuple[int, ...]:
        return super().axes(x) if self.axis is None else (normalize_axis(self.axis, x.ndim),)

    def infer_dtype(self, x: Tensor) -> DType:
        return INT64

    def kernel(self, x: Array, out: Array) -> None:
        out[...] = x.argmax(self.axis, keepdims=self.keepdims)


class ArgMin(ArgMax, built_in=True):
    name, latex = "argmin", r"\operatorname{argmin}(#1)"

    def kernel(self, x: Array, out: Array) -> None:
        out[...] = x.argmin(self.axis, keepdims=self.keepdims)


class AnyTrue(Composite, Reduction, built_in=True):
    name, latex, least_kind, differentiable = "any", r"\operatorname{any}(#1)", "b", False
    samples = [Sample([[True, False], [False, False]], axis=1), *Sum.samples]

    def expand(self, x: Tensor) -> Tensor:
        return sum(cast(x, BOOL), self.axis, keepdims=self.keepdims) > 0


class AllTrue(AnyTrue, built_in=True):
    name, latex = "all", r"\operatorname{all}(#1)"

    def expand(self, x: Tensor) -> Tensor:
        return ~super().expand(~x)


@dataclass(eq=False, repr=False)
class Var(Composite, Reduction, built_in=True):
    ddof: int = 0
    name, latex = "var", r"\operatorname{var}(#1)"
    samples = [*Reduction.samples, Sample((4, 2), axis=0, ddof=1)]

    def expand(self, x: Tensor) -> Tensor:
        squares = square(x - mean(x, self.axis, keepdims=True))
        if not self.ddof:
            return mean(squares, self.axis, keepdims=self.keepdims)
        freedom: float | Dim = self.count(x) - self.ddof
        if not isinstance(freedom, Dim) and freedom < 0:
            freedom = 0
        return shared_among(sum(squares, self.axis, keepdims=self.keepdims), freedom)


class Std(Var, built_in=True):
    name, latex = "std", r"\operatorname{std}(#1)"

    def expand(self, x: Tensor) -> Tensor:
        variance = super().expand(x)
        return sqrt(mask(variance, variance != 0))  # the root's infinite slope at 0 stops here


@dataclass(eq=False, repr=False)
class SumTo(Composite, built_in=True):
    """Undoes broadcasting, by summing over every axis that it would add or stretch."""

    shape: Shape
    name, latex = "sum_to", r"\operatorname{sum\_to}(#1)"
    samples = [Sample((2, 3, 2), shape=(3, 1))]

    def expand(self, x: Tensor) -> Tensor:
        added = x.ndim - len(self.shape)
        stretched = [i for i, size in enumerate(self.shape, added) if size == 1 != x.shape[i]]
        if axes := (*range(added), *stretched):
            x = sum(x, axes, keepdims=not added)
        return x if x.shape == self.shape else x.reshape(self.shape)


@public(Sum)
def sum(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Σ x over some axes, or over all. Every element that was added gets the same gradient.

    >>> al.sum([[1.0, 2.0], [3.0, 4.0]], axis=0).value
    array([4., 6.])
    """
    return Sum(axis, keepdims)(x)


@public(Mean)
def mean(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Σ x / n. Every element gets 1/n of the gradient.

    >>> float(al.mean([1, 2, 6]))
    3.0
    """
    return Mean(axis, keepdims)(x)


@public(Max)
def max(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The largest element. It gets the whole gradient, and ties share it equally.

    >>> al.max([[1.0, 5.0], [3.0, 2.0]], axis=1).value
    array([5., 3.])
    """
    return Max(axis, keepdims)(x)


@public(Min)
def min(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element. It gets the whole gradient, and ties share it equally.

    >>> al.min([[1.0, 5.0], [3.0, 2.0]], axis=1).value
    array([1., 2.])
    """
    return Min(axis, keepdims)(x)


@public(ArgMax)
def argmax(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first largest element. It has no gradient.

    >>> al.argmax([[1.0, 5.0], [3.0, 2.0]], axis=1).value
    array([1, 0])
    """
    return ArgMax(axis, keepdims)(x)


@public(ArgMin)
def argmin(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first smallest element. It has no gradient.

    >>> al.argmin([[1.0, 5.0], [3.0, 2.0]], axis=1).value
    array([0, 1])
    """
    return ArgMin(axis, keepdims)(x)


@public(AnyTrue)
def any(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element is true, or not zero. It has no gradient.

    >>> al.any([[0, 1], [0, 0]], axis=1).tolist()
    [True, False]
    """
    return AnyTrue(axis, keepdims)(x)


@public(AllTrue)
def all(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element is true, or not zero. It has no gradient.

    >>> al.all([[0, 1], [1, 1]], axis=1).tolist()
    [False, True]
    """
    return AllTrue(axis, keepdims)(x)


@public(Var)
def var(x: Any, axis: Any = None, *, keepdims: bool = False, ddof: int = 0) -> Tensor:
    """Σ (x - mean)² / (n - ddof). As in NumPy ddof is 0, where PyTorch's default is 1.

    >>> float(al.var([1.0, 3.0]))
    1.0
    """
    return Var(axis, keepdims, ddof)(x)


@public(Std)
def std(x: Any, axis: Any = None, *, keepdims: bool = False, ddof: int = 0) -> Tensor:
    """√var(x). Where all elements are equal, its gradient is 0.

    >>> float(al.std([1.0, 5.0]))
    2.0
    """
    return Std(axis, keepdims, ddof)(x)
