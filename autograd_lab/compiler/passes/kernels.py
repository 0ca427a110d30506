"""Passes that trade an op for an equal form that NumPy runs faster."""

from __future__ import annotations

import math

import numpy as np

from autograd_lab import ops
from autograd_lab.compiler import fast_ops
from autograd_lab.compiler.computation import Computation, Uses, rewrite
from autograd_lab.compiler.fast_ops import Dot
from autograd_lab.compiler.passes.algebra import number, reshaped, transposed
from autograd_lab.core.arrays import DType
from autograd_lab.core.dims import normalize_axes
from autograd_lab.core.leaves import Literal
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.activations import Relu
from autograd_lab.ops.arithmetic import Add, Divide, Multiply, Subtract
from autograd_lab.ops.collapsing import LONGEST_SUM, as_matrix
from autograd_lab.ops.comparisons import Greater
from autograd_lab.ops.creation import Copy, OneHot
from autograd_lab.ops.linear_algebra import AddBias, MatMul
from autograd_lab.ops.losses import SoftmaxCrossEntropy
from autograd_lab.ops.normalization import Standardize
from autograd_lab.ops.probabilities import Softmax
from autograd_lab.ops.reductions import Mean, Sum
from autograd_lab.ops.selection import Mask
from autograd_lab.ops.shapes import Transpose
from autograd_lab.ops.sparse import CsrMatMul

SMALL = 16_384  # elements. Below this, a call's fixed cost outweighs its passes over memory.
FEW_CLASSES = 32
UNPACKED = 1_000_000  # multiplications, up to which OpenBLAS reads the factors where they lie


def _blas(x: Tensor) -> bool:
    return x.dtype.char in "fd" and x.size > 0


def _filled(shape: tuple[int, ...], value: float, dtype: DType) -> Tensor:
    return Literal(np.full(shape, value, dtype))


