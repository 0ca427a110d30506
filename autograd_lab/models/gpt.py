"""GPT-2's architecture: a stack of blocks that each read from a stream of vectors and add to it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab import nn, ops
from autograd_lab.core.arrays import Array
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.randomness import generator
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.models import gpt2_files, hub, sampling
from autograd_lab.models.cache import KeyValueCache
from autograd_lab.nn.module import check_sizes
from autograd_lab.ops.attention import attention_weights

Hook = Callable[..., Tensor]


def unchanged(name: str, x: Tensor, layer: int = 0) -> Tensor:
    return x


def in_layer(hook: Hook, layer: int) -> Hook:
    return lambda name, x: hook(name, x, layer)


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)  # queries, keys and values in one product
        self.dropout = nn.Dropout(dropout)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, cache: KeyValueCache | None = None, hook: Hook = unchanged) -> Any:
        *batch, length, width = x.shape
        parts = self.qkv(x).reshape(*batch, length, 3 * self.heads, width // self.heads)
        q, k, v = ops.split(parts.swapaxes(-2, -3), 3, -3)  # (batch, heads, length, features)
        if cache is None:
            weights = attention_weights(q, k, None, is_causal=True)
        else:
            k, v = cache.extend(self, k, v)
            weights = attention_weights(q, k, cache.visible(length), is_causal=False)
        heads = hook("heads", self.dropout(hook("attention", weights)) @ v)
        return self.out(heads.swapaxes(-2, -3).reshape(*batch, length, width))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        self.norm1 = nn.LayerNorm(width)
        self.attention = SelfAttention(width, heads, dropout)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, cache: KeyValueCache | None = None, hook: Hook = unchanged) -> Any:
        x = x + self.dropout(self.attention(self.norm1(x), cache, hook))
        return x + self.dropout(self.mlp(self.norm2(x)))


class GPT(nn.Module):
    """Scores every possible next token, at each place of at most `context` tokens.

    `hook(name, x, layer)` sees the "attention" weights, the outputs of the "heads", and the
    "stream" that enters each block and leaves the last. What it returns takes the place of x.

    >>> model = al.models.GPT(vocabulary=50, context=8, width=16, layers=2, heads=4)
    >>> model([[3, 1, 4]]).shape, model.generate([3, 1, 4], count=10).shape
    ((1, 3, 50), (13,))
    """

    tokenizer: Any = None

    def __init__(
        self,
        vocabulary: int,
        context: int,
        width: int,
        layers: int,
        heads: int,
        dropout: float = 0.0,
    ) -> None:
        check_sizes(vocabulary=vocabulary, context=context, width=width, layers=layers, heads=heads)
        if width % heads:
            raise ShapeError(f"a width of {width} does not divide among {heads} heads")
        self.vocabulary, self.context, self.width = vocabulary, context, width
        self.layers, self.heads = layers, heads
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(context, width)
        self.dropout = nn.Dropout(dropout)
        self.blocks = [Block(width, heads, dropout) for _ in range(layers)]
        self.norm = nn.LayerNorm(width)

        for name, parameter in self.named_parameters():
            if parameter.ndim == 2:
                adds_to_stream = name.endswith(("out.weight", "mlp.2.weight"))  # 2·layers do
                weight = generator.standard_normal(parameter.value.shape, np.float32)
                weight *= 0.02 / (2 * layers) ** 0.5 if adds_to_stream else 0.02
                parameter.replace(weight)
            elif name.endswith("bias"):
                nn.init.zeros(parameter)

    def forward(
        self, tokens: Any, cache: KeyValueCache | None = None, hook: Hook = unchanged
    ) -> Tensor:
        return self.unembed(self.stream(tokens, cache, hook))

    def stream(
        self, tokens: Any, cache: KeyValueCache | None = None, hook: Hook = unchanged
    ) -> Tensor:
        """The vector that leaves the last block, for each token."""
        tokens = as_tensor(sampling.refuse_text(tokens))
        if not tokens.ndim:
            raise ShapeError("a GPT takes tokens of shape (batch, length), not a single number")
        start = cache.length if cache else 0
        stop = start + tokens.shape[-1]
        if isinstance(stop, int) and stop > self.context:
            raise ShapeError(f"{stop} tokens are more than this GPT's context of {self.context}")
        x = self.dropout(self.tokens(tokens) + self.positions(start + ops.arange(tokens.shape[-1])))
        for layer, block in enumerate(self.blocks):
            x = block(hook("stream", x, layer), cache, in_layer(hook, layer))
        if cache:
            cache.length = stop
        return hook("stream", x, len(self.blocks))

    def unembed(self, x: Any) -> Tensor:
        """The logits for vectors of the stream: how well each matches each token's embedding."""
        return ops.linear(self.norm(x), self.tokens.weight)

    def has_standard_forward(self) -> bool:
        """False for a subclass with a `forward` of its own, which may know no cache or hook."""
        return getattr(self.forward, "__func__", None) is GPT.forward

    def generate(
        self, tokens: Any, count: int, temperature: float = 1.0, top_k: int | None = None
    ) -> Array:
        """A row of tokens with `count` more, in evaluation mode. Temperature 0 takes the likeliest.

        Each is drawn from the `top_k` likeliest, and sees the last `context` tokens before it.
        """
        return sampling.generate(self, tokens, count, temperature, top_k)

    @classmethod
    def pretrained(cls, name_or_folder: Any) -> GPT:
        """GPT-2 with its `.tokenizer`, as from "distilbert/distilgpt2". It downloads once."""
        files = hub.Files(name_or_folder)
        sizes, tokenizer = gpt2_files.sizes(files), gpt2_files.Tokenizer(files)
        weights = files.weights()
        model = cls(**sizes)
        gpt2_files.load(model, weights)
        model.tokenizer = tokenizer
        return model.eval()
