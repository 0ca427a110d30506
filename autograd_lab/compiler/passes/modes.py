"""Passes that settle training against evaluation. Plain schedules need them too."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from autograd_lab.compiler.computation import Computation, Stored, Uses, rewrite
from autograd_lab.core.context import Setting, Site
from autograd_lab.core.leaves import Literal
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.arithmetic import Multiply
from autograd_lab.ops.control import OrElse, route
from autograd_lab.ops.modes import DropoutMask, Mode, Track
from autograd_lab.ops.selection import Where


def fold_mode(computation: Computation, training: bool) -> Computation:
    if not any(isinstance(node.op, Mode) for node in computation.order):
        return computation
    on, off = Literal(np.array(True)), Literal(np.array(False))
    draws: dict[Any, Tensor] = {}

    def rule(node: Tensor, uses: Uses) -> Tensor | None:
        match node.op, node.inputs:
            case Mode(eagerly=eagerly, pinned=pinned), _:
                return on if (eagerly if pinned else training) else off
            case Where(), (flag, a, b):
                return a if flag is on else b if flag is off else None
            case Multiply(), (x, Tensor(op=DropoutMask(), inputs=(like, flag))):
                return x if like is x and flag is off else None
            case DropoutMask(draw=draw), (like, _):
                return draws.setdefault((draw, like), node)
            case Track(), (result, _, _, flag) if flag is off:
                return result
        return None

    reason = f"This call {'trains' if training else 'evaluates'}, so the other mode's steps go."
    return rewrite(computation, rule, "fold the mode", reason)


def store_running_statistics(computation: Computation) -> Computation:
    tracks = [node for node in computation.order if isinstance(node.op, Track)]
    if not tracks:
        return computation
    updates = dict(computation.updates)
    with Setting(site=Site(phase="update")):
        for node in tracks:
            _, running, observed, _ = node.inputs
            if isinstance(running, Stored) and isinstance(node.op, Track):
                old = updates.get(running, running)  # a layer that is used twice moves twice
                new = node.op.updated(route(old, node.guard), observed)
                updates[running] = OrElse()(new, old) if new.guard else new

    def rule(node: Tensor, uses: Uses) -> Tensor | None:
        return node.inputs[0] if isinstance(node.op, Track) else None

    reason = "Running statistics change with the weights, once the whole step has succeeded."
    return rewrite(replace(computation, updates=updates), rule, "store running statistics", reason)
