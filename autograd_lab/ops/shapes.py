"""Ops that show the same numbers in another arrangement. Their gradients arrange them back."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.context import Setting, context
from autograd_lab.core.dims import (
    Shape,
    as_shape,
    broadcast,
    may_equal,
    normalize_axes,
    normalize_axis,
    same_shape,
)
from autograd_lab.core.op import Composite, Gradients, public
from autograd_lab.core.primitives import StopGradient, View
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError


@dataclass(eq=False, repr=False)
class ToShape(View, built_in=True):
    shape: Any

    def __post_init__(self) -> None:
        self.shape = as_shape(self.shape)


class Reshape(ToShape, built_in=True):
    name, latex = "reshape", r"\operatorname{reshape}(#1)"
    samples = [Sample((2, 3), shape=(-1, 1, 3)), Sample((2, 3), shape=-1), Sample((), shape=(1,))]

    def infer_shape(self, x: Tensor) -> Shape:
        shape = self.shape
        free = [axis for axis, size in enumerate(shape) if isinstance(size, int) and size < 0]
        if len(free) > 1 or any(shape[axis] != -1 for axis in free):
            raise ShapeError(f"{shape} is no shape: sizes are positive, and only one may be -1")
        if free:
            before, after = shape[: free[0]], shape[free[0] + 1 :]
            rest = math.prod(before + after)
            shape = (*before, x.size // rest if rest != 0 else 0, *after)
        if not may_equal(math.prod(shape), x.size):
            raise ShapeError(f"{x.size} elements do not fill the shape {self.shape}")
        return tuple(shape)

    def view(self, x: Array) -> Array:
        return x.reshape(self.shape if x.size else [max(size, 0) for size in self.shape])

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return reshape(grad, x.shape)


class BroadcastTo(ToShape, built_in=True):
    name, latex = "broadcast_to", r"\operatorname{broadcast}(#1)"
    samples = [Sample((3, 1), shape=(2, 3, 2)), Sample((), shape=(2,))]

    def infer_shape(self, x: Tensor) -> Shape:
        negative = any(isinstance(size, int) and size < 0 for size in self.shape)
        if negative or not same_shape(broadcast(x.shape, self.shape), self.shape):
            raise ShapeError(f"it cannot be stretched to {self.shape}")
        return tuple(self.shape)

    def view(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape)

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return grad  # the engine sums it back, as after any broadcast


@dataclass(eq=False, repr=False)
class Transpose(View, built_in=True):
    axes: Any = None
    name, latex = "transpose", r"{#1}^\top"
    samples = [Sample((2, 3)), Sample((2, 3, 4), axes=(1, -1, 0)), Sample(()), Sample((2,))]

    def order(self, x: Tensor) -> tuple[int, ...]:
        order = normalize_axes(self.axes, x.ndim)
        if len(order) != x.ndim:
            raise ShapeError(f"{self.axes} must list all {x.ndim} axes. To swap two, use swapaxes.")
        return order[::-1] if self.axes is None else order

    def infer_shape(self, x: Tensor) -> Shape:
        return x.shape[::-1] if self.axes is None else tuple([x.shape[i] for i in self.order(x)])

    def view(self, x: Array) -> Array:
        return x.transpose(self.axes)

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return transpose(grad, None if self.axes is None else inverse(self.order(x)))


def inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


@dataclass(eq=False, repr=False)
class SwapAxes(Composite, built_in=True):
    axis1: int
    axis2: int
    name, latex, least_kind = "swapaxes", r"\operatorname{swapaxes}(#1)", None
    samples = [Sample((2, 3, 4), axis1=-1, axis2=1)]

    def expand(self, x: Tensor) -> Tensor:
        order = list(range(x.ndim))
        first, second = normalize_axis(self.axis1, x.ndim), normalize_axis(self.axis2, x.ndim)
        order[first], order[second] = second, first
        return transpose(x, tuple(order))


@dataclass(eq=False, repr=False)
class Squeeze(Composite, built_in=True):
    axis: Any = None
    name, latex, least_kind = "squeeze", r"\operatorname{squeeze}(#1)", None
    samples = [Sample((2, 1, 3, 1)), Sample((2, 1, 3, 1), axis=-1)]

    def expand(self, x: Tensor) -> Tensor:
        if self.axis is None:
            # Settled on first use, so that an unknown size stays an axis even in a batch of one.
            with Setting(in_rule=context.example is None):  # real sizes answer, if there are any
                self.axis = tuple(axis for axis, size in enumerate(x.shape) if size == 1)
        axes = normalize_axes(self.axis, x.ndim)
        if not all(may_equal(x.shape[axis], 1) for axis in axes):
            raise ShapeError(f"only axes of size 1 can be removed, and {tuple(axes)} has others")
        return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@dataclass(eq=False, repr=False)
class ExpandDims(Composite, built_in=True):
    axis: Any
    name, latex, least_kind = "expand_dims", r"\operatorname{expand\_dims}(#1)", None
    samples = [Sample((2, 3), axis=-1), Sample((2,), axis=(1, 2))]

    def expand(self, x: Tensor) -> Tensor:
        rank = x.ndim + (len(self.axis) if isinstance(self.axis, (tuple, list)) else 1)
        added, sizes = normalize_axes(self.axis, rank), iter(x.shape)
        return reshape(x, [1 if axis in added else next(sizes) for axis in range(rank)])


@public(Reshape)
def reshape(x: Any, shape: Any) -> Tensor:
    """The same elements, in the same order, in another shape. One size may be -1.

    >>> al.reshape([1, 2, 3, 4], (2, -1)).tolist()
    [[1, 2], [3, 4]]
    """
    return Reshape(shape)(x)


@public(Transpose)
def transpose(x: Any, axes: Any = None) -> Tensor:
    """Reorder the axes; by default, reverse them. The gradient takes the inverse order.

    >>> al.transpose([[1, 2], [3, 4]]).tolist()
    [[1, 3], [2, 4]]
    """
    return Transpose(tuple(axes) if isinstance(axes, list) else axes)(x)


@public(SwapAxes)
def swapaxes(x: Any, axis1: int, axis2: int) -> Tensor:
    """Exchange two axes.

    >>> al.swapaxes(np.zeros((2, 3, 4)), -1, -2).shape
    (2, 4, 3)
    """
    return SwapAxes(axis1, axis2)(x)


@public(Squeeze)
def squeeze(x: Any, axis: Any = None) -> Tensor:
    """Remove axes of size 1; by default all of them, except those of unknown size.

    >>> al.squeeze(np.zeros((1, 3, 1))).shape
    (3,)
    """
    return Squeeze(axis)(x)


@public(ExpandDims)
def expand_dims(x: Any, axis: Any) -> Tensor:
    """Insert axes of size 1.

    >>> al.expand_dims([1, 2, 3], -1).shape
    (3, 1)
    """
    return ExpandDims(axis)(x)


@public(BroadcastTo)
def broadcast_to(x: Any, shape: Any) -> Tensor:
    """Repeat x to fill a shape, without copying. The gradients of the repeats add up.

    >>> al.broadcast_to([1, 2], (2, 2)).tolist()
    [[1, 2], [1, 2]]
    """
    return BroadcastTo(shape)(x)


@public(StopGradient)
def stop_gradient(x: Any) -> Tensor:
    """x itself going forward, and a constant going backward.

    >>> float(al.grad(lambda x: x * al.stop_gradient(x))(3.0))
    3.0
    """
    return StopGradient()(x)
