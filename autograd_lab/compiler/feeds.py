"""Matches the data of a call to a graph's placeholders, and checks it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autograd_lab.compiler.lowering import ends_of
from autograd_lab.core.arrays import Array, as_array, cast_exactly
from autograd_lab.core.dims import Dim, is_known
from autograd_lab.core.leaves import Placeholder
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError, MissingValueError, ShapeError

if TYPE_CHECKING:
    from autograd_lab.graph.graph import Graph


class Fed(NamedTuple):
    """The data of one call, checked and in the placeholders' dtypes."""

    arrays: dict[str, Array]
    sizes: dict[str, int]
    columns: dict[str, list[Any]]  # of the feeds that came as DataFrames


class Feeds:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.placeholders = self._placeholders("trace")
        self.columns: dict[str, list[Any]] = {}  # as they came in calls that succeeded
        self._needs: dict[str, list[str]] = {}

    def _placeholders(self, kind: str) -> dict[str, Tensor]:
        """Inputs in order of creation, then targets."""
        nodes = self.graph.tables.leading_to(ends_of(self.graph, kind).values())
        fed = (node for node in nodes if isinstance(node.leaf, Placeholder))
        ordered = sorted(fed, key=lambda node: (node.op, node.id))
        return {str(node.name): node.leaf for node in ordered if node.leaf is not None}

    def needs(self, kind: str) -> list[str]:
        if kind not in self._needs:
            if not ends_of(self.graph, kind):
                missing = "an output" if kind == "predict" else "a loss"
                raise GraphError(f"{kind} needs {missing}: al.Graph(output, loss=...)")
            self._needs[kind] = list(self._placeholders(kind))
        return self._needs[kind]

    def size_names(self, kind: str) -> list[str]:
        sizes = (size for name in self.needs(kind) for size in self.placeholders[name].shape)
        return list(dict.fromkeys(str(size) for size in sizes if isinstance(size, Dim)))

    def by_name(self, kind: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """What was given for each feed that this kind of call needs."""
        names, needed = list(self.placeholders), self.needs(kind)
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
        if missing := [name for name in needed if given.get(name) is None]:
            raise GraphError(f"this call needs the feed(s) {missing}. The feeds are {names}.")
        return {name: given[name] for name in needed}

    def convert(self, kind: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Fed:
        fed = Fed({}, {}, {})
        setters: dict[Dim, str] = {}
        for name, data in self.by_name(kind, args, kwargs).items():
            if len(columns := list(getattr(data, "columns", ()))) > 1:
                _check_column_order(name, columns, self.columns.get(name, columns))
                fed.columns[name] = columns
            placeholder = self.placeholders[name]
            fed.arrays[name] = array = _fitted(name, placeholder, data)
            for dim, size in zip(placeholder.shape, array.shape):
                if isinstance(dim, Dim) and size != fed.sizes.setdefault(str(dim), size):
                    raise ShapeError(
                        f"feed {name!r} has shape {array.shape}, so {dim} is {size}, but feed "
                        f"{setters[dim]!r} made it {fed.sizes[str(dim)]}. Sizes that may differ "
                        "need different names."
                    )
                setters[dim] = name
        return fed


def _fitted(name: str, placeholder: Tensor, data: Any) -> Array:
    try:
        array = data.value if isinstance(data, Tensor) else as_array(data)
    except (ShapeError, MissingValueError) as error:
        raise type(error)(f"feed {name!r}: {error}") from None
    declared, given = placeholder.shape, array.shape
    if array.ndim == 1 and declared[1:] == (1,):
        array = array[:, None]
    elif len(declared) == 1 and given[1:] == (1,):
        array = array[:, 0]
    if not array.size and placeholder.size != 0:
        raise ShapeError(f"feed {name!r} is empty, with shape {given}: a batch needs a sample")
    differs = any(is_known(size) and size != got for size, got in zip(declared, array.shape))
    if differs or array.ndim != len(declared):
        hint = " For one sample, add a batch axis: X[None]." if given == declared[1:] else ""
        raise ShapeError(f"feed {name!r} has shape {given}, but should have {declared}.{hint}")
    return cast_exactly(array, placeholder.dtype, f"feed {name!r}")


def _check_column_order(name: str, columns: list[Any], before: list[Any]) -> None:
    known = set(before)
    if any(now != then and now in known for now, then in zip(columns, before)):
        raise ShapeError(
            f"the columns of feed {name!r} come as {columns}, but came as {before} before. "
            "Select them in that order."
        )


def refuse_nan(name: str, array: Array) -> None:
    # A NaN counts as the largest element, and finding that takes one quick pass.
    if array.size and (largest := array.item(array.argmax())) != largest:
        where = np.argwhere(np.isnan(array))
        raise MissingValueError(
            f"feed {name!r} holds {len(where)} NaN value(s), the first at index "
            f"{tuple(where[0].tolist())}. Drop or fill the missing values."
        )
