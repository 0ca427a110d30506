"""The everyday layers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, overload

import numpy as np

from autograd_lab import ops
from autograd_lab.core import leaves
from autograd_lab.core.dims import is_same_size, normalize_axis
from autograd_lab.core.leaves import Variable
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.randomness import generator
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.nn.module import Module, check_sizes, like
from autograd_lab.ops import dropping


def starting_weights(
    shape: tuple[int, ...], bias: bool, outputs: int | None = None
) -> tuple[Variable, Variable | None]:
    """A weight and its bias, drawn as PyTorch does: uniformly within ±1/√fan_in."""
    bound = 1 / math.sqrt(math.prod(shape[1:]))

    def draw(shape: tuple[int, ...]) -> Variable:
        return leaves.parameter(generator.uniform(-bound, bound, shape).astype(np.float32))

    return draw(shape), draw((outputs or shape[0],)) if bias else None


class Linear(Module):
    """x Wᵀ + b.

    >>> nn.Linear(3, 2).weight.shape
    (2, 3)
    """

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        check_sizes(in_features=in_features, out_features=out_features)
        self.in_features, self.out_features = in_features, out_features
        self.weight, self.bias = starting_weights((out_features, in_features), bias)

    def forward(self, x: Any) -> Tensor:
        return ops.linear(like(x, self.weight), self.weight, self.bias)


class Embedding(Module):
    """A learnt vector for each token. That of `padding_idx` starts as zeros, and is not trained.

    >>> nn.Embedding(27, 8)([[0, 5, 5]]).shape
    (1, 3, 8)
    """

    padding_idx: int | None = None

    def __init__(
        self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None
    ) -> None:
        check_sizes(num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        rows = generator.standard_normal((num_embeddings, embedding_dim), np.float32)
        if padding_idx is not None:
            if not -num_embeddings <= padding_idx < num_embeddings:
                raise ShapeError(f"padding_idx={padding_idx} is not one of {num_embeddings} tokens")
            self.padding_idx, rows[padding_idx] = padding_idx % num_embeddings, 0
        self.weight = leaves.parameter(rows)

    def forward(self, tokens: Any) -> Tensor:
        vectors = ops.embedding(tokens, self.weight)
        if self.padding_idx is None:
            return vectors
        is_padding = ops.equal(tokens, self.padding_idx)[..., None]
        return ops.where(is_padding, ops.stop_gradient(vectors), vectors)


class Dropout(Module):
    """Zeroes a share p of its input in training, and does nothing in evaluation.

    >>> nn.Dropout(0.5).eval()([1.0, 2.0]).tolist()
    [1.0, 2.0]
    """

    def __init__(self, p: float = 0.5) -> None:
        self.p = dropping.Dropout(p).p  # the op checks it

    def forward(self, x: Any) -> Tensor:
        return ops.dropout(x, self.p)


class Flatten(Module):
    """Joins a run of axes into one: by default, all but the batch.

    >>> nn.Flatten()(np.zeros((5, 2, 3))).shape
    (5, 6)
    """

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Any) -> Tensor:
        x = as_tensor(x)
        start, end = normalize_axis(self.start_dim, x.ndim), normalize_axis(self.end_dim, x.ndim)
        # -1 lets the shape follow when a graph is edited upstream.
        joined = math.prod(x.shape[start : end + 1])
        return ops.reshape(
            x, (*x.shape[:start], joined if is_same_size(x.size, 0) else -1, *x.shape[end + 1 :])
        )


class Sequential(Module):
    """Layers applied one after another. It can be indexed, sliced and assigned to.

    >>> model = nn.Sequential(nn.Linear(4, 3), nn.ReLU(), nn.Linear(3, 2))
    >>> model[:2]
    Sequential()
      0: Linear(in_features=4, out_features=3)
      1: ReLU()
    """

    def __init__(self, *layers: Any) -> None:
        self.layers = [_checked(layer) for layer in layers]

    def parts(self) -> Iterator[tuple[str, Any]]:
        yield from ((str(position), layer) for position, layer in enumerate(self.layers))
        yield from ((name, part) for name, part in super().parts() if name != "layers")

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Sequential: ...
    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __setitem__(self, index: int, layer: Any) -> None:
        layers = list(self.layers)
        layers[index] = _checked(layer)
        self.layers = layers

    def append(self, layer: Any) -> Sequential:
        self.layers = [*self.layers, _checked(layer)]
        return self

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)


def _checked(layer: Any) -> Any:
    if isinstance(layer, type):
        raise TypeError(f"{layer.__name__} is a class: write {layer.__name__}() to make a layer")
    if not callable(layer):
        raise TypeError(
            f"a layer is a module or a function, not {type(layer).__name__}. "
            "For a list, write Sequential(*layers)."
        )
    return layer
