"""Roots, exponentials, logarithms and waves."""

from __future__ import annotations

from typing import Any

import numpy as np

from autograd_lab.core.op import Gradients, public
from autograd_lab.core.samples import Positive, Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.elementwise import Unary

POSITIVE = [Sample(Positive((2, 3))), Sample(Positive(())), Sample((0, 3))]


class Sqrt(Unary, built_in=True):
    name, latex = "sqrt", r"\sqrt{#1}"
    kernel = np.sqrt
    samples = POSITIVE

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return grad / (2 * output)


class Exp(Unary, built_in=True):
    name, latex = "exp", r"\exp(#1)"
    kernel = np.exp

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return grad * output


class Expm1(Unary, built_in=True):
    name, latex = "expm1", r"\exp(#1) - 1"
    kernel = np.expm1

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return grad * exp(x)


class Log(Unary, built_in=True):
    name, latex = "log", r"\ln(#1)"
    kernel = np.log
    samples = POSITIVE

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return grad / x


class Log1p(Unary, built_in=True):
    name, latex = "log1p", r"\ln(1 + #1)"
    kernel = np.log1p
    samples = POSITIVE

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return grad / (1 + x)


class Sin(Unary, built_in=True):
    name, latex = "sin", r"\sin(#1)"
    kernel = np.sin

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return grad * cos(x)


class Cos(Unary, built_in=True):
    name, latex = "cos", r"\cos(#1)"
    kernel = np.cos

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return -(grad * sin(x))


@public(Sqrt)
def sqrt(x: Any) -> Tensor:
    """√x, with derivative 1/(2√x).

    >>> al.sqrt([4.0, 9.0]).value
    array([2., 3.])
    """
    return Sqrt()(x)


@public(Exp)
def exp(x: Any) -> Tensor:
    """eˣ, which is its own derivative.

    >>> al.exp([0.0, 1.0]).value
    array([1.        , 2.71828183])
    """
    return Exp()(x)


@public(Expm1)
def expm1(x: Any) -> Tensor:
    """eˣ - 1, accurate for tiny x, with derivative eˣ.

    >>> al.expm1([1e-20]).value
    array([1.e-20])
    """
    return Expm1()(x)


@public(Log)
def log(x: Any) -> Tensor:
    """The natural logarithm, with derivative 1/x.

    >>> al.log([1.0, np.e]).value
    array([0., 1.])
    """
    return Log()(x)


@public(Log1p)
def log1p(x: Any) -> Tensor:
    """ln(1 + x), accurate for tiny x, with derivative 1/(1 + x).

    >>> al.log1p([1e-20]).value
    array([1.e-20])
    """
    return Log1p()(x)


@public(Sin)
def sin(x: Any) -> Tensor:
    """The sine, with derivative cos x.

    >>> al.sin([0.0, np.pi / 2]).value
    array([0., 1.])
    """
    return Sin()(x)


@public(Cos)
def cos(x: Any) -> Tensor:
    """The cosine, with derivative -sin x.

    >>> al.cos([0.0, np.pi]).value
    array([ 1., -1.])
    """
    return Cos()(x)
