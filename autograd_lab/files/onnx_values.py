"""What flows along an ONNX graph while it is imported: a tensor, or an array that is known now.

A known array may hold unknown sizes, as objects. That is how the arithmetic on shapes in an
exported model folds away, and leaves `reshape(batch, -1)`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from autograd_lab import ops
from autograd_lab.core.arrays import INT64, Array, DType
from autograd_lab.core.context import Setting
from autograd_lab.core.dims import Dim, is_formula
from autograd_lab.core.leaves import Variable
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import UnknownSizeError

Value = Tensor | Array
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


def from_sizes(sizes: Any) -> Array:
    array = np.array(sizes, object)
    return array if any(isinstance(size, Dim) for size in array.flat) else array.astype(INT64)


def has_unknown_sizes(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def tensor_of(value: Any) -> Tensor:
    if has_unknown_sizes(value):
        return ops.stack([as_tensor(size, INT64) for size in value.flat]).reshape(value.shape)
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


def _divide(a: Any, b: Any) -> Any:
    return a // b if isinstance(a, Dim) or isinstance(b, Dim) else int(a / b)


ON_SIZES: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Equal": _equal,
    "Where": lambda condition, a, b: a if condition else b,
}
MOVES_DATA = {"Concat", "Expand", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"}


def fold_sizes(kind: str, inputs: Sequence[Any], run: Callable[..., Any]) -> list[Array] | None:
    """An op on known arrays that hold unknown sizes, or None if it has to wait for the data."""
    if kind in ON_SIZES:
        try:
            result = np.frompyfunc(ON_SIZES[kind], len(inputs), 1)(*inputs)
        except UnknownSizeError:
            return None
        return [np.array(result, bool) if kind == "Equal" else from_sizes(result)]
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
    return [from_sizes(np.array(sizes, object)[np.asarray(moved)]) for moved in results]
