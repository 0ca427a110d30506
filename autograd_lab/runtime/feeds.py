"""Matches the data of a call to a program's feeds, and checks it."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autograd_lab.compiler.lowering import ends_of, nodes_of
from autograd_lab.core.arrays import Array, as_array, cast_exactly
from autograd_lab.core.context import Setting
from autograd_lab.core.dims import Dim, is_known
from autograd_lab.core.leaves import Placeholder
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError, MissingValueError, ShapeError

if TYPE_CHECKING:
    from autograd_lab.graph.graph import Graph


BATCH = "batch"


class Fed(NamedTuple):
    """The data of one call, checked and in the placeholders' dtypes."""

    arrays: dict[str, Array]
    sizes: dict[str, int]
    columns: dict[str, list[Any]]  # of the feeds that came as DataFrames


class Feeds:
    names: list[str]  # the inputs, then the targets
    placeholders: dict[str, Tensor]
    defaults: Mapping[str, str] = {}  # for a feed that may be left out, the one that stands in

    def __init__(self) -> None:
        self.columns: dict[str, list[Any]] = {}  # as they came in calls that succeeded

    def needs(self, kind: str) -> list[str]:
        raise NotImplementedError

    def fitted(self, name: str, array: Array, fed: Fed) -> Array:
        """The array as the program takes it. Notes the sizes that it sets."""
        raise NotImplementedError

    def size_names(self, names: Sequence[str]) -> list[str]:
        known = (self.placeholders[name] for name in names if name in self.placeholders)
        return list(dict.fromkeys(str(n) for x in known for n in x.shape if isinstance(n, Dim)))

    def accept(self, fed: Fed) -> None:
        """Remember data that has passed every check."""
        self.columns |= fed.columns

    def by_name(self, kind: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """What was given for each feed that this kind of call needs."""
        names, needed = self.names, self.needs(kind)
        if len(args) == 1 and isinstance(next(iter(args)), Mapping):
            args, kwargs = (), {**next(iter(args)), **kwargs}
        if len(args) > len(names):
            raise GraphError(f"got {len(args)} arrays, but the program's feeds are {names}")
        open_needs = [name for name in needed if name not in kwargs]
        # Given exactly the arrays that the call needs, there is only one way to read them.
        given = dict(zip(open_needs if len(args) == len(open_needs) else names, args))
        for name, data in kwargs.items():
            if name not in names:
                raise GraphError(f"there is no feed named {name!r}. The feeds are {names}.")
            if name in given:
                raise GraphError(f"the feed {name!r} is given twice, by position and by name")
            given[name] = data
        given = {name: given.get(other) for name, other in self.defaults.items()} | given
        if missing := [name for name in needed if given.get(name) is None]:
            raise GraphError(f"this call needs the feed(s) {missing}. The feeds are {names}.")
        return {name: given[name] for name in needed}

    def convert(self, kind: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Fed:
        fed, given = Fed({}, {}, {}), self.by_name(kind, args, kwargs)
        _check_row_order(given)
        for name, data in given.items():
            if columns := list(getattr(data, "columns", ())):
                _check_columns(name, columns, self.columns.get(name, columns))
                fed.columns[name] = columns
            try:
                array = data.value if isinstance(data, Tensor) else as_array(data)
            except (ShapeError, MissingValueError) as error:
                raise type(error)(f"feed {name!r}: {error}") from None
            fed.arrays[name] = self.fitted(name, array, fed)
        return fed


class GraphFeeds(Feeds):
    """The feeds of a graph, whose placeholders say what they must be."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self.placeholders = self._placeholders("trace")
        self.names = list(self.placeholders)
        self._needs: dict[str, list[str]] = {}

    def _placeholders(self, kind: str) -> dict[str, Tensor]:
        """Inputs in order of creation, then targets."""
        fed = (node for node in nodes_of(self.graph, kind) if isinstance(node.leaf, Placeholder))
        ordered = sorted(fed, key=lambda node: (node.op, node.id))
        return {str(node.name): node.leaf for node in ordered if node.leaf is not None}

    def needs(self, kind: str) -> list[str]:
        if kind not in self._needs:
            if not ends_of(self.graph, kind):
                missing = "an output" if kind == "predict" else "a loss"
                raise GraphError(f"{kind} needs {missing}: al.Graph(output, loss=...)")
            self._needs[kind] = list(self._placeholders(kind))
        return self._needs[kind]

    @Setting(in_rule=True)
    def fitted(self, name: str, array: Array, fed: Fed) -> Array:
        array = _as_declared(name, self.placeholders[name], array)
        for dim, size in zip(self.placeholders[name].shape, array.shape):
            if isinstance(dim, Dim) and size != fed.sizes.setdefault(str(dim), size):
                setter = next((n for n in fed.arrays if dim in self.placeholders[n].shape), name)
                raise ShapeError(
                    f"feed {name!r} has shape {array.shape}, so {dim} is {size}, but feed "
                    f"{setter!r} made it {fed.sizes[str(dim)]}. Sizes that may differ "
                    "need different names."
                )
        return array


class FunctionFeeds(Feeds):
    """The feeds of a model and its loss. Their placeholders are those of the data fed last."""

    def __init__(self, inputs: list[str], targets: list[str], optional: list[str]) -> None:
        super().__init__()
        self.optional = optional
        # A target that is named like an input, as an autoencoder's is, may be left out.
        self.defaults = {f"{name}_target": name for name in targets if name in inputs}
        self.inputs = inputs
        self.names = [*inputs, *(f"{name}_target" if name in inputs else name for name in targets)]
        self.placeholders, self.batch = {}, 1

    def needs(self, kind: str) -> list[str]:
        return self.inputs if kind == "predict" else self.names

    def by_name(self, kind: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        is_named = any(name in self.optional for name in kwargs if name not in self.names)
        if self.optional and (is_named or len(args) > len(self.needs(kind))):
            every = ", ".join([*self.inputs, self.optional[0]])
            raise GraphError(
                f"this call takes the feeds {self.needs(kind)}. A parameter with a default, such "
                f"as {self.optional[0]!r}, is no feed. To feed it, compile `lambda {every}: "
                f"model({every})`."
            )
        return super().by_name(kind, args, kwargs)

    def knows(self, kind: str) -> bool:
        return self.placeholders.keys() >= set(self.needs(kind))

    def known(self, kind: str) -> dict[str, Tensor]:
        if not self.knows(kind):
            raise GraphError(
                f"this program takes its shapes from the data, and has not yet been fed "
                f"{self.needs(kind)}. Call program.loss or program.step once, or make a Trainer."
            )
        return {name: self.placeholders[name] for name in self.needs(kind)}

    def fitted(self, name: str, array: Array, fed: Fed) -> Array:
        if array.ndim:
            if not len(array):
                raise _empty(name, array)
            fed.sizes.setdefault(BATCH, len(array))
        return np.asarray(array, order="C")

    def batch_of(self, arrays: Mapping[str, Array]) -> int:
        return next((len(array) for array in arrays.values() if array.ndim), 1)

    def placeholders_for(self, arrays: Mapping[str, Array]) -> dict[str, Tensor]:
        return {
            name: Placeholder(name, x.shape, x.dtype, "input" if name in self.inputs else "target")
            for name, x in arrays.items()
        }

    def accept(self, fed: Fed) -> None:
        super().accept(fed)
        self.batch = self.batch_of(fed.arrays)
        for name, x in self.placeholders_for(fed.arrays).items():
            self.placeholders[name] = with_open_batch(x) if x.shape[:1] == (self.batch,) else x


def with_open_batch(x: Tensor) -> Tensor:
    return Placeholder(x.name, x.shape and (Dim([BATCH]), *x.shape[1:]), x.dtype, str(x.role))


def _empty(name: str, array: Array) -> ShapeError:
    return ShapeError(f"feed {name!r} is empty, with shape {array.shape}: a batch needs a sample")


def _as_declared(name: str, placeholder: Tensor, array: Array) -> Array:
    declared, given = placeholder.shape, array.shape
    if array.ndim == 1 and declared[1:] == (1,):
        array = array[:, None]
    elif len(declared) == 1 and given[1:] == (1,):
        array = array[:, 0]
    if not array.size and placeholder.size != 0:
        raise _empty(name, array)
    differs = any(is_known(size) and size != got for size, got in zip(declared, array.shape))
    if differs or array.ndim != len(declared):
        hint = " For one sample, add a batch axis: X[None]." if given == declared[1:] else ""
        raise ShapeError(f"feed {name!r} has shape {given}, but should have {declared}.{hint}")
    return cast_exactly(array, placeholder.dtype, f"feed {name!r}")


def _check_columns(name: str, columns: list[Any], before: list[Any]) -> None:
    is_reordered = any(now != then and now in before for now, then in zip(columns, before))
    are_named = list(range(len(columns))) not in (columns, before)  # pandas counts unnamed ones
    if columns != before and (is_reordered or are_named):
        raise ShapeError(
            f"the columns of feed {name!r} come as {columns}, but came as {before} before. "
            "Select the same ones, in that order."
        )


def _check_row_order(given: Mapping[str, Any]) -> None:
    """Rows are paired by position, so pandas objects with the same labels must agree on it."""
    indexes = [(name, data.index) for name, data in given.items() if hasattr(data, "iloc")]
    for (first, a), (second, b) in itertools.combinations(indexes, 2):
        if len(a) == len(b) and not a.equals(b) and Counter(a) == Counter(b):
            raise ShapeError(
                f"the indexes of feeds {first!r} and {second!r} differ in order, so their rows "
                "would be paired wrongly. Shuffle the whole table, and then take both from it."
            )


def refuse_nan(name: str, array: Array) -> None:
    # A NaN counts as the largest element, and finding that takes one quick pass.
    if array.size and (largest := array.item(array.argmax())) != largest:
        where = np.argwhere(np.isnan(array))
        raise MissingValueError(
            f"feed {name!r} holds {len(where)} NaN value(s), the first at index "
            f"{tuple(where[0].tolist())}. Drop or fill the missing values."
        )
