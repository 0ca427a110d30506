"""Attention: each query takes a mean of the values, weighted by how well it matches their keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import DType
from autograd_lab.core.dims import broadcast, may_equal, same_shape
from autograd_lab.core.op import Composite, public
from autograd_lab.core.promotion import as_tensor, cast
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.ops.dropping import dropout
from autograd_lab.ops.filling import diagonal_numbers
from autograd_lab.ops.probabilities import Softmax
from autograd_lab.ops.selection import mask, where


def as_bias(allowed: Tensor, dtype: DType) -> Tensor:
    """A mask as numbers to add to the scores: 0 where it is true, and -∞ elsewhere."""
    if allowed.dtype.kind == "f":
        return cast(allowed, dtype)
    if allowed.dtype.kind != "b":
        raise ShapeError(
            f"a mask holds booleans, or floats to add to the scores, not {allowed.dtype}. "
            "For zeros and ones, write `mask == 1`."
        )
    return where(allowed, as_tensor(0, dtype), -np.inf)


def attention_weights(
    query: Tensor, key: Tensor, allowed: Tensor | None, is_causal: bool, scale: Any = None
) -> Tensor:
    """softmax(q kᵀ · scale + mask). A query that may see no key gets a row of zeros."""
    if query.ndim < 2 or key.ndim < 2 or not may_equal(query.shape[-1], key.shape[-1]):
        raise ShapeError("queries and keys have shape (..., length, features), with equal features")
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    future = as_bias(diagonal_numbers(*scores.shape[-2:]) <= 0, scores.dtype) if is_causal else None
    if allowed is None:
        return Softmax()(scores if future is None else scores + future)
    if not same_shape(broadcast(allowed.shape, scores.shape), scores.shape):
        raise ShapeError(f"the mask must broadcast to the scores' shape, {scores.shape}")
    bias = as_bias(allowed if allowed.ndim else allowed[None], scores.dtype)
    bias = bias if future is None else bias + future
    sees_any = (bias != -np.inf).any(-1, keepdims=True)
    return mask(Softmax()(scores + mask(bias, sees_any)), sees_any)


@dataclass(eq=False, repr=False)
class Attention(Composite, built_in=True):
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: Any = None
    name = "scaled_dot_product_attention"
    latex = r"\operatorname{softmax}\left(\frac{#1 \, {#2}^\top}{\sqrt{d}} + #4\right) #3"
    operands, uncast = ("query", "key", "value", "mask"), (3,)
    samples = [
        Sample((2, 4), (2, 4), (2, 2), (2, 2)),
        Sample((2, 2, 3), (2, 3, 3), (2, 3, 2), None, is_causal=True),
        Sample((2, 2, 2), (3, 2), (3, 1), [[True, False, True], [False] * 3], scale=0.3),
    ]

    def expand(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        weights = attention_weights(query, key, mask, self.is_causal, self.scale)
        if value.ndim < 2 or not may_equal(value.shape[-2], key.shape[-2]):
            raise ShapeError(f"there must be a row of values for each of the {key.shape[-2]} keys")
        return (dropout(weights, self.dropout_p, True) if self.dropout_p else weights) @ value


@public(Attention)
def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Any = None,
) -> Tensor:
    """softmax(Q Kᵀ / √d) V, for operands of shape (..., length, features).

    A mask of booleans is true where a query may look. One of floats is added to the scores.
    `is_causal` hides the later keys. A query that may look nowhere gives zeros. As in PyTorch,
    `dropout_p` acts in any mode, so pass 0 when the module is not training.

    >>> al.scaled_dot_product_attention([[0.0], [0.0]], [[1.0], [2.0]], [[2.0], [4.0]]).tolist()
    [[3.0], [3.0]]
    """
    return Attention(dropout_p, is_causal, scale)(query, key, value, attn_mask)
