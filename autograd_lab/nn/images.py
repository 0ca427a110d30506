"""Layers for (batch, channels, height, width) images."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import InitVar, dataclass
from typing import Any

from autograd_lab import ops
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.nn.layers import starting_weights
from autograd_lab.nn.module import Module, check_sizes, like
from autograd_lab.ops.convolution import pair
from autograd_lab.ops.other_convolutions import single


def _check_channels(in_channels: int, out_channels: int, groups: int) -> None:
    check_sizes(in_channels=in_channels, out_channels=out_channels, groups=groups)
    if in_channels % groups or out_channels % groups:
        raise ShapeError(f"{groups} groups must divide both {in_channels} and {out_channels}")


class Convolution(Module):
    convolve: Callable[..., Tensor]
    as_window: Callable[[Any], tuple[int, ...]]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        _check_channels(in_channels, out_channels, groups)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = self.as_window(kernel_size)
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight, self.bias = starting_weights(shape, bias)

    def forward(self, x: Any) -> Tensor:
        settings = (self.stride, self.padding, self.dilation, self.groups)
        return self.convolve(like(x, self.weight), self.weight, self.bias, *settings)


class Conv1d(Convolution):
    """Learnt filters that slide along a signal of shape (batch, channels, length).

    >>> nn.Conv1d(1, 8, 3)(np.zeros((5, 1, 28))).shape
    (5, 8, 26)
    """

    convolve = staticmethod(ops.conv1d)
    as_window = staticmethod(lambda size: (single(size, "kernel_size"),))


class Conv2d(Convolution):
    """Learnt filters that slide over the image. See `al.conv2d`.

    >>> nn.Conv2d(1, 8, 3)(np.zeros((5, 1, 28, 28))).shape
    (5, 8, 26, 26)
    """

    convolve = staticmethod(ops.conv2d)
    as_window = staticmethod(lambda size: pair(size, "kernel_size"))


class ConvTranspose2d(Module):
    """Learnt filters that make an image larger. See `al.conv_transpose2d`.

    >>> nn.ConvTranspose2d(8, 1, 4, stride=2, padding=1)(np.zeros((5, 8, 14, 14))).shape
    (5, 1, 28, 28)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Any = 1,
    ) -> None:
        _check_channels(in_channels, out_channels, groups)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride = pair(kernel_size, "kernel_size"), stride
        self.padding, self.output_padding = padding, output_padding
        self.groups, self.dilation = groups, dilation
        shape = (in_channels, out_channels // groups, *self.kernel_size)
        self.weight, self.bias = starting_weights(shape, bias, out_channels)

    def forward(self, x: Any) -> Tensor:
        settings = (self.stride, self.padding, self.output_padding, self.groups, self.dilation)
        return ops.conv_transpose2d(like(x, self.weight), self.weight, self.bias, *settings)


@dataclass(eq=False, repr=False)
class MaxPool2d(Module):
    """See `al.max_pool2d`.

    >>> nn.MaxPool2d(2)(np.zeros((5, 8, 26, 26))).shape
    (5, 8, 13, 13)
    """

    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    dilation: Any = 1
    return_indices: InitVar[bool] = False  # holds PyTorch's place in the order of arguments
    ceil_mode: bool = False

    def __post_init__(self, return_indices: bool) -> None:
        if return_indices:
            raise ValueError(
                "MaxPool2d's fifth argument is PyTorch's return_indices, and it returns no "
                "indices. To round the size up, write ceil_mode=True."
            )

    def forward(self, x: Any) -> Tensor:
        settings = (self.stride, self.padding, self.dilation, self.ceil_mode)
        return ops.max_pool2d(x, self.kernel_size, *settings)


@dataclass(eq=False, repr=False)
class AvgPool2d(Module):
    """See `al.avg_pool2d`.

    >>> nn.AvgPool2d(2)(np.zeros((5, 8, 26, 26))).shape
    (5, 8, 13, 13)
    """

    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    ceil_mode: bool = False
    count_include_pad: bool = True

    def forward(self, x: Any) -> Tensor:
        settings = (self.stride, self.padding, self.ceil_mode, self.count_include_pad)
        return ops.avg_pool2d(x, self.kernel_size, *settings)


@dataclass(eq=False, repr=False)
class AdaptiveAvgPool2d(Module):
    """See `al.adaptive_avg_pool2d`.

    >>> nn.AdaptiveAvgPool2d(1)(np.zeros((5, 8, 26, 26))).shape
    (5, 8, 1, 1)
    """

    output_size: Any

    def forward(self, x: Any) -> Tensor:
        return ops.adaptive_avg_pool2d(x, self.output_size)


@dataclass(eq=False, repr=False)
class Upsample(Module):
    """See `al.interpolate`.

    >>> nn.Upsample(scale_factor=2)(np.zeros((5, 8, 13, 13))).shape
    (5, 8, 26, 26)
    """

    size: Any = None
    scale_factor: Any = None
    mode: str = "nearest"
    align_corners: bool | None = None

    def forward(self, x: Any) -> Tensor:
        return ops.interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners)
