"""What the columns of the training data mean: their names, or the pixels of an image."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.training import Loop

SMALLEST_IMAGE = 7  # a row of 4, 9 or 16 numbers is more likely to come from a table

ColumnNames = Mapping[str, list[str]]
ImageFeed = tuple[str, tuple[int, int, int]]  # its name, and (channels, height, width)


def column_names(loop: Loop, data: Any) -> ColumnNames:
    """The names that pandas gave to the columns of each feed. `data` is what the loop was given."""
    if not isinstance(data, Mapping):
        parts = data if isinstance(data, (tuple, list)) else [data]
        needed = loop.train.feeds
        data = dict(zip(needed if len(parts) == len(needed) else loop.program.placeholders, parts))
    names = {}
    for feed, part in data.items():
        if hasattr(part, "iloc"):
            columns = list(part.columns) if part.ndim == 2 else [part.name]
            if any(isinstance(column, str) for column in columns):
                names[feed] = [str(column) for column in columns]
    return names


def image_feed(loop: Loop, columns: ColumnNames) -> ImageFeed | None:
    """An input that holds images, if there is one."""
    for name, axis in loop.train.axes.items():
        placeholder = loop.program.placeholders[name]
        if axis == 0 and placeholder.role == "input" and placeholder.dtype.kind == "f":
            shape: Any = loop.train.feeds[name].shape[1:]
            side = math.isqrt(math.prod(shape))
            if len(shape) == 3 and shape[0] in (1, 3):
                return name, shape
            if side >= SMALLEST_IMAGE and (
                shape == (side, side)
                or (
                    shape == (side * side,)
                    and _are_only_numbered(columns.get(name, []))
                    and _rows_line_up(loop.train.spread(500)[name], side)
                )
            ):
                return name, (1, side, side)
    return None


def _are_only_numbered(names: list[str]) -> bool:
    """As "pixel1" and "pixel2" are, unlike "age" and "income"."""
    return len({"".join(filter(str.isalpha, name)) for name in names}) <= 1


def _rows_line_up(samples: Array, side: int) -> bool:
    """In flattened images, a pixel is more like the one below it than the one half a row on."""
    spread = samples.std(0)
    scaled = (samples - samples.mean(0)) / np.where(spread > 0, spread, 1)
    itself, below, along = (
        np.mean(scaled[:, shift:] * scaled[:, : side * side - shift])
        for shift in (0, side, side // 2)
    )
    return bool(below - along > 0.1 * itself)
