"""Turns what users bring (numbers, lists, arrays, data frames) into numeric arrays."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autograd_lab.core.context import QUIET, context
from autograd_lab.errors import GraphError, MissingValueError, ShapeError

Array = NDArray[Any]
DType = np.dtype[Any]

BOOL, INT64, FLOAT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
ALIGNMENT = 64  # bytes: a cache line, and the widest vector


@functools.cache
def keep_freed_memory() -> None:
    """Once it has freed a block this large, glibc keeps freed memory for reuse.

    Until then it hands each eager step's arrays back to the system, and getting them again takes
    longer than computing them. The block is never written to, so it takes up no real memory.
    """
    np.empty(30 * 1024**2, np.uint8)


def as_dtype(dtype: Any) -> DType:
    result: DType = INT64 if dtype is int else np.dtype(dtype)
    if result.kind not in "biuf":
        raise ShapeError(f"tensors hold floats, integers or booleans, not {result}")
    return result.newbyteorder("=") if not result.isnative else result


def as_array(data: Any) -> Array:
    """A numeric array that may share memory with `data`."""
    if type(data) is np.ndarray and data.dtype.kind in "biuf" and data.dtype.isnative:
        if context.tracer:
            context.tracer.note_array(data)
        return data
    if hasattr(data, "columns") and hasattr(data, "isna"):
        columns = [_column(column) for _, column in data.items()]
        return np.stack(columns, axis=1) if columns else np.empty(data.shape)
    if hasattr(data, "isna"):
        return _column(data)
    if hasattr(data, "get_columns"):  # polars, which would turn a date into a count of days
        return np.stack([_column(column) for column in data.get_columns()], axis=1)
    if hasattr(data, "null_count") and hasattr(data, "name"):
        return _column(data)
    if hasattr(data, "toarray"):
        raise ShapeError(
            "tensors are dense: a sparse matrix works only with `@`, or call .toarray()"
        )
    _refuse_losses(data)
    return _numeric(data, "the data")


def _refuse_losses(data: Any) -> None:
    """Raise for what NumPy's conversion would drop without a word, however deep in a list."""
    if isinstance(data, (list, tuple)):
        for part in data:
            if type(part) not in (float, int):
                _refuse_losses(part)
    elif hasattr(data, "mask") and np.ma.is_masked(data):
        raise MissingValueError("the masked array has missing values: fill or drop them first")
    elif hasattr(data, "serial") and data.requires_grad:
        raise GraphError(
            "copying tensors that need gradients would cut them off from the graph. "
            "Join several with al.stack([...]), or take a snapshot with .detach()."
        )


def _column(column: Any) -> Array:
    what = "the data" if getattr(column, "name", None) is None else f"column {column.name!r}"
    missing = np.flatnonzero(column.isna() if hasattr(column, "isna") else column.is_null())
    if missing.size:
        raise MissingValueError(
            f"{what} has {missing.size} missing value(s), the first at row {missing[0]}. "
            "Drop or fill them first, as pandas does with .dropna() and .fillna()."
        )
    return _numeric(column.to_numpy(), what)


def _numeric(data: Any, what: str) -> Array:
    try:
        array = np.asarray(data)
        if array.dtype == object:  # often plain numbers that pandas has boxed
            array = np.array(array.tolist())
    except GraphError:
        raise
    except ValueError as error:
        raise ShapeError(f"{what} has rows of different lengths") from error
    if array.dtype.kind in "biuf":
        return array.astype(as_dtype(array.dtype), copy=False)
    items = np.asarray(data, dtype=object).flat
    culprit = next((item for item in items if not isinstance(item, (int, float))), array.dtype)
    if culprit is None:
        raise MissingValueError(f"{what} holds None where a number should be")
    if isinstance(culprit, str):
        raise ShapeError(
            f"{what} holds text ({culprit[:40]!r}). Encode it as numbers first, for example "
            "with pandas.get_dummies for features or pandas.factorize for labels."
        )
    raise ShapeError(f"{what} must hold real numbers, but holds {culprit!r}")


def cast_exactly(array: Array, dtype: DType, what: str) -> Array:
    """Floats may round, but a cast that may hold labels must not change any value."""
    result = QUIET.copy().run(array.astype, dtype, order="C", copy=False)
    must_be_exact = dtype.kind != "f" or (dtype.itemsize == 2 and array.dtype.kind != "f")
    if must_be_exact and array.dtype != dtype and (changed := result != array).any():
        value = array[changed].flat[0]
        error = MissingValueError if np.isnan(value) else ShapeError
        raise error(f"{what} holds {dtype} values, so it cannot take {value}")
    return result


def all_finite(flat: Array) -> bool:
    # A finite sum of squares is a quick proof. One that overflows proves nothing.
    return math.isfinite(flat.dot(flat)) or bool(np.isfinite(flat).all())


def aligned_bytes(size: int) -> Array:
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size]


def read_only(array: Array) -> Array:
    array.setflags(write=False)
    return array
