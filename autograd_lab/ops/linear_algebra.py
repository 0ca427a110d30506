"""Matrix products, and the layers that are made of them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array, DType
from autograd_lab.core.dims import Shape, broadcast, may_equal, normalize_axis
from autograd_lab.core.op import Composite, Gradients, Op, public
from autograd_lab.core.registry import FUNCTIONS
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.ops.creation import checked_labels, one_hot
from autograd_lab.ops.indexing import ARRAY, scatter
from autograd_lab.ops.shapes import expand_dims, squeeze, swapaxes


class MatMul(Op, built_in=True):
    name, latex = "matmul", r"#1 \, #2"
    operands, least_kind = ("a", "b"), "i"
    kernel = np.matmul
    samples = [
        Sample((2, 3), (3, 4)),
        Sample((2, 3), (3,)),
        Sample((3,), (2, 3, 2)),
        Sample((3,), (3,)),
        Sample((2, 2, 3), (3, 2)),
        Sample((2, 1, 2, 3), (3, 3, 2)),
        Sample((0, 3), (3, 2)),
    ]

    def infer_shape(self, a: Tensor, b: Tensor) -> Shape:
        left, right = a.shape, b.shape
        if not left or not right:
            raise ShapeError("a scalar is not a matrix. Use * to scale.")
        if not may_equal(left[-1], rows := right[-2:][0]):
            flipped = len(right) > 1 and left[-1] == right[-1]
            raise ShapeError(
                f"the left has {left[-1]} columns, but the right has {rows} rows. They must be "
                f"equal.{' Did you mean to transpose the right?' if flipped else ''}"
            )
        if len(right) <= 2:
            return left[:-1] + right[1:]
        return broadcast(left[:-2], right[:-2]) + left[-2:-1] + right[-1:]

    def backward(self, grad: Tensor, output: Tensor, a: Tensor, b: Tensor) -> Gradients:
        # A vector counts as one column on the right, and as one row on the left.
        left, right = a, b
        if b.ndim == 1:
            right, grad = expand_dims(b, -1), expand_dims(grad, -1)
        if a.ndim == 1:
            left, grad = expand_dims(a, 0), expand_dims(grad, -2)

        def for_a() -> Tensor:
            return grad @ _flipped(right)

        def for_b() -> Tensor:
            # One matrix that served a whole stack: a single product sums over the stack.
            term = as_rows(left).T @ as_rows(grad) if right.ndim == 2 else _flipped(left) @ grad
            return squeeze(term, -1) if b.ndim == 1 else term

        return for_a, for_b

    def flops(self, output: Tensor, a: Tensor, b: Tensor) -> int:
        return int(2 * output.size * a.shape[-1])


def _flipped(x: Tensor) -> Tensor:
    return x.T if x.ndim == 2 else swapaxes(x, -1, -2)


def as_rows(x: Tensor) -> Tensor:
    """x as a matrix, with all axes but the last folded into its rows."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


@dataclass(eq=False, repr=False)
class AddBias(Op, built_in=True):
    axis: int = -1
    name, latex = "add_bias", "#1 + #2"
    operands, in_place = ("x", "bias"), True
    samples = [Sample((2, 3), (3,)), Sample((3, 2), (3,), axis=0), Sample((2, 3, 2), (3,), axis=1)]
    samples += [Sample((3, 2), (3, 1), axis=0)]

    def infer_shape(self, x: Tensor, bias: Tensor) -> Shape:
        size = x.shape[normalize_axis(self.axis, x.ndim)]
        if bias.shape != (size,) and bias.shape != self.aligned(x.shape):
            raise ShapeError(f"the bias needs shape ({size},): one number along axis {self.axis}")
        return x.shape

    def aligned(self, shape: Shape) -> Shape:
        """The shape in which the bias broadcasts along the right axis."""
        before = self.axis % len(shape)
        return (1,) * before + (shape[before],) + (1,) * (len(shape) - before - 1)

    def kernel(self, x: Array, bias: Array, out: Array) -> None:
        np.add(x, bias if self.axis == -1 else bias.reshape(self.aligned(x.shape)), out=out)

    def backward(self, grad: Tensor, output: Tensor, x: Tensor, bias: Tensor) -> Gradients:
        along = self.axis % x.ndim
        others = (*range(along), *range(along + 1, x.ndim))
        return grad, lambda: grad.sum(others, keepdims=bias.ndim > 1)


