"""Ops that only this back end's passes make, too late to need gradient rules.

Each is made for one shape and dtype, and keeps the constants and scratch that its kernel needs.
"""

from __future__ import annotations

import numpy as np
from numpy import divide, exp, log, multiply, sign  # quicker to reach by bare names

from autograd_lab.core.arrays import Array, DType
from autograd_lab.core.dims import Shape
from autograd_lab.core.op import Op
from autograd_lab.core.primitives import View
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.creation import Copy, OneHot, checked_labels
from autograd_lab.ops.elementwise import Binary
from autograd_lab.ops.linear_algebra import MatMul
from autograd_lab.ops.losses import SoftmaxCrossEntropy
from autograd_lab.ops.probabilities import Softmax
from autograd_lab.ops.sparse import CsrMatMul, Patterned
from autograd_lab.ops.sparsity import filled


class Dot(MatMul, built_in=True, listed=False):
    """A product of vectors or matrices. `dot` starts faster than `matmul`."""

    name = "dot"
    kernel = staticmethod(np.ndarray.dot)  # type: ignore[assignment]


class Tiled(Op, built_in=True, listed=False):
    """A ufunc that has to broadcast starts more slowly than a copy and one that does not."""

    operands = ("a", "b")

    def __init__(self, op: Binary, smaller: int) -> None:
        self._op, self._ufunc = op, op.kernel
        self._smaller = smaller

    kernel = property(lambda self: self._tile_b if self._smaller else self._tile_a)
    name = property(lambda self: f"tile_and_{self._op.name}")

    def _tile_a(self, a: Array, b: Array, out: Array) -> None:
        out[...] = a
        self._ufunc(out, b, out)

    def _tile_b(self, a: Array, b: Array, out: Array) -> None:
        out[...] = b
        self._ufunc(a, out, out)


class WholeRelu(Binary, built_in=True, listed=False):
    """`maximum` against an array of zeros, for which it is vectorised, unlike for a scalar 0."""

    name = "maximum"
    kernel = np.maximum


class Bits(View, built_in=True, listed=False):
    """The same memory, read as numbers of another dtype."""

    def __init__(self, dtype: DType) -> None:
        self.name, self._dtype = f"read_as_{dtype.name}", dtype

    def infer_dtype(self, x: Tensor) -> DType:
        return self._dtype

    def view(self, x: Array) -> Array:
        return x.view(self._dtype)


class TimesSign(Op, built_in=True, listed=False):
    """ReLU's gradient, on floats that are read as unsigned integers. It needs no booleans."""

    name, operands, least_kind = "times_sign", ("grad", "output"), None

    @staticmethod
    def kernel(grad: Array, output: Array, out: Array) -> None:
        # Read as integers, the output's sign is 0 or 1, and 0 times anything is exactly 0.
        multiply(grad, sign(output, out), out)


class SpacedCopy(Copy, built_in=True, listed=False):
    """Copies columns that lie so far apart that they compete for the same cache lines."""

    name = "spaced_copy"

    def kernel(self, x: Array, out: Array) -> None:
        spaced = np.empty((x.shape[1], len(x) + 16), x.dtype)[:, : len(x)].T
        spaced[...] = x
        out[...] = spaced


class IdentityRows(OneHot, built_in=True, listed=False):
    """One-hot rows, looked up in an identity matrix."""

    name = "identity_rows"

    def __init__(self, num_classes: int, dtype: DType) -> None:
        super().__init__(num_classes, dtype.name)
        self._identity = np.eye(num_classes, dtype=dtype)

    def kernel(self, labels: Array, out: Array) -> None:
        self._identity.take(checked_labels(labels, self.num_classes), 0, out, "clip")


class RowSoftmax(Softmax, built_in=True, listed=False):
    """Softmax over a matrix's rows. Their maxima are slow to find, so that waits until needed."""

    name, in_place = "row_softmax", False

    def __init__(self, x: Tensor, repeat_sums: bool) -> None:
        super().__init__()
        # With a square of ones, each row's sum comes out already repeated along the row.
        rows, classes = x.shape
        self._ones = np.ones((classes, classes if repeat_sums else 1), x.dtype)
        self._sums = np.empty((rows, self._ones.shape[1]), x.dtype)

    def kernel(self, x: Array, out: Array) -> None:
        sums = exp(x, out).dot(self._ones, self._sums)
        in_range = sums.item(sums.argmax()) < 1e30
        if in_range and out.item(out.argmin()) > 1e-37:
            divide(out, sums, out)
        elif in_range and sums.item(sums.argmin()) > 1e-30:
            # Something underflowed, as a masked score does. A sum under 1 would magnify the loss.
            divide(out, sums, out)
            (rows,) = (sums[:, 0] < 1).nonzero()
            out[rows] = exp(x[rows] - log(sums[rows]))
        else:
            super().kernel(x, out)


class SharedSoftmaxLoss(Op, built_in=True, listed=False):
    """The fused loss, read off the softmax that the backward pass needs anyway."""

    name = "loss_from_softmax"
    operands, least_kind = ("probabilities", "one_hot", "logits"), None

    def __init__(self, reduction: str, logits: Tensor) -> None:
        rows, classes = logits.shape
        self.reduction, self._ones = reduction, np.ones(classes, logits.dtype)
        self._products = np.empty(logits.shape, logits.dtype)
        self._picked = np.empty(rows, logits.dtype)
        self._weights = np.full(rows, -1 / rows if reduction == "mean" else -1, logits.dtype)

    def infer_shape(self, *_: Tensor) -> Shape:
        return ()

    def kernel(self, p: Array, one_hot: Array, logits: Array, out: Array) -> None:
        picked = multiply(p, one_hot, self._products).dot(self._ones, self._picked)
        if picked.item(picked.argmin()) > 1e-20:
            log(picked, picked).dot(self._weights, out)
        else:  # a probability has lost its digits, so go back to the logits
            SoftmaxCrossEntropy(self.reduction).kernel(logits, one_hot, out=out)


class ColumnOrder(Patterned, built_in=True, listed=False):
    """A sparse weight's values column after column. A program keeps them until they change."""

    name, operands = "column_order", ("values",)

    def kernel(self, values: Array, out: Array) -> None:
        values.take(self.pattern.layouts.by_column.data, 0, out, "clip")

    def flops(self, output: Tensor, values: Tensor) -> int:
        return 0


class ColumnwiseMatMul(CsrMatMul, built_in=True, listed=False):
    """Down a column, each weight adds to another row, so no addition waits for the one before."""

    name = "csc_matmul"

    def kernel(self, values: Array, columns: Array, out: Array) -> None:
        out[...] = filled(self.pattern.layouts.by_column, values) @ columns
