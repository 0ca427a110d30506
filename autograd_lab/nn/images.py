"""Layers for (batch, channels, height, width) images."""

from __future__ import annotations

from dataclasses import InitVar, dataclass
from typing import Any

from autograd_lab import ops
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.nn.layers import starting_weights
from autograd_lab.nn.module import Module, check_sizes, like
from autograd_lab.ops.convolution import pair


class Conv2d(Module):
    """Learnt filters that slide over the image. See `al.conv2d`.

    >>> nn.Conv2d(1, 8, 3)(np.zeros((5, 1, 28, 28))).shape
    (5, 8, 26, 26)
    """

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
        check_sizes(in_channels=in_channels, out_channels=out_channels, groups=groups)
        if in_channels % groups or out_channels % groups:
            raise ShapeError(f"{groups} groups must divide both {in_channels} and {out_channels}")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = pair(kernel_size, "kernel_size")
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight, self.bias = starting_weights(shape, bias)

    def forward(self, x: Any) -> Tensor:
        settings = (self.stride, self.padding, self.dilation, self.groups)
        return ops.conv2d(like(x, self.weight), self.weight, self.bias, *settings)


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
