"""Batch and layer normalisation. They differ only in the axes that they average over."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.context import context
from autograd_lab.core.dims import as_shape, same_shape, size_of
from autograd_lab.core.op import Composite, Gradients, Op, public
from autograd_lab.core.promotion import as_tensor, cast
from autograd_lab.core.samples import Positive, Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.ops.arithmetic import square
from autograd_lab.ops.elementary import sqrt
from autograd_lab.ops.modes import FollowsMode
from autograd_lab.ops.selection import where
from autograd_lab.ops.state import Track


@dataclass(eq=False, repr=False)
class Standardize(Op, built_in=True):
    """x̂ = centered · scale, where both are computed from x.

    Its rule is the whole derivative by x, simplified by hand, so the other two inputs get none.
    """

    axes: tuple[int, ...]
    name, latex = "standardize", r"#2 \odot #3"
    operands = ("x", "centered", "scale")

    def kernel(self, x: Array, centered: Array, scale: Array, out: Array) -> None:
        np.multiply(centered, scale, out=out)

    def backward(
        self, grad: Tensor, output: Tensor, x: Tensor, centered: Tensor, scale: Tensor
    ) -> Gradients:
        through_mean = grad.mean(self.axes, keepdims=True)
        through_variance = output * (grad * output).mean(self.axes, keepdims=True)
        return (grad - through_mean - through_variance) * scale, None, None


def _standardize(x: Tensor, axes: tuple[int, ...], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    mean = x.mean(axes, keepdims=True)
    centered = x - mean
    variance = square(centered).mean(axes, keepdims=True)
    return Standardize(axes)(x, centered, 1 / sqrt(variance + eps)), mean, variance


@dataclass(eq=False, repr=False)
class LayerNorm(Composite, built_in=True):
    normalized_shape: Any
    eps: float = 1e-5
    name, latex = "layer_norm", r"\operatorname{LN}(#1; #2, #3)"
    operands = ("x", "weight", "bias")
    samples = [Sample((2, 4), (4,), (4,), normalized_shape=4)]
    samples += [Sample((2, 2, 3), None, None, normalized_shape=(2, 3))]

    def expand(self, x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        shape = as_shape(self.normalized_shape)
        given = [x.shape[-len(shape) :], *(t.shape for t in (weight, bias) if t is not None)]
        if not all(same_shape(other, shape) for other in given):
            raise ShapeError(f"the input must end in {shape}, the shape of the weight and the bias")
        result, _, _ = _standardize(x, tuple(range(x.ndim - len(shape), x.ndim)), self.eps)
        result = result if weight is None else result * weight
        return result if bias is None else result + bias


@dataclass(eq=False, repr=False)
class BatchNorm(FollowsMode, built_in=True):
    training: bool | None = None
    momentum: float = 0.1
    eps: float = 1e-5
    name, latex, pure = "batch_norm", r"\operatorname{BN}(#1; #4, #5)", False
    operands = ("x", "running_mean", "running_var", "weight", "bias", "batches_seen")
    uncast = state_operands = (1, 2, 5)
    samples = [
        Sample((4, 3), None, None, (3,), (3,), training=True),
        Sample((2, 2, 2, 2), None, None, None, None, training=True),
        Sample((2, 3, 2), (3,), Positive((3,)), (3,), (3,), training=False),
    ]

    def expand(
        self,
        x: Tensor,
        running_mean: Tensor | None = None,
        running_var: Tensor | None = None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        batches_seen: Tensor | None = None,
    ) -> Tensor:
        vectors = (running_mean, running_var, weight, bias)
        if x.ndim < 2 or any(t is not None and t.shape != x.shape[1:2] for t in vectors):
            raise ShapeError(
                "it takes (batch, channels, ...) and one number per channel for the rest"
            )
        if (running_mean is None) != (running_var is None):
            raise ShapeError("give both running_mean and running_var, or neither")
        if running_mean is None and self.training is False:
            raise ShapeError("evaluation needs running_mean and running_var")
        axes = (0, *range(2, x.ndim))
        count = size_of(x.shape[axis] for axis in axes)
        if count in (0, 1) and (running_mean is None or self.trains_now(x)):
            raise ShapeError(
                "a variance needs more than one value per channel. Train on batches of two or "
                "more, and use model.eval() or program.predict for a single sample."
            )

        def per_channel(vector: Tensor) -> Tensor:
            vector = cast(vector, x.dtype)
            return vector.reshape(-1, *[1] * (x.ndim - 2)) if x.ndim > 2 else vector

        result, mean, variance = _standardize(x, axes, self.eps)
        training = self.mode()
        if running_mean is not None and running_var is not None:
            scale = per_channel(1 / sqrt(running_var + self.eps))
            result = where(training, result, (x - per_channel(running_mean)) * scale)
        result = result if weight is None else result * per_channel(weight)
        result = result if bias is None else result + per_channel(bias)
        rates, pairs = [], []
        if running_mean is not None and running_var is not None and count not in (0, 1):
            unbiased = variance.reshape(-1) * (count / (count - 1))
            rates += [(1 - self.momentum, self.momentum)] * 2
            pairs += [running_mean, mean.reshape(-1), running_var, unbiased]
        if batches_seen is not None:
            rates.append((1, 1))
            pairs += [batches_seen, as_tensor(1)]
        return Track(tuple(rates))(result, training, *pairs) if rates else result

    def trains_now(self, x: Tensor) -> bool:
        is_settled = self._flag.pinned or context.training is not None or x.array is not None
        return is_settled and self._flag.in_effect()


@public(LayerNorm)
def layer_norm(
    x: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """(x - mean) / √(variance + eps) · weight + bias, over the last axes of each sample.

    >>> al.layer_norm([[1.0, 5.0]], 2).value.round(3)
    array([[-1.,  1.]])
    """
    return LayerNorm(normalized_shape, eps)(x, weight, bias)


@public(BatchNorm)
def batch_norm(
    x: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    training: bool | None = None,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """(x - mean) / √(variance + eps) · weight + bias, for each channel (axis 1).

    Training uses the batch's statistics, and moves running ones that are `al.tensor` leaves
    towards them. Evaluation uses the running ones. With training=None it follows the module
    that calls it. Outside any module it follows a program's call, and trains when run eagerly.

    >>> al.batch_norm([[1.0], [5.0]]).value.round(3)
    array([[-1.],
           [ 1.]])
    """
    return BatchNorm(training, momentum, eps)(x, running_mean, running_var, weight, bias)
