"""Ops that choose between values. The gradient goes to what was chosen."""

from __future__ import annotations

from typing import Any

import numpy as np

from autograd_lab.core.arrays import BOOL, Array, DType
from autograd_lab.core.op import Gradients, Op, public
from autograd_lab.core.promotion import cast
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.elementwise import Binary, Unary
from autograd_lab.ops.rounding import sign


class Mask(Op, built_in=True):
    """x where `keep` holds, and zero elsewhere, even where x is NaN or infinite."""

    name, latex = "mask", r"#1 \odot [#2]"
    operands, uncast = ("x", "keep"), (1,)
    elementwise = in_place = True
    samples = [Sample((2, 3), [True, False, True])]

    def kernel(self, x: Array, keep: Array, out: Array) -> None:
        # Multiplying the bits, as integers, gives an exact zero where 0·∞ would give NaN.
        bits = f"i{x.itemsize}"
        np.multiply(x.view(bits), keep, out=out.view(bits))

    def backward(self, grad: Tensor, output: Tensor, x: Tensor, keep: Tensor) -> Gradients:
        return mask(grad, keep), None


def mask(x: Tensor, keep: Tensor) -> Tensor:
    return Mask()(x, cast(keep, BOOL))


class Where(Op, built_in=True):
    name, latex = "where", r"\operatorname{where}(#1, #2, #3)"
    operands, uncast, least_kind = ("condition", "a", "b"), (0,), "b"
    elementwise = in_place = True
    samples = [Sample([[True], [False]], (2, 3), (3,)), Sample(True, (), ())]

    def infer_dtype(self, condition: Tensor, a: Tensor, b: Tensor) -> DType:
        return a.dtype

    def kernel(self, condition: Array, a: Array, b: Array, out: Array) -> None:
        out[...] = np.where(condition, a, b)

    def backward(
        self, grad: Tensor, output: Tensor, condition: Tensor, a: Tensor, b: Tensor
    ) -> Gradients:
        return None, lambda: mask(grad, condition), lambda: mask(grad, ~condition)


def _share(grad: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return mask(where(ties, grad / 2, grad), ~loses)


class Maximum(Binary, built_in=True):
    name, latex, least_kind = "maximum", r"\max(#1, #2)", "b"
    kernel = np.maximum

    def backward(self, grad: Tensor, output: Tensor, a: Tensor, b: Tensor) -> Gradients:
        return lambda: _share(grad, a < b, a == b), lambda: _share(grad, b < a, a == b)


class Minimum(Binary, built_in=True):
    name, latex, least_kind = "minimum", r"\min(#1, #2)", "b"
    kernel = np.minimum

    def backward(self, grad: Tensor, output: Tensor, a: Tensor, b: Tensor) -> Gradients:
        return lambda: _share(grad, a > b, a == b), lambda: _share(grad, b > a, a == b)


class Clip(Op, built_in=True):
    name, latex, least_kind = "clip", r"\operatorname{clip}(#1, #2, #3)", "i"
    operands = ("x", "a_min", "a_max")
    elementwise = in_place = True
    samples = [Sample((2, 3), -0.7, 0.9), Sample((2, 3), (3,), (2, 1))]

    def kernel(self, x: Array, low: Array, high: Array, out: Array) -> None:
        x.clip(low, high, out=out)

    def backward(
        self, grad: Tensor, output: Tensor, x: Tensor, low: Tensor, high: Tensor
    ) -> Gradients:
        return (
            lambda: mask(grad, (x >= low) & (x <= high)),
            lambda: mask(grad, (x < low) & (low <= high)),
            lambda: mask(grad, (x > high) | (low > high)),
        )


class Abs(Unary, built_in=True):
    name, latex, least_kind = "abs", r"\lvert #1 \rvert", "i"
    kernel = np.absolute

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return grad * sign(x)


@public(Where)
def where(condition: Any, a: Any, b: Any) -> Tensor:
    """a where the condition holds, and b elsewhere. Both are computed: see also `cond`.

    >>> al.where([True, False], 1.0, [5.0, 6.0]).value
    array([1., 6.])
    """
    return Where()(condition, a, b)


@public(Maximum)
def maximum(a: Any, b: Any) -> Tensor:
    """The larger of a and b. At a tie, each gets half of the gradient.

    >>> al.maximum([1.0, 5.0], 2).value
    array([2., 5.])
    """
    return Maximum()(a, b)


@public(Minimum)
def minimum(a: Any, b: Any) -> Tensor:
    """The smaller of a and b. At a tie, each gets half of the gradient.

    >>> al.minimum([1.0, 5.0], 2).value
    array([1., 2.])
    """
    return Minimum()(a, b)


@public(Clip)
def clip(
    x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Tensor:
    """x, held between two bounds. Its derivative is 1 between and at the bounds, and 0 beyond.

    >>> al.clip([-2.0, 0.5, 2.0], 0, 1).value
    array([0. , 0.5, 1. ])
    """
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if low is None or high is None:
        x = x if isinstance(x, Tensor) else np.asarray(x)
        whole = np.iinfo(x.dtype) if x.dtype.kind in "iu" else None
        lowest, highest = (whole.min, whole.max) if whole else (-np.inf, np.inf)
        low, high = lowest if low is None else low, highest if high is None else high
    return Clip()(x, low, high)


@public(Abs)
def abs(x: Any) -> Tensor:
    """|x|. Its derivative is the sign of x, and 0 at 0.

    >>> al.abs([-2.0, 3.0]).value
    array([2., 3.])
    """
    return Abs()(x)
