"""The table from ONNX's ops to ours.

A rule's parameters are the op's inputs, then its attributes by name, so an attribute that a rule
does not name is refused. Parameters in SETTINGS get arrays as they are, and the rest get tensors.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab import ops
from autograd_lab.core.arrays import INT64
from autograd_lab.core.dims import Dim, broadcast, is_known, normalize_axis, size_of
from autograd_lab.core.promotion import cast
from autograd_lab.core.tensor import Tensor
from autograd_lab.files import onnx_import_layers as layers
from autograd_lab.files.onnx_values import Unsupported, dtype_of, from_sizes
from autograd_lab.ops.activations import NormalCdf
from autograd_lab.ops.rounding import Sign

FAR = 2**31 - 1  # exporters write the end of an axis as the largest int32 or int64

# Inputs that our ops need as Python data when the graph is built.
# fmt: off
SETTINGS = {
    "axes", "constant_value", "delta", "dividend", "divisor", "ends", "k", "limit", "pads",
    "ratio", "shape", "split", "start", "starts", "steps", "training_mode",
}
# fmt: on
SEVERAL_OUTPUTS = {"If", "LayerNormalization", "Split"}  # of the rest, only the first is given


def _divide(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind == "f":
        return a / b
    if a.dtype.itemsize == 8 and (a.array is None or (np.abs(a.value) > 2**53).any()):
        raise Unsupported("64-bit integers, which would be divided as floats")
    return cast(a / b, a.dtype)


@np.errstate(all="ignore")
def _remainder(dividend: Any, divisor: Any, *, fmod: int = 0, dtype: Any) -> Any:
    if dtype.kind == "O":
        raise Unsupported("an unknown size")
    return (np.fmod if fmod else np.mod)(np.array(dividend, dtype), np.array(divisor, dtype))


def _power(a: Tensor, b: Tensor) -> Tensor:
    return cast(a ** (cast(b, a.dtype) if b.dtype.kind != "f" else b), a.dtype)


def _reduce(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def rule(
        x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        if not axes and noop_with_empty_axes:
            return x
        return cast(function(x, tuple(axes) if axes else None, keepdims=bool(keepdims)), x.dtype)

    return rule


def _softmax(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def rule(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
        if opset >= 13:
            return function(x, -1 if axis is None else axis)
        axes = tuple(range(normalize_axis(1 if axis is None else axis, x.ndim), x.ndim))
        return function(x, axes if len(axes) > 1 else -1)

    return rule


def _reshape(x: Tensor, shape: Any, *, allowzero: int = 0) -> Tensor:
    return x.reshape([x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(shape)])


def _flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(size_of(x.shape[:axis]), size_of(x.shape[axis:]))


def _along(x: Tensor, parts: dict[int, Any]) -> Tensor:
    """x, indexed along some of its axes."""
    by_axis = {normalize_axis(axis, x.ndim): part for axis, part in parts.items()}
    return x[tuple(by_axis.get(axis, slice(None)) for axis in range(max(by_axis, default=-1) + 1))]


def _gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    is_number = indices.array is not None and not indices.ndim
    return _along(x, {axis: indices.item() if is_number else indices})


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    parts = {}
    for axis, start, end, step in zip(
        axes or itertools.count(), starts, ends, steps or itertools.repeat(1)
    ):
        size, forward = x.shape[normalize_axis(axis, x.ndim)], step > 0
        if not forward and is_known(start) and start < -1:
            start = max(start, -int(size))  # where NumPy would give nothing, ONNX starts at 0
        is_far = is_known(end) and (end >= FAR if forward else end <= -FAR)
        parts[axis] = slice(
            None if start == (0 if forward else -1) else start,
            None if is_far or (forward and end == size) else end,
            None if step == 1 else step,
        )
    return _along(x, parts)


def _split(
    x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> list[Tensor]:
    sizes = split or [-(-int(x.shape[axis]) // outputs)] * outputs
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [_along(x, {axis: slice(*edge)}) for edge in edges]


def _pad(x: Tensor, pads: Any, constant_value: Any = 0, axes: Any = None) -> Tensor:
    axes = [normalize_axis(axis, x.ndim) for axis in axes or range(x.ndim)]
    widths = dict(zip(axes, zip(pads, pads[len(axes) :])))
    fill = np.asarray(constant_value).item()
    return ops.pad(x, tuple(widths.get(i, (0, 0)) for i in range(x.ndim)), constant_values=fill)


def _expand(x: Tensor, shape: Any) -> Tensor:
    return ops.broadcast_to(x, broadcast(x.shape, tuple(shape)))


def _triangle(x: Tensor, k: int = 0, *, upper: int = 1) -> Tensor:
    ones = np.ones([int(size) for size in x.shape[-2:]], bool)
    return ops.where(np.triu(ones, k) if upper else np.tril(ones, k), x, np.zeros((), x.dtype))


def _constant(
    *,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Any:
    if (floats := value_floats if value_float is None else value_float) is not None:
        return np.array(floats, np.float32)
    return (
        np.array(value_ints if value_int is None else value_int, INT64) if value is None else value
    )


def _constant_of_shape(shape: Any, *, value: Any = None) -> Tensor:
    return ops.broadcast_to(np.zeros((), np.float32) if value is None else value.reshape(()), shape)


def _range(start: Any, limit: Any, delta: Any, *, dtype: Any) -> Any:
    if any(isinstance(n, Dim) for n in (start, limit, delta)):
        raise Unsupported("a length that is an unknown size (export with that size fixed)")
    return np.arange(start, limit, delta).astype(dtype)


def _each(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *parts: functools.reduce(function, parts)


RULES: dict[str, Callable[..., Any]] = {
    "Abs": ops.abs,
    "Add": ops.add,
    "And": ops.logical_and,
    "ArgMax": lambda x, *, axis=0, keepdims=1: ops.argmax(x, axis, keepdims=bool(keepdims)),
    "AveragePool": layers.average_pool,
    "BatchNormalization": layers.batch_normalization,
    "Cast": lambda x, *, to: cast(x, dtype_of(to)),
    "CastLike": lambda x, like: cast(x, like.dtype),
    "Clip": lambda x, min=None, max=None: ops.clip(x, min, max),
    "Concat": lambda *parts, axis: ops.concatenate(parts, axis),
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Conv": layers.conv,
    "Cos": ops.cos,
    "Div": _divide,
    "Dropout": layers.dropout,
    "Equal": ops.equal,
    "Erf": lambda x: 2 * NormalCdf()(x * 2**0.5) - 1,
    "Exp": ops.exp,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "Gelu": ops.gelu,
    "Gemm": layers.gemm,
    "GlobalAveragePool": lambda x: ops.mean(x, tuple(range(2, x.ndim)), keepdims=True),
    "GlobalMaxPool": lambda x: ops.max(x, tuple(range(2, x.ndim)), keepdims=True),
    "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
    "Identity": lambda x: x,
    "If": lambda condition, *, then_branch, else_branch: ops.cond(
        condition, then_branch, else_branch
    ),
    "IsNaN": lambda x: x != x,
    "LayerNormalization": layers.layer_normalization,
    "LeakyRelu": lambda x, *, alpha=0.01: ops.leaky_relu(x, alpha),
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Log": ops.log,
    "LogSoftmax": _softmax(ops.log_softmax),
    "MatMul": ops.matmul,
    "Max": _each(ops.maximum),
    "MaxPool": layers.max_pool,
    "Min": _each(ops.minimum),
    "Mod": _remainder,
    "Mul": ops.multiply,
    "Neg": ops.negative,
    "Not": ops.logical_not,
    "Or": ops.logical_or,
    "Pad": _pad,
    "Pow": _power,
    "Range": _range,
    "Reciprocal": lambda x: 1 / x,
    "ReduceLogSumExp": _reduce(ops.logsumexp),
    "ReduceMax": _reduce(ops.max),
    "ReduceMean": _reduce(ops.mean),
    "ReduceMin": _reduce(ops.min),
    "ReduceSum": _reduce(ops.sum),
    "Relu": ops.relu,
    "Reshape": _reshape,
    "Shape": lambda x, *, start=0, end=None: from_sizes(x.shape[start:end]),
    "Sigmoid": ops.sigmoid,
    "Sign": lambda x: cast(Sign()(x), x.dtype),
    "Sin": ops.sin,
    "Size": lambda x: from_sizes(x.size),
    "Slice": _slice,
    "Softmax": _softmax(ops.softmax),
    "Softplus": ops.softplus,
    "Split": _split,
    "Sqrt": ops.sqrt,
    "Squeeze": lambda x, axes=None: ops.squeeze(x, axes),
    "Sub": ops.subtract,
    "Sum": _each(ops.add),
    "Tanh": ops.tanh,
    "Transpose": lambda x, *, perm=None: ops.transpose(x, perm),
    "Trilu": _triangle,
    "Unsqueeze": lambda x, axes: ops.expand_dims(x, axes),
    "Where": ops.where,
}

# Attributes that are supported at some values only. A rule gets those that it names.
ALLOWED: dict[tuple[str, str], Callable[[Any], bool]] = {
    ("ArgMax", "select_last_index"): lambda value: value == 0,
    ("AveragePool", "dilations"): lambda value: set(value) == {1},
    ("BatchNormalization", "spatial"): lambda value: value == 1,
    ("BatchNormalization", "training_mode"): lambda value: value == 0,
    ("Dropout", "seed"): lambda value: True,  # training draws from `al.seed`
    ("LayerNormalization", "stash_type"): lambda value: value == 1,
    ("Pad", "mode"): lambda value: value == "constant",
    ("Pad", "value"): lambda value: value == 0,
    # These two only concern 8-bit floats, which are refused.
    **{
        (op, n): lambda value: True
        for op in ("Cast", "CastLike")
        for n in ("saturate", "round_mode")
    },
    **{(op, "kernel_shape"): lambda v: len(v) == 2 for op in ("Conv", "MaxPool", "AveragePool")},
}