class Linear(Composite, built_in=True):
    name, latex = "linear", r"#1 \, {#2}^\top + #3"
    operands = ("x", "weight", "bias")
    samples = [Sample((2, 3), (4, 3), (4,)), Sample((2, 2, 3), (2, 3), None)]
    samples += [Sample((3,), (2, 3), (2,))]

    def expand(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if weight.ndim != 2:
            raise ShapeError("the weight is a matrix of shape (out_features, in_features)")
        if not x.ndim or not may_equal(x.shape[-1], weight.shape[1]):
            raise ShapeError(
                f"the weight takes {weight.shape[1]} features, but the input's last axis has "
                f"{x.shape[-1] if x.ndim else 'none'}. Samples are rows, and each layer's "
                "in_features must equal the width of what comes before it."
            )
        product = x @ weight.T
        return product if bias is None else add_bias(product, bias)


class Embedding(Op, built_in=True):
    name, latex = "embedding", "{#2}[#1]"
    operands, uncast = ("tokens", "weight"), (0,)
    samples = [Sample([[0, 2], [2, 2]], (3, 2)), Sample([1, 1], (200, 1))]
    SMALL_TABLE = 128  # rows. Up to here, a product with one-hot rows is quicker than a scatter.

    def infer_shape(self, tokens: Tensor, weight: Tensor) -> Shape:
        if weight.ndim != 2 or tokens.dtype.kind not in "iu":
            raise ShapeError(
                f"it takes integer tokens (here {tokens.dtype}), then a matrix with a row for each "
                "token. Declare a placeholder for tokens with dtype=int."
            )
        return tokens.shape + weight.shape[1:]

    def infer_dtype(self, tokens: Tensor, weight: Tensor) -> DType:
        return weight.dtype

    def kernel(self, tokens: Array, weight: Array, out: Array) -> None:
        weight.take(checked_labels(tokens, len(weight), "token"), 0, out, "clip")

    def backward(self, grad: Tensor, output: Tensor, tokens: Tensor, weight: Tensor) -> Gradients:
        rows = weight.shape[0]
        if isinstance(rows, int) and rows <= self.SMALL_TABLE:
            return None, as_rows(one_hot(tokens, rows, grad.dtype)).T @ as_rows(grad)
        return None, scatter(ARRAY, weight.shape, grad, tokens)

    def flops(self, output: Tensor, tokens: Tensor, weight: Tensor) -> int:
        return 0


@public(MatMul)
def matmul(a: Any, b: Any) -> Tensor:
    """The matrix product Y = AB, with gradients Ȳ Bᵀ for A and Aᵀ Ȳ for B. Stacks broadcast.

    Either factor may be a constant SciPy sparse matrix, such as a graph's adjacency matrix.

    >>> al.matmul([[1.0, 2.0], [3.0, 4.0]], [5.0, 6.0]).value
    array([17., 39.])
    """
    if hasattr(a, "tocoo") or hasattr(b, "tocoo"):
        return FUNCTIONS["sparse_product"](a, b)
    return MatMul()(a, b)


@public(AddBias)
def add_bias(x: Any, bias: Any, axis: int = -1) -> Tensor:
    """Add one number per feature to every sample. The bias's gradient sums over the samples.

    >>> al.add_bias([[1.0, 2.0], [3.0, 4.0]], [10.0, 20.0]).tolist()
    [[11.0, 22.0], [13.0, 24.0]]
    """
    return AddBias(axis)(x, bias)


@public(Linear)
def linear(x: Any, weight: Any, bias: Any = None) -> Tensor:
    """x Wᵀ + b, with the weight laid out as (out_features, in_features).

    >>> al.linear([[1.0, 2.0]], [[3.0, 4.0]], [0.5]).tolist()
    [[11.5]]
    """
    return Linear()(x, weight, bias)


@public(Embedding)
def embedding(tokens: Any, weight: Any) -> Tensor:
    """Look up a row of `weight` for each token. A row's gradient sums over its uses.

    >>> al.embedding([1, 1, 0], [[0.0, 0.5], [1.0, 1.5]]).tolist()
    [[1.0, 1.5], [1.0, 1.5], [0.0, 0.5]]
    """
    return Embedding()(tokens, weight)
