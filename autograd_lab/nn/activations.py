"""A module for each activation function, for use in `Sequential`."""

from __future__ import annotations

from typing import Any

import numpy as np

from autograd_lab import ops
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.nn.module import Module


class Identity(Module):
    """Hands its input on."""

    def forward(self, x: Any) -> Any:
        return x


class ReLU(Module):
    """See `al.relu`."""

    def forward(self, x: Any) -> Tensor:
        return ops.relu(x)


class LeakyReLU(Module):
    """See `al.leaky_relu`."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Any) -> Tensor:
        return ops.leaky_relu(x, self.negative_slope)


class Sigmoid(Module):
    """See `al.sigmoid`."""

    def forward(self, x: Any) -> Tensor:
        return ops.sigmoid(x)


class Tanh(Module):
    """See `al.tanh`."""

    def forward(self, x: Any) -> Tensor:
        return ops.tanh(x)


class GELU(Module):
    """See `al.gelu`."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Any) -> Tensor:
        return ops.gelu(x, self.approximate)


class SiLU(Module):
    """See `al.silu`."""

    def forward(self, x: Any) -> Tensor:
        return ops.silu(x)


class ELU(Module):
    """See `al.elu`."""

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def forward(self, x: Any) -> Tensor:
        return ops.elu(x, self.alpha)


class Softplus(Module):
    """See `al.softplus`."""

    def forward(self, x: Any) -> Tensor:
        return ops.softplus(x)


class Softmax(Module):
    """See `al.softmax`. An input with more than two axes needs `dim`."""

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim

    def forward(self, x: Any) -> Tensor:
        return ops.softmax(x, _class_axis(self, x))


class LogSoftmax(Module):
    """See `al.log_softmax`. An input with more than two axes needs `dim`."""

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim

    def forward(self, x: Any) -> Tensor:
        return ops.log_softmax(x, _class_axis(self, x))


def _class_axis(layer: Softmax | LogSoftmax, x: Any) -> int:
    if layer.dim is None and np.ndim(x) > 2:  # PyTorch guesses the first or the second
        raise ShapeError(
            f"an input with {np.ndim(x)} axes needs {type(layer).__name__}(dim=...): "
            "dim=-1 for the last axis, or dim=1 for an image's channels"
        )
    return -1 if layer.dim is None else layer.dim
