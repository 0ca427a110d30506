"""Ops whose graph is a staircase. It is flat between the jumps, so the gradient is zero."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.op import Gradients, public
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.elementwise import Binary, Unary


class Staircase(Unary, built_in=True):
    least_kind = "i"

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return (None,)


class Sign(Staircase, built_in=True):
    name, latex = "sign", r"\operatorname{sign}(#1)"
    kernel = np.sign


class Floor(Staircase, built_in=True):
    name, latex = "floor", r"\lfloor #1 \rfloor"
    kernel = np.floor


@dataclass(eq=False, repr=False)
class Round(Staircase, built_in=True):
    decimals: int = 0
    name, latex = "round", r"\operatorname{round}(#1)"
    samples = [*Unary.samples, Sample((2, 3), decimals=1), Sample([14, 26], decimals=-1)]

    def kernel(self, x: Array, out: Array) -> None:
        out[...] = x.round(self.decimals)


class Division(Binary, built_in=True):
    least_kind = "i"
    samples = [*Binary.samples, Sample([7, -7], 2)]
    ufunc: np.ufunc

    def kernel(self, a: Array, b: Array, out: Array) -> None:
        if b.dtype.kind != "f" and not b.all():  # NumPy would give 0
            raise ZeroDivisionError(f"{self.name} of whole numbers by zero")
        self.ufunc(a, b, out)


class FloorDivide(Division, built_in=True):
    name, latex = "floor_divide", r"\left\lfloor \frac{#1}{#2} \right\rfloor"
    ufunc = np.floor_divide

    def backward(self, grad: Tensor, output: Tensor, a: Tensor, b: Tensor) -> Gradients:
        return None, None


class Remainder(Division, built_in=True):
    name, latex, ufunc = "remainder", r"\operatorname{remainder}(#1, #2)", np.remainder

    def backward(self, grad: Tensor, output: Tensor, a: Tensor, b: Tensor) -> Gradients:
        return grad, lambda: -grad * floor_divide(a, b)


@public(Sign)
def sign(x: Any) -> Tensor:
    """-1, 0 or 1, for x below, at or above zero. Its gradient is zero.

    >>> al.sign([-2.0, 0.0, 3.0]).tolist()
    [-1.0, 0.0, 1.0]
    """
    return Sign()(x)


@public(Floor)
def floor(x: Any) -> Tensor:
    """The largest whole number that is not above x. Its gradient is zero.

    >>> al.floor([-0.5, 1.5]).tolist()
    [-1.0, 1.0]
    """
    return Floor()(x)


@public(Round)
def round(x: Any, decimals: int = 0) -> Tensor:
    """The nearest number with so many decimals. A half goes to the even one. Its gradient is zero.

    >>> al.round([0.5, 1.5, 2.6]).tolist()
    [0.0, 2.0, 3.0]
    """
    return Round(decimals)(x)


@public(FloorDivide)
def floor_divide(a: Any, b: Any) -> Tensor:
    """a // b, the quotient rounded down. Its gradient is zero.

    >>> al.floor_divide([7, -7], 2).tolist()
    [3, -4]
    """
    return FloorDivide()(a, b)


@public(Remainder)
def remainder(a: Any, b: Any) -> Tensor:
    """a % b = a - b·(a // b), with the sign of b. Its derivatives are 1 and -(a // b).

    >>> al.remainder([7, -7], 3).tolist()
    [1, 2]
    """
    return Remainder()(a, b)
