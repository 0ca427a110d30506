"""Turns an op's operands into tensors, and chooses the dtype that they will share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab.core.arrays import BOOL, FLOAT64, INT64, DType, as_array
from autograd_lab.core.dims import Dim
from autograd_lab.core.leaves import Literal
from autograd_lab.core.registry import OPS
from autograd_lab.core.tensor import Tensor

if TYPE_CHECKING:
    from autograd_lab.core.op import Op

SCALARS = (float, int, np.floating, np.integer, np.bool_, Dim)


def as_tensor(operand: Any, dtype: DType | None = None) -> Tensor:
    """A scalar takes `dtype`, if one is given. Arrays are copied, and keep their own."""
    if isinstance(operand, Tensor):
        return operand
    if isinstance(operand, Dim):
        return OPS["size"](operand, dtype or common_dtype([operand], "i"))()  # type: ignore[call-arg]
    if isinstance(operand, SCALARS):
        return Literal(np.array(operand, dtype))
    return Literal(np.array(as_array(operand), order="C"))


def common_dtype(operands: Sequence[Any], least_kind: str) -> DType:
    """As in NumPy, but scalars and integer arrays never widen a float, and sums never wrap."""
    dtypes = [operand.dtype for operand in operands if isinstance(operand, Tensor)]
    if floats := [dtype for dtype in dtypes if dtype.kind == "f"]:
        return floats[0] if len(floats) == 1 else np.result_type(*floats)
    scalars = [operand for operand in operands if isinstance(operand, SCALARS)]
    if least_kind == "f" or any(map(_may_be_fractional, scalars)):
        typed = [scalar.dtype for scalar in scalars if isinstance(scalar, np.floating)]
        return np.result_type(*typed) if typed and not dtypes else FLOAT64
    dtype = np.result_type(BOOL, *dtypes)
    whole = [scalar for scalar in scalars if not isinstance(scalar, (bool, np.bool_))]
    if dtype == BOOL:
        return INT64 if whole or least_kind == "i" else BOOL
    if "i" in least_kind and dtype.itemsize < 8:
        return INT64  # arithmetic in a small type would wrap around
    limits = np.iinfo(dtype) if dtype.kind != "f" else np.iinfo(INT64)
    fits = all(not isinstance(n, Dim) and limits.min <= n <= limits.max for n in whole)
    return dtype if fits else INT64


def _may_be_fractional(scalar: Any) -> bool:
    if isinstance(scalar, Dim):
        return not scalar.is_product
    return isinstance(scalar, (float, np.floating))


def to_tensors(op: Op, operands: Sequence[Any]) -> tuple[Sequence[Any], DType | None]:
    """The operands as tensors, and the dtype to cast them to, if they do not all have it."""
    dtype, has_numbers, position = None, False, -1
    for operand in operands:
        position += 1
        if not isinstance(operand, Tensor):
            if type(operand) not in (float, int) or op.uncast:
                break
            has_numbers = True
        elif operand.dtype is not dtype and op.least_kind and position not in op.uncast:
            if dtype is not None or (dtype := operand.dtype).kind != "f":
                break
    else:  # the common case: tensors of one float dtype, and perhaps plain numbers
        if not has_numbers:
            return operands, None
        if dtype is not None:
            given = list(operands)
            for position, operand in enumerate(operands):
                if not isinstance(operand, Tensor):
                    given[position] = Literal(np.array(operand, dtype))
            return given, None

    given = list(operands)
    shared = []
    for position, operand in enumerate(operands):
        if operand is None and position in op.optional:
            continue
        keeps_dtype = position in op.uncast or op.least_kind is None
        if keeps_dtype or not isinstance(operand, SCALARS):
            given[position] = as_tensor(operand)
        if not keeps_dtype:
            shared.append(position)
    if not shared:
        return given, None
    dtype = common_dtype([given[position] for position in shared], op.least_kind or "b")
    for position in shared:
        given[position] = as_tensor(given[position], dtype)
    return given, dtype if any(given[position].dtype != dtype for position in shared) else None


def cast_all(op: Op, given: Sequence[Any], dtype: DType) -> list[Any]:
    return [
        operand if operand is None or position in op.uncast else cast(operand, dtype)
        for position, operand in enumerate(given)
    ]


def cast(tensor: Tensor, dtype: DType) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.astype(dtype)
