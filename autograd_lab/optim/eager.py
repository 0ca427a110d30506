"""An optimizer's step outside a program: it reads `.grad`, and changes all weights or none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab.core.arrays import Array, all_finite, read_only
from autograd_lab.core.context import QUIET, no_grad
from autograd_lab.core.leaves import Literal, Variable, replace_all
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError, NumericalError

if TYPE_CHECKING:
    from autograd_lab.optim.optimizer import Optimizer

SMALL = 16_384  # elements. Copying such a weight costs less than a set of calls of its own.


@no_grad()
def take_step(optimizer: Optimizer) -> None:
    states = {
        p: optimizer.state(p)
        for p in optimizer.parameters
        if p._grad is not None and p.requires_grad
    }
    if not states:
        raise GraphError(
            "none of the optimizer's parameters has a gradient. Call loss.backward() first. "
            "If the model's cell was run again, make a new optimizer for the new model."
        )
    # Small weights of one dtype and age are updated together, as one flat array.
    groups: dict[Any, list[Variable]] = defaultdict(list)
    for p, state in states.items():
        alone = not optimizer.elementwise or p.size > SMALL
        groups[state["step"].item() + 1, p.dtype, alone and id(p)].append(p)
    gradients = optimizer.clipped([_gradient(group) for group in groups.values()])

    steps = optimizer.steps
    lr = optimizer.learning_rate(steps)
    pending = [(optimizer.step_counter, np.array(steps + 1))]
    for ((count, dtype, _), group), grad in zip(groups.items(), gradients):
        numbers = optimizer.coefficients(lr, count)
        coefficients = {name: Literal(np.array(value, dtype)) for name, value in numbers.items()}
        slots = {slot: [states[p][slot] for p in group] for slot in optimizer.slots}
        old = {slot: _joined(variables) for slot, variables in slots.items()}
        weight, new = optimizer.checked_update(_joined(group), grad, old, coefficients)
        for variables, result in [(group, weight), *((slots[slot], new[slot]) for slot in slots)]:
            parts = list(_parts(result, group))
            pending += zip(variables, parts)
            if not QUIET.copy().run(all_finite, result.value.ravel()):
                raise _not_finite(next(p for p, x in zip(group, parts) if not np.isfinite(x).all()))
        age = np.array(count)
        pending += [(states[p]["step"], age) for p in group]
    replace_all(pending)


def _gradient(group: Sequence[Variable]) -> Tensor:
    """A copy, since the user may go on to change `.grad` in place."""
    arrays: list[Any] = [p._grad for p in group]
    if len(group) == 1:
        return Literal(np.array(arrays[0], group[0].dtype, order="C"))
    return Literal(np.concatenate(arrays, axis=None, dtype=group[0].dtype))


def _joined(variables: Sequence[Variable]) -> Tensor:
    arrays: list[Any] = [variable.array for variable in variables]
    return variables[0] if len(variables) == 1 else Literal(np.concatenate(arrays, axis=None))


def _parts(joined: Tensor, group: Sequence[Variable]) -> Iterator[Array]:
    flat, start = read_only(joined.value.ravel()), 0
    for p in group:
        yield flat[start : (start := start + p.size)].reshape(p.shape)


def _not_finite(parameter: Variable) -> NumericalError:
    return NumericalError(
        f"the gradient or the update of {parameter.describe()} is not finite, so "
        "no weight was changed. al.trace(loss).first_nonfinite() finds the cause."
    )
