"""A fully connected layer whose weight is mostly zeros, and stores only the rest."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import autograd_lab as al
from autograd_lab.core.arrays import Array, as_array
from autograd_lab.core.dims import Shape, may_equal
from autograd_lab.core.leaves import Variable
from autograd_lab.core.op import Composite, Gradients, Op, public
from autograd_lab.core.promotion import as_tensor, cast
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError, ShapeError
from autograd_lab.ops.linear_algebra import as_rows

# CSR does less arithmetic than BLAS, but does it far more slowly, so it pays only when both hold.
MAX_CSR_DENSITY = 0.05
MIN_CSR_SIZE = 128 * 128

# (input, weight and bias) -> what the product is computed in. The output has the input's dtype.
DTYPES = [("float32", "float32"), ("float64", "float64"), ("float16", "float32")]


class Positions(Variable):
    """row · in + column for each stored weight, rising. It is saved and loaded with the values."""

    is_state = True
    limit: int

    def checked(self, data: Any) -> Array:
        positions = super().checked(data)
        if (np.diff(positions, prepend=-1, append=self.limit) <= 0).any():
            raise ShapeError(f"a sparse layer's positions must rise, and stay below {self.limit}")
        return positions


class Pattern:
    """Where the stored weights of an (out, in) matrix sit."""

    def __init__(self, shape: tuple[int, int], positions: Any) -> None:
        array = np.array(positions, np.int64)
        self.shape = shape
        self.variable = Positions(array.shape, array.dtype, array)
        self.variable.limit = math.prod(shape)
        self._packed: tuple[Any, ...] = (None,)

    @property
    def positions(self) -> Array:
        return self.variable.value

    @property
    def density(self) -> float:
        return len(self.positions) / max(math.prod(self.shape), 1)

    def uses_csr(self) -> bool:
        return self.density <= MAX_CSR_DENSITY and math.prod(self.shape) >= MIN_CSR_SIZE

    def matrix(self, values: Array, transposed: bool = False) -> Any:
        """A SciPy array over `values`. Its index arrays are packed once."""
        if self._packed[0] is not self.positions:
            from scipy.sparse import csr_array

            rows, columns = np.divmod(self.positions, self.shape[1])
            starts = np.searchsorted(rows, np.arange(self.shape[0] + 1))
            indices = (columns.astype(np.int32), starts.astype(np.int32))
            csr = csr_array((np.empty(len(rows), bool), *indices), self.shape)
            self._packed = (self.positions, csr, csr.T)
        matrix = copy.copy(self._packed[1 + transposed])
        matrix.data = values
        return matrix

    def __repr__(self) -> str:
        return f"{self.shape[0]}x{self.shape[1]}, {1 - self.density:.0%} zeros"


def split_weight(weight: Any) -> tuple[Pattern, Array]:
    """The pattern and the non-zero values of a SciPy sparse array, or of a dense one."""
    if isinstance(weight, Tensor):
        if weight.array is None or weight.requires_grad:
            raise GraphError(
                f"a sparse weight is static, fixed at definition, and {weight.describe()} is not. "
                "To train its non-zeros, use nn.SparseLinear or nn.prune."
            )
        weight = weight.value
    is_sparse = hasattr(weight, "tocoo")
    weight = weight if is_sparse else as_array(weight)
    if weight.ndim != 2:
        raise ShapeError(f"a sparse weight has shape (out, in), not {weight.shape}")
    if not is_sparse:
        return Pattern(weight.shape, np.flatnonzero(weight)), weight[weight != 0]
    entries = weight.tocsr(copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    entries = entries.tocoo()
    positions = entries.row.astype(np.int64) * weight.shape[1] + entries.col
    return Pattern(weight.shape, positions), as_array(entries.data)


EXAMPLE = Pattern((2, 3), [0, 2, 4])


@dataclass(eq=False, repr=False)
class CsrMatMul(Op):
    """W·columns, or Wᵀ·columns, touching only the stored weights."""

    pattern: Pattern
    transposed: bool = False
    name, latex, operands = "csr_matmul", r"\operatorname{csr}(#1) \, #2", ("values", "columns")
    precedence = 2
    samples = [Sample((3,), (3, 2), pattern=EXAMPLE)]
    samples += [Sample((3,), (2, 1), pattern=EXAMPLE, transposed=True)]

    def infer_shape(self, values: Tensor, columns: Tensor) -> Shape:
        return self.pattern.shape[self.transposed], columns.shape[1]

    def kernel(self, values: Array, columns: Array, out: Array) -> None:
        out[...] = self.pattern.matrix(values, self.transposed) @ columns

    def backward(self, grad: Tensor, output: Tensor, values: Tensor, columns: Tensor) -> Gradients:
        sides = (columns, grad) if self.transposed else (grad, columns)
        return (
            lambda: StoredProducts(self.pattern)(*sides),
            lambda: CsrMatMul(self.pattern, not self.transposed)(values, grad),
        )

    def flops(self, output: Tensor, values: Tensor, columns: Tensor) -> int:
        return int(2 * values.size * columns.shape[1])


@dataclass(eq=False, repr=False)
class StoredProducts(Op):
    """The entries of A·Bᵀ at the places where weights are stored."""

    pattern: Pattern
    name, latex = "stored_products", r"\operatorname{stored}(#1 \, {#2}^\top)"
    operands = ("a", "b")
    samples = [Sample((2, 2), (3, 2), pattern=EXAMPLE)]
    CHUNK = 1 << 17  # elements gathered at a time, so that they stay in the cache

    def infer_shape(self, a: Tensor, b: Tensor) -> Shape:
        return self.pattern.positions.shape

    def kernel(self, a: Array, b: Array, out: Array) -> None:
        a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
        rows, columns = np.divmod(self.pattern.positions, self.pattern.shape[1])
        step = max(self.CHUNK // max(a.shape[1], 1), 1)
        for start in range(0, len(out), step):
            part = slice(start, start + step)
            np.einsum("ij,ij->i", a.take(rows[part], 0), b.take(columns[part], 0), out=out[part])

    def backward(self, grad: Tensor, output: Tensor, a: Tensor, b: Tensor) -> Gradients:
        return (
            lambda: CsrMatMul(self.pattern)(grad, b),
            lambda: CsrMatMul(self.pattern, transposed=True)(grad, a),
        )

    def flops(self, output: Tensor, a: Tensor, b: Tensor) -> int:
        return int(2 * output.size * a.shape[1])


@dataclass(eq=False, repr=False)
class Densify(Op):
    """The whole weight matrix. A program packs it once, and again only when the values change."""

    pattern: Pattern
    name, latex, operands = "densify", r"\operatorname{dense}(#1)", ("values",)
    samples = [Sample((3,), pattern=EXAMPLE)]

    def infer_shape(self, values: Tensor) -> Shape:
        return self.pattern.shape

    def kernel(self, values: Array, out: Array) -> None:
        out.fill(0)
        out.reshape(-1)[self.pattern.positions] = values

    def backward(self, grad: Tensor, output: Tensor, values: Tensor) -> Gradients:
        return grad.reshape(-1)[self.pattern.positions]

    def flops(self, output: Tensor, values: Tensor) -> int:
        return 0


@dataclass(eq=False, repr=False)
class SparseLinear(Composite):
    pattern: Pattern
    output_min: float = -math.inf
    output_max: float = math.inf
    name, latex = "sparse_linear", r"\operatorname{clip}(#1 \, \operatorname{sparse}(#2)^\top + #3)"
    operands, optional, least_kind = ("x", "values", "bias"), (2,), None
    samples = [
        Sample((2, 3), (3,), (2,), pattern=EXAMPLE),
        Sample((2, 2, 3), (3,), None, pattern=EXAMPLE, output_min=-0.5, output_max=1.0),
        Sample((2, 2), (2,), None, pattern=Pattern((8192, 2), [0, 5])),
    ]

    def __post_init__(self) -> None:
        low, high = self.output_min, self.output_max
        if math.isnan(low) or math.isnan(high):
            raise GraphError(f"output_min and output_max cannot be NaN, but are {low} and {high}")
        if low > high:
            raise GraphError(f"output_min ({low}) cannot be above output_max ({high})")

    def expand(self, x: Tensor, values: Tensor, bias: Tensor | None = None) -> Tensor:
        outputs, features = self.pattern.shape
        if not x.ndim or not may_equal(x.shape[-1], features):
            raise ShapeError(f"the weight is {self.pattern.shape}, so inputs end in {features}")
        if values.shape != self.pattern.positions.shape:
            raise ShapeError(f"the pattern stores {len(self.pattern.positions)} values")
        if bias is not None and bias.shape != (outputs,):
            raise ShapeError(f"the weight is {self.pattern.shape}, so the bias is ({outputs},)")
        x = x if x.dtype.kind == "f" else cast(x, values.dtype)
        bias_dtype = values.dtype if bias is None else bias.dtype
        if (x.dtype.name, values.dtype.name) not in DTYPES or bias_dtype != values.dtype:
            raise ShapeError(
                f"the dtypes are {x.dtype} input, {values.dtype} weight and {bias_dtype} bias. "
                "Use float32 or float64 for all three, or float16 input with float32 for the rest."
            )
        rows = as_rows(cast(x, values.dtype))
        if self.pattern.uses_csr():
            result = CsrMatMul(self.pattern)(values, rows.T).T
        else:
            result = rows @ Densify(self.pattern)(values).T
        if bias is not None:
            result = al.add_bias(result, bias)
        if (self.output_min, self.output_max) != (-math.inf, math.inf):
            result = al.clip(result, self.output_min, self.output_max)
        return cast(result, x.dtype).reshape(*x.shape[:-1], outputs)


@public(SparseLinear)
def sparse_linear(
    x: Any,
    weight: Any,
    bias: Any = None,
    output_min: float = -math.inf,
    output_max: float = math.inf,
) -> Tensor:
    """clip(x Wᵀ + b, output_min, output_max), for a fixed (out, in) weight with many zeros.

    The weight is a SciPy sparse array or a dense one. See `nn.SparseLinear` to train it.

    >>> al.sparse_linear([[1.0, 2.0]], [[0.0, 3.0], [-1.0, 0.0]], output_min=0).tolist()
    [[6.0, 0.0]]
    """
    pattern, values = split_weight(weight)
    x = as_tensor(x)
    if values.dtype.kind != "f" or isinstance(weight, (list, tuple)):
        values = values.astype(np.promote_types(x.dtype, np.float32))
    if isinstance(bias, (list, tuple)):
        bias = as_array(bias).astype(values.dtype)
    if (
        isinstance(bias, Tensor)
        and bias.array is None
        and bias.role != "parameter"
        and not bias.dead
    ):
        raise GraphError(f"a sparse layer's bias is static, and {bias.describe()} is fed later")
    return SparseLinear(pattern, output_min, output_max)(x, values, bias)
