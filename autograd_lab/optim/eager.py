"""An optimizer's step outside a program: it reads `.grad`, and changes all weights or none."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab.core.arrays import all_finite, read_only
from autograd_lab.core.context import QUIET, no_grad
from autograd_lab.core.leaves import Literal, Variable, replace_all
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError, NumericalError
from autograd_lab.optim.updating import Group, Update

if TYPE_CHECKING:
    from autograd_lab.optim.optimizer import Optimizer


class EagerUpdate(Update):
    largest_joined = 16_384  # copying such a weight costs less than a set of calls of its own

    def __init__(self, optimizer: Optimizer, weights: Iterable[Variable]) -> None:
        super().__init__(optimizer, weights)
        self.steps = optimizer.steps
        self.rates: dict[int, float] = {}  # a schedule is asked once for each group

    def gradient(self, group: Group) -> Tensor:
        """A copy, since the user may go on to change `.grad` in place."""
        arrays: list[Any] = [p._grad for p in group]
        if len(group) == 1:
            return Literal(np.array(arrays[0], group[0].dtype, order="C"))
        return Literal(np.concatenate(arrays, axis=None, dtype=group[0].dtype))

    def joined(self, variables: Group, weights: Group, name: str) -> Tensor:
        arrays: list[Any] = [variable.array for variable in variables]
        return Literal(np.concatenate(arrays, axis=None))

    def rule(self, weight: Variable, age: int) -> tuple[Optimizer, dict[str, Tensor]]:
        rule = self.optimizer.for_group(group := self.optimizer.group_of(weight))
        if group not in self.rates:
            self.rates[group] = rule.learning_rate(self.steps)
        numbers = rule.coefficients(self.rates[group], age + 1)
        return rule, {k: Literal(np.array(x, weight.dtype)) for k, x in numbers.items()}


def take_step(optimizer: Optimizer) -> None:
    trained = (p for p in optimizer.parameters if p._grad is not None and p._requires_grad)
    update = EagerUpdate(optimizer, trained)
    if not update.states:
        raise GraphError(
            "none of the optimizer's parameters has a gradient. Call loss.backward() first. "
            "If the model's cell was run again, make a new optimizer for the new model."
        )
    pending = [(optimizer.step_counter, np.array(update.steps + 1))]
    with no_grad():
        for weights, variables, _, new in update.new_values():
            flat, end = read_only(new.value.ravel()), 0
            parts = [flat[end : (end := end + v.array.size)].reshape(v.shape) for v in variables]  # type: ignore[union-attr]
            pending += zip(variables, parts)
            if not QUIET.copy().run(all_finite, flat):
                spoilt = next(p for p, x in zip(weights, parts) if not np.isfinite(x).all())
                raise NumericalError(
                    f"the gradient or the update of {spoilt.describe()} is not finite, so "
                    "no weight was changed. al.trace(loss).first_nonfinite() finds the cause."
                )
            if variables is weights:
                counters = [update.states[weight]["step"] for weight in weights]
                pending += zip(counters, [np.array(counters[0].item() + 1)] * len(counters))
    replace_all(pending)
