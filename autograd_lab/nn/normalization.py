"""Normalisation layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from autograd_lab import ops
from autograd_lab.core import leaves
from autograd_lab.core.dims import as_shape
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.nn.module import Module, check_sizes, like
from autograd_lab.ops import normalization


class BatchNorm(Module):
    ranks: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        check_sizes(num_features=num_features)
        if momentum is None or not 0 <= momentum <= 1:
            raise ValueError(f"momentum lies between 0 and 1, but is {momentum}")
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        ones = np.ones(num_features, np.float32)
        self.weight = leaves.parameter(ones) if affine else None
        self.bias = leaves.parameter(0 * ones) if affine else None
        self.running_mean = leaves.tensor(0 * ones) if track_running_stats else None
        self.running_var = leaves.tensor(ones) if track_running_stats else None
        self.num_batches_tracked = leaves.tensor(0) if track_running_stats else None

    def forward(self, x: Any) -> Tensor:
        x = like(x, self.running_mean if self.weight is None else self.weight)
        if x.ndim not in self.ranks:
            ranks = " or ".join(map(str, self.ranks))
            raise ShapeError(f"{type(self).__name__} takes {ranks} axes, not {x.describe()}")
        op = normalization.BatchNorm(None, self.momentum, self.eps)
        statistics = (self.running_mean, self.running_var)
        return op(x, *statistics, self.weight, self.bias, self.num_batches_tracked)


class BatchNorm1d(BatchNorm):
    """Normalises each feature of (batch, features) or (batch, features, length) over the batch.

    >>> list(nn.BatchNorm1d(3).state_dict())
    ['weight', 'bias', 'running_mean', 'running_var', 'num_batches_tracked']
    """

    ranks = (2, 3)


class BatchNorm2d(BatchNorm):
    """Normalises each channel of (batch, channels, height, width) over the batch and the image.

    >>> nn.BatchNorm2d(3)(np.ones((2, 3, 4, 4))).shape
    (2, 3, 4, 4)
    """

    ranks = (4,)


class LayerNorm(Module):
    """Normalises each sample over its last axes, the same in training and evaluation.

    >>> nn.LayerNorm(2)([[0.0, 10.0]]).value.round(3).tolist()
    [[-1.0, 1.0]]
    """

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        self.normalized_shape, self.eps = as_shape(normalized_shape), eps
        ones = np.ones(self.normalized_shape, np.float32)
        self.weight = leaves.parameter(ones) if elementwise_affine else None
        self.bias = leaves.parameter(0 * ones) if elementwise_affine and bias else None

    def forward(self, x: Any) -> Tensor:
        x = like(x, self.weight)
        return ops.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """Scales each sample to a root mean square of 1 over its last axes, with no centring.

    >>> nn.RMSNorm(2)([[3.0, 3.0]]).value.round(3).tolist()
    [[1.0, 1.0]]
    """

    def __init__(
        self, normalized_shape: Any, eps: float | None = None, elementwise_affine: bool = True
    ) -> None:
        self.normalized_shape, self.eps = as_shape(normalized_shape), eps
        ones = np.ones(self.normalized_shape, np.float32)
        self.weight = leaves.parameter(ones) if elementwise_affine else None

    def forward(self, x: Any) -> Tensor:
        return ops.rms_norm(like(x, self.weight), self.normalized_shape, self.weight, self.eps)


class GroupNorm(Module):
    """Normalises each group of channels of each sample, the same in training and evaluation.

    >>> nn.GroupNorm(2, 6)(np.ones((1, 6, 4, 4))).shape
    (1, 6, 4, 4)
    """

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True
    ) -> None:
        check_sizes(num_groups=num_groups, num_channels=num_channels)
        if num_channels % num_groups:
            raise ShapeError(f"{num_channels} channels do not divide into {num_groups} groups")
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        ones = np.ones(num_channels, np.float32)
        self.weight = leaves.parameter(ones) if affine else None
        self.bias = leaves.parameter(0 * ones) if affine else None

    def forward(self, x: Any) -> Tensor:
        x = like(x, self.weight)
        return ops.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)
