"""Convolution and pooling of (batch, channels, height, width) images, written in windows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.dims import is_known, may_equal
from autograd_lab.core.op import Composite, public
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.ops.creation import Copy, ones_like
from autograd_lab.ops.joining import pad
from autograd_lab.ops.linear_algebra import add_bias
from autograd_lab.ops.shapes import expand_dims
from autograd_lab.ops.windows import Pair, Sliding, WindowMax, Windows


def pair(value: Any, what: str, least: int = 1) -> Pair:
    both = tuple(value) if isinstance(value, (tuple, list)) else (value, value)
    if len(both) != 2 or not all(isinstance(n, (int, np.integer)) and n >= least for n in both):
        raise ShapeError(f"{what} is one or two whole numbers of at least {least}, not {value!r}")
    return int(both[0]), int(both[1])


def batch_last(x: Tensor) -> Tensor:
    if x.ndim not in (3, 4):
        raise ShapeError(
            "images have shape (batch, channels, height, width). "
            "Reshape flat rows first, as in x.reshape(-1, 1, 28, 28)."
        )
    return expand_dims(x, -1) if x.ndim == 3 else x.transpose(1, 2, 3, 0)


def batch_first(images: Tensor, like: Tensor) -> Tensor:
    return images.squeeze(-1) if like.ndim == 3 else images.transpose(3, 0, 1, 2)


def _padded(images: Tensor, widths: list[Pair], fill: float = 0) -> Tensor:
    if not any(map(any, widths)):
        return Copy()(images)
    return pad(images, ((0, 0), *widths, (0, 0)), constant_values=fill)


@dataclass(eq=False, repr=False)
class Conv2d(Composite, built_in=True):
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1
    name, latex = "conv2d", r"#1 \star #2 + #3"
    operands = ("x", "weight", "bias")
    samples = [
        Sample((2, 2, 3, 4), (2, 2, 2, 2), (2,)),
        Sample((2, 1, 4, 5), (2, 1, 2, 3), None, stride=2, padding=(1, 2)),
        Sample((2, 4, 4, 3), (2, 2, 2, 1), (2,), dilation=2, groups=2),
        Sample((1, 3, 3), (1, 1, 2, 3), None, padding="same"),
        Sample((0, 1, 3, 3), (2, 1, 2, 2), (2,)),
    ]

    def expand(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        images, groups = batch_last(x), self.groups
        if weight.ndim != 4 or not is_known(weight.shape):
            raise ShapeError(
                "the weight has a fixed shape: (filters, channels / groups, height, width)"
            )
        filters, channels, *size = weight.shape
        if groups < 1 or filters % groups:
            raise ShapeError(f"{filters} filters do not divide into {groups} groups")
        if not may_equal(images.shape[0], channels * groups):
            raise ShapeError(
                f"the weight takes {channels * groups} channel(s), but the images have "
                f"{images.shape[0]}. Channels come before height and width."
            )
        slide = Windows(
            pair(size, "a filter's size"),
            pair(self.stride, "stride"),
            pair(self.dilation, "dilation"),
        )
        windows = slide(_padded(images, self.widths(slide)))
        # With each window as a column, a convolution is a matrix product.
        stack = (groups,) if groups > 1 else ()
        *_, down, across, batch = windows.shape
        columns = windows.reshape(*stack, channels * size[0] * size[1], down * across * batch)
        rows = weight.reshape(*stack, filters // groups, columns.shape[-2])
        result = (rows @ columns).reshape(filters, down, across, batch)
        return batch_first(result if bias is None else add_bias(result, bias, axis=0), x)

    def widths(self, slide: Sliding) -> list[Pair]:
        if self.padding == "same":
            if slide.stride != (1, 1):
                raise ShapeError('padding="same" needs a stride of 1')
            return [((span - 1) // 2, span // 2) for span in slide.span]
        return [(n, n) for n in pair(0 if self.padding == "valid" else self.padding, "padding", 0)]


@dataclass(eq=False, repr=False)
class Pool2d(Composite, built_in=True):
    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    ceil_mode: bool = False
    samples = [
        Sample((2, 2, 4, 5), kernel_size=2),
        Sample((2, 1, 4, 4), kernel_size=(3, 2), stride=1, padding=1),
        Sample((1, 5, 4), kernel_size=3, stride=2, padding=1, ceil_mode=True),
    ]

    def slide(self, dilation: Any = 1) -> Windows:
        size = pair(self.kernel_size, "kernel_size")
        stride = size if self.stride is None else pair(self.stride, "stride")
        return Windows(size, stride, pair(dilation, "dilation"))

    def widths(self, images: Tensor, slide: Sliding) -> list[Pair]:
        widths = []
        for axis, padding in enumerate(pair(self.padding, "padding", 0)):
            if padding > slide.size[axis] // 2:
                raise ShapeError("padding can be at most half of kernel_size")
            extra = 0
            if self.ceil_mode:  # room for one more window, unless it would start in the padding
                size, span, step = int(images.shape[1 + axis]), slide.span[axis], slide.stride[axis]
                extra = -(size + 2 * padding - span) % step
                extra *= padding + extra < span
            widths.append((padding, padding + extra))
        return widths


@dataclass(eq=False, repr=False)
class MaxPool2d(Pool2d, built_in=True):
    dilation: Any = 1
    name, latex = "max_pool2d", r"\operatorname{maxpool}(#1)"
    samples = [*Pool2d.samples, Sample((2, 1, 4, 4), kernel_size=2, stride=1, dilation=2)]

    def expand(self, x: Tensor) -> Tensor:
        images, slide = batch_last(x), self.slide(self.dilation)
        windows = slide(_padded(images, self.widths(images, slide), -np.inf))
        return batch_first(WindowMax()(windows), x)


@dataclass(eq=False, repr=False)
class AvgPool2d(Pool2d, built_in=True):
    count_include_pad: bool = True
    divisor_override: int | None = None
    name, latex = "avg_pool2d", r"\operatorname{avgpool}(#1)"
    samples = [
        *Pool2d.samples,
        Sample((2, 1, 3, 3), kernel_size=2, padding=1, count_include_pad=False),
    ]

    def expand(self, x: Tensor) -> Tensor:
        images, slide = batch_last(x), self.slide()
        widths = self.widths(images, slide)
        divisor: Any = self.divisor_override or slide.size[0] * slide.size[1]
        if not self.divisor_override and (self.ceil_mode or not self.count_include_pad):
            counted = ones_like(images[:1, :, :, :1])
            if self.count_include_pad:
                counted = _padded(counted, [(before, before) for before, _ in widths], 1)
                counted = _padded(counted, [(0, after - before) for before, after in widths])
            else:
                counted = _padded(counted, widths)
            divisor = slide(counted).sum((1, 2))
        return batch_first(slide(_padded(images, widths)).sum((1, 2)) / divisor, x)


@public(Conv2d)
def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """y[n, f, i, j] = b[f] + Σ w[f, c, u, v] · x[n, c, i·stride + u, j·stride + v], over c, u, v.

    >>> al.conv2d([[[[1.0, 2.0, 4.0]]]], [[[[-1.0, 1.0]]]]).tolist()
    [[[[1.0, 2.0]]]]
    """
    return Conv2d(stride, padding, dilation, groups)(x, weight, bias)


@public(MaxPool2d)
def max_pool2d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest element of each window. The first of the largest gets the gradient.

    >>> al.max_pool2d([[[[1.0, 5.0], [3.0, 2.0]]]], 2).tolist()
    [[[[5.0]]]]
    """
    return MaxPool2d(kernel_size, stride, padding, ceil_mode, dilation)(x)


@public(AvgPool2d)
def avg_pool2d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window, whose elements share the gradient equally.

    >>> al.avg_pool2d([[[[1.0, 5.0], [4.0, 2.0]]]], 2).tolist()
    [[[[3.0]]]]
    """
    op = AvgPool2d(kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)
    return op(x)
