"""A trainable sparse layer, and pruning."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autograd_lab.core import leaves
from autograd_lab.core.arrays import Array, as_array
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError
from autograd_lab.nn.layers import Linear
from autograd_lab.nn.module import Module, like
from autograd_lab.ops import sparse
from autograd_lab.ops.sparsity import split_weight


class SparseLinear(Module):
    """A linear layer that stores and trains only the non-zeros of `weight`, as `.values`.

    The weight is (out, in): a SciPy sparse array, or a dense one with zeros.

    >>> nn.SparseLinear([[0.0, 2.0], [3.0, 0.0]]).values.tolist()
    [2.0, 3.0]
    """

    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        output_min: float = -math.inf,
        output_max: float = math.inf,
    ) -> None:
        self.pattern, values = split_weight(
            weight.detach() if isinstance(weight, Tensor) else weight
        )
        if values.dtype.kind != "f" or isinstance(weight, (list, tuple)):
            values = values.astype(np.float32)
        if isinstance(bias, (list, tuple)):
            bias = as_array(bias).astype(values.dtype)
        self.values = leaves.parameter(values)
        self.bias = None if bias is None else leaves.parameter(as_tensor(bias).value)
        self.positions = self.pattern.variable
        self.output_min, self.output_max = output_min, output_max
        self(leaves.input("x", (None, self.pattern.shape[1]), values.dtype))  # runs every check now

    def forward(self, x: Any) -> Tensor:
        x = as_tensor(x)
        if (x.dtype.name, self.values.dtype.name) not in sparse.DTYPES:
            x = like(x, self.values)
        op = sparse.SparseLinear(self.pattern, self.output_min, self.output_max)
        return op(x, self.values, self.bias)

    def to_dense(self) -> Array:
        """The whole (out, in) weight, zeros included."""
        return sparse.Densify(self.pattern)(self.values).value

    def settings(self) -> str:
        return repr(self.pattern)


def prune(linear: Linear, sparsity: float) -> SparseLinear:
    """A copy of a layer without the share `sparsity` of its weights that are smallest in size.

    >>> nn.prune(nn.Linear(10, 10), 0.9)
    SparseLinear(10x10, 90% zeros)
    """
    if not isinstance(linear, Linear):
        raise GraphError(f"prune takes an nn.Linear, not {type(linear).__name__}")
    if not 0 <= sparsity <= 1:
        raise ValueError(f"sparsity is the share of zeros, from 0 to 1, not {sparsity}")
    weight = linear.weight.value.copy()
    smallest = np.argsort(np.abs(weight), axis=None, kind="stable")
    weight.flat[smallest[: round(sparsity * weight.size)]] = 0
    return SparseLinear(weight, linear.bias)
