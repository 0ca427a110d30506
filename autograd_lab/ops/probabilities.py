"""Softmax and its logarithms. Each subtracts the largest score first, so nothing overflows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import autograd_lab as al
from autograd_lab.core.arrays import Array
from autograd_lab.core.dims import Shape, normalize_axes
from autograd_lab.core.op import Gradients, Op, public
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.reductions import Reduction


@dataclass(eq=False, repr=False)
class Softmax(Op):
    axis: Any = -1
    name, latex, in_place = "softmax", r"\operatorname{softmax}(#1)", True
    samples = [Sample((2, 3)), Sample((3, 2), axis=0), Sample((2, 3, 2), axis=(1, -1))]
    samples += [Sample((0, 3)), Sample((4,))]

    def infer_shape(self, x: Tensor) -> Shape:
        normalize_axes(self.axis, max(x.ndim, 1))
        return x.shape

    def kernel(self, x: Array, out: Array) -> None:
        np.exp(np.subtract(x, _largest(x, self.axis), out=out), out=out)
        np.divide(out, out.sum(self.axis, keepdims=True), out=out)

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return output * (grad - _total(grad * output, self.axis))

    def flops(self, output: Tensor, x: Tensor) -> int:
        return int(5 * x.size)


class LogSoftmax(Softmax):
    name, latex = "log_softmax", r"\operatorname{log\_softmax}(#1)"

    def kernel(self, x: Array, out: Array) -> None:
        np.subtract(x, _largest(x, self.axis), out=out)
        np.subtract(out, np.log(np.exp(out).sum(self.axis, keepdims=True)), out=out)

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return grad - al.exp(output) * _total(grad, self.axis)


class LogSumExp(Reduction):
    name, latex = "logsumexp", r"\operatorname{logsumexp}(#1)"

    def kernel(self, x: Array, out: Array) -> None:
        largest = _largest(x, self.axis)
        shift = np.where(np.isfinite(largest), largest, 0)  # ∞ - ∞ would be NaN
        np.exp(x - shift).sum(self.axis, keepdims=self.keepdims, out=out)
        np.add(np.log(out, out=out), shift.reshape(out.shape), out=out)

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return self.with_axes(grad, x) * softmax(x, self.axis)


def _largest(x: Array, axis: Any) -> Any:
    return x.max(axis, keepdims=True, initial=-np.inf)


def _total(x: Tensor, axis: Any) -> Tensor:
    return al.sum(x, axis, keepdims=True) if x.ndim else x


@public(Softmax)
def softmax(x: Any, axis: Any = -1) -> Tensor:
    """Scores to probabilities: pᵢ = exp(xᵢ) / Σⱼ exp(xⱼ), with ∂pᵢ/∂xⱼ = pᵢ(δᵢⱼ - pⱼ).

    >>> al.softmax([1000.0, 1000.0]).value
    array([0.5, 0.5])
    """
    return Softmax(axis)(x)


@public(LogSoftmax)
def log_softmax(x: Any, axis: Any = -1) -> Tensor:
    """ln softmax(x) = x - logsumexp(x), finite even where the probability underflows.

    >>> al.log_softmax([0.0, -1000.0]).value
    array([    0., -1000.])
    """
    return LogSoftmax(axis)(x)


@public(LogSumExp)
def logsumexp(x: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """ln Σ exp(x), a smooth maximum. Its gradient is softmax(x).

    >>> float(al.logsumexp([1000.0, 0.0]))
    1000.0
    """
    return LogSumExp(axis, keepdims)(x)
