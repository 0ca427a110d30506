"""How each op is written in ONNX.

A rule takes the writer, the op, its output and its inputs. It returns the name of an ONNX value,
or an equal tensor made of simpler ops. A composite op needs no rule, since it expands.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab import ops
from autograd_lab.core import leaves
from autograd_lab.core.arrays import BOOL, FLOAT64, INT64, DType
from autograd_lab.core.dims import normalize_axes
from autograd_lab.core.promotion import cast
from autograd_lab.core.tensor import Tensor
from autograd_lab.files import onnx_export_indexing as indexing
from autograd_lab.files.onnx_writer import FLOAT32, Writer, check_bytes
from autograd_lab.ops.draws import UnitUniform
from autograd_lab.ops.indexing import ARRAY, Scatter
from autograd_lab.ops.sparsity import filled

Rule = Callable[..., str | Tensor]


def _working(dtype: DType) -> DType:
    """ONNX has no arithmetic on booleans, and runtimes have little on narrow integers."""
    return dtype if dtype.kind == "f" or dtype == np.uint64 else INT64


def _narrowed(w: Writer, result: str, out: Tensor) -> str:
    return result if _working(out.dtype) == out.dtype else w.cast(result, out.dtype)


def _comparison(kind: str) -> Callable[..., str]:
    return lambda w, op, out, *xs: w.add(kind, *(w.cast(x, _working(x.dtype)) for x in xs))


def _arithmetic(kind: str) -> Rule:
    return lambda w, op, out, *xs: _narrowed(w, _comparison(kind)(w, op, out, *xs), out)


def _logic(kind: str) -> Rule:
    return lambda w, op, out, *xs: w.add(kind, *(w.cast(x, BOOL) for x in xs))


def _reduction(kind: str) -> Rule:
    def rule(w: Writer, op: Any, out: Tensor, x: Tensor) -> str | Tensor:
        if not (axes := op.axes(x)):
            return cast(x, out.dtype)
        result = w.add(kind, w.cast(x, _working(out.dtype)), axes, keepdims=int(op.keepdims))
        return _narrowed(w, result, out)

    return rule


def _position(kind: str) -> Rule:
    def rule(w: Writer, op: Any, out: Tensor, x: Tensor) -> str:
        data = w.cast(x, _working(x.dtype))
        if op.axis is None:
            return w.reshape(w.add(kind, w.add("Reshape", data, [-1])), out.shape)
        return w.add(kind, data, axis=op.axes(x)[0], keepdims=int(op.keepdims))

    return rule


def _argsort(w: Writer, op: Any, out: Tensor, x: Tensor) -> str:
    if 0 in out.shape:
        return w.full(out.shape, 0, INT64)
    data, count = w.cast(x, _working(x.dtype)), (x.shape[op.axis],)
    return w.add_several("TopK", 2, data, count, axis=op.axis, largest=int(op.descending))[1]


def _cumsum(w: Writer, op: Any, out: Tensor, x: Tensor) -> str:
    if x.dtype.kind == "f" and x.dtype != FLOAT64:  # as our kernel does, so that long sums agree
        return w.cast(w.add("CumSum", w.cast(x, FLOAT64), op.axis), x.dtype)
    return w.add("CumSum", x, op.axis)


def _round(w: Writer, op: Any, out: Tensor, x: Tensor) -> str | Tensor:
    if x.dtype.kind != "f":
        return x if op.decimals >= 0 else cast(ops.round(cast(x, FLOAT64), op.decimals), x.dtype)
    if not op.decimals:
        return w.add("Round", x)
    scale = 10.0 ** abs(op.decimals)
    if op.decimals > 0:
        return ops.divide(ops.round(x * scale), scale)
    return ops.multiply(ops.round(x / scale), scale)


def _remainder(w: Writer, op: Any, out: Tensor, a: Tensor, b: Tensor) -> str:
    if out.dtype.kind != "f":
        return w.add("Mod", a, b)
    # For floats, ONNX has only the remainder with the sign of a.
    rest, zero = w.add("Mod", a, b, fmod=1), w.number(0, out.dtype)
    is_opposite = w.add("Less", w.add("Mul", rest, w.add("Sign", b)), zero)
    return w.add("Where", is_opposite, w.add("Add", rest, b), rest)


def _floor_divide(w: Writer, op: Any, out: Tensor, a: Tensor, b: Tensor) -> str | Tensor:
    if out.dtype.kind != "f":
        return w.add("Div", w.add("Sub", a, w.add("Mod", a, b)), b)
    # Flooring a / b would give 10 for 1 // 0.1, where Python gives 9.
    return ops.where(b == 0, a / b, ops.round((a - ops.remainder(a, b)) / b))


def _where(w: Writer, op: Any, out: Tensor, condition: Tensor, *sides: Tensor) -> str:
    wide = [w.cast(side, _working(out.dtype)) for side in sides]
    return _narrowed(w, w.add("Where", w.cast(condition, BOOL), *wide), out)


def _softmax(w: Writer, op: Any, out: Tensor, x: Tensor) -> str | Tensor:
    is_log, axes = op.name == "log_softmax", normalize_axes(op.axis if x.ndim else (), x.ndim)
    if len(axes) == 1:
        return w.add("LogSoftmax" if is_log else "Softmax", x, axis=axes[0])
    shifted = x - ops.max(x, axes, keepdims=True)
    log_p = shifted - ops.logsumexp(shifted, axes, keepdims=True)
    return log_p if is_log else ops.exp(log_p)


def _log1p(w: Writer, op: Any, out: Tensor, x: Tensor) -> Tensor:
    rounded = 1 + x  # scaling by x / (rounded - 1) makes up for what this sum lost
    return ops.where(rounded == 1, x, ops.log(rounded) * ops.where(x > 1, 1, x / (rounded - 1)))


def _softplus(w: Writer, op: Any, out: Tensor, x: Tensor) -> str | Tensor:
    if x.dtype == FLOAT32:
        return w.add("Softplus", x)
    return ops.relu(x) + ops.log1p(ops.exp(-ops.abs(x)))


def _normal_cdf(w: Writer, op: Any, out: Tensor, x: Tensor) -> str:
    half, scale = (w.number(n, x.dtype) for n in (0.5, math.sqrt(0.5)))
    scaled = w.cast(w.add("Mul", x, scale), FLOAT32)  # onnxruntime has no other Erf
    return w.add("Add", half, w.add("Mul", half, w.cast(w.add("Erf", scaled), x.dtype)))


def _broadcast_to(w: Writer, op: Any, out: Tensor, x: Tensor) -> str:
    if 0 in out.shape:  # onnxruntime optimizes an Expand from 1 to 0 away
        return w.full(out.shape, 0, out.dtype)
    return w.add("Expand", x, w.shape(out.shape))


def _pad(w: Writer, op: Any, out: Tensor, x: Tensor) -> str | Tensor:
    if not x.ndim:
        return x
    dtype, widths = _working(x.dtype), np.array(op.widths(x.ndim), INT64).T.ravel()
    fill = np.array(op.constant_values).astype(x.dtype).astype(dtype)
    return _narrowed(w, w.add("Pad", w.cast(x, dtype), widths, fill), out)


def _one_hot(w: Writer, op: Any, out: Tensor, labels: Tensor) -> str:
    column = w.add("Unsqueeze", w.cast(labels, INT64), [-1])
    return w.cast(w.add("Equal", column, w.arange(out.shape[-1])), out.dtype)


def _class_loss(w: Writer, op: Any, out: Tensor, scores: Tensor, target: Tensor) -> Any:
    log_p = ops.log(scores) if op.name == "cross_entropy" else ops.log_softmax(scores, op.axis)
    t = op.target_rows(scores, target)
    return op.reduce(-ops.where(t == 0, 0, t * log_p).sum(op.axis))


def _draw(kind: str) -> Rule:
    def rule(w: Writer, op: Any, out: Tensor, like: Tensor) -> str:
        # The note keeps two draws for one tensor from being written as one node.
        note = w.fresh("draw")
        return w.add(kind, w.full(like.shape, 0, out.dtype), doc_string=note)

    return rule


def _multiply_no_nan(w: Writer, op: Any, out: Tensor, a: Tensor, b: Tensor) -> Tensor:
    is_limit = ((a == 0) & (ops.abs(b) == np.inf)) | ((b == 0) & (ops.abs(a) == np.inf))
    return ops.where(is_limit, 0, a * b)


def _dense(pattern: Any, values: Tensor) -> Tensor:
    size = math.prod(pattern.shape)
    check_bytes(size * values.dtype.itemsize)
    if values.array is None:
        return Scatter(ARRAY, (size,))(values, pattern.positions).reshape(pattern.shape)
    return leaves.tensor(filled(pattern.layouts.by_row, values.value).toarray())


def _csr_matmul(w: Writer, op: Any, out: Tensor, values: Tensor, columns: Tensor) -> Tensor:
    weight = _dense(op.pattern, values)
    return (weight.T if op.transposed else weight) @ columns


def _unchanged(w: Writer, op: Any, out: Tensor, x: Tensor, *_: Tensor) -> Tensor:
    return x


# fmt: off
SAME_IN_ONNX = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg",
    "power": "Pow", "sqrt": "Sqrt", "exp": "Exp", "log": "Log", "sin": "Sin", "cos": "Cos",
    "abs": "Abs", "sign": "Sign", "maximum": "Max", "minimum": "Min", "sigmoid": "Sigmoid",
    "tanh": "Tanh", "matmul": "MatMul",
}
# fmt: on
RULES: dict[str, Rule] = {
    **{name: _arithmetic(kind) for name, kind in SAME_IN_ONNX.items()},
    **dict.fromkeys(["identity", "stop_gradient", "copy", "binary_target", "switch"], _unchanged),
    "in_range": _unchanged,
    "less": _comparison("Less"),
    "less_equal": _comparison("LessOrEqual"),
    "greater": _comparison("Greater"),
    "greater_equal": _comparison("GreaterOrEqual"),
    "equal": _comparison("Equal"),
    "not_equal": lambda w, op, out, a, b: ~(a == b),
    "logical_and": _logic("And"),
    "logical_or": _logic("Or"),
    "logical_not": _logic("Not"),
    "square": lambda w, op, out, x: x * x,
    "log1p": _log1p,
    "expm1": lambda w, op, out, x: ops.tanh(x / 2) * (ops.exp(x) + 1),  # accurate for tiny x
    "floor": lambda w, op, out, x: w.add("Floor", x) if x.dtype.kind == "f" else x,
    "round": _round,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "where": _where,
    "mask": lambda w, op, out, x, keep: ops.where(keep, x, 0),
    "clip": lambda w, op, out, x, low, high: ops.minimum(ops.maximum(x, low), high),
    "relu": lambda w, op, out, x: w.add("Relu", x) if x.dtype.kind == "f" else ops.maximum(x, 0),
    "softplus": _softplus,
    "normal_cdf": _normal_cdf,
    "softmax": _softmax,
    "log_softmax": _softmax,
    "sum": _reduction("ReduceSum"),
    "mean": _reduction("ReduceMean"),
    "max": _reduction("ReduceMax"),
    "min": _reduction("ReduceMin"),
    "logsumexp": _reduction("ReduceLogSumExp"),
    "prod": _reduction("ReduceProd"),
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
    "argsort": _argsort,
    "cumsum": _cumsum,
    "reshape": lambda w, op, out, x: x if x.shape == out.shape else w.reshape(x, out.shape),
    "broadcast_to": _broadcast_to,
    "transpose": lambda w, op, out, x: w.add("Transpose", x, perm=op.order(x)) if x.ndim else x,
    "concatenate": lambda w, op, out, *parts: w.add("Concat", *parts, axis=op.axis),
    "pad": _pad,
    "index": indexing.index,
    "scatter": indexing.scatter,
    "astype": lambda w, op, out, x: w.cast(x, out.dtype),
    "zeros_like": lambda w, op, out, x: w.full(x.shape, 0, x.dtype),
    "ones_like": lambda w, op, out, x: w.full(x.shape, 1, x.dtype),
    "arange": lambda w, op, out: w.arange(op.size),
    "size": lambda w, op, out: w.number(op.size, out.dtype),
    "one_hot": _one_hot,
    "add_bias": lambda w, op, out, x, bias: x + bias.reshape(op.aligned(x.shape)[op.axis :]),
    "embedding": lambda w, op, out, tokens, weight: weight[tokens],
    "windows": indexing.windows,
    "fold": indexing.fold,
    "window_max": lambda w, op, out, windows: ops.max(windows, (1, 2)),
    "first_match": indexing.first_match,
    "standardize": lambda w, op, out, x, centered, scale: centered * scale,
    "mode": lambda w, op, out: w.name(np.array(op.training)),
    "unit_uniform": _draw("RandomUniformLike"),
    "standard_normal": _draw("RandomNormalLike"),
    "keep": lambda w, op, out, like, training, p: ~training | (UnitUniform()(like) >= p),
    "multiply_no_nan": _multiply_no_nan,
    "densify": lambda w, op, out, values: _dense(op.pattern, values),
    "csr_matmul": _csr_matmul,
    "stored_products": lambda w, op, out, a, b: (a @ b.T).reshape(-1)[op.pattern.positions],
    "cross_entropy": _class_loss,
    "softmax_cross_entropy": _class_loss,
}
