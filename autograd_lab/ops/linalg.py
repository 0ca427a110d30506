"""`al.linalg`: norms, and equations in square matrices. The leading axes are a stack of them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.dims import Shape, broadcast, may_equal
from autograd_lab.core.hints import missing_name
from autograd_lab.core.op import Composite, Gradients, Op, public
from autograd_lab.core.promotion import as_tensor, cast
from autograd_lab.core.samples import PositiveDefinite, Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.ops.arithmetic import square
from autograd_lab.ops.filling import eye
from autograd_lab.ops.rearranging import shaped, tril
from autograd_lab.ops.reductions import Reduction, widened
from autograd_lab.ops.selection import mask

__all__ = ["cholesky", "inv", "norm", "slogdet", "solve"]

NUDGE = "Adding a small multiple of al.eye(n) often helps."
SQUARES = [Sample(PositiveDefinite((3, 3))), Sample(PositiveDefinite((2, 2, 2)))]


def _require_square(a: Tensor) -> None:
    if a.ndim < 2 or not may_equal(*a.shape[-2:]):
        raise ShapeError("it takes a square matrix, or a stack of them")


@dataclass(eq=False, repr=False)
class Norm(Composite, Reduction, built_in=True):
    ord: Any = None
    name, latex = "norm", r"\lVert #1 \rVert"
    samples = [*Reduction.samples, *(Sample((2, 3), axis=1, ord=p) for p in (1, 3, math.inf))]
    samples += [Sample((2, 3), ord=1), Sample((2, 3, 2), axis=(2, 0), ord=-math.inf)]

    def expand(self, x: Tensor) -> Tensor:
        return cast(self.length(widened(x)), x.dtype)

    def length(self, x: Tensor) -> Tensor:
        axes, p = self.axes(x), self.ord
        if p is None or p == ("fro" if len(axes) == 2 else 2):
            total, p = square(x).sum(axes, keepdims=bool(self.keepdims)), 2
        elif len(axes) == 2 and p in (1, -1, math.inf, -math.inf):  # the largest column or row
            sums = abs(x).sum(axes[abs(p) != 1], keepdims=True)
            return (sums.max if p > 0 else sums.min)(axes, keepdims=bool(self.keepdims))
        elif len(axes) != 1 or isinstance(p, str):
            raise ShapeError(
                f"there is no norm with ord={p!r} over {len(axes)} axes. A vector takes any "
                'number, and a matrix takes "fro", 1 or inf.'
            )
        elif abs(p) == math.inf:
            return (abs(x).max if p > 0 else abs(x).min)(axes, keepdims=bool(self.keepdims))
        else:
            terms = (x != 0).astype(x.dtype) if p == 0 else abs(x) ** p
            total = terms.sum(axes, keepdims=bool(self.keepdims))
        # The root's infinite slope at 0 stops at the mask.
        return total if p in (0, 1) else mask(total, total != 0) ** (1 / p)


class Solve(Op, built_in=True):
    name, latex, operands = "solve", "{#1}^{-1} #2", ("a", "b")
    samples = [
        Sample(PositiveDefinite((3, 3)), (3, 2)),
        Sample(PositiveDefinite((2, 2, 2)), (2, 1)),
    ]

    def infer_shape(self, a: Tensor, b: Tensor) -> Shape:
        _require_square(a)
        if b.ndim < 2 or not may_equal(a.shape[-1], b.shape[-2]):
            raise ShapeError(f"b needs {a.shape[-1]} rows, one for each equation")
        return broadcast(a.shape[:-2], b.shape[:-2]) + b.shape[-2:]

    def kernel(self, a: Array, b: Array, out: Array) -> None:
        try:
            out[...] = np.linalg.solve(a, b)
        except np.linalg.LinAlgError:
            raise np.linalg.LinAlgError(
                f"the matrix is singular: it has no inverse. {NUDGE}"
            ) from None

    def backward(self, grad: Tensor, output: Tensor, a: Tensor, b: Tensor) -> Gradients:
        for_b = self(a.mT, grad)
        return lambda: -for_b @ output.mT, for_b

    def flops(self, output: Tensor, a: Tensor, b: Tensor) -> int:
        return int(2 * a.shape[-1] * (a.size / 3 + output.size))


class Inv(Composite, built_in=True):
    name, latex, operands, samples = "inv", "{#1}^{-1}", ("a",), SQUARES

    def expand(self, a: Tensor) -> Tensor:
        _require_square(a)
        return Solve()(a, eye(a.shape[-1], dtype=a.dtype))


class OfMatrix(Op, built_in=True):
    """It treats each matrix of a stack on its own."""

    operands, samples = ("a",), SQUARES

    def infer_shape(self, a: Tensor) -> Shape:
        _require_square(a)
        return a.shape[:-2]

    def flops(self, output: Tensor, a: Tensor) -> int:
        return int(2 * a.shape[-1] * a.size / 3)


class LogAbsDet(OfMatrix, built_in=True):
    name, latex = "slogdet", r"\ln \lvert \det #1 \rvert"

    def kernel(self, a: Array, out: Array) -> None:
        out[...] = np.linalg.slogdet(a).logabsdet

    def backward(self, grad: Tensor, output: Tensor, a: Tensor) -> Gradients:
        return grad[..., None, None] * inv(a).mT


class SignOfDet(OfMatrix, built_in=True):
    name, latex, blocks_gradient = "sign_of_det", r"\operatorname{sign}(\det #1)", True

    def kernel(self, a: Array, out: Array) -> None:
        out[...] = np.linalg.slogdet(a).sign


class Cholesky(OfMatrix, built_in=True):
    name, latex = "cholesky", r"\operatorname{cholesky}(#1)"

    def infer_shape(self, a: Tensor) -> Shape:
        return super().infer_shape(a) + a.shape[-2:]

    def kernel(self, a: Array, out: Array) -> None:
        middle = (a + a.mT) / 2  # so that both triangles count, as the gradient says
        if np.abs(a - middle).max(initial=0) > 1e-2 * np.abs(a).max(initial=0):
            raise np.linalg.LinAlgError("cholesky takes a symmetric matrix")
        try:
            out[...] = np.linalg.cholesky(middle)
        except np.linalg.LinAlgError:
            raise np.linalg.LinAlgError(
                f"cholesky takes a positive definite matrix. {NUDGE}"
            ) from None

    def backward(self, grad: Tensor, output: Tensor, a: Tensor) -> Gradients:
        lower = tril(output.mT @ grad)
        middle = (lower + (lower - lower * eye(a.shape[-1], dtype=a.dtype)).mT) / 2
        return Solve()(output.mT, Solve()(output.mT, middle).mT)


class SignedLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@public(Norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The length √(Σ x²), with gradient x / length and 0 at 0. `ord` picks another, as in NumPy.

    >>> float(al.linalg.norm([3.0, 4.0]))
    5.0
    """
    return Norm(axis, keepdims, ord)(x)


