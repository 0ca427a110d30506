"""Attention layers. As in PyTorch's layers, a mask of booleans is true where it hides a key."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab import ops
from autograd_lab.core import leaves
from autograd_lab.core.dims import same_shape
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.nn import init
from autograd_lab.nn.layers import Dropout, Linear
from autograd_lab.nn.module import Module, check_sizes, like
from autograd_lab.nn.normalization import LayerNorm
from autograd_lab.ops.attention import as_bias, attention_weights


def _projection(rows: int, columns: int) -> Tensor:
    return init.xavier_uniform(leaves.parameter(np.zeros((rows, columns), np.float32)))


class MultiheadAttention(Module):
    """Several heads of `al.scaled_dot_product_attention`, each on its own share of the features.

    >>> x = np.ones((7, 2, 8))  # time, batch, features
    >>> output, weights = nn.MultiheadAttention(8, num_heads=4)(x, x, x, is_causal=True)
    >>> output.shape, weights[0, 1, :3].tolist()
    ((7, 2, 8), [0.5, 0.5, 0.0])
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
    ) -> None:
        kdim, vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        check_sizes(embed_dim=embed_dim, num_heads=num_heads, kdim=kdim, vdim=vdim)
        if embed_dim % num_heads:
            raise ShapeError(f"{embed_dim} features do not divide among {num_heads} heads")
        self.embed_dim, self.num_heads, self.batch_first = embed_dim, num_heads, batch_first
        self.dropout = Dropout(dropout).p
        is_joined = kdim == vdim == embed_dim
        self.in_proj_weight = _projection(3 * embed_dim, embed_dim) if is_joined else None
        if not is_joined:
            self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
                _projection(embed_dim, width) for width in (embed_dim, kdim, vdim)
            )
        self.in_proj_bias = leaves.parameter(np.zeros(3 * embed_dim, np.float32)) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias)
        if self.out_proj.bias is not None:
            init.zeros(self.out_proj.bias)

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and the weights that each query gave to the keys.

        `key_padding_mask` has shape (batch, keys), and `attn_mask` has (queries, keys).
        """
        q, k, v = map(self.heads, self.projections(query, key, value))
        if not (same_shape(q.shape[:-2], k.shape[:-2]) and same_shape(k.shape, v.shape)):
            raise ShapeError(
                "query, key and value need one batch size, and key and value one length. "
                f"Is batch_first={self.batch_first} what you meant?"
            )
        weights = attention_weights(
            q, k, self.bias_from(key_padding_mask, attn_mask, q, k), is_causal
        )
        weights = ops.dropout(weights, self.dropout) if self.dropout else weights
        mixed = (weights @ v).swapaxes(-2, -3)
        mixed = mixed.swapaxes(0, 1) if mixed.ndim == 4 and not self.batch_first else mixed
        output = self.out_proj(mixed.reshape(*mixed.shape[:-2], self.embed_dim))
        if not need_weights:
            return output, None
        return output, weights.mean(-3) if average_attn_weights else weights

    def projections(self, query: Any, key: Any, value: Any) -> list[Tensor]:
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if weight is None:
            weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        elif query is key is value:
            return ops.split(ops.linear(like(query, weight), weight, bias), 3, -1)
        else:
            weights = ops.split(weight, 3)
        biases: list[Any] = [None] * 3 if bias is None else ops.split(bias, 3)
        return [
            ops.linear(like(x, w), w, b) for x, w, b in zip((query, key, value), weights, biases)
        ]

    def heads(self, x: Tensor) -> Tensor:
        """x in the shape (batch, heads, time, features of one head)."""
        if x.ndim not in (2, 3):
            order = "batch, time" if self.batch_first else "time, batch"
            raise ShapeError(f"attention takes ({order}, features), and not {x.ndim} axes")
        x = x.reshape(*x.shape[:-1], self.num_heads, self.embed_dim // self.num_heads)
        is_time_first = x.ndim == 4 and not self.batch_first
        return x.transpose(1, 2, 0, 3) if is_time_first else x.swapaxes(-2, -3)

    def bias_from(self, padding: Any, pairs: Any, q: Tensor, k: Tensor) -> Tensor | None:
        """Both masks as one tensor to add to the scores."""
        (*batch, heads, queries, _), keys, parts = q.shape, k.shape[-2], []
        if padding is not None:
            parts.append(_bias("key_padding_mask", padding, (*batch, keys), q)[..., None, None, :])
        if pairs is not None and np.ndim(pairs) == 3:
            bias = _bias("attn_mask", pairs, (heads * (*batch, 1)[0], queries, keys), q)
            parts.append(bias.reshape(*batch, heads, queries, keys))
        elif pairs is not None:
            parts.append(_bias("attn_mask", pairs, (queries, keys), q))
        return sum(parts[1:], parts[0]) if parts else None


def _bias(name: str, mask: Any, shape: tuple[Any, ...], q: Tensor) -> Tensor:
    hidden = as_tensor(mask)
    if not same_shape(hidden.shape, shape):
        raise ShapeError(f"for these inputs, {name} needs shape {shape}, not {hidden.shape}")
    return as_bias(~hidden if hidden.dtype.kind == "b" else hidden, q.dtype)


class TransformerEncoderLayer(Module):
    """Self-attention and then a two-layer network, each added to its input and normalised.

    >>> layer = nn.TransformerEncoderLayer(8, nhead=2, dim_feedforward=32, batch_first=True)
    >>> layer(np.ones((2, 7, 8)), is_causal=True).shape
    (2, 7, 8)
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        if not callable(activation) and activation not in ("relu", "gelu"):
            raise ValueError(f'activation is "relu", "gelu" or a function, not {activation!r}')
        self.self_attn = MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first)
        self.linear1 = Linear(d_model, dim_feedforward, bias)
        self.linear2 = Linear(dim_feedforward, d_model, bias)
        self.norm1, self.norm2 = (LayerNorm(d_model, layer_norm_eps, bias=bias) for _ in range(2))
        self.dropout, self.dropout1, self.dropout2 = (Dropout(dropout) for _ in range(3))
        self.activation = activation if callable(activation) else getattr(ops, activation)
        self.norm_first = norm_first

    def forward(
        self,
        src: Any,
        src_mask: Any = None,
        src_key_padding_mask: Any = None,
        is_causal: bool = False,
    ) -> Tensor:
        def attend(x: Tensor) -> Any:
            masks = {"key_padding_mask": src_key_padding_mask, "attn_mask": src_mask}
            mixed, _ = self.self_attn(x, x, x, need_weights=False, is_causal=is_causal, **masks)
            return self.dropout1(mixed)

        def feed_forward(x: Tensor) -> Any:
            return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))

        x = like(src, self.linear1.weight)
        for block, norm in (attend, self.norm1), (feed_forward, self.norm2):
            x = x + block(norm(x)) if self.norm_first else norm(x + block(x))
        return x
