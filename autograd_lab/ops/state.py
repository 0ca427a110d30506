"""Ops that change a stored tensor. A program makes the change when its whole call has succeeded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.context import Setting, context
from autograd_lab.core.dims import Shape
from autograd_lab.core.leaves import Variable, replace_all
from autograd_lab.core.op import Gradients
from autograd_lab.core.primitives import View
from autograd_lab.core.promotion import cast
from autograd_lab.core.tensor import Tensor


class Write(View, built_in=True):
    """Passes its first input through, and changes the variables among the others."""

    latex, pure = "#1", False

    def targets(self, inputs: Sequence[Tensor]) -> Iterator[tuple[int, Tensor]]:
        return ((i, inputs[i]) for i in self.state_operands if i < len(inputs))

    def updated(self, position: int, old: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        """The new value of the variable at `position`, given its old one."""
        raise NotImplementedError

    def infer_shape(self, result: Tensor, *_: Tensor) -> Shape:
        return result.shape

    def view(self, result: Array, *_: Array) -> Array:
        return result

    def backward(self, grad: Tensor, output: Tensor, result: Tensor, *rest: Tensor) -> Gradients:
        return grad, *[None] * len(rest)


class Assign(Write, built_in=True):
    """What a traced model did to one of its stored tensors."""

    name, operands, state_operands = "assign", ("new", "stored"), (1,)

    def updated(self, position: int, old: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        return cast(inputs[0], old.dtype)


class After(Write, built_in=True):
    """Its first input, in a graph that also makes the change that its second one stands for."""

    name, operands = "after", ("result", "change")


@dataclass(eq=False, repr=False)
class Track(Write, built_in=True):
    """In training, moves running statistics along: each becomes keep·running + take·observed.

    Its inputs are the result, the mode, and then each running statistic with what was observed.
    """

    rates: tuple[tuple[float, float], ...]  # (keep, take) for each statistic
    name, operands, state_operands = "track", None, (2, 4, 6)

    def updated(self, position: int, old: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        keep, take = self.rates[self.state_operands.index(position)]
        return cast(old * keep + inputs[position + 1] * take, old.dtype)

    def evaluate(self, inputs: Any, arrays: Any) -> Any:
        if arrays[1] and context.tracking:
            with Setting(recording=False, branches=()):
                stored = [(i, x) for i, x in self.targets(inputs) if isinstance(x, Variable)]
                new = [(x, self.updated(i, x, inputs).value) for i, x in stored]
            # One batch with a NaN would spoil an average for good.
            if all(np.isfinite(array).all() for _, array in new):
                replace_all(new)
        return arrays[0]
