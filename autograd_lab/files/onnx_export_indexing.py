"""Indexing and sliding windows in ONNX. Each gathers, and its gradient scatters to those places."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autograd_lab.core.arrays import INT64
from autograd_lab.core.dims import Shape, broadcast
from autograd_lab.core.tensor import Tensor
from autograd_lab.files.onnx_writer import Writer
from autograd_lab.ops.indexing import Keyed
from autograd_lab.ops.windows import Sliding


def _gather(w: Writer, key: Any, data: Any, rank: int, indices: tuple[Tensor, ...]) -> str:
    """data[key], without the axes that None would add."""
    skipped = rank - sum(part is not None and part is not ... for part in key)
    remaining, axis = iter(indices), 0
    picks: dict[int, str] = {}  # by axis
    places = []  # of the picks, in the key
    for place, part in enumerate(key):
        if isinstance(part, slice):
            data = w.slice(data, axis, part)
        elif part is not None and part is not ...:
            picks[axis] = (
                w.cast(next(remaining), INT64) if isinstance(part, str) else w.number(part)
            )
            places.append(place)
        axis += skipped if part is ... else part is not None
    if not indices or len(picks) == 1:
        for axis in reversed(picks):
            data = w.add("Gather", data, picks[axis], axis=axis)
        return w.name(data)

    shape = broadcast(*(index.shape for index in indices))
    columns = [w.add("Unsqueeze", w.add("Expand", p, w.shape(shape)), [-1]) for p in picks.values()]
    others = [axis for axis in range(rank) if axis not in picks]
    data = w.add("Transpose", data, perm=[*picks, *others])
    data = w.add("GatherND", data, w.add("Concat", *columns, axis=-1))
    # NumPy's rule: adjacent picks stay where they are, and separated ones go first.
    at = min(picks) if places[-1] - places[0] == len(places) - 1 else 0
    order = list(range(len(shape), len(shape) + len(others)))
    order[at:at] = range(len(shape))
    return w.add("Transpose", data, perm=order) if at else str(data)


def index(w: Writer, op: Keyed, out: Tensor, x: Tensor, *indices: Tensor) -> str:
    result = _gather(w, op.key, x, x.ndim, indices)
    return w.reshape(result, out.shape) if any(part is None for part in op.key) else result


def _windows(w: Writer, op: Sliding, images: Any, shape: Shape) -> str:
    for axis, size, step, gap, count in zip(
        (1, 3), op.size, op.stride, op.dilation, op.counts(shape[1:3])
    ):
        within = [[place * gap] for place in range(size)]
        places = w.add("Add", within, w.add("Mul", w.arange(count), step))
        images = w.add("Gather", images, places, axis=axis)
    return w.add("Transpose", images, perm=[0, 1, 3, 2, 4, 5])


def windows(w: Writer, op: Sliding, out: Tensor, x: Tensor) -> str:
    return _windows(w, op, x, x.shape)


def _positions(w: Writer, shape: Shape) -> str:
    return w.reshape(w.arange(math.prod(shape)), shape)


def _add_at(w: Writer, positions: str, values: Tensor, out: Tensor) -> str:
    wide = np.promote_types(out.dtype, np.float32)  # onnxruntime cannot add float16 here
    flat = [w.add("Reshape", operand, [-1]) for operand in (positions, w.cast(values, wide))]
    sums = w.add("ScatterElements", w.full((out.size,), 0, wide), *flat, reduction="add")
    return w.reshape(sums if wide == out.dtype else w.cast(sums, out.dtype), out.shape)


def scatter(w: Writer, op: Keyed, out: Tensor, values: Tensor, *indices: Tensor) -> str:
    return _add_at(w, _gather(w, op.key, _positions(w, out.shape), out.ndim, indices), values, out)


def fold(w: Writer, op: Sliding, out: Tensor, values: Tensor) -> str:
    return _add_at(w, _windows(w, op, _positions(w, out.shape), out.shape), values, out)


def first_match(w: Writer, op: Any, out: Tensor, windows: Tensor, results: Tensor) -> str:
    matches = w.add("Equal", windows, w.add("Unsqueeze", results, [1, 2]))
    channels, height, width, *rest = windows.shape
    in_a_row = w.reshape(w.cast(matches, INT64), (channels, height * width, *rest))
    so_far = w.reshape(w.add("CumSum", in_a_row, 1), windows.shape)
    return w.add("And", matches, w.add("Equal", so_far, 1))