def _rows(x: Tensor) -> Tensor:
    return reshaped(x, (x.size // x.shape[-1], x.shape[-1]))


def _is_planned(x: Tensor) -> bool:
    """Whether x lies in a buffer of the memory plan, and so stays put from run to run."""
    while x.op and x.op.is_view and len(x.inputs) == 1:
        x = x.inputs[0]
    return x.op is not None and not x.op.is_view


def _is_last(axis: object, x: Tensor) -> bool:
    return x.ndim > 0 and normalize_axes(axis, x.ndim) == (x.ndim - 1,)


def spell_out(computation: Computation) -> Computation:
    def rule(node: Tensor, uses: Uses) -> Tensor | None:
        match node.op, node.inputs:
            case AddBias() as op, (x, bias):
                is_aligned = bias.ndim == 1 and _is_last(op.axis, x)
                return x + (bias if is_aligned else reshaped(bias, op.aligned(x.shape)))
            case Standardize(), (_, centered, scale):
                return centered * scale
            case SoftmaxCrossEntropy() as op, (logits, labels) if labels.ndim < logits.ndim:
                if _blas(logits) and op.reduction != "none" and _is_last(op.axis, logits):
                    # The backward pass needs this softmax and these one-hot rows too.
                    p, rows = ops.softmax(logits, op.axis), op.target_rows(logits, labels)
                    loss = fast_ops.SharedSoftmaxLoss(op.reduction, _rows(logits))
                    return loss(_rows(p), _rows(rows), _rows(logits))
        return None

    reason = "Written in simpler ops, they can share work with the steps around them."
    return rewrite(computation, rule, "spell out", reason)


def _divisor(size: int, least: int, most: int) -> int:
    """The largest divisor in a range, or 0."""
    return next((n for n in range(min(most, size), least - 1, -1) if size % n == 0), 0)


def _product(a: Tensor, b: Tensor) -> Tensor:
    if a.ndim == b.ndim == 2:
        (rows, depth), columns = a.shape, b.shape[1]
        # BLAS is slow on a long sum with a tiny result, such as a small filter's gradient.
        chunk = _divisor(depth, 128, 1024) if depth > 4096 else 0
        if chunk and rows * columns <= 256:
            left = a.reshape(rows, -1, chunk).transpose(1, 0, 2)
            right = transposed(b, (1, 0)).reshape(columns, -1, chunk).transpose(1, 2, 0)
            return (left @ right).sum(0)
        # It is also slow to pack a large transposed right factor for only a few rows.
        is_flipped = isinstance(b.op, Transpose) and not getattr(b.inputs[0], "turned", False)
        if is_flipped and 1 < rows <= 64 and rows < columns and b.size >= 4 * SMALL:
            weight = transposed(b, (1, 0))
            # For very few, it is quicker still on panels that are small enough to need no packing.
            panel = _divisor(columns, 16, UNPACKED // (rows * depth)) if rows <= 8 else 0
            weight = weight.reshape(-1, panel, depth) if panel else weight
            return Copy()(reshaped(weight @ transposed(a, (1, 0)), (columns, rows)).T)
    # `dot` clears its output first, which costs more than it saves on large ones.
    return Dot()(a, b) if a.size // a.shape[-1] * (b.size // b.shape[0]) <= SMALL else a @ b


def _sum_by_product(node: Tensor, op: Sum | Mean, x: Tensor) -> Tensor | None:
    """BLAS multiplies by a vector of ones many times faster than NumPy reduces a short axis."""
    found, count = as_matrix(x.shape, op.axes(x)), op.count(x)
    is_strided = x.op and x.op.is_view and x.op.name != "reshape"
    if not _blas(x) or not 1 < count <= LONGEST_SUM or is_strided or not found:
        return None
    exact = isinstance(op, Mean) and math.log2(count).is_integer()  # then 1/count does not round
    ones = _filled((count,), 1 / count if exact else 1, x.dtype)
    shape, axis = found
    matrix = reshaped(x, shape if node.size > 1 else (count,))
    total = Dot()(matrix, ones) if axis or node.size == 1 else Dot()(ones, matrix)
    return reshaped(total if exact or isinstance(op, Sum) else total / count, node.shape)


def choose_kernels(computation: Computation) -> Computation:
    def rule(node: Tensor, uses: Uses) -> Tensor | None:
        if not _blas(node):
            return None
        match node.op, node.inputs:
            case MatMul(), (a, b) if b.ndim <= 2 and a.size:
                return reshaped(_product(_rows(a) if a.ndim > 2 else a, b), node.shape)
            case CsrMatMul(transposed=False) as op, (values, columns) if columns.shape[1] > 1:
                ordered = fast_ops.ColumnOrder(op.pattern)(values)
                return fast_ops.ColumnwiseMatMul(op.pattern)(ordered, columns)
            case Sum() | Mean() as op, (x,):
                return _sum_by_product(node, op, x)
            case Relu(), (x,):
                tails = (x.shape[axis:] for axis in range(x.ndim + 1))
                zeros = next(tail for tail in tails if math.prod(tail) <= SMALL)
                return fast_ops.WholeRelu()(x, _filled(zeros or x.shape[-1:], 0, x.dtype))
            case Mask(), (x, Tensor(op=Greater(), inputs=(relu, zero))) if number(zero) == 0:
                is_relu = isinstance(relu.op, fast_ops.WholeRelu)
                if is_relu and (x.shape, x.dtype) == (relu.shape, relu.dtype) and _is_planned(x):
                    return fast_ops.ReluBackward()(x, relu)
            case Softmax() as op, (x,) if type(op) is Softmax and _is_last(op.axis, x):
                repeat_sums = x.shape[-1] <= FEW_CLASSES and x.size <= SMALL
                softmax = fast_ops.RowSoftmax(_rows(x), repeat_sums)
                return reshaped(softmax(_rows(x)), x.shape)
            case OneHot(), (labels,) if node.shape[-1] <= FEW_CLASSES:
                return fast_ops.IdentityRows(node.shape[-1], node.dtype)(labels)
            case Add() | Subtract() | Multiply() | Divide() as op, (a, b) if a.shape != b.shape:
                if a.shape and b.shape and node.size <= SMALL and node.shape in (a.shape, b.shape):
                    return fast_ops.Tiled(op, smaller=int(a.shape == node.shape))(a, b)
        return None

    reason = "Sums become products with ones, and other ops take the form that NumPy runs fastest."
    return rewrite(computation, rule, "choose kernels", reason)
