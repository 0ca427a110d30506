"""Running sums and products."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.dims import Dim, Shape, normalize_axis
from autograd_lab.core.op import Composite, Gradients, Op, public
from autograd_lab.core.primitives import OnesLike
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.filling import eye
from autograd_lab.ops.joining import pad
from autograd_lab.ops.rearranging import flip
from autograd_lab.ops.reductions import Reduction
from autograd_lab.ops.selection import where
from autograd_lab.ops.shapes import inverse


@dataclass(eq=False, repr=False)
class AlongAxis(Op, built_in=True):
    """It treats each line along one axis on its own, and keeps the shape."""

    axis: int = -1
    samples = [Sample((2, 3)), Sample((3, 2, 2), axis=0), Sample((0, 3))]

    def infer_shape(self, x: Tensor) -> Shape:
        normalize_axis(self.axis, x.ndim)
        return x.shape


class CumSum(AlongAxis, built_in=True):
    name, latex, least_kind = "cumsum", r"\operatorname{cumsum}(#1)", "i"

    def kernel(self, x: Array, out: Array) -> None:
        # In a narrow float, a long sum would stop growing.
        out[...] = x.cumsum(self.axis, np.float64 if x.dtype.kind == "f" else x.dtype)

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return flip(self(flip(grad, self.axis)), self.axis)


class Prod(Reduction, built_in=True):
    name, latex, least_kind = "prod", r"\operatorname{prod}(#1)", "i"
    samples = [Sample((2, 2), axis=-1), *Reduction.samples, Sample(()), Sample((0, 3), axis=0)]

    def kernel(self, x: Array, out: Array) -> None:
        np.multiply.reduce(x, self.axis, out=out, keepdims=bool(self.keepdims))

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return self.with_axes(grad, x) * ProductOfOthers(self.axis)(x)


class ProductOfOthers(Composite, Reduction, built_in=True, listed=False):
    name, latex = "product_of_others", r"\prod_{j \ne i} {#1}_j"

    def expand(self, x: Tensor) -> Tensor:
        axes = self.axes(x)
        order = (*(axis for axis in range(x.ndim) if axis not in axes), *axes)
        moved = x.transpose(order)
        rows = moved.reshape(*moved.shape[: x.ndim - len(axes)], self.count(x))
        return _product_of_others(rows).reshape(moved.shape).transpose(inverse(order))


def _product_of_others(x: Tensor) -> Tensor:
    """For each element, the product of the rest of its row. Dividing would fail at a zero."""
    *stack, count = x.shape
    if isinstance(count, Dim):
        return prod(where(eye(count, dtype=bool), 1, x[..., None, :]), -1)
    if count <= 1:
        return OnesLike()(x)
    even = pad(x, [(0, 0)] * len(stack) + [(0, 1)], constant_values=1) if count % 2 else x
    pairs = even.reshape(*stack, even.shape[-1] // 2, 2)
    other_pairs = _product_of_others(pairs[..., 0] * pairs[..., 1])
    return (other_pairs[..., None] * pairs[..., ::-1]).reshape(even.shape)[..., :count]


@public(CumSum)
def cumsum(x: Any, axis: int | None = None) -> Tensor:
    """yᵢ = x₁ + ... + xᵢ. The gradient is a running sum too, from the other end.

    >>> al.cumsum([1, 2, 3]).tolist()
    [1, 3, 6]
    """
    return CumSum(0)(as_tensor(x).flatten()) if axis is None else CumSum(axis)(x)


@public(Prod)
def prod(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Π x over some axes, or over all. Its derivative by one factor is the product of the others.

    >>> float(al.prod([2, 3, 4]))
    24.0
    """
    return Prod(axis, keepdims)(x)
