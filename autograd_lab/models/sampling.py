"""Writes text with a GPT, one token at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab import ops
from autograd_lab.core.arrays import Array, as_array
from autograd_lab.core.context import no_grad
from autograd_lab.core.randomness import generator
from autograd_lab.core.tensor import Tensor
from autograd_lab.datasets.arguments import whole_number
from autograd_lab.errors import NumericalError, ShapeError
from autograd_lab.models.cache import KeyValueCache, PaddedCache
from autograd_lab.nn.module import evaluating
from autograd_lab.ops.creation import checked_labels
from autograd_lab.runtime.traced import compile

if TYPE_CHECKING:
    from autograd_lab.models.gpt import GPT

MOST_TOKENS = 1_000_000
LEAST_ROOM = 384  # of the cache. Below this, compiling again costs more than the padding does.


def generate(model: GPT, tokens: Any, count: int, temperature: float, top_k: int | None) -> Array:
    written = _checked_prompt(tokens, model.vocabulary).tolist()
    count = whole_number("count", count, 0, MOST_TOKENS)
    if not 0 <= temperature < math.inf:
        raise ValueError(f"temperature is a number from 0 up, not {temperature!r}")
    top_k = model.vocabulary if top_k is None else whole_number("top_k", top_k, 1, 2**31)
    with no_grad(), evaluating(model):
        for logits in itertools.islice(_next_logits(model, written, len(written) + count), count):
            written.append(next_token(logits, temperature, top_k))
    return np.array(written, np.int64)


def _next_logits(model: GPT, written: list[int], total: int) -> Iterator[Array]:
    """The logits for the token after those `written`. The caller adds one before it asks again."""
    if model.has_standard_forward() and len(written) <= model.context:
        yield from _through_cache(model, written, min(total, model.context))
    # From here on every token moves to another position at each step, so a cache is of no use.
    window = compile(lambda tokens: model(tokens[None])[0, -1])
    while True:
        yield window.predict(np.array(written[-model.context :]))


def _through_cache(model: GPT, written: list[int], most: int) -> Iterator[Array]:
    def one_token(token: Tensor, past: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        cache = PaddedCache(past, length)
        return model(token, cache)[0], _stacked(cache)

    yield model.unembed(model.stream(written, cache := KeyValueCache())[-1]).value
    past, room = _stacked(cache).value, 0
    while (length := len(written) - 1) < most:
        if length >= room:
            room, step = min(max(2 * length, LEAST_ROOM), most), compile(one_token)
            past = np.pad(past, [(0, 0)] * 3 + [(0, room - length), (0, 0)])
        logits, new = step.predict(np.array(written[-1:]), past, np.array(length))
        past[..., length : length + 1, :] = new
        yield logits


def _stacked(cache: KeyValueCache) -> Tensor:
    return ops.stack([ops.stack(pair) for pair in cache.layers.values()])


def next_token(logits: Array, temperature: float, top_k: int) -> int:
    if not np.isfinite(logits[best := int(logits.argmax())]):
        raise NumericalError("the model's logits are not finite, so no token can be drawn")
    if temperature == 0:
        return best
    allowed = np.argpartition(-logits, top_k)[:top_k] if top_k < len(logits) else slice(None)
    chances = probabilities(logits[allowed], temperature)
    return int(generator.choice(np.arange(len(logits))[allowed], p=chances))


def probabilities(logits: Array, temperature: float) -> Array:
    """softmax(logits / temperature), in float64."""
    with np.errstate(over="ignore"):
        powers: Array = np.exp((logits - logits.max()).astype(float) / temperature)
    return powers / float(powers.sum())


def refuse_text(tokens: Any) -> Any:
    if isinstance(tokens, str):
        raise TypeError("a GPT takes tokens and not text: pass it tokenizer.encode(text)")
    return tokens


def _checked_prompt(tokens: Any, vocabulary: int) -> Array:
    row = tokens.value if isinstance(tokens, Tensor) else as_array(refuse_text(tokens))
    if row.ndim != 1 or not row.size:
        raise ShapeError(f"generate starts from one row of at least one token, not {row.shape}")
    if row.dtype.kind not in "iu":
        raise ShapeError(f"tokens are whole numbers, not {row.dtype}")
    return checked_labels(row, vocabulary, "token")
