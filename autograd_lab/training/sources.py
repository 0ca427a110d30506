"""Where batches come from: arrays that we shuffle and cut, or a loader of the user's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import islice
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.randomness import generator
from autograd_lab.datasets.dataset import Dataset
from autograd_lab.errors import GraphError
from autograd_lab.training.batches import Batch, as_batch, is_array, size_of
from autograd_lab.training.samples import Table

AFRESH = "Pass a function that makes a new one each time, as in `lambda: make_batches(...)`."


class Shuffler:
    """Goes through a table's rows, in a new order each epoch."""

    def __init__(self, table: Table, joins_lone_sample: bool = False) -> None:
        self.table, self.count = table, table.count
        self.joins_lone_sample = joins_lone_sample
        self.restart()

    def restart(self) -> None:
        self.position = 0  # how many samples this epoch has used
        self._order: Array | None = None

    def is_finished(self) -> bool:
        return self.position == self.count

    def next_sizes(self, size: int) -> tuple[int, int]:
        """The size of the next batch, and how many in a row have that size."""
        left = self.count - self.position
        count, rest = divmod(left, size)
        if rest == 1 and self.joins_lone_sample:
            count -= 1
        return (size, count) if count > 0 else (left, 1)

    def next_rows(self, count: int) -> Array:
        if self._order is None:
            self._order = generator.permutation(self.count)
        return self._order[self.position : self.position + count]

    def next_batch(self, size: int) -> Batch:
        return self.table.batch(self.next_rows(self.next_sizes(size)[0]))

    def move_on(self, samples: int) -> None:
        self.position += samples

    def fresh(self) -> Shuffler:
        """Another pass over the same data, from the start."""
        return Shuffler(self.table, self.joins_lone_sample)


class Reader:
    """Goes through a loader's batches. It reads one ahead, to know when an epoch is over."""

    def __init__(self, loader: Any, name: str) -> None:
        self.loader, self.name = loader, name
        self.count: int | None = None  # samples in an epoch: a guess until one has ended
        self.restart()

    def restart(self) -> None:
        self.position = self._batches_used = 0
        self._iterator: Iterator[Any] | None = None
        self._next: Batch | None = None

    def is_finished(self) -> bool:
        if self._next is None:
            self._next = self._read()
        return self._next is None

    def next_batch(self, size: int) -> Batch:
        """The loader has a batch size of its own."""
        self.is_finished()
        assert self._next is not None
        return self._next

    def move_on(self, samples: int) -> None:
        self._next = None
        self.position += samples
        self._batches_used += 1

    def fresh(self) -> Reader:
        """Another pass over the same data, from the start."""
        return Reader(self.loader, self.name)

    def _read(self) -> Batch | None:
        # An iterator that raises is dead. Then a new one skips the batches that were used.
        iterator, self._iterator = self._iterator, None
        iterator = iterator or islice(batches_of(self.loader, self.name), self._batches_used, None)
        batch = next(iterator, None)
        self._iterator = iterator
        if batch is None:
            self.count = self.position
        elif self.count is None and (length := _length(self.loader)):
            self.count = length * size_of(batch)
        return batch


def batches_of(loader: Any, name: str) -> Iterator[Batch]:
    """One epoch of a loader."""
    if not isinstance(loader, Iterable):
        loader = loader()
        is_one_batch = isinstance(loader, tuple) and all(map(is_array, loader))
        if is_one_batch or isinstance(loader, Mapping) or not _can_be_loader(loader):
            raise GraphError(
                f"{name} is a function, so it must give all the batches of an epoch, but it "
                f"returned a {type(loader).__name__}. Use `yield` in a loop, once for each batch."
            )
    is_empty = True
    for given in loader:
        is_empty = False
        yield as_batch(given)
    if is_empty:
        raise GraphError(f"{name} gave no batches. Is it an iterator that was used up? {AFRESH}")


def is_loader(data: Any, feeds: int, name: str) -> bool:
    """Whether `data` gives batches, and is not itself the arrays for a program's `feeds` feeds.

    >>> X, y = np.ones((8, 2)), np.ones(8)
    >>> is_loader([X, y], 2, "the data"), is_loader([(X, y), (X, y)], 2, "the data")
    (False, True)
    """
    if isinstance(data, (tuple, Mapping, Dataset)):
        return False
    if isinstance(data, Sequence):
        return _holds_batches(data, feeds)
    if callable(data) and not isinstance(data, Iterable):
        first, second = data(), data()
        if first is second and isinstance(first, Iterator):
            raise GraphError(f"{name} returns the same iterator in every call. {AFRESH}")
        return True
    if _is_used_up_by_one_pass(data):
        kind = type(data).__name__
        raise GraphError(f"{name} is a {kind}, which would be used up after one epoch. {AFRESH}")
    if _library(data) == "torch" and hasattr(data, "__add__") and not hasattr(data, "shape"):
        raise GraphError(f"{name} is a PyTorch Dataset. Pass DataLoader(dataset, batch_size=32).")
    return _can_be_loader(data)


def _can_be_loader(data: Any) -> bool:
    return isinstance(data, Iterable) and not hasattr(data, "__array__")


def _is_used_up_by_one_pass(data: Any) -> bool:
    """An iterator of the user's own class may start again in its `__iter__`."""
    return isinstance(data, Iterator) and _library(data) in ("builtins", "itertools", "torch")


def _library(thing: Any) -> str:
    return type(thing).__module__.partition(".")[0]


def _holds_batches(items: Sequence[Any], feeds: int) -> bool:
    def is_batch(item: Any) -> bool:
        if not isinstance(item, (tuple, list)):
            return isinstance(item, Mapping)
        if not item or not is_array(item[0]) or np.isscalar(item[-1]):
            return False
        # Many arrays of one shape are the rows of a single feed.
        return len(item) <= max(feeds, 1) or _differ_in_shape(item)

    if feeds == 1 and all(map(is_array, items)):
        return _differ_in_shape(items)
    return bool(items) and all(map(is_batch, items))


def _differ_in_shape(parts: Sequence[Any]) -> bool:
    return len({tuple(getattr(part, "shape", ())) for part in parts}) > 1


def _length(loader: Any) -> int | None:
    try:
        return len(loader) if isinstance(loader, Sized) else None
    except TypeError:  # a DataLoader has a length only if its data set has one
        return None
