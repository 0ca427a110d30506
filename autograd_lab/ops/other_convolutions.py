"""Convolutions that are written in the two-dimensional one's parts: along a line, and backward."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from autograd_lab.core.dims import is_known, may_equal
from autograd_lab.core.op import Composite, public
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.ops.convolution import batch_first, batch_last, conv2d, pair
from autograd_lab.ops.joining import pad
from autograd_lab.ops.linear_algebra import add_bias
from autograd_lab.ops.windows import Fold


def single(value: Any, what: str, least: int = 1) -> int:
    is_wrapped = isinstance(value, (tuple, list)) and len(value) == 1
    number = value[0] if is_wrapped else value
    if isinstance(number, (tuple, list)):
        raise ShapeError(f"{what} is one whole number, not {value!r}")
    return pair(number, what, least)[0]


@dataclass(eq=False, repr=False)
class Conv1d(Composite, built_in=True):
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1
    name, latex, operands = "conv1d", r"#1 \star #2 + #3", ("x", "weight", "bias")
    samples = [
        Sample((2, 2, 4), (3, 2, 2), (3,)),
        Sample((2, 2, 6), (2, 1, 2), None, stride=2, padding=1, dilation=2, groups=2),
        Sample((1, 4), (1, 1, 2), None, padding="same"),
    ]

    def expand(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if x.ndim not in (2, 3) or weight.ndim != 3:
            raise ShapeError(
                "it takes signals of shape (batch, channels, length), and a weight of shape "
                "(filters, channels / groups, width)"
            )
        stride, dilation = single(self.stride, "stride"), single(self.dilation, "dilation")
        is_named = isinstance(self.padding, str)
        padding = self.padding if is_named else (0, single(self.padding, "padding", 0))
        if not may_equal(x.shape[-2], channels := weight.shape[1] * self.groups):
            raise ShapeError(
                f"the weight takes {channels} channel(s), but the signals have {x.shape[-2]}. "
                "Channels come before the length."
            )
        span, margin = (weight.shape[2] - 1) * dilation + 1, 0 if is_named else 2 * padding[1]
        if self.padding != "same" and is_known((span, x.shape[-1])) and span > x.shape[-1] + margin:
            raise ShapeError(f"a filter that spans {span} does not fit a length of {x.shape[-1]}")
        images, filters = x.expand_dims(-2), weight.expand_dims(-2)  # of height 1
        result = conv2d(images, filters, bias, (1, stride), padding, (1, dilation), self.groups)
        return result.squeeze(-2)


@dataclass(eq=False, repr=False)
class ConvTranspose2d(Composite, built_in=True):
    stride: Any = 1
    padding: Any = 0
    output_padding: Any = 0
    groups: int = 1
    dilation: Any = 1
    name, latex = "conv_transpose2d", r"\operatorname{conv}^\top(#1, #2) + #3"
    operands = ("x", "weight", "bias")
    samples = [
        Sample((2, 2, 2, 2), (2, 1, 2, 3), (1,), stride=2),
        Sample((2, 1, 2, 3), (1, 2, 3, 3), None, stride=2, padding=(1, 0), output_padding=1),
        Sample((2, 2, 2), (2, 1, 2, 2), (2,), padding=1, groups=2, dilation=2),
    ]

    def expand(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        images, groups = batch_last(x), self.groups
        if weight.ndim != 4 or not is_known(weight.shape):
            raise ShapeError(
                "the weight has a fixed shape: (channels, filters / groups, height, width)"
            )
        channels, filters, *size = weight.shape
        if groups < 1 or channels % groups or not may_equal(images.shape[0], channels):
            raise ShapeError(
                f"the weight takes {channels} channel(s) in {groups} group(s), but the images have "
                f"{images.shape[0]}. Channels come before height and width."
            )
        stride, dilation = pair(self.stride, "stride"), pair(self.dilation, "dilation")
        _, down, across, batch = images.shape
        # Each pixel scales the filters, giving a window. The windows are added up where they lie.
        stack = (groups,) if groups > 1 else ()
        rows = weight.reshape(*stack, channels // groups, filters * size[0] * size[1]).mT
        columns = images.reshape(*stack, channels // groups, down * across * batch)
        windows = (rows @ columns).reshape(groups * filters, *size, down, across, batch)
        parts = zip((down, across), stride, size, dilation)
        whole = tuple((n - 1) * step + (width - 1) * gap + 1 for n, step, width, gap in parts)
        fold = Fold(pair(size, "a filter's size"), stride, dilation, whole)
        result = self.trimmed(fold(windows), fold)
        return batch_first(result if bias is None else add_bias(result, bias, axis=0), x)

    def trimmed(self, images: Tensor, fold: Fold) -> Tensor:
        """`padding` comes off both ends of each axis, and `output_padding` goes on the far one."""
        cuts = pair(self.padding, "padding", 0)
        extras = pair(self.output_padding, "output_padding", 0)
        for size, cut, extra, *limits in zip(fold.image, cuts, extras, fold.stride, fold.dilation):
            if extra >= max(limits):
                raise ShapeError("output_padding must be less than the stride or the dilation")
            if is_known(size) and size + extra <= 2 * cut:
                raise ShapeError(f"a padding of {cut} leaves nothing of {size + extra} pixels")
        if any(extra > cut for cut, extra in zip(cuts, extras)):
            images, extras = pad(images, [(0, 0), *((0, n) for n in extras), (0, 0)]), (0, 0)
        spans = (slice(cut or None, extra - cut or None) for cut, extra in zip(cuts, extras))
        return images[(slice(None), *spans)] if any(cuts) else images


@public(Conv1d)
def conv1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """y[n, f, i] = b[f] + Σ w[f, c, u] · x[n, c, i·stride + u], over c and u.

    >>> al.conv1d([[[1.0, 2.0, 4.0]]], [[[-1.0, 1.0]]]).tolist()
    [[[1.0, 2.0]]]
    """
    return Conv1d(stride, padding, dilation, groups)(x, weight, bias)


@public(ConvTranspose2d)
def conv_transpose2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    """Each pixel adds a scaled copy of the filter to a larger image. It is conv2d's gradient.

    >>> al.conv_transpose2d([[[[1.0, 2.0]]]], [[[[1.0, 10.0]]]]).tolist()
    [[[[1.0, 12.0, 20.0]]]]
    """
    return ConvTranspose2d(stride, padding, output_padding, groups, dilation)(x, weight, bias)
