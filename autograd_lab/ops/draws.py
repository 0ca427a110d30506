"""The ops that take numbers from the random stream. `al.random` is built on them.

Each takes its shape from an operand. That lets it have unknown sizes, and lie on a branch.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from autograd_lab.core.arrays import BOOL, INT64, Array, DType
from autograd_lab.core.dims import Shape
from autograd_lab.core.op import Op
from autograd_lab.core.randomness import generator
from autograd_lab.core.samples import Probabilities, Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError


class Draw(Op, built_in=True):
    operands: tuple[str, ...] | None = ("like",)
    least_kind: str | None = None
    pure = False


@dataclass(eq=False, repr=False)
class UnitUniform(Draw, built_in=True):
    """From 0 up to but not including 1."""

    dtype: str = "float32"  # or "float64"
    name, latex, blocks_gradient = "unit_uniform", r"\operatorname{uniform}(0, 1)", True
    samples = [Sample((2, 3), dtype="float32"), Sample((), dtype="float64")]

    def infer_dtype(self, like: Tensor) -> DType:
        return np.dtype(self.dtype)

    def kernel(self, like: Array, out: Array) -> None:
        generator.random(dtype=out.dtype, out=out)


class StandardNormal(UnitUniform, built_in=True):
    name, latex = "standard_normal", r"\operatorname{normal}(0, 1)"

    def kernel(self, like: Array, out: Array) -> None:
        generator.standard_normal(dtype=out.dtype, out=out)


class Keep(Draw, built_in=True):
    """Dropout's mask, false with probability p. In evaluation it is all true, and draws nothing."""

    name, latex = "keep", r"\operatorname{keep}(#1, #2, #3)"
    operands, blocks_gradient = ("like", "training", "p"), True

    def infer_dtype(self, *inputs: Tensor) -> DType:
        return BOOL

    def kernel(self, like: Array, training: Array, p: Array, out: Array) -> None:
        out[...] = not training.all() or generator.random(out.shape, np.float32) >= p


class Bernoulli(Draw, built_in=True):
    name, latex, operands = "bernoulli", r"\operatorname{bernoulli}(#1)", ("p",)
    least_kind, differentiable = "f", False
    samples = [Sample(Probabilities((2, 3)))]

    def kernel(self, p: Array, out: Array) -> None:
        if (wrong := ~((p >= 0) & (p <= 1))).any():
            raise ValueError(f"bernoulli's p lies between 0 and 1, but is {p[wrong].flat[0]:.4g}")
        out[...] = generator.random(out.shape) < p


class Choice(Draw, built_in=True):
    """A draw of whole numbers."""

    differentiable = False

    def infer_dtype(self, *inputs: Tensor) -> DType:
        return INT64


class Integers(Choice, built_in=True):
    name, latex, operands = "integers", r"\operatorname{integers}(#1, #2)", ("low", "high")
    samples = [Sample([0, 0, 5], 10)]

    def kernel(self, low: Array, high: Array, out: Array) -> None:
        if (low >= high).any():
            raise ValueError("integers draws from low up to high - 1, so high must be above low")
        out[...] = generator.integers(low, high, out.shape)


class Permutation(Choice, built_in=True):
    name, latex = "permutation", r"\operatorname{permutation}(n)"
    samples = [Sample((5,))]

    def kernel(self, like: Array, out: Array) -> None:
        out[...] = generator.permutation(len(out))


class Categorical(Choice, built_in=True):
    name, latex, operands = "categorical", r"\operatorname{categorical}(#1)", ("logits",)
    least_kind = "f"
    samples = [Sample((2, 3)), Sample((4,))]

    def infer_shape(self, logits: Tensor) -> Shape:
        if not logits.ndim or logits.shape[-1] == 0:
            raise ShapeError("the last axis holds one score for each class")
        return logits.shape[:-1]

    def kernel(self, logits: Array, out: Array) -> None:
        if not (logits.max(-1) > -np.inf).all():
            raise ValueError("categorical got a row of scores that holds a NaN, or is all -inf")
        # The largest of the scores plus Gumbel noise has the probabilities of their softmax.
        out[...] = (logits + generator.gumbel(size=logits.shape)).argmax(-1)
