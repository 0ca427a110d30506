"""Passes that trade an op for an equal form that NumPy runs faster."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from autograd_lab.backends.numpy import kernels
from autograd_lab.backends.numpy.kernels import Bits, Dot
from autograd_lab.compiler.passes.algebra import number, order_of, reshaped, transposed
from autograd_lab.compiler.pipeline import rule_pass
from autograd_lab.core.arrays import DType
from autograd_lab.core.dims import normalize_axes
from autograd_lab.core.leaves import Literal
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Step
from autograd_lab.ir.rewriting import Rewriter
from autograd_lab.ops.activations import Relu
from autograd_lab.ops.arithmetic import Add, Divide, Multiply, Subtract
from autograd_lab.ops.collapsing import LONGEST_SUM, as_product
from autograd_lab.ops.comparisons import Greater
from autograd_lab.ops.creation import Copy, OneHot
from autograd_lab.ops.elementwise import Binary
from autograd_lab.ops.joining import Concatenate
from autograd_lab.ops.linear_algebra import AddBias, MatMul
from autograd_lab.ops.losses import SoftmaxCrossEntropy
from autograd_lab.ops.normalization import Standardize
from autograd_lab.ops.probabilities import Softmax
from autograd_lab.ops.reductions import Mean, Sum
from autograd_lab.ops.selection import Mask
from autograd_lab.ops.shapes import Reshape, Transpose
from autograd_lab.ops.sparse import CsrMatMul

SMALL = 16_384  # elements. Below this, a call's fixed cost outweighs its passes over memory.
FEW_CLASSES = 32
UNPACKED = 1_000_000  # multiplications, up to which OpenBLAS reads the factors where they lie


def _blas(x: Tensor) -> bool:
    return x.dtype.char in "fd" and x.size > 0


def _filled(shape: tuple[int, ...], value: float, dtype: DType) -> Tensor:
    name = {0: "zeros", 1: "ones"}.get(value, "shares")  # type: ignore[call-overload]
    return Literal(np.full(shape, value, dtype)).named(name)


def as_rows(x: Tensor, before: Rewriter) -> Tensor:
    return reshaped(x, before, (x.size // x.shape[-1], x.shape[-1]))


def _is_last(axis: object, x: Tensor) -> bool:
    return x.ndim > 0 and normalize_axes(axis, x.ndim) == (x.ndim - 1,)


@rule_pass(
    "spell out",
    "Written in simpler ops, they can share work with the steps around them.",
    only=(AddBias, Standardize, SoftmaxCrossEntropy),
)
def spell_out(step: Step, before: Rewriter) -> Tensor | None:
    match step.op, step.inputs:
        case AddBias() as op, (x, bias):
            is_aligned = bias.ndim == 1 and _is_last(op.axis, x)
            return x + (bias if is_aligned else reshaped(bias, before, op.aligned(x.shape)))
        case Standardize(), (_, centered, scale):
            return centered * scale
        case SoftmaxCrossEntropy() as op, (logits, labels) if labels.ndim < logits.ndim:
            if _blas(logits) and op.reduction != "none" and _is_last(op.axis, logits):
                # The backward pass needs this softmax and these one-hot rows too.
                parts = Softmax(op.axis)(logits), op.target_rows(logits, labels), logits
                rows = [as_rows(x, before) for x in parts]
                return kernels.SharedSoftmaxLoss(op.reduction, rows[2])(*rows)
    return None


def _divisor(size: int, least: int, most: int) -> int:
    """The largest divisor in a range, or 0."""
    return next((n for n in range(min(most, size), least - 1, -1) if size % n == 0), 0)


def _copy(x: Tensor, before: Rewriter) -> Tensor | None:
    is_large_flip = x.ndim == 2 and x.size >= SMALL and before.made_by(x, Transpose)
    competes = is_large_flip and len(x) * x.dtype.itemsize % 1024 == 0
    return kernels.SpacedCopy()(x) if competes else None


def arranged_product(a: Tensor, b: Tensor, before: Rewriter) -> Tensor:
    if a.ndim == b.ndim == 2:
        (rows, depth), columns = a.shape, b.shape[1]
        # BLAS is slow on a long sum with a tiny result, such as a small filter's gradient.
        chunk = _divisor(depth, 128, 1024) if depth > 4096 else 0
        if chunk and rows * columns <= 256:
            left = a.reshape(rows, -1, chunk).transpose(1, 0, 2)
            right = transposed(b, before).reshape(columns, -1, chunk).transpose(1, 2, 0)
            return (left @ right).sum(0)
        # It is also slow to pack a large transposed right factor for only a few rows.
        has_few_rows = 1 < rows <= 64 and rows < columns
        if has_few_rows and b.size >= 4 * SMALL and before.made_by(b, Transpose):
            weight = transposed(b, before)
            # For very few, it is quicker still on panels that are small enough to need no packing.
            panel = _divisor(columns, 16, UNPACKED // (rows * depth)) if rows <= 8 else 0
            weight = weight.reshape(-1, panel, depth) if panel else weight
            flipped = reshaped(weight @ transposed(a, before), before, (columns, rows)).T
            return Copy()(flipped) if (spaced := _copy(flipped, before)) is None else spaced
    # `dot` clears its output first, which costs more than it saves on large ones.
    return Dot()(a, b) if a.size // a.shape[-1] * (b.size // b.shape[0]) <= SMALL else a @ b


def _row_times_parts(row: Tensor, b: Tensor, before: Rewriter) -> Tensor | None:
    """A row times a concatenation, part by part. The copy would take longer than the product."""
    flip = before.made_by(b, Transpose)
    whole, order = (flip.inputs[0], order_of(flip)) if flip else (b, tuple(range(b.ndim)))
    join = before.made_by(whole, Concatenate)
    if not join or b.size < 4 * SMALL or before.uses(b) > 1 or before.uses(whole) > 1:
        return None
    parts = [transposed(part, before, order) for part in join.inputs]
    axis = order.index(join.op.axis % b.ndim) - b.ndim  # type: ignore[attr-defined]
    if axis < -2 or any(part.dtype != b.dtype for part in parts):
        return None
    if axis == -1:
        return Concatenate(-1)(*(row @ part for part in parts))
    edges = itertools.pairwise(itertools.accumulate((x.shape[-2] for x in parts), initial=0))
    terms = (row[..., start:stop] @ part for (start, stop), part in zip(edges, parts))
    return functools.reduce(Add(), terms)


def _sum_by_product(op: Sum | Mean, x: Tensor, output: Tensor, before: Rewriter) -> Tensor | None:
    found = as_product(x.shape, op.axes(x), x.dtype, LONGEST_SUM)
    count, made = op.count(x), before.made_by(x)
    is_strided = made and made.op.is_view and not isinstance(made.op, (Reshape, Bits))
    if is_strided or not found:
        return None
    exact = isinstance(op, Mean) and math.log2(count).is_integer()  # then 1/count does not round
    ones = _filled((count,), 1 / count if exact else 1, x.dtype)
    shape, axis = found
    matrix = reshaped(x, before, shape if output.size > 1 else (count,))
    total = Dot()(matrix, ones) if axis or output.size == 1 else Dot()(ones, matrix)
    return reshaped(total if exact or isinstance(op, Sum) else total / count, before, output.shape)


def _relu_gradient(grad: Tensor, keep: Tensor, before: Rewriter) -> Tensor | None:
    if not (greater := before.made_by(keep, Greater)) or number(greater.inputs[1]) != 0:
        return None
    relu, bits = greater.inputs[0], Bits(np.dtype(f"u{grad.dtype.itemsize}"))
    is_alike = (grad.shape, grad.dtype) == (relu.shape, relu.dtype)
    if is_alike and before.made_by(relu, kernels.WholeRelu):
        return Bits(grad.dtype)(kernels.TimesSign()(bits(grad), bits(relu)))
    return None


@rule_pass(
    "choose kernels",
    "Sums become products with ones, and other ops take the form that NumPy runs fastest.",
    only=(Binary, MatMul, CsrMatMul, Sum, Mean, Relu, Mask, Softmax, OneHot, Copy),
)
def choose_kernels(step: Step, before: Rewriter) -> Tensor | None:
    output = step.outputs[0]
    if not _blas(output):
        return None
    match step.op, step.inputs:
        case Add() | Subtract() | Multiply() | Divide() as op, (a, b):
            if a.shape != b.shape and a.shape and b.shape and output.size <= SMALL:
                if {a.size, b.size} <= {1, output.size} and output.size > 1:  # as for one sample
                    shapes = (output.shape if x.size > 1 else () for x in (a, b))
                    return op(*(reshaped(x, before, shape) for x, shape in zip((a, b), shapes)))
                if output.shape in (a.shape, b.shape):
                    return kernels.Tiled(op, smaller=int(a.shape == output.shape))(a, b)
        case MatMul(), (a, b) if b.ndim <= 2 and a.size:
            product = arranged_product(as_rows(a, before) if a.ndim > 2 else a, b, before)
            return reshaped(product, before, output.shape)
        case MatMul(), (a, b) if b.ndim > 2 and a.shape[-2:-1] == (1,):
            return _row_times_parts(a, b, before)
        case CsrMatMul(transposed=False) as op, (values, columns) if columns.shape[1] > 1:
            ordered = kernels.ColumnOrder(op.pattern)(values)
            return kernels.ColumnwiseMatMul(op.pattern)(ordered, columns)
        case Sum() | Mean() as op, (x,):
            return _sum_by_product(op, x, output, before)
        case Relu(), (x,):
            tails = (x.shape[axis:] for axis in range(x.ndim + 1))
            zeros = next(tail for tail in tails if math.prod(tail) <= SMALL)
            return kernels.WholeRelu()(x, _filled(zeros or x.shape[-1:], 0, x.dtype))
        case Mask(), (grad, keep):
            return _relu_gradient(grad, keep, before)
        case Softmax() as op, (x,) if type(op) is Softmax and _is_last(op.axis, x):
            rows, repeat_sums = as_rows(x, before), x.shape[-1] <= FEW_CLASSES and x.size <= SMALL
            return reshaped(kernels.RowSoftmax(rows, repeat_sums)(rows), before, x.shape)
        case OneHot(), (labels,) if output.shape[-1] <= FEW_CLASSES:
            return kernels.IdentityRows(output.shape[-1], output.dtype)(labels)
        case Copy() as op, (x,) if type(op) is Copy:
            return _copy(x, before)
    return None
