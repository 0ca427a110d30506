"""A data set that has been checked against a program, and the batches that are cut from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import repeat
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.datasets.dataset import Dataset
from autograd_lab.errors import GraphError, MissingValueError, ShapeError
from autograd_lab.runtime.program import Program

Feeds = dict[str, Array]


class Samples:
    """The feeds that the loss needs, from a tuple or a dict. A feed with no batch axis stays whole.

    >>> x, y, w = al.input("x", (None,)), al.target("y", (None,)), al.parameter(0.0)
    >>> program = al.Graph(loss=al.mse_loss(w * x, y)).compile()
    >>> samples = Samples(program, ([1, 2, 3], [4, 5, 6]))
    >>> samples.count, samples.take([2, 0])["y"]
    (3, array([6., 4.], dtype=float32))
    """

    def __init__(self, program: Program, data: Any, name: str = "the data") -> None:
        if isinstance(data, Dataset):
            raise GraphError(f"{name} is a whole data set. Pass its parts: data.train, data.test")
        is_several = isinstance(data, tuple) or (
            isinstance(data, list) and len(program.needs("loss")) != 1
        )
        try:
            self.feeds = program.as_feeds("loss", *(data if is_several else [data]))
        except (GraphError, ShapeError, MissingValueError) as error:
            raise type(error)(f"{name}: {error}") from None
        self.name = name
        self.axes = sample_axes({feed: program.placeholders[feed].shape for feed in self.feeds})
        self.count = next((self.feeds[feed].shape[axis] for feed, axis in self.axes.items()), 1)
        self.bytes_per_sample = sum(self.feeds[feed].nbytes for feed in self.axes) // self.count

    def take(self, rows: Any) -> Feeds:
        """The feeds of these samples."""
        return {
            name: array.take(rows, self.axes[name]) if name in self.axes else array
            for name, array in self.feeds.items()
        }

    def batches(self, rows: Array, size: int) -> Iterator[tuple[Array, ...]]:
        """These samples in batches of one size, as views of a single gathered copy."""
        count = len(rows) // size
        parts: list[Any] = []
        for name, array in self.take(rows).items():
            if (axis := self.axes.get(name)) is None:
                parts.append(repeat(array, count))
            elif axis == 0:
                parts.append(array.reshape(count, size, *array.shape[1:]))
            else:
                parts.append(map(np.ascontiguousarray, np.split(array, count, axis)))
        return zip(*parts) if parts else repeat((), count)

    def spread(self, count: int) -> Feeds:
        """At most `count` samples from all over the set, which may be sorted by class."""
        return self.take(np.linspace(0, self.count - 1, min(count, self.count)).astype(int))

    def extreme_rows(self) -> list[int]:
        """The samples that hold each feed's least and greatest value, and its first fraction."""
        rows = []
        for name, axis in self.axes.items():
            array = self.feeds[name]
            places = array.argmin(), array.argmax(), (array != np.floor(array)).argmax()
            rows += [int(np.unravel_index(place, array.shape)[axis]) for place in places]
        return rows


def sample_axes(shapes: Mapping[str, tuple[Any, ...]]) -> dict[str, int]:
    """For each feed that is cut into batches, the axis that counts its samples.

    That is the size named "batch", or else the one name that leads the shapes. Where there is no
    such size, or it pairs samples with each other, every step takes all of the data.

    >>> sample_axes({"x": (784, "batch"), "y": ("batch",), "scale": ()})
    {'x': 1, 'y': 0}
    >>> sample_axes({"inside": ("points", 1), "edge": ("ends", 1)})
    {}
    """
    names = {
        feed: [None if isinstance(size, int) else str(size) for size in shape]
        for feed, shape in shapes.items()
    }
    leading = {sizes[0] for sizes in names.values() if sizes and sizes[0]}
    name = "batch"
    if len(leading) == 1 and not any(name in sizes for sizes in names.values()):
        name = leading.pop()
    if any(sizes.count(name) > 1 for sizes in names.values()):
        return {}
    return {feed: sizes.index(name) for feed, sizes in names.items() if name in sizes}
