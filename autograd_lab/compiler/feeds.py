"""Matches the data of a call to a graph's placeholders, and checks it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array, as_array, cast_exactly
from autograd_lab.core.dims import Dim, is_known
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError, MissingValueError, ShapeError


def by_name(
    names: Sequence[str], needed: Collection[str], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """The data for each needed feed. Positions follow `names`."""
    if len(args) == 1 and isinstance(args[0], Mapping):
        args, kwargs = (), {**args[0], **kwargs}
    if len(args) > len(names):
        raise GraphError(f"got {len(args)} arrays, but the program's feeds are {list(names)}")
    open_needs = [name for name in names if name in needed and name not in kwargs]
    # Given exactly the arrays that the call needs, there is only one way to read them.
    given = dict(zip(open_needs if len(args) == len(open_needs) else names, args))
    for name, data in kwargs.items():
        if name not in names:
            raise GraphError(f"there is no feed named {name!r}. The feeds are {list(names)}.")
        if name in given:
            raise GraphError(f"the feed {name!r} is given twice, by position and by name")
        given[name] = data
    if missing := [name for name in names if name in needed and given.get(name) is None]:
        raise GraphError(f"this call needs the feed(s) {missing}. The feeds are {list(names)}.")
    return {name: given[name] for name in names if name in needed}


def convert(name: str, placeholder: Tensor, data: Any, sizes: dict[str, tuple[int, str]]) -> Array:
    """The data in the placeholder's dtype and rank. Notes in `sizes` each size, and who set it."""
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
    if array.ndim != len(declared) or any(
        is_known(a) and a != b for a, b in zip(declared, array.shape)
    ):
        hint = " For one sample, add a batch axis: X[None]." if given == declared[1:] else ""
        raise ShapeError(
            f"feed {name!r} has shape {given}, but its placeholder is {declared}.{hint}"
        )
    for dim, size in zip(declared, array.shape):
        if isinstance(dim, Dim):
            first, setter = sizes.setdefault(str(dim), (size, name))
            if size != first:
                raise ShapeError(
                    f"feed {name!r} has shape {given}, so {dim} is {size}, but feed {setter!r} "
                    f"made it {first}. Sizes that may differ need different names."
                )
    return cast_exactly(array, placeholder.dtype, f"feed {name!r}")


def column_order(data: Any) -> list[Any] | None:
    return list(data.columns) if hasattr(data, "columns") else None


def check_column_order(name: str, columns: list[Any], before: list[Any]) -> None:
    if columns != before and any(a != b and a in before for a, b in zip(columns, before)):
        raise ShapeError(
            f"the columns of feed {name!r} come as {columns}, but came as {before} before. "
            "Select them in that order."
        )


@np.errstate(all="ignore")
def refuse_nan(name: str, array: Array) -> None:
    if array.dtype.kind == "f" and (total := np.vdot(array, array)) != total:
        where = np.argwhere(np.isnan(array))
        raise MissingValueError(
            f"feed {name!r} holds {len(where)} NaN value(s), the first at index "
            f"{tuple(where[0].tolist())}. Drop or fill the missing values."
        )
