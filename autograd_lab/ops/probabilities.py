"""Softmax and its logarithms. Each subtracts the largest score first, so nothing overflows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.dims import Shape, normalize_axes
from autograd_lab.core.op import Gradients, Op, public
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops import reductions
from autograd_lab.ops.collapsing import extreme, total
from autograd_lab.ops.elementary import exp
from autograd_lab.ops.reductions import Reduction


@dataclass(eq=False, repr=False)
class Softmax(Op, built_in=True):
    axis: Any = -1
    name, latex, in_place = "softmax", r"\operatorname{softmax}(#1)", True
    samples = [Sample((2, 3)), Sample((3, 2), axis=0), Sample((2, 3, 2), axis=(1, -1))]
    samples += [Sample((0, 3)), Sample((4,))]

    def infer_shape(self, x: Tensor) -> Shape:
        normalize_axes(self.axis, max(x.ndim, 1))
        return x.shape

    def kernel(self, x: Array, out: Array) -> None:
        np.exp(_shifted(x, self.axis, out), out=out)
        np.divide(out, _sum(out, self.axis), out=out)

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return output * (grad - _total(grad * output, self.axis))

    def flops(self, output: Tensor, x: Tensor) -> int:
        return int(5 * x.size)


class LogSoftmax(Softmax, built_in=True):
    name, latex = "log_softmax", r"\operatorname{log\_softmax}(#1)"

    def kernel(self, x: Array, out: Array) -> None:
        _shifted(x, self.axis, out)
        # The largest score adds exactly 1 to the sum. Kept apart, it cannot swallow the others.
        powers = np.exp(out)
        ones = np.floor(powers)
        powers -= ones
        others = _sum(powers, self.axis) + (_sum(ones, self.axis) - 1)
        np.subtract(out, np.log1p(others), out=out)

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return grad - exp(output) * _total(grad, self.axis)


class LogSumExp(Reduction, built_in=True):
    name, latex = "logsumexp", r"\operatorname{logsumexp}(#1)"

    def kernel(self, x: Array, out: Array) -> None:
        largest = _largest(x, self.axis)
        shift = np.where(np.isfinite(largest), largest, 0)  # ∞ - ∞ would be NaN
        out[...] = (np.log(_sum(np.exp(x - shift), self.axis)) + shift).reshape(out.shape)

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return self.with_axes(grad, x) * softmax(x, self.axis)


def _largest(x: Array, axis: Any) -> Any:
    return extreme(np.maximum, x, axis) if x.size else _sum(x, axis)  # of nothing, any will do


def _shifted(x: Array, axis: Any, out: Array) -> Array:
    """The scores less the largest. A lone +∞ gives 0, its limit. Of several, there is none."""
    largest = _largest(x, axis)
    lone = None
    if largest.size and not largest.item(largest.argmax()) < np.inf:
        infinite = x == np.inf
        lone = infinite & (infinite.sum(axis, keepdims=True) == 1)
    np.subtract(x, largest, out=out)
    if lone is not None:
        np.copyto(out, 0, where=lone)
    return out


def _sum(x: Array, axis: Any) -> Any:
    return total(x, axis, x.dtype)


def _total(x: Tensor, axis: Any) -> Tensor:
    return reductions.sum(x, axis, keepdims=True) if x.ndim else x


@public(Softmax)
def softmax(x: Any, axis: Any = -1) -> Tensor:
    """Scores to probabilities: pᵢ = exp(xᵢ) / Σⱼ exp(xⱼ), with ∂pᵢ/∂xⱼ = pᵢ(δᵢⱼ - pⱼ).

    >>> al.softmax([1000.0, 1000.0]).value
    array([0.5, 0.5])
    """
    result = Softmax(axis)(x)
    result.squashed_by = "softmax"
    return result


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
