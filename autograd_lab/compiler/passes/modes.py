"""Passes that settle the mode and the model's state. Plain schedules need them too."""

from __future__ import annotations

import operator
from collections import defaultdict
from dataclasses import replace

import numpy as np

from autograd_lab.compiler.computation import Computation, Stored, Uses, rewrite, with_inputs
from autograd_lab.core.context import Setting, Site
from autograd_lab.core.guards import OrElse, Switch, route
from autograd_lab.core.leaves import Literal
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.modes import Mode
from autograd_lab.ops.selection import Where
from autograd_lab.ops.shapes import stop_gradient
from autograd_lab.ops.state import Track, Write


def fold_mode(computation: Computation, training: bool) -> Computation:
    if not any(isinstance(node.op, Mode) for node in computation.order):
        return computation
    on, off = Literal(np.array(True)), Literal(np.array(False))

    def rule(node: Tensor, uses: Uses) -> Tensor | None:
        match node.op, node.inputs:
            case Mode() as mode, _:
                return on if mode.training else off
            case Where(), (flag, a, b):
                return a if _unswitched(flag) is on else b if _unswitched(flag) is off else None
            case Track(), (result, flag, *_) if _unswitched(flag) is off:
                return result
        return None

    reason = f"This call {'trains' if training else 'evaluates'}, so the other mode's steps go."
    return rewrite(computation, rule, "fold the mode", reason)


def _unswitched(x: Tensor) -> Tensor:
    while isinstance(x.op, Switch):
        x = x.inputs[0]
    return x


def _after(write: Tensor, position: int, old: Tensor) -> Tensor:
    """A variable's value after a step that writes to it, if that step's branch is taken."""
    assert isinstance(write.op, Write)
    new = route(write.op.updated(position, route(old, write.guard), write.inputs), write.guard)
    return OrElse()(new, old) if new.guard else new


def read_assigned_values(computation: Computation) -> Computation:
    if not any(isinstance(node.op, Write) for node in computation.order):
        return computation
    writes: dict[Tensor, list[tuple[Tensor, int]]] = defaultdict(list)  # not yet in `latest`
    latest: dict[Tensor, Tensor] = {}

    def present(x: Tensor) -> Tensor:
        for write, position in writes.pop(x, ()):
            new = _after(write, position, latest.get(x, x))
            latest[x] = stop_gradient(new) if isinstance(write.op, Track) else new
        return latest.get(x, x)

    def rule(node: Tensor, uses: Uses) -> Tensor | None:
        targets = dict(node.op.targets(node.inputs)) if isinstance(node.op, Write) else {}
        inputs = tuple(x if i in targets else present(x) for i, x in enumerate(node.inputs))
        if any(map(operator.is_not, inputs, node.inputs)):
            node = with_inputs(node, inputs)
        for position, target in targets.items():
            writes[target].append((node, position))
        return node

    reason = "A step that comes after an assignment sees the new value, as it does in eager code."
    result = rewrite(computation, rule, "read assigned values", reason)
    return result if latest else computation


def store_state(computation: Computation, commit: bool) -> Computation:
    writes = [node for node in computation.order if isinstance(node.op, Write)]
    if not writes:
        return computation
    updates = dict(computation.updates)
    with Setting(site=Site(phase="update")):
        for node in writes if commit else ():
            assert isinstance(node.op, Write)
            for position, target in node.op.targets(node.inputs):
                if isinstance(target, Stored):  # a layer that is used twice moves twice
                    updates[target] = _after(node, position, updates.get(target, target))

    def rule(node: Tensor, uses: Uses) -> Tensor | None:
        return node.inputs[0] if isinstance(node.op, Write) else None

    reason = "Running statistics and other state change once the whole call has succeeded."
    return rewrite(replace(computation, updates=updates), rule, "store running statistics", reason)
