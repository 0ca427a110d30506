"""The part of a call that is left to Python once its schedule has run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from autograd_lab.core.arrays import Array
from autograd_lab.core.context import Setting
from autograd_lab.core.leaves import Variable
from autograd_lab.optim.compiling import overrides
from autograd_lab.runtime.plan import Plan
from autograd_lab.runtime.runner import Runner
from autograd_lab.runtime.snapshot import Snapshot, variables_changed_by
from autograd_lab.tracing.places import Contents, Place, attribute, contents, undo

if TYPE_CHECKING:
    from autograd_lab.optim import Optimizer


def run_and_finish(
    runner: Runner, plan: Plan, run: Callable[[], Sequence[Array]]
) -> Sequence[Array]:
    """Hand out the gradients, and give the model what it stores. All of it happens, or none."""
    keys = runner.schedule.computation.keys
    optimizer = runner.optimizer if runner.leaves_update else None
    variables, places = list(runner.store.variables), _gradient_places(keys)
    if optimizer is not None:
        variables += variables_changed_by(optimizer)
        places += [_attributes(optimizer).whole, *_gradient_places(optimizer.parameters)]
    before = Snapshot(variables, places + (plan.carrying.written_places() if plan.carrying else []))
    try:
        results = dict(zip(keys, arrays := run()))
        gradients = {key: array for key, array in results.items() if isinstance(key, Variable)}
        if optimizer is None:
            _add_to_grad(gradients)
        else:
            _step_eagerly(optimizer, gradients)
        if plan.carrying:
            stored = [a for key, a in results.items() if type(key) is tuple and key[0] == "stored"]
            plan.carrying.store(stored)
        return arrays
    except BaseException:
        before.restore()
        raise


def _gradient_places(weights: Any) -> list[Place]:
    variables = (weight for weight in weights if isinstance(weight, Variable))
    return [attribute(v, key, "") for v in variables for key in ("_grad", "_grad_is_shared")]


def _attributes(optimizer: Optimizer) -> Contents:
    return contents(vars(optimizer), "", vars(optimizer).__len__)


def _add_to_grad(gradients: dict[Variable, Array]) -> None:
    for weight, gradient in gradients.items():
        weight.grad = gradient if weight.grad is None else weight.grad + gradient


def _step_eagerly(optimizer: Optimizer, gradients: dict[Variable, Array]) -> None:
    """An update that differs from step to step runs as it would in an eager loop."""
    own, settings = _gradient_places(optimizer.parameters), _attributes(optimizer)
    with Setting(recording=True):
        optimizer.zero_grad()
        _add_to_grad(gradients)
        optimizer.step()
    optimizer.own_state.update(place.name for place in settings.changed_places())
    if not overrides(optimizer, "zero_grad"):  # one of the student's may build on the old `.grad`
        undo(own)
