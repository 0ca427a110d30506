"""A fully connected layer whose weight is mostly zeros, and stores only the rest."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array, as_array
from autograd_lab.core.dims import Shape, may_equal
from autograd_lab.core.op import Composite, Gradients, Op, public
from autograd_lab.core.promotion import as_tensor, cast
from autograd_lab.core.registry import registered
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError, ShapeError
from autograd_lab.ops.creation import Copy
from autograd_lab.ops.linear_algebra import add_bias, as_rows
from autograd_lab.ops.selection import clip
from autograd_lab.ops.sparsity import Pattern, filled, split_weight

# (input, weight and bias) -> what the product is computed in. The output has the input's dtype.
DTYPES = [("float32", "float32"), ("float64", "float64"), ("float16", "float32")]


EXAMPLE = Pattern((2, 3), [0, 2, 4])


@dataclass(eq=False, repr=False)
class Patterned(Op, built_in=True):
    pattern: Pattern

    def __post_init__(self) -> None:
        self._positions = self.pattern.positions

    def require_same_pattern(self, output: Tensor) -> None:
        if output.array is not None and not np.array_equal(self._positions, self.pattern.positions):
            raise GraphError("a sparse layer was loaded after the forward pass. Run that again.")


@dataclass(eq=False, repr=False)
class CsrMatMul(Patterned, built_in=True):
    """W·columns, or Wᵀ·columns, touching only the stored weights."""

    transposed: bool = False
    name, latex, operands = "csr_matmul", r"\operatorname{csr}(#1) \, #2", ("values", "columns")
    samples = [Sample((3,), (3, 2), pattern=EXAMPLE)]
    samples += [Sample((3,), (2, 1), pattern=EXAMPLE, transposed=True)]

    def infer_shape(self, values: Tensor, columns: Tensor) -> Shape:
        return self.pattern.shape[self.transposed], columns.shape[1]

    def kernel(self, values: Array, columns: Array, out: Array) -> None:
        layouts = self.pattern.layouts
        layout = layouts.transposed if self.transposed else layouts.by_row
        out[...] = filled(layout, values) @ columns

    def backward(self, grad: Tensor, output: Tensor, values: Tensor, columns: Tensor) -> Gradients:
        self.require_same_pattern(output)
        sides = (columns, grad) if self.transposed else (grad, columns)
        return (
            lambda: StoredProducts(self.pattern)(*sides),
            lambda: CsrMatMul(self.pattern, not self.transposed)(values, grad),
        )

    def flops(self, output: Tensor, values: Tensor, columns: Tensor) -> int:
        return int(2 * values.size * columns.shape[1])


class StoredProducts(Patterned, built_in=True):
    """The entries of A·Bᵀ at the places where weights are stored."""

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
        self.require_same_pattern(output)
        return (
            lambda: CsrMatMul(self.pattern)(grad, b),
            lambda: CsrMatMul(self.pattern, transposed=True)(grad, a),
        )

    def flops(self, output: Tensor, a: Tensor, b: Tensor) -> int:
        return int(2 * output.size * a.shape[1])


class Densify(Patterned, built_in=True):
    """The whole weight matrix. A program packs it once, and again only when the values change."""

    name, latex, operands = "densify", r"\operatorname{dense}(#1)", ("values",)
    samples = [Sample((3,), pattern=EXAMPLE)]

    def infer_shape(self, values: Tensor) -> Shape:
        return self.pattern.shape

    def kernel(self, values: Array, out: Array) -> None:
        out.fill(0)
        out.reshape(-1)[self.pattern.positions] = values

    def backward(self, grad: Tensor, output: Tensor, values: Tensor) -> Gradients:
        self.require_same_pattern(output)
        return grad.reshape(-1)[self.pattern.positions]

    def flops(self, output: Tensor, values: Tensor) -> int:
        return 0


@dataclass(eq=False, repr=False)
class SparseLinear(Composite, built_in=True):
    pattern: Pattern
    output_min: float = -math.inf
    output_max: float = math.inf
    name, latex = "sparse_linear", r"\operatorname{clip}(#1 \, \operatorname{sparse}(#2)^\top + #3)"
    operands, least_kind = ("x", "values", "bias"), None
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
        if self.pattern.uses_csr(one_row=rows.shape[0] == 1):
            result = CsrMatMul(self.pattern)(values, Copy()(rows.T)).T
        else:
            result = rows @ Densify(self.pattern)(values).T
        if bias is not None:
            result = add_bias(result, bias)
        if (self.output_min, self.output_max) != (-math.inf, math.inf):
            result = clip(result, self.output_min, self.output_max)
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
    is_fed = isinstance(bias, Tensor) and bias.array is None and not bias.dead
    if is_fed and bias.role != "parameter":
        raise GraphError(f"a sparse layer's bias is static, and {bias.describe()} is fed later")
    return SparseLinear(pattern, output_min, output_max)(x, values, bias)


@registered
def sparse_product(a: Any, b: Any) -> Tensor:
    """a @ b, where one of them is a constant SciPy sparse matrix."""
    is_left = hasattr(a, "tocoo")
    x, (pattern, values) = as_tensor(b if is_left else a), split_weight(a if is_left else b.T)
    is_flipped = is_left and x.ndim > 1
    if not x.ndim or not may_equal(x.shape[-1 - is_flipped], pattern.shape[1]):
        shapes = (a.shape, x.shape) if is_left else (x.shape, b.shape)
        raise ShapeError("cannot multiply shapes {} and {}: the inner sizes differ".format(*shapes))
    values = values.astype(np.promote_types(x.dtype, np.float32))
    product = SparseLinear(pattern)(x.mT if is_flipped else x, values, None)
    return product.mT if is_flipped else product
