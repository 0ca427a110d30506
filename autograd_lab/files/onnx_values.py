"""What flows along an ONNX graph while it is imported: a tensor, or an array that is known now.

A known array may hold unknown sizes, as objects. That is how the arithmetic on shapes in an
exported model folds away, and leaves `reshape(batch, -1)`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from autograd_lab import ops
from autograd_lab.core.arrays import FLOAT64, INT64, Array, DType
from autograd_lab.core.context import Setting
from autograd_lab.core.dims import Dim, is_formula, of_sizes
from autograd_lab.core.leaves import Variable
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import UnknownSizeError

Value = Tensor | Array
Functions = dict[str, Callable[..., Any]]
INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
ELEMENT_TYPES = ("FLOAT", "DOUBLE", "FLOAT16", "BOOL", *INTEGERS)


class Unsupported(Exception):
    """Valid ONNX that we have no exact counterpart for."""


def dtype_of(element_type: int) -> DType:
    if (name := TensorProto.DataType.Name(element_type)) not in ELEMENT_TYPES:
        raise Unsupported(f"the element type {name}")
    return np.dtype(helper.tensor_dtype_to_np_dtype(element_type))


def array_of(proto: TensorProto) -> Array:
    dtype_of(proto.data_type)
    if proto.data_location == TensorProto.EXTERNAL:
        raise Unsupported("external data that is not loaded (pass the model's path)")
    return numpy_helper.to_array(proto)


def from_sizes(sizes: Any, dtype: DType = INT64) -> Array:
    """An array of objects notes in its metadata which dtype it stands for."""
    array = np.array(sizes, object)
    is_unknown = any(isinstance(size, Dim) for size in array.flat)
    return array.astype(np.dtype(object, metadata={"dtype": dtype}) if is_unknown else dtype)


def dtype_meant(value: Value) -> DType:
    notes = value.dtype.metadata
    return np.dtype(notes["dtype"]) if notes and has_unknown_sizes(value) else value.dtype


def has_unknown_sizes(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def tensor_of(value: Any) -> Tensor:
    if has_unknown_sizes(value):
        numbers = [as_tensor(size, dtype_meant(value)) for size in value.flat]
        return ops.stack(numbers).reshape(value.shape) if value.ndim else numbers[0]
    return as_tensor(value)


def setting(value: Any, what: str) -> Any:
    """As Python data, something that our ops need when the graph is built, such as an axis."""
    if isinstance(value, Tensor) and not isinstance(value, Variable):
        raise Unsupported(f"{what} computed at run time")
    return value.tolist() if hasattr(value, "tolist") else value


def computing_now() -> Setting:
    return Setting(lazy=False, branches=())


def _equal(a: Any, b: Any) -> bool:
    numbers = [n for n in (a, b) if not isinstance(n, Dim)]
    if a != b and (is_formula(a) or is_formula(b) or all(n >= 0 for n in numbers)):
        if len(numbers) < 2:
            raise UnknownSizeError("it depends on the data")
    return bool(a == b)


def _divide_whole(a: Any, b: Any) -> Any:
    return a // b if isinstance(a, Dim) or isinstance(b, Dim) else int(a / b)


def in_float32(number: float) -> float:
    return float(np.float32(number))


def _rounded(size: Any, dtype: DType) -> Any:
    """A size as this dtype holds it. A product of sizes is whole, and so stays as it is."""
    if dtype == FLOAT64 or (isinstance(size, Dim) and size.is_product):
        return size
    return of_sizes(math.trunc if dtype == INT64 else in_float32, size)


def cast_sizes(sizes: Array, dtype: DType) -> Array | None:
    """Sizes in another dtype, or None if that has to wait for the data."""
    if dtype not in (INT64, np.float32, FLOAT64):
        return None
    if dtype == dtype_meant(sizes):
        return sizes
    return from_sizes(_on_each(lambda size: _rounded(size, dtype), [sizes]), dtype)


ON_SIZES: Functions = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Equal": _equal,
    "Where": lambda condition, a, b: a if condition else b,
}
ON_WHOLE_SIZES: Functions = ON_SIZES | {"Div": _divide_whole, "Mod": operator.mod}
ON_FRACTIONS: Functions = ON_SIZES | {
    "Div": operator.truediv,
    "Pow": operator.pow,
    "Floor": lambda size: of_sizes(math.floor, size),
    "Ceil": lambda size: of_sizes(math.ceil, size),
}
MOVES_DATA = {"Concat", "Expand", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"}


def _on_each(function: Callable[..., Any], inputs: Sequence[Array]) -> Array:
    """Unlike a ufunc, this hands a Dim to the function as it is."""
    arrays = np.broadcast_arrays(*inputs)
    results = [function(*each) for each in zip(*(array.ravel().tolist() for array in arrays))]
    return np.array(results, object).reshape(arrays[0].shape)


def fold_sizes(kind: str, inputs: Sequence[Any], run: Callable[..., Any]) -> list[Array] | None:
    """An op on known arrays that hold unknown sizes, or None if it has to wait for the data."""
    dtype = dtype_meant(inputs[1 if kind == "Where" else 0])
    if function := (ON_FRACTIONS if dtype.kind == "f" else ON_WHOLE_SIZES).get(kind):
        try:
            result = _on_each(function, inputs)
        except UnknownSizeError:
            return None
        if kind == "Equal":
            return [result.astype(bool)]
        if dtype == np.float32:
            result = _on_each(lambda size: _rounded(size, dtype), [result])
        return [from_sizes(result, dtype)]
    if kind == "ReduceProd" and inputs[0].ndim == 1:  # how PyTorch counts a tensor's elements
        with computing_now():
            (like,) = run([np.ones(inputs[0].shape), *inputs[1:]])
        if like.size == 1:
            return [from_sizes(np.full(like.shape, math.prod(inputs[0].tolist()), object), dtype)]
    count = len(inputs) if kind == "Concat" else 1
    if kind not in MOVES_DATA or any(map(has_unknown_sizes, inputs[count:])):
        return None
    # Let the op move positions about, and then look up what stands at each.
    sizes: list[Any] = []
    positions = []
    for data in inputs[:count]:
        positions.append(np.arange(data.size).reshape(data.shape) + len(sizes))
        sizes += data.ravel().tolist()
    with computing_now():
        results = run([*positions, *inputs[count:]])
    return [from_sizes(np.array(sizes, object)[np.asarray(moved)], dtype) for moved in results]
