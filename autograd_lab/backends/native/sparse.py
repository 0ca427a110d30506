"""A sparse weight times a batch, for which a native loop beats BLAS up to a higher density."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autograd_lab import ops
from autograd_lab.backends.native import kernels
from autograd_lab.backends.native.compiling import Routine
from autograd_lab.compiler.passes.algebra import transposed
from autograd_lab.compiler.pipeline import rule_pass
from autograd_lab.core.arrays import Array, DType
from autograd_lab.core.dims import Shape
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Step
from autograd_lab.ir.rewriting import Rewriter
from autograd_lab.ops.creation import Copy
from autograd_lab.ops.linear_algebra import MatMul
from autograd_lab.ops.shapes import Transpose
from autograd_lab.ops.sparse import CsrMatMul, Densify, Patterned
from autograd_lab.ops.sparsity import MIN_CSR_SIZE, Pattern

MAX_DENSITY = 0.2
ROUTINE = Routine(kernels.by_stored_weights, kernels.SPARSE_SIGNATURE)


class RowIndex(Patterned, built_in=True, listed=False):
    """Where each row's stored weights begin, and then the column of each. It is made once."""

    name, operands = "row_index", ()

    def infer_shape(self) -> Shape:
        return (self.pattern.shape[0] + 1 + len(self.pattern.positions),)

    def infer_dtype(self) -> DType:
        return np.dtype(np.uint32)

    def kernel(self, out: Array) -> None:
        layout = self.pattern.layouts.by_row
        out[...] = np.concatenate([layout.indptr, layout.indices])


class SparseProduct(Op, built_in=True, listed=False):
    """The batch comes in strips, as (strips, features, samples in a strip). So does the result."""

    name, operands, least_kind = "sparse_matmul", ("values", "index", "strips"), None

    def __init__(self, rows: int) -> None:
        self.rows = rows

    def infer_shape(self, values: Tensor, index: Tensor, strips: Tensor) -> Shape:
        return strips.shape[0], self.rows, strips.shape[2]


@rule_pass(
    "multiply by stored weights",
    "A native loop skips the zeros of a sparse weight, for many samples at once.",
    only=(CsrMatMul, MatMul),
)
def by_stored_weights(step: Step, before: Rewriter) -> Tensor | None:
    if step.output.dtype != np.float32 or step.output.ndim != 2 or step.guard:
        return None
    match step.op, step.inputs:
        case CsrMatMul(transposed=False) as op, (values, columns) if values.size and columns.size:
            copy = before.made_by(columns, Copy)
            is_copy = copy and copy.inputs[0].dtype == columns.dtype
            samples = transposed(copy.inputs[0] if copy and is_copy else columns, before)
            return _product(op.pattern, values, samples).T
        case MatMul(), (samples, weight) if samples.size:
            flip: Any = before.made_by(weight, Transpose)
            dense: Any = flip and before.made_by(flip.inputs[0], Densify)
            if dense and flip.op.axes in (None, (1, 0)):
                pattern = dense.op.pattern
                if 0 < pattern.density <= MAX_DENSITY and math.prod(pattern.shape) >= MIN_CSR_SIZE:
                    return _product(pattern, dense.inputs[0], samples)
    return None


def _product(pattern: Pattern, values: Tensor, samples: Tensor) -> Tensor:
    count, rows = samples.shape[0], pattern.shape[0]
    width = next(width for width in kernels.STRIPS if width >= count or width == kernels.STRIPS[-1])
    padded = ops.pad(samples, ((0, -count % width), (0, 0))) if count % width else samples
    strips = Copy()(padded.reshape(-1, width, samples.shape[1]).swapaxes(1, 2))
    product = SparseProduct(rows)(values, RowIndex(pattern)(), strips)
    return Copy()(product.swapaxes(1, 2)).reshape(-1, rows)[:count]