@public(Solve)
def solve(a: Any, b: Any) -> Tensor:
    """The x for which a @ x = b. A b with one axis is a vector, and any other holds columns.

    >>> al.linalg.solve([[2.0, 0.0], [0.0, 4.0]], [2.0, 2.0]).tolist()
    [1.0, 0.5]
    """
    b = as_tensor(b)
    return Solve()(a, shaped(b, (*b.shape, 1))).squeeze(-1) if b.ndim == 1 else Solve()(a, b)


@public(Inv)
def inv(a: Any) -> Tensor:
    """The inverse matrix. To multiply by it, `solve` is quicker and rounds less.

    >>> al.linalg.inv([[2.0, 0.0], [0.0, 4.0]]).tolist()
    [[0.5, 0.0], [0.0, 0.25]]
    """
    return Inv()(a)


@public(LogAbsDet)
def slogdet(a: Any) -> SignedLog:
    """The determinant's `sign`, and `logabsdet`, the log of its size, whose gradient is inv(a)ᵀ.

    >>> [float(part) for part in al.linalg.slogdet([[0.0, 1.0], [1.0, 0.0]])]
    [-1.0, 0.0]
    """
    a = as_tensor(a)
    return SignedLog(SignOfDet()(a), LogAbsDet()(a))


@public(Cholesky)
def cholesky(a: Any) -> Tensor:
    """The lower triangular L for which L Lᵀ = a, where a is symmetric and positive definite.

    >>> al.linalg.cholesky([[4.0, 2.0], [2.0, 2.0]]).tolist()
    [[2.0, 0.0], [1.0, 1.0]]
    """
    return Cholesky()(a)


def __getattr__(name: str) -> NoReturn:
    raise missing_name(__name__, name, "both")
