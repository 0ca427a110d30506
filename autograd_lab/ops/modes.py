"""What differs between training and evaluation: the mode, running statistics and dropout."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import BOOL, Array, DType
from autograd_lab.core.context import Setting, context
from autograd_lab.core.dims import Shape
from autograd_lab.core.leaves import Variable
from autograd_lab.core.op import Composite, Gradients, Op, public
from autograd_lab.core.promotion import cast
from autograd_lab.core.randomness import generator
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor, serials
from autograd_lab.ops.shapes import View


@dataclass(eq=False, repr=False)
class Mode(Op):
    """A hidden input that is true in training. Compiling replaces it by the mode of the call."""

    eagerly: bool = True
    pinned: bool = False  # then it is `eagerly` in every call
    name, latex, operands = "mode", r"\mathrm{training}", ()

    def infer_shape(self) -> Shape:
        return ()

    def infer_dtype(self) -> DType:
        return BOOL

    def kernel(self, out: Array) -> None:
        out[...] = self.eagerly


class ModuleMode(int):
    """`self.training` inside a module's `forward`. Passed to an op, it pins nothing."""

    def __repr__(self) -> str:
        return repr(bool(self))


class FollowsMode(Composite):
    training: bool | None  # a bool pins the mode, and None follows the call
    _eagerly = True  # what None means outside a program

    def __post_init__(self) -> None:
        if isinstance(self.training, ModuleMode):
            self._eagerly, self.training = bool(self.training), None

    def mode(self) -> Tensor:
        pinned = self.training is not None
        return Mode(bool(self.training) if pinned else self._eagerly, pinned)()


@dataclass(eq=False, repr=False)
class Track(View):
    """Passes `result` through. In training, it also moves a running statistic along."""

    keep: float
    take: float
    name, latex, pure = "track", "#1", False
    operands, state_operands = ("result", "running", "observed", "training"), (1,)

    def updated(self, running: Tensor, observed: Tensor) -> Tensor:
        return cast(running * self.keep + observed * self.take, running.dtype)

    def infer_shape(self, result: Tensor, *_: Tensor) -> Shape:
        return result.shape

    def view(self, result: Array, *_: Array) -> Array:
        return result

    def evaluate(self, inputs: Any, arrays: Any) -> Any:
        _, running, observed, training = inputs
        if training and context.tracking and isinstance(running, Variable):
            with Setting(recording=False, branches=()):
                running.value = self.updated(running, observed)
        return arrays[0]

    def backward(self, grad: Tensor, output: Tensor, *_: Tensor) -> Gradients:
        return grad, None, None, None


@dataclass(eq=False, repr=False)
class DropoutMask(Op):
    """In training, 0 with probability p and 1/(1 - p) otherwise. In evaluation, ones."""

    p: float
    draw: int  # masks with one number are one draw, however often a graph mentions them
    name, latex, operands = "dropout_mask", r"\operatorname{random}", ("like", "training")
    uncast, pure, blocks_gradient = (1,), False, True

    def kernel(self, like: Array, training: Array, out: Array) -> None:
        if not training:
            out.fill(1)
            return
        out[...] = generator.random(out.shape, np.float32) >= self.p
        if self.p < 1:
            out *= 1 / (1 - self.p)


@dataclass(eq=False, repr=False)
class Dropout(FollowsMode):
    p: float = 0.5
    training: bool | None = None
    name, latex, pure = "dropout", r"\operatorname{dropout}(#1)", False
    samples = [Sample((2, 3), training=True), Sample((2, 3), p=0.2, training=False)]

    def __post_init__(self) -> None:
        if not 0 <= self.p <= 1:
            raise ValueError(f"dropout's p is a probability between 0 and 1, not {self.p}")
        super().__post_init__()
        self._draw = next(serials)

    def expand(self, x: Tensor) -> Tensor:
        return x * DropoutMask(self.p, self._draw)(x, self.mode())


@public(Dropout)
def dropout(x: Any, p: float = 0.5, training: bool | None = None) -> Tensor:
    """In training, zero each element with probability p and scale the rest by 1/(1 - p).

    With training=None it follows a program's call, and trains when run eagerly.

    >>> sorted(set(al.dropout(np.ones(100), 0.5).tolist()))
    [0.0, 2.0]
    """
    return Dropout(p, training)(x)
