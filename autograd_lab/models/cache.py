"""What a GPT remembers of earlier tokens, so that a new one costs only its own work."""

from __future__ import annotations

from typing import Any

import numpy as np

from autograd_lab import ops
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.tensor import Tensor


class KeyValueCache:
    """Each attention layer's keys and values for the tokens so far. Later ones cannot change them.

    >>> model, cache = al.models.GPT(50, 8, 16, 2, 4), al.models.KeyValueCache()
    >>> _ = model([3, 1], cache)
    >>> np.allclose(model([4], cache).value, model([3, 1, 4]).value[2:], atol=1e-6)
    True
    """

    def __init__(self) -> None:
        self.length: Any = 0  # the model moves it on once every layer has had its turn
        self.layers: dict[object, list[Tensor]] = {}

    def extend(self, layer: object, *new: Tensor) -> list[Tensor]:
        """All of a layer's keys and values, with the new ones at the end."""
        if self.length and layer not in self.layers:
            raise ValueError("this cache was filled by another model: make a new KeyValueCache()")
        earlier = self.layers[layer] if self.length else [x[..., :0, :] for x in new]
        pairs = zip(earlier, new)
        self.layers[layer] = [ops.concatenate([a[..., : self.length, :], b], -2) for a, b in pairs]
        return self.layers[layer]

    def visible(self, queries: int) -> Tensor | None:
        """Which keys each new query may see. A single one sees them all."""
        if queries == 1:
            return None
        return as_tensor(np.tri(queries, self.length + queries, self.length, dtype=bool))


class PaddedCache(KeyValueCache):
    """For one new token. Its shapes stay the same as it fills, so one compiled step serves.

    `past` is (layers, 2, heads, room, features), and only the first `length` places are in use.
    """

    def __init__(self, past: Tensor, length: Tensor) -> None:
        self.past, self.length, self.layers = past, length, {}

    def extend(self, layer: object, *new: Tensor) -> list[Tensor]:
        earlier, self.layers[layer] = self.past[len(self.layers)], list(new)
        return [ops.concatenate([earlier[i], x], -2) for i, x in enumerate(new)]

    def visible(self, queries: int) -> Tensor:
        places = ops.arange(self.past.shape[-2] + 1)
        return ops.logical_or(places < self.length, places == self.past.shape[-2])
