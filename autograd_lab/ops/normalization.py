"""Normalisations. They differ mostly in the axes that they average over."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.context import context
from autograd_lab.core.dims import as_shape, same_shape
from autograd_lab.core.op import Composite, Gradients, Op, public
from autograd_lab.core.promotion import as_tensor, cast
from autograd_lab.core.samples import Positive, Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.ops.arithmetic import square
from autograd_lab.ops.elementary import sqrt
from autograd_lab.ops.modes import FollowsMode
from autograd_lab.ops.reductions import widened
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
    dtype, x = x.dtype, widened(x)
    mean = x.mean(axes, keepdims=True)
    centered = x - mean
    variance = square(centered).mean(axes, keepdims=True)
    return cast(Standardize(axes)(x, centered, 1 / sqrt(variance + eps)), dtype), mean, variance


def _last_axes(x: Tensor, normalized_shape: Any, *weights: Tensor | None) -> tuple[int, ...]:
    shape = as_shape(normalized_shape)
    given = [x.shape[-len(shape) :], *(t.shape for t in weights if t is not None)]
    if not all(same_shape(other, shape) for other in given):
        raise ShapeError(f"the input must end in {shape}, the shape of the weight and the bias")
    return tuple(range(x.ndim - len(shape), x.ndim))


def _require_channels(x: Tensor, *vectors: Tensor | None) -> None:
    if x.ndim < 2 or any(t is not None and t.shape != x.shape[1:2] for t in vectors):
        raise ShapeError("it takes (batch, channels, ...) and one number per channel for the rest")


def _per_channel(vector: Tensor, x: Tensor) -> Tensor:
    vector = cast(vector, x.dtype)
    return vector.reshape(-1, *[1] * (x.ndim - 2)) if x.ndim > 2 else vector


@dataclass(eq=False, repr=False)
class LayerNorm(Composite, built_in=True):
    normalized_shape: Any
    eps: float = 1e-5
    name, latex = "layer_norm", r"\operatorname{LN}(#1; #2, #3)"
    operands = ("x", "weight", "bias")
    samples = [Sample((2, 4), (4,), (4,), normalized_shape=4)]
    samples += [Sample((2, 2, 3), None, None, normalized_shape=(2, 3))]

    def expand(self, x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        result, _, _ = _standardize(x, _last_axes(x, self.normalized_shape, weight, bias), self.eps)
        result = result if weight is None else result * weight
        return result if bias is None else result + bias


@dataclass(eq=False, repr=False)
class RmsNorm(Composite, built_in=True):
    normalized_shape: Any
    eps: float | None = None
    name, latex, operands = "rms_norm", r"\operatorname{RMSNorm}(#1; #2)", ("x", "weight")
    samples = [Sample((2, 4), (4,), normalized_shape=4)]
    samples += [Sample((2, 2, 3), None, normalized_shape=(2, 3), eps=0.1)]

    def expand(self, x: Tensor, weight: Tensor | None = None) -> Tensor:
        axes = _last_axes(x, self.normalized_shape, weight)
        eps = float(np.finfo(x.dtype).eps) if self.eps is None else self.eps
        result = cast(x / sqrt(square(widened(x)).mean(axes, keepdims=True) + eps), x.dtype)
        return result if weight is None else result * weight


@dataclass(eq=False, repr=False)
class GroupNorm(Composite, built_in=True):
    num_groups: int
    eps: float = 1e-5
    name, latex = "group_norm", r"\operatorname{GN}(#1; #2, #3)"
    operands = ("x", "weight", "bias")
    samples = [Sample((2, 4, 2), (4,), (4,), num_groups=2)]
    samples += [
        Sample((2, 3), None, None, num_groups=1),
        Sample((1, 2, 2, 2), (2,), None, num_groups=2),
    ]

    def expand(self, x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        _require_channels(x, weight, bias)
        (batch, channels, *image), groups = x.shape, self.num_groups
        if groups < 1 or (isinstance(channels, int) and channels % groups):
            raise ShapeError(f"{channels} channels do not divide into {groups} groups")
        grouped = x.reshape(batch, groups, channels // groups * math.prod(image))
        result = _standardize(grouped, (2,), self.eps)[0].reshape(x.shape)
        result = result if weight is None else result * _per_channel(weight, x)
        return result if bias is None else result + _per_channel(bias, x)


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
        _require_channels(x, running_mean, running_var, weight, bias)
        if (running_mean is None) != (running_var is None):
            raise ShapeError("give both running_mean and running_var, or neither")
        if running_mean is None and self.training is False:
            raise ShapeError("evaluation needs running_mean and running_var")
        axes = (0, *range(2, x.ndim))
        count = math.prod(x.shape[axis] for axis in axes)
        if count in (0, 1) and (running_mean is None or self.trains_now(x)):
            raise ShapeError(
                "a variance needs more than one value per channel. Train on batches of two or "
                "more, and use model.eval() or program.predict for a single sample."
            )
        result, mean, variance = _standardize(x, axes, self.eps)
        training = self.mode()
        if running_mean is not None and running_var is not None:
            scale = _per_channel(1 / sqrt(running_var + self.eps), x)
            result = where(training, result, (x - _per_channel(running_mean, x)) * scale)
        result = result if weight is None else result * _per_channel(weight, x)
        result = result if bias is None else result + _per_channel(bias, x)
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


@public(RmsNorm)
def rms_norm(x: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Tensor:
    """x / √(mean(x²) + eps) · weight, over the last axes. By default, eps is the dtype's rounding.

    >>> al.rms_norm([[3.0, -3.0]], 2).value.round(3)
    array([[ 1., -1.]])
    """
    return RmsNorm(normalized_shape, eps)(x, weight)


@public(GroupNorm)
def group_norm(
    x: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Standardize each group of channels of each sample, and then scale and shift each channel.

    >>> al.group_norm([[1.0, 5.0, 0.0, 20.0]], 2).value.round(3)
    array([[-1.,  1., -1.,  1.]])
    """
    return GroupNorm(num_groups, eps)(x, weight, bias)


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
