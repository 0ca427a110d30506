"""ONNX's layers as ours. A rule's parameters are the op's inputs and attributes, by their names."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab import ops
from autograd_lab.core.dims import normalize_axis
from autograd_lab.core.promotion import cast
from autograd_lab.core.tensor import Tensor
from autograd_lab.files.onnx_values import Unsupported

Widths = list[tuple[int, int]]


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    left = ops.swapaxes(a, -1, -2) if transA else a
    if transB and alpha == beta == 1 and b.ndim == 2 and (c is None or c.shape == b.shape[:1]):
        return cast(ops.linear(left, b, c), a.dtype)
    result = left @ (ops.swapaxes(b, -1, -2) if transB else b)
    result = result if alpha == 1 else alpha * result
    return cast(result if c is None else result + (c if beta == 1 else beta * c), a.dtype)


def _also_along_a_line(rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A signal of shape (batch, channels, length) is treated as an image of height 1."""

    @functools.wraps(rule)
    def either(x: Tensor, **given: Any) -> Tensor:
        if x.ndim not in (3, 4):
            raise Unsupported(f"{x.ndim - 2}-D windows")
        if x.ndim == 4:
            return rule(x, **given)
        for name, value in given.items():
            if name == "weight":
                given[name] = value.expand_dims(2)
            elif name in ("kernel_shape", "strides", "dilations"):
                given[name] = (1, *value)
            elif name in ("pads", "output_padding"):
                given[name] = tuple(n for width in value for n in (0, width))
        return rule(x.expand_dims(2), **given).squeeze(2)

    return either


def _widths(x: Tensor, size: Any, strides: Any, dilations: Any, pads: Any, auto_pad: str) -> Widths:
    if not auto_pad.startswith("SAME"):
        return list(zip(pads[:2], pads[2:]))
    widths = []
    for n, k, step, gap in zip(x.shape[2:], size, strides, dilations):
        total = max(gap * (k - 1) - (0 if step == 1 else (int(n) - 1) % step), 0)
        less, more = total // 2, total - total // 2
        widths.append((less, more) if auto_pad == "SAME_UPPER" else (more, less))
    return widths


def _padded(x: Tensor, widths: Widths, fill: float = 0) -> Tensor:
    return ops.pad(x, ((0, 0), (0, 0), *widths), constant_values=fill)


@_also_along_a_line
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_shape: Any = None,  # the weight's shape says the same
    strides: Any = (1, 1),
    dilations: Any = (1, 1),
    pads: Any = (0, 0, 0, 0),
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> Tensor:
    widths = _widths(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    before, after = zip(*widths)
    if before != after:
        x, before = _padded(x, widths), (0, 0)
    return ops.conv2d(x, weight, bias, strides, before, dilations, group)


@_also_along_a_line
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_shape: Any = None,  # the weight's shape says the same
    strides: Any = (1, 1),
    dilations: Any = (1, 1),
    pads: Any = (0, 0, 0, 0),
    output_padding: Any = (0, 0),
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> Tensor:
    before, after = pads[:2], pads[2:]
    if auto_pad.startswith("SAME"):  # each axis grows by exactly its stride
        axes = zip(weight.shape[2:], strides, dilations, output_padding)
        totals = [(k - 1) * gap + 1 + extra - step for k, step, gap, extra in axes]
        less, more = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
        before, after = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
    if min(*before, *after) < 0:
        raise Unsupported("pads that are negative")
    padding = before if before == after else 0
    y = ops.conv_transpose2d(x, weight, bias, strides, padding, output_padding, group, dilations)
    if before == after:
        return y
    return y[:, :, before[0] : -after[0] or None, before[1] : -after[1] or None]


def _pool_padding(widths: Widths, size: Any, ceil_mode: int) -> tuple[int, ...] | None:
    """The padding as our pooling takes it, or None if the images have to be padded first."""
    if all(before == after <= k // 2 for (before, after), k in zip(widths, size)):
        return tuple(before for before, _ in widths)
    if ceil_mode:
        raise Unsupported("ceil_mode=1 with uneven or wide pads")
    return None


@_also_along_a_line
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Any,
    strides: Any = (1, 1),
    dilations: Any = (1, 1),
    pads: Any = (0, 0, 0, 0),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    storage_order: int = 0,  # of the second output, which is refused
) -> Tensor:
    widths = _widths(x, kernel_shape, strides, dilations, pads, auto_pad)
    ceil = bool(ceil_mode) and auto_pad == "NOTSET"
    images = x if x.dtype.kind == "f" else x.astype(float)
    if (padding := _pool_padding(widths, kernel_shape, ceil)) is None:
        images = _padded(images, widths, -np.inf)
    return cast(
        ops.max_pool2d(images, kernel_shape, strides, padding or 0, dilations, ceil), x.dtype
    )


@_also_along_a_line
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Any,
    strides: Any = (1, 1),
    pads: Any = (0, 0, 0, 0),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    widths = _widths(x, kernel_shape, strides, (1, 1), pads, auto_pad)
    ceil = bool(ceil_mode) and auto_pad == "NOTSET"
    if (padding := _pool_padding(widths, kernel_shape, ceil)) is not None:
        return ops.avg_pool2d(x, kernel_shape, strides, padding, ceil, bool(count_include_pad))

    def pool(images: Tensor) -> Tensor:
        return ops.avg_pool2d(_padded(images, widths), kernel_shape, strides)

    return pool(x) if count_include_pad else pool(x) / pool(ops.ones_like(x))


def batch_normalization(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
) -> Tensor:
    return cast(
        ops.batch_norm(x, mean, variance, weight, bias, None, 1 - momentum, epsilon), x.dtype
    )


def layer_normalization(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> list[Tensor]:
    axes = tuple(range(normalize_axis(axis, x.ndim), x.ndim))
    shape, wide = x.shape[axes[0] :], _widened(x)
    if wide is x and all(t is None or t.shape == shape for t in (weight, bias)):
        result = ops.layer_norm(x, shape, weight, bias, epsilon)
    else:
        result = cast(ops.layer_norm(wide, shape, eps=epsilon), x.dtype) * weight
        result = result if bias is None else result + bias
    # The other outputs are seldom used, and then stay out of the graph.
    mean, variance = ops.mean(wide, axes, keepdims=True), ops.var(wide, axes, keepdims=True)
    return [
        result,
        *(cast(t, np.dtype(np.float32)) for t in (mean, 1 / ops.sqrt(variance + epsilon))),
    ]


def _widened(x: Tensor) -> Tensor:
    """ONNX takes the statistics of float16 data in float32."""
    return cast(x, np.promote_types(x.dtype, np.float32))


def instance_normalization(
    x: Tensor, weight: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    return cast(ops.group_norm(_widened(x), weight.shape[0], weight, bias, epsilon), x.dtype)


def group_normalization(
    x: Tensor, weight: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5
) -> Tensor:
    return cast(ops.group_norm(_widened(x), num_groups, weight, bias, epsilon), x.dtype)


def rms_normalization(
    x: Tensor, weight: Tensor, *, axis: int = -1, epsilon: float = 1e-5
) -> Tensor:
    shape = x.shape[normalize_axis(axis, x.ndim) :]
    return cast(ops.rms_norm(_widened(x), shape, eps=epsilon), weight.dtype) * weight


def dropout(x: Tensor, ratio: Any = 0.5, training_mode: Any = False) -> Tensor:
    if training_mode and ratio:
        raise Unsupported("training_mode=True (export the model in evaluation mode)")
    return ops.dropout(x, ratio)
