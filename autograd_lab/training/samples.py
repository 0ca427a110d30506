"""A data set that has been checked against a program, and the batches that are cut from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import repeat
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array, as_array
from autograd_lab.datasets.dataset import Dataset
from autograd_lab.errors import GraphError, MissingValueError, ShapeError
from autograd_lab.runtime.program import Program
from autograd_lab.training.batches import Batch, as_batch

Feeds = dict[str, Array]


class Table:
    """Named arrays. Those in `axes` have a place for each sample along that axis."""

    def __init__(self, feeds: Feeds, axes: dict[str, int], is_named: bool = True) -> None:
        self.feeds, self.axes, self._is_named = feeds, axes, is_named
        self.count = next((feeds[feed].shape[axis] for feed, axis in axes.items()), 1)

    def take(self, rows: Any) -> Feeds:
        """The feeds of these samples."""
        return {
            name: array.take(rows, self.axes[name]) if name in self.axes else array
            for name, array in self.feeds.items()
        }

    def batch(self, rows: Array | None = None) -> Batch:
        """These samples or all of them, in a dict or a tuple as the arrays were given."""
        feeds = self.feeds if rows is None else self.take(rows)
        return feeds if self._is_named else tuple(feeds.values())


def table_of(data: Any, feeds: int, name: str) -> Table:
    """Arrays that a transform or several programs will get, so that no one program checks them."""
    _refuse_whole_set(data, name)
    batch = as_batch((data,) if isinstance(data, list) and feeds == 1 else data)
    arrays = {}
    for key, part in batch.items() if isinstance(batch, dict) else enumerate(batch):
        try:
            arrays[str(key)] = as_array(part).copy()
        except (ShapeError, MissingValueError) as error:
            raise type(error)(f"{name}, array {key!r}: {error}") from None
    rows = {key: len(array) for key, array in arrays.items() if array.ndim}
    if len(set(rows.values())) > 1 or 0 in rows.values():
        counts = list(rows.values())
        raise ShapeError(f"{name}: each array needs a row for every sample, but they have {counts}")
    return Table(arrays, dict.fromkeys(rows, 0), isinstance(batch, dict))


def _refuse_whole_set(data: Any, name: str) -> None:
    if isinstance(data, Dataset):
        raise GraphError(f"{name} is a whole data set. Pass its parts: data.train, data.test")


class Samples(Table):
    """The feeds that the loss needs, from a tuple or a dict. A feed with no batch axis stays whole.

    >>> x, y, w = al.input("x", (None,)), al.target("y", (None,)), al.parameter(0.0)
    >>> program = al.Graph(loss=al.mse_loss(w * x, y)).compile()
    >>> samples = Samples(program, ([1, 2, 3], [4, 5, 6]))
    >>> samples.count, samples.take([2, 0])["y"]
    (3, array([6., 4.], dtype=float32))
    """

    def __init__(self, program: Program, data: Any, name: str = "the data") -> None:
        _refuse_whole_set(data, name)
        is_several = isinstance(data, tuple) or (
            isinstance(data, list) and len(program.needs("loss")) != 1
        )
        try:
            feeds = program.as_feeds("loss", *(data if is_several else [data]))
        except (GraphError, ShapeError, MissingValueError) as error:
            raise type(error)(f"{name}: {error}") from None
        self.name = name
        super().__init__(feeds, sample_axes({n: program.placeholders[n].shape for n in feeds}))
        self.bytes_per_sample = sum(self.feeds[feed].nbytes for feed in self.axes) // self.count

    @property
    def sample_shapes(self) -> list[tuple[int, ...]]:
        """The shape of one sample, in each feed that is cut into batches."""
        shapes = ((self.feeds[name].shape, axis) for name, axis in self.axes.items())
        return [shape[:axis] + shape[axis + 1 :] for shape, axis in shapes]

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
