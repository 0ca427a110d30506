"""The table from ONNX's ops to ours.

A rule's parameters are the op's inputs, then its attributes by name, so an attribute that a rule
does not name is refused. Parameters in SETTINGS get arrays as they are, and the rest get tensors.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab import ops
from autograd_lab.core.arrays import INT64
from autograd_lab.core.dims import are_known, broadcast, normalize_axis
from autograd_lab.core.promotion import cast
from autograd_lab.core.tensor import Tensor
from autograd_lab.files import onnx_import_indexing as indexing
from autograd_lab.files import onnx_import_layers as layers
from autograd_lab.files import onnx_import_loops as loops
from autograd_lab.files.onnx_import_resize import PLACES, resize
from autograd_lab.files.onnx_values import dtype_of, from_sizes
from autograd_lab.ops.activations import NormalCdf
from autograd_lab.ops.draws import StandardNormal, UnitUniform
from autograd_lab.ops.indexing import along
from autograd_lab.ops.linalg import norm

SELU_ALPHA, SELU_GAMMA = 1.67326319217681884765625, 1.05070102214813232421875

# Inputs that our ops need as Python data when the graph is built.
# fmt: off
SETTINGS = {
    "axes", "axis", "constant_value", "delta", "ends", "k", "limit", "pads", "ratio", "repeats",
    "roi", "scales", "shape", "sizes", "split", "start", "starts", "steps", "training_mode",
}
# fmt: on
# Of the other ops, only the first output is given.
SEVERAL_OUTPUTS = {"GRU", "If", "LayerNormalization", "LSTM", "RNN", "Scan", "Split", "TopK"}


def _divide(a: Tensor, b: Tensor) -> Tensor:
    """Whole numbers are rounded toward zero."""
    if a.dtype.kind == "f":
        return a / b
    return cast(ops.floor_divide(a - _remainder(a, b, fmod=1), b), a.dtype)


def _remainder(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    """It has the sign of b or, with `fmod`, that of a."""
    if fmod and a.dtype.kind == "f":
        rest = ops.remainder(ops.abs(a), ops.abs(b))
        return ops.where(a < 0, -rest, rest)
    rest = ops.remainder(a, b)
    if fmod:
        rest = ops.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)
    return cast(rest, a.dtype)


def _is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ops.logical_or(
        (x == -np.inf) & bool(detect_negative), (x == np.inf) & bool(detect_positive)
    )


def _cumsum(x: Tensor, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    axis = normalize_axis(np.asarray(axis).item(), x.ndim)
    terms = ops.flip(x, axis) if reverse else x
    if exclusive:  # each sum stops one element earlier
        shifted = ops.pad(terms, [(int(i == axis), 0) for i in range(x.ndim)])
        terms = along(shifted, axis, slice(-1)).reshape(x.shape)
    sums = cast(ops.cumsum(terms, axis), x.dtype)
    return ops.flip(sums, axis) if reverse else sums


def _power(a: Tensor, b: Tensor) -> Tensor:
    return cast(a ** (cast(b, a.dtype) if b.dtype.kind != "f" else b), a.dtype)


def _length(x: Tensor, axes: Any, *, keepdims: bool) -> Tensor:
    return norm(x, None, axes, keepdims)


def _reduce(
    function: Callable[..., Tensor], of_each: Callable[[Tensor], Tensor] = lambda x: x
) -> Callable[..., Tensor]:
    def rule(
        x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        if not axes and noop_with_empty_axes:
            return cast(of_each(x), x.dtype)
        result = function(of_each(x), tuple(axes) if axes else None, keepdims=bool(keepdims))
        return cast(result, x.dtype)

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
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _pad(x: Tensor, pads: Any, constant_value: Any = 0, axes: Any = None) -> Tensor:
    axes = [normalize_axis(axis, x.ndim) for axis in axes or range(x.ndim)]
    widths = dict(zip(axes, zip(pads, pads[len(axes) :])))
    fill = np.asarray(constant_value).item()
    return ops.pad(x, tuple(widths.get(i, (0, 0)) for i in range(x.ndim)), constant_values=fill)


def _expand(x: Tensor, shape: Any) -> Tensor:
    return ops.broadcast_to(x, broadcast(x.shape, tuple(shape)))


def _eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    rows, columns = x.shape
    return ops.eye(rows, columns, k, x.dtype if dtype is None else dtype_of(dtype))


def _drawn(draw: type[UnitUniform], like: Tensor, element_type: int | None) -> Tensor:
    dtype = like.dtype if element_type is None else dtype_of(element_type)
    return cast(draw(np.promote_types(dtype, np.float32).name)(like), dtype)


def _normal_like(
    x: Tensor, *, dtype: int | None = None, mean: float = 0, scale: float = 1
) -> Tensor:
    drawn = _drawn(StandardNormal, x, dtype)
    return drawn if (mean, scale) == (0, 1) else mean + scale * drawn


def _uniform_like(
    x: Tensor, *, dtype: int | None = None, low: float = 0, high: float = 1
) -> Tensor:
    drawn = _drawn(UnitUniform, x, dtype)
    return drawn if (low, high) == (0, 1) else low + (high - low) * drawn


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


def _range(start: Any, limit: Any, delta: Any, *, input_dtype: Any) -> Any:
    if are_known((start, limit, delta)):
        return np.arange(start, limit, delta).astype(input_dtype)
    return ops.arange(start, limit, delta, input_dtype)


def _each(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *parts: functools.reduce(function, parts)


RULES: dict[str, Callable[..., Any]] = {
    "Abs": ops.abs,
    "Add": ops.add,
    "And": ops.logical_and,
    "ArgMax": lambda x, *, axis=0, keepdims=1: ops.argmax(x, axis, keepdims=bool(keepdims)),
    "ArgMin": lambda x, *, axis=0, keepdims=1: ops.argmin(x, axis, keepdims=bool(keepdims)),
    "AveragePool": layers.average_pool,
    "BatchNormalization": layers.batch_normalization,
    "Cast": lambda x, *, to: cast(x, dtype_of(to)),
    "CastLike": lambda x, like: cast(x, like.dtype),
    "Ceil": lambda x: -ops.floor(-x),
    "Clip": lambda x, min=None, max=None: ops.clip(x, min, max),
    "Concat": lambda *parts, axis: ops.concatenate(parts, axis),
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Conv": layers.conv,
    "ConvTranspose": layers.conv_transpose,
    "Cos": ops.cos,
    "CumSum": _cumsum,
    "Div": _divide,
    "Dropout": layers.dropout,
    "Einsum": lambda *parts, equation: cast(ops.einsum(equation, *parts), parts[0].dtype),
    "Elu": lambda x, *, alpha=1.0: ops.elu(x, alpha),
    "Equal": ops.equal,
    "Erf": lambda x: 2 * NormalCdf()(x * 2**0.5) - 1,
    "Exp": ops.exp,
    "Expand": _expand,
    "EyeLike": _eye_like,
    "Flatten": _flatten,
    "Floor": ops.floor,
    "Gather": indexing.gather,
    "GatherElements": indexing.gather_elements,
    "GatherND": indexing.gather_nd,
    "Gelu": ops.gelu,
    "Gemm": layers.gemm,
    "GlobalAveragePool": lambda x: ops.mean(x, tuple(range(2, x.ndim)), keepdims=True),
    "GlobalMaxPool": lambda x: ops.max(x, tuple(range(2, x.ndim)), keepdims=True),
    "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
    "GroupNormalization": layers.group_normalization,
    "GRU": loops.gru,
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: ops.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * ops.clip(x / 6 + 0.5, 0, 1),
    "Identity": lambda x: x,
    "If": lambda condition, *, then_branch, else_branch: ops.cond(
        condition, then_branch, else_branch
    ),
    "InstanceNormalization": layers.instance_normalization,
    "IsInf": _is_infinite,
    "IsNaN": lambda x: x != x,
    "LayerNormalization": layers.layer_normalization,
    "LeakyRelu": lambda x, *, alpha=0.01: ops.leaky_relu(x, alpha),
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Log": ops.log,
    "LogSoftmax": _softmax(ops.log_softmax),
    "LSTM": loops.lstm,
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
    "PRelu": lambda x, slope: cast(ops.where(x > 0, x, slope * x), x.dtype),
    "RandomNormalLike": _normal_like,
    "RandomUniformLike": _uniform_like,
    "Range": _range,
    "Reciprocal": lambda x: 1 / x,
    "ReduceL1": _reduce(ops.sum, ops.abs),
    "ReduceL2": _reduce(_length, ops.abs),
    "ReduceLogSumExp": _reduce(ops.logsumexp),
    "ReduceMax": _reduce(ops.max),
    "ReduceMean": _reduce(ops.mean),
    "ReduceMin": _reduce(ops.min),
    "ReduceProd": _reduce(ops.prod),
    "ReduceSum": _reduce(ops.sum),
    "ReduceSumSquare": _reduce(ops.sum, ops.square),
    "Relu": ops.relu,
    "Reshape": _reshape,
    "Resize": resize,
    "RMSNormalization": layers.rms_normalization,
    "RNN": loops.rnn,
    "Round": lambda x: ops.round(x),
    "Scan": loops.scan_graph,
    "ScatterElements": indexing.scatter_elements,
    "ScatterND": indexing.scatter_nd,
    "Selu": lambda x, *, alpha=SELU_ALPHA, gamma=SELU_GAMMA: gamma * ops.elu(x, alpha),
    "Shape": lambda x, *, start=0, end=None: from_sizes(x.shape[start:end]),
    "Sigmoid": ops.sigmoid,
    "Sign": lambda x: cast(ops.sign(x), x.dtype),
    "Sin": ops.sin,
    "Size": lambda x: from_sizes(x.size),
    "Slice": indexing.slices,
    "Softmax": _softmax(ops.softmax),
    "Softplus": ops.softplus,
    "Split": indexing.split,
    "Sqrt": ops.sqrt,
    "Squeeze": lambda x, axes=None: ops.squeeze(x, axes),
    "Sub": ops.subtract,
    "Sum": _each(ops.add),
    "Swish": lambda x, *, alpha=1.0: ops.silu(x) if alpha == 1 else x * ops.sigmoid(alpha * x),
    "Tanh": ops.tanh,
    "Tile": lambda x, repeats: ops.tile(x, repeats),
    "TopK": indexing.top_k,
    "Transpose": lambda x, *, perm=None: ops.transpose(x, perm),
    "Trilu": lambda x, k=0, *, upper=1: (ops.triu if upper else ops.tril)(x, k),
    "Unsqueeze": lambda x, axes: ops.expand_dims(x, axes),
    "Where": ops.where,
    "Xor": ops.not_equal,
}

# Attributes that are supported at some values only. A rule gets those that it names.
ALLOWED: dict[tuple[str, str], Callable[[Any], bool]] = {
    ("ArgMax", "select_last_index"): lambda value: value == 0,
    ("ArgMin", "select_last_index"): lambda value: value == 0,
    ("AveragePool", "dilations"): lambda value: set(value) == {1},
    ("BatchNormalization", "spatial"): lambda value: value == 1,
    ("BatchNormalization", "training_mode"): lambda value: value == 0,
    ("Dropout", "seed"): lambda value: True,  # training draws from `al.seed`
    ("LayerNormalization", "stash_type"): lambda value: value == 1,
    ("GroupNormalization", "stash_type"): lambda value: value == 1,
    ("RMSNormalization", "stash_type"): lambda value: value == 1,
    ("LSTM", "input_forget"): lambda value: value == 0,
    ("Resize", "antialias"): lambda value: value == 0,
    ("Resize", "coordinate_transformation_mode"): lambda value: value in PLACES,
    ("Resize", "exclude_outside"): lambda value: value == 0,
    ("Resize", "keep_aspect_ratio_policy"): lambda value: value == "stretch",
    ("Resize", "mode"): lambda value: value in ("nearest", "linear"),
    # These two only concern modes that are refused.
    ("Resize", "cubic_coeff_a"): lambda value: True,
    ("Resize", "extrapolation_value"): lambda value: True,
    ("ScatterElements", "reduction"): lambda value: value in ("none", "add"),
    ("ScatterND", "reduction"): lambda value: value in ("none", "add"),
    ("Pad", "mode"): lambda value: value == "constant",
    ("Pad", "value"): lambda value: value == 0,
    # These two only concern 8-bit floats, which are refused.
    **{
        (op, n): lambda value: True
        for op in ("Cast", "CastLike")
        for n in ("saturate", "round_mode")
    },
    **{
        (op, "kernel_shape"): lambda v: len(v) <= 2
        for op in ("Conv", "ConvTranspose", "MaxPool", "AveragePool")
    },
    **{
        (op, "activations"): lambda v: set(v) <= {*loops.ACTIVATIONS}
        for op in ("RNN", "GRU", "LSTM")
    },
}
