"""The ops that have a form on single numbers. Others are written in these, or left to NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autograd_lab.core.arrays import Array, DType
from autograd_lab.core.dims import Shape
from autograd_lab.core.op import Op
from autograd_lab.core.registry import OPS
from autograd_lab.core.tensor import Guard, Tensor
from autograd_lab.ir.block import Step
from autograd_lab.ops.collapsing import LONGEST_SUM
from autograd_lab.ops.linear_algebra import MatMul
from autograd_lab.ops.reductions import Max, Min, Sum

# {0}, {1}, ... are the operands, and {type} is the name of the result's dtype.
ANY_NUMBER = {
    "add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}", "square": "{0} * {0}",
    "negative": "-{0}", "less": "{0} < {1}", "less_equal": "{0} <= {1}", "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}", "equal": "{0} == {1}", "not_equal": "{0} != {1}",
    "relu": "select({0} < {type}(0), {type}(0), {0})",
}  # fmt: skip
FLOATS = {
    "divide": "{0} / {1}", "sqrt": "math.sqrt({0})", "abs": "abs({0})", "floor": "np.floor({0})",
    "sign": "np.sign({0})", "maximum": "larger({0}, {1})", "minimum": "-larger(-{0}, -{1})",
    "clip": "-larger(-larger({0}, {1}), -{2})",
    "multiply_no_nan": "multiply_no_nan({0}, {1})",
}  # fmt: skip
FLOAT32 = {
    "exp": "exp({0})", "tanh": "tanh({0})", "normal_cdf": "normal_cdf({0})",
    "sigmoid": "float32(1) / (float32(1) + exp(-{0}))", "expm1": "expm1({0})",
    "log": "log({0})", "log1p": "log1p({0})",
}  # fmt: skip
# These take one number at a time, so on many numbers NumPy's own are quicker.
LIBRARY = {
    "exp": "math.exp({0})", "expm1": "math.expm1({0})", "tanh": "math.tanh({0})",
    "log": "math.log({0})", "log1p": "math.log1p({0})", "sin": "math.sin({0})",
    "cos": "math.cos({0})", "power": "{0} ** {1}", "sigmoid": "1 / (1 + math.exp(-{0}))",
    "normal_cdf": "math.erfc(-{0} / math.sqrt(2)) / 2",
}  # fmt: skip
BOOLEANS = {"logical_and": "{0} & {1}", "logical_or": "{0} | {1}", "logical_not": "not {0}"}
MOST_FOR_LIBRARY = 1024  # elements
TYPE_NAMES = {"f": "float32", "d": "float64", "l": "int64", "q": "int64", "?": "boolean"}


class Put(Op, built_in=True, listed=False):
    """Writes its first input into a part of a larger array. Its others are earlier writes there."""

    name, operands, least_kind, pure = "put", None, None, False

    def __init__(self, shape: Shape, part: Callable[[Array], Array], adds: bool) -> None:
        self._shape, self.part, self.adds = shape, part, adds

    def infer_shape(self, *inputs: Tensor) -> Shape:
        return self._shape


class Joined(Op, built_in=True, listed=False):
    """The array that some `Put`s have written. It takes no work."""

    name, operands, least_kind, pure = "joined", None, None, False


class Unusual(Op, built_in=True, listed=False):
    """If its input is true anywhere, as for a bad label, NumPy does the whole call again."""

    name, least_kind = "unusual", None

    def infer_shape(self, x: Tensor) -> Shape:
        return ()

    def infer_guard(self, x: Tensor) -> Guard:
        return x.guard


def type_name(dtype: DType) -> str:
    return TYPE_NAMES[dtype.char]


def has_native_types(step: Step) -> bool:
    values = (*step.inputs, *step.outputs)
    return step.op.is_built_in and all(x.size and x.dtype.char in TYPE_NAMES for x in values)


def scalar_form(step: Step) -> str | None:
    """The expression for one element of the step's result, if it has one."""
    # A student's op may have the name of one of ours.
    if not step.inputs or OPS.get(step.op.name) is not type(step.op) or not has_native_types(step):
        return None
    name, first, output = step.op.name, step.inputs[0].dtype, step.output
    if name == "copy" or (name == "astype" and (output.dtype.kind == "f" or first.kind == "b")):
        return "{0}" if first == output.dtype else "{type}({0})"
    if name == "mask":
        return "select({1}, {0}, {type}(0))"
    if first.kind == "b":
        return "select({0}, {1}, {2})" if name == "where" else BOOLEANS.get(name)
    if first.kind != "f":
        return ANY_NUMBER.get(name)
    quick = (ANY_NUMBER | FLOATS | FLOAT32 if first.char == "f" else ANY_NUMBER | FLOATS).get(name)
    return quick or (LIBRARY.get(name) if output.size <= MOST_FOR_LIBRARY else None)


def is_reduction(step: Step) -> bool:
    op: Any = step.op
    if type(op) not in (Sum, Max, Min) or not has_native_types(step):
        return False
    x = step.inputs[0]
    return x.dtype.kind == "f" and (type(op) is not Sum or op.count(x) <= LONGEST_SUM)


def is_loop_work(step: Step) -> bool:
    """Whether it can be part of a generated loop."""
    return isinstance(step.op, (Put, Unusual)) or is_reduction(step) or bool(scalar_form(step))


def is_product(step: Step) -> bool:
    """Whether BLAS can do it."""
    if not (isinstance(step.op, MatMul) and has_native_types(step)):
        return False
    return step.output.dtype.kind == "f" and all(x.ndim >= 2 for x in step.inputs)
