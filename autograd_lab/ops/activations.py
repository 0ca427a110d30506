"""Elementwise activation functions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.op import Composite, Gradients, public
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.arithmetic import MultiplyNoNan, square
from autograd_lab.ops.elementary import exp, expm1
from autograd_lab.ops.elementwise import Unary
from autograd_lab.ops.selection import clip, mask, where


class Relu(Unary, built_in=True):
    name, latex, least_kind = "relu", r"\operatorname{relu}(#1)", "i"

    def kernel(self, x: Array, out: Array) -> None:
        x.clip(0, np.inf if x.dtype.kind == "f" else None, out)  # vectorised, unlike max(x, 0)

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        # The output is positive exactly where x is, and using it lets x's memory be reused.
        return mask(grad, output > 0)


@dataclass(eq=False, repr=False)
class LeakyRelu(Composite, built_in=True):
    negative_slope: float = 0.01
    name, latex, elementwise = "leaky_relu", r"\operatorname{leaky\_relu}(#1)", True
    samples = [*Unary.samples, Sample((2, 3), negative_slope=0.2)]

    def expand(self, x: Tensor) -> Tensor:
        positive = (x > 0).astype(x.dtype)
        slope = positive + (1 - positive) * self.negative_slope
        return x * slope if self.negative_slope else MultiplyNoNan()(x, slope)


class Sigmoid(Unary, built_in=True):
    name, latex = "sigmoid", r"\sigma(#1)"

    def kernel(self, x: Array, out: Array) -> None:
        np.exp(np.negative(x, out=out), out=out)  # if this overflows, 1/∞ is the right answer
        np.divide(1, np.add(out, 1, out=out), out=out)

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return grad * (output * (1 - output))


class Tanh(Unary, built_in=True):
    name, latex = "tanh", r"\tanh(#1)"
    kernel = np.tanh

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return grad * (1 - square(output))


class Softplus(Unary, built_in=True):
    name, latex = "softplus", r"\operatorname{softplus}(#1)"

    def kernel(self, x: Array, out: Array) -> None:
        tail = np.log1p(np.exp(-np.abs(x)))  # never overflows, unlike ln(1 + eˣ)
        np.add(np.maximum(x, 0, out=out), tail, out=out)

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return grad * sigmoid(x)


class NormalCdf(Unary, built_in=True):
    name, latex, in_place = "normal_cdf", r"\Phi(#1)", False
    # A minimax fit: 1/(1 + exp(x·P(x²))) is within 7e-8 of Φ(x). The highest power comes first.
    P = [-3.6349978e-9, 2.6794714e-7, -7.9557264e-6, 1.10618246e-4, 6.5722034e-5]
    P += [-0.072667594, -1.59576906]

    def kernel(self, x: Array, out: Array) -> None:
        if x.dtype != np.float32:
            from scipy.special import ndtr

            out[...] = ndtr(x)
            return
        square = np.square(x)  # as accurate as float32 can be, and unlike `ndtr`, vectorised
        np.multiply(square, self.P[0], out)
        for coefficient in self.P[1:-1]:
            np.multiply(np.add(out, coefficient, out), square, out)
        np.exp(np.multiply(np.add(out, self.P[-1], out), x, out), out)
        np.divide(1, np.add(out, 1, out), out)

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return MultiplyNoNan()(grad, exp(-0.5 * square(x)) * (1 / math.sqrt(2 * math.pi)))


@dataclass(eq=False, repr=False)
class Gelu(Composite, built_in=True):
    approximate: str = "none"
    name, latex, elementwise = "gelu", r"\operatorname{gelu}(#1)", True
    samples = [*Unary.samples, Sample((2, 3), approximate="tanh")]

    def expand(self, x: Tensor) -> Tensor:
        if self.approximate == "none":
            return MultiplyNoNan()(x, NormalCdf()(x))
        if self.approximate != "tanh":
            raise ValueError(f'approximate is "none" or "tanh", not {self.approximate!r}')
        z = clip(x, -10, 10)  # the gate is flat out there, and the cube could overflow
        gate = 0.5 + 0.5 * tanh(math.sqrt(2 / math.pi) * z * (1 + 0.044715 * square(z)))
        return MultiplyNoNan()(x, gate)


class Silu(Composite, built_in=True):
    name, latex, elementwise, samples = "silu", r"\operatorname{silu}(#1)", True, Unary.samples

    def expand(self, x: Tensor) -> Tensor:
        return MultiplyNoNan()(x, Sigmoid()(x))


@dataclass(eq=False, repr=False)
class Elu(Composite, built_in=True):
    alpha: float = 1.0
    name, latex, elementwise = "elu", r"\operatorname{elu}(#1)", True
    samples = [*Unary.samples, Sample((2, 3), alpha=0.5)]

    def expand(self, x: Tensor) -> Tensor:
        is_low = x <= 0
        return where(is_low, self.alpha * expm1(mask(x, is_low)), x)  # the mask stops an overflow


@public(Relu)
def relu(x: Any) -> Tensor:
    """max(x, 0). The gradient passes where x > 0.

    >>> al.relu([-1.0, 2.0]).value
    array([0., 2.])
    """
    return Relu()(x)


@public(LeakyRelu)
def leaky_relu(x: Any, negative_slope: float = 0.01) -> Tensor:
    """x where x > 0, and negative_slope·x elsewhere.

    >>> al.leaky_relu([-1.0, 2.0], 0.1).value
    array([-0.1,  2. ])
    """
    return LeakyRelu(negative_slope)(x)


@public(Sigmoid)
def sigmoid(x: Any) -> Tensor:
    """σ(x) = 1/(1 + e⁻ˣ), with derivative σ(1 - σ).

    >>> al.sigmoid([-1000.0, 0.0, 1000.0]).value
    array([0. , 0.5, 1. ])
    """
    result = Sigmoid()(x)
    result.squashed_by = "sigmoid"
    return result


@public(Tanh)
def tanh(x: Any) -> Tensor:
    """The hyperbolic tangent, with derivative 1 - tanh²x.

    >>> al.tanh([0.0, 100.0]).value
    array([0., 1.])
    """
    return Tanh()(x)


@public(Softplus)
def softplus(x: Any) -> Tensor:
    """ln(1 + eˣ), a smooth ReLU, with derivative σ(x).

    >>> al.softplus([-1000.0, 1000.0]).value
    array([   0., 1000.])
    """
    return Softplus()(x)


@public(Gelu)
def gelu(x: Any, approximate: str = "none") -> Tensor:
    """x·Φ(x), where Φ is the standard normal distribution function, or its "tanh" approximation.

    >>> al.gelu([0.0, 1.0]).value.round(4)
    array([0.    , 0.8413])
    """
    return Gelu(approximate)(x)


@public(Silu)
def silu(x: Any) -> Tensor:
    """x·σ(x), also called swish, with derivative σ(x)·(1 + x·(1 - σ(x))).

    >>> al.silu([0.0, 1000.0]).tolist()
    [0.0, 1000.0]
    """
    return Silu()(x)


@public(Elu)
def elu(x: Any, alpha: float = 1.0) -> Tensor:
    """x where x > 0, and alpha·(eˣ - 1) elsewhere.

    >>> al.elu([-1000.0, 2.0]).tolist()
    [-1.0, 2.0]
    """
    return Elu(alpha)(x)
