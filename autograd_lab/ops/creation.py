"""Ops that make fresh arrays: casts, copies, constants and one-hot rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import INT64, Array, DType, as_dtype
from autograd_lab.core.dims import Dim, Shape, as_shape
from autograd_lab.core.op import Composite, Gradients, Op, public
from autograd_lab.core.primitives import OnesLike, ZerosLike
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import LabelError
from autograd_lab.ops.elementwise import Unary

UINT64 = np.dtype(np.uint64)


class Copy(Unary, built_in=True):
    """The same numbers, laid out in memory in the order of the axes."""

    name, latex, least_kind, in_place = "copy", "#1", None, False

    def kernel(self, x: Array, out: Array) -> None:
        out[...] = x

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return grad  # the engine gives every gradient its input's dtype

    def flops(self, output: Tensor, x: Tensor) -> int:
        return 0


@dataclass(eq=False, repr=False)
class Cast(Copy, built_in=True):
    dtype: Any
    name, latex = "astype", r"\operatorname{cast}(#1)"
    samples = [Sample((2, 3), dtype="float64"), Sample((2, 3), dtype="int64")]

    def __post_init__(self) -> None:
        self.dtype = as_dtype(self.dtype).name

    def infer_dtype(self, x: Tensor) -> DType:
        return as_dtype(self.dtype)


class CastLike(Composite, built_in=True):
    """x in the dtype of a weight. A graph then follows when `astype` changes that weight."""

    name, latex, operands, least_kind = "cast_like", Cast.latex, ("x", "like"), None
    samples = [Sample((2, 3), [1.0])]

    def expand(self, x: Tensor, like: Tensor) -> Tensor:
        return x if x.dtype == like.dtype else astype(x, like.dtype)


@dataclass(eq=False, repr=False)
class Size(Op, built_in=True):
    """An unknown size, used as a number."""

    size: Any
    dtype: Any
    name, latex, operands = "size", "n", ()
    samples = [Sample(size=3, dtype="float64")]

    def infer_shape(self) -> Shape:
        return ()

    def infer_dtype(self) -> DType:
        return as_dtype(self.dtype)

    def kernel(self, out: Array) -> None:
        out[...] = self.size


@dataclass(eq=False, repr=False)
class Arange(Op, built_in=True):
    """0, 1, ..., size - 1, where the size may be unknown."""

    size: Any
    name, latex, operands, differentiable = "arange", r"(0, 1, \ldots)", (), False
    samples = [Sample(size=3)]

    def infer_shape(self) -> Shape:
        return (self.size if isinstance(self.size, Dim) else max(self.size, 0),)

    def infer_dtype(self) -> DType:
        return INT64

    def kernel(self, out: Array) -> None:
        out[...] = np.arange(self.size)


def checked_labels(labels: Array, count: int, what: str = "class label") -> Array:
    """The labels as int64, once it is certain that each is one of 0, 1, ..., count - 1."""
    whole = labels if labels.dtype is INT64 else labels.astype(INT64)
    unsigned = whole.view(UINT64)  # negatives turn huge, so one test covers both ends
    in_range = not whole.size or unsigned.item(unsigned.argmax()) < count
    if in_range and (whole is labels or (whole == labels).all()):
        return whole
    position = np.flatnonzero((unsigned >= count) | (whole != labels))[0]
    label = labels.flat[position]
    is_filler = what == "class label" and label in (-1, -100)
    cure = f". To leave such labels out, give the loss ignore_index={label}." * bool(is_filler)
    raise LabelError(
        f"the {what} {label} is not one of the whole numbers from 0 to {count - 1}{cure}",
        int(position),
    )


@dataclass(eq=False, repr=False)
class InRange(Unary, built_in=True):
    """A copy of some whole numbers, once it is certain that each is one of 0, 1, ..., count - 1."""

    count: Any
    what: str = "number"
    name, latex, least_kind, differentiable = "in_range", "#1", None, False
    samples = [Sample([2, 0], count=3)]

    def kernel(self, x: Array, out: Array) -> None:
        out[...] = checked_labels(x, self.count, self.what)


@dataclass(eq=False, repr=False)
class OneHot(Op, built_in=True):
    num_classes: Any
    dtype: Any = "float32"
    name, latex, operands = "one_hot", r"\operatorname{onehot}(#1)", ("labels",)
    least_kind, differentiable = None, False
    samples = [Sample([2, 0], num_classes=3), Sample(1, num_classes=2, dtype="float64")]

    def infer_shape(self, labels: Tensor) -> Shape:
        return labels.shape + as_shape([self.num_classes])

    def infer_dtype(self, labels: Tensor) -> DType:
        return as_dtype(self.dtype)

    def kernel(self, labels: Array, out: Array) -> None:
        columns = checked_labels(labels, self.num_classes).ravel()
        out.fill(0)
        out.put(np.arange(columns.size) * self.num_classes + columns, 1)


@public(Cast)
def astype(x: Any, dtype: Any) -> Tensor:
    """x in another dtype. Between floats, the gradient is cast back.

    >>> al.astype([1.7], int).value
    array([1])
    """
    return Cast(dtype)(x)


@public(ZerosLike)
def zeros_like(x: Any) -> Tensor:
    """Zeros in the shape and dtype of x. They do not depend on its values.

    >>> al.zeros_like([3.0, 4.0]).value
    array([0., 0.])
    """
    return ZerosLike()(x)


@public(OnesLike)
def ones_like(x: Any) -> Tensor:
    """Ones in the shape and dtype of x. They do not depend on its values.

    >>> al.ones_like([3.0, 4.0]).value
    array([1., 1.])
    """
    return OnesLike()(x)


@public(OneHot)
def one_hot(labels: Any, num_classes: Any, dtype: Any = np.float32) -> Tensor:
    """For each label, a row that is 1 at that label and 0 elsewhere.

    >>> al.one_hot([2, 0], 3).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    return OneHot(num_classes, as_dtype(dtype).name)(labels)
