"""ONNX's ops that pick elements or put them in place, written in our indexing."""

from __future__ import annotations

import itertools
from typing import Any

from autograd_lab import ops
from autograd_lab.core.dims import is_known, is_same_size, normalize_axis
from autograd_lab.core.promotion import cast
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.ops.gathering import ArgSort
from autograd_lab.ops.indexing import ARRAY, Scatter, along

FAR = 2**31 - 1  # exporters write the end of an axis as the largest int32 or int64


def _along(x: Tensor, parts: dict[int, Any]) -> Tensor:
    """x, indexed along some of its axes."""
    by_axis = {normalize_axis(axis, x.ndim): part for axis, part in parts.items()}
    return x[tuple(by_axis.get(axis, slice(None)) for axis in range(max(by_axis, default=-1) + 1))]


def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    is_number = indices.array is not None and not indices.ndim
    return _along(x, {axis: indices.item() if is_number else indices})


def slices(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    parts = {}
    for axis, start, end, step in zip(
        axes or itertools.count(), starts, ends, steps or itertools.repeat(1)
    ):
        size, forward = x.shape[normalize_axis(axis, x.ndim)], step > 0
        if not forward and is_known(start) and start < -1:
            start = max(start, -int(size))  # where NumPy would give nothing, ONNX starts at 0
        is_far = is_known(end) and (end >= FAR if forward else end <= -FAR)
        parts[axis] = slice(
            None if start == (0 if forward else -1) else start,
            None if is_far or (forward and end == size) else end,
            None if step == 1 else step,
        )
    return _along(x, parts)


def split(
    x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> list[Tensor]:
    sizes = split or [-(-x.shape[axis] // outputs)] * outputs
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [_along(x, {axis: slice(*edge)}) for edge in edges]


def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """Along the other axes, the indices may cover only the start of x."""
    axis = normalize_axis(axis, x.ndim)
    sizes = enumerate(zip(indices.shape, x.shape, strict=True))
    starts = {i: slice(n) for i, (n, whole) in sizes if i != axis and not is_same_size(n, whole)}
    return ops.take_along_axis(_along(x, starts) if starts else x, indices, axis)


def _columns(indices: Tensor) -> list[Tensor]:
    return [indices[..., i] for i in range(indices.shape[-1])]


def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    samples = [
        ops.arange(x.shape[i]).reshape(-1, *[1] * (indices.ndim - 2 - i)) for i in range(batch_dims)
    ]
    return x[(*samples, *_columns(indices))]


def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    if reduction == "add":
        return cast(ops.scatter_add(x, axis, indices, updates), x.dtype)
    is_hit = ops.scatter_add(ops.zeros(x.shape, int), axis, indices, 1) > 0
    placed = ops.scatter_add(ops.zeros(x.shape, x.dtype), axis, indices, updates)
    return ops.where(is_hit, cast(placed, x.dtype), x)


def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    places = _columns(indices)
    scatter = Scatter((ARRAY,) * len(places), x.shape)
    if reduction == "add":
        return cast(x + scatter(updates, *places), x.dtype)
    is_hit = scatter(ops.ones(updates.shape, bool), *places)
    return ops.where(is_hit, scatter(updates, *places), x)


def top_k(x: Tensor, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    """`sorted=0` allows any order, and so the sorted one too."""
    (count,) = k if isinstance(k, list) else [k]
    size = x.shape[axis := normalize_axis(axis, x.ndim)]
    if is_known((count, size)) and not 0 <= count <= size:
        raise ShapeError(f"there are no {count} largest among {size} elements")
    places = ArgSort(axis, descending=bool(largest))(x)
    places = places if is_same_size(count, size) else along(places, axis, slice(count))
    return [ops.take_along_axis(x, places, axis), places]
