"""Ways to fill a parameter. Each sets its value and returns it. PyTorch's names work too.

>>> layer = nn.Linear(100, 100)
>>> round(float(nn.init.kaiming_normal(layer.weight).value.std()), 1)  # √(2/100)
0.1
"""

from __future__ import annotations

import math

import numpy as np

from autograd_lab.core.randomness import generator
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError


def constant(tensor: Tensor, val: float) -> Tensor:
    tensor.value = np.full(tensor.shape, val)
    return tensor


def zeros(tensor: Tensor) -> Tensor:
    return constant(tensor, 0)


def ones(tensor: Tensor) -> Tensor:
    return constant(tensor, 1)


def uniform(tensor: Tensor, a: float = 0, b: float = 1) -> Tensor:
    tensor.value = generator.uniform(a, b, tensor.shape)
    return tensor


def normal(tensor: Tensor, mean: float = 0, std: float = 1) -> Tensor:
    tensor.value = generator.normal(mean, std, tensor.shape)
    return tensor


def calculate_gain(nonlinearity: str, slope: float = 0.01) -> float:
    """How much larger weights must be to make up for an activation's shrinking of the signal."""
    gains = {"linear": 1, "sigmoid": 1, "tanh": 5 / 3, "relu": math.sqrt(2)}
    gains["leaky_relu"] = math.sqrt(2 / (1 + slope**2))
    if nonlinearity not in gains:
        raise ValueError(f"nonlinearity is one of {list(gains)}, not {nonlinearity!r}")
    return gains[nonlinearity]


def _fans(tensor: Tensor) -> dict[str, int]:
    if tensor.ndim < 2:
        raise ShapeError(f"fan-in and fan-out need a weight matrix, not {tensor.describe()}")
    outputs, inputs, *window = tensor.shape
    return {"fan_in": inputs * math.prod(window), "fan_out": outputs * math.prod(window)}


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in (fans := _fans(tensor)):
        raise ValueError(f'mode is "fan_in" or "fan_out", not {mode!r}')
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def _uniform_with_std(tensor: Tensor, std: float) -> Tensor:
    return uniform(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_normal(tensor: Tensor, gain: float = 1) -> Tensor:
    """Variance 2/(fan_in + fan_out), which keeps a tanh network's signal steady both ways."""
    return normal(tensor, 0, _xavier_std(tensor, gain))


def xavier_uniform(tensor: Tensor, gain: float = 1) -> Tensor:
    return _uniform_with_std(tensor, _xavier_std(tensor, gain))


def kaiming_normal(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Variance 2/fan_in, which makes up for ReLU zeroing half of the signal."""
    return normal(tensor, 0, _kaiming_std(tensor, a, mode, nonlinearity))


def kaiming_uniform(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity))


constant_, zeros_, ones_, uniform_, normal_ = constant, zeros, ones, uniform, normal
xavier_normal_, xavier_uniform_ = xavier_normal, xavier_uniform
kaiming_normal_, kaiming_uniform_ = kaiming_normal, kaiming_uniform
