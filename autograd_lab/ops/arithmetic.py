"""The four operations and powers. The engine sums gradients back over broadcast axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.leaves import Literal
from autograd_lab.core.op import Gradients, public
from autograd_lab.core.samples import Positive, Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.elementary import log
from autograd_lab.ops.elementwise import Binary, Unary
from autograd_lab.ops.selection import where


class Add(Binary, built_in=True):
    name, latex, least_kind = "add", "#1 + #2", "i"
    kernel = np.add

    def backward(self, grad: Tensor, output: Tensor, a: Tensor, b: Tensor) -> Gradients:
        return grad, grad


class Subtract(Binary, built_in=True):
    name, latex, least_kind = "subtract", "#1 - #2", "i"
    kernel = np.subtract

    def backward(self, grad: Tensor, output: Tensor, a: Tensor, b: Tensor) -> Gradients:
        return grad, lambda: -grad


class Multiply(Binary, built_in=True):
    name, latex, least_kind = "multiply", r"#1 \odot #2", "bi"
    kernel = np.multiply

    def backward(self, grad: Tensor, output: Tensor, a: Tensor, b: Tensor) -> Gradients:
        return lambda: grad * b, lambda: grad * a


class MultiplyNoNan(Binary, built_in=True):
    """A product in which 0·∞ is 0, for formulas that have that limit."""

    name, latex, in_place = "multiply_no_nan", Multiply.latex, False

    def kernel(self, a: Array, b: Array, out: Array) -> None:
        np.multiply(a, b, out)
        if out.size and np.isnan(out.max()):
            np.copyto(out, 0, where=np.isnan(out) & ~np.isnan(a) & ~np.isnan(b))

    def backward(self, grad: Tensor, output: Tensor, a: Tensor, b: Tensor) -> Gradients:
        return lambda: self(grad, b), lambda: self(grad, a)


class Divide(Binary, built_in=True):
    name, latex = "divide", r"\frac{#1}{#2}"
    kernel = np.divide

    def backward(self, grad: Tensor, output: Tensor, a: Tensor, b: Tensor) -> Gradients:
        # -a/b² is written -output/b, since b² can overflow where the answer does not.
        return lambda: grad / b, lambda: -(grad / b) * output


class Negative(Unary, built_in=True):
    name, latex, least_kind = "negative", "-#1", "i"
    kernel = np.negative

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return -grad


class Power(Binary, built_in=True):
    name, latex, least_kind = "power", "{#1}^{#2}", "i"
    kernel = np.power
    samples = [Sample(Positive((2, 3)), (3,)), Sample((2, 3), 3), Sample(Positive(()), ())]

    def backward(self, grad: Tensor, output: Tensor, a: Tensor, b: Tensor) -> Gradients:
        def for_base() -> Tensor | None:
            if isinstance(b, Literal) and not b.shape:
                n = b.item()
                return None if n == 0 else grad * (n * (a if n == 2 else a ** (n - 1)))
            # 0⁰ has slope 0, where the formula would give 0·∞.
            return grad * (b * a ** where((a == 0) & (b == 0), 0, b - 1))

        def for_exponent() -> Tensor:
            return grad * (output * log(where((a == 0) & (b >= 0), 1, a)))

        return for_base, for_exponent


class Square(Unary, built_in=True):
    name, latex, least_kind = "square", "{#1}^2", "i"
    kernel = np.square

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return grad * (2 * x)


@public(Add)
def add(a: Any, b: Any) -> Tensor:
    """a + b. The gradient goes to both unchanged.

    >>> al.add([1.0, 2.0], 10).value
    array([11., 12.])
    """
    return Add()(a, b)


@public(Subtract)
def subtract(a: Any, b: Any) -> Tensor:
    """a - b. The gradient goes to a unchanged, and to b negated.

    >>> al.subtract([1.0, 2.0], 1).value
    array([0., 1.])
    """
    return Subtract()(a, b)


@public(Multiply)
def multiply(a: Any, b: Any) -> Tensor:
    """a·b, element by element. Each factor's gradient is scaled by the other factor.

    >>> al.multiply([1.0, 2.0], [3.0, 4.0]).value
    array([3., 8.])
    """
    return Multiply()(a, b)


@public(Divide)
def divide(a: Any, b: Any) -> Tensor:
    """a / b, with derivatives 1/b and -a/b².

    >>> al.divide([1, 2], 4).value
    array([0.25, 0.5 ])
    """
    return Divide()(a, b)


@public(Negative)
def negative(x: Any) -> Tensor:
    """-x, with derivative -1.

    >>> al.negative([1.0, -2.0]).value
    array([-1.,  2.])
    """
    return Negative()(x)


@public(Power)
def power(a: Any, b: Any) -> Tensor:
    """aᵇ, with derivatives b·aᵇ⁻¹ and aᵇ·ln a.

    >>> al.power([2.0, 3.0], 3).value
    array([ 8., 27.])
    """
    return Power()(a, b)


@public(Square)
def square(x: Any) -> Tensor:
    """x², with derivative 2x.

    >>> al.square([2.0, -3.0]).value
    array([4., 9.])
    """
    return Square()(x)
