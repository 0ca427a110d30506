"""Turns steps that write to a stored tensor into plain steps, and an update of the block."""

from __future__ import annotations

from collections import defaultdict

from autograd_lab.core.guards import OrElse, route
from autograd_lab.core.leaves import Literal
from autograd_lab.core.primitives import StopGradient
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block, Step
from autograd_lab.ir.rewriting import Rewriter
from autograd_lab.ops.selection import where
from autograd_lab.ops.state import Track, Write


def without_writes(block: Block) -> Block:
    """A step that comes after a write reads the new value, as it does in eager code."""
    if not block.has(Write):
        return block
    pending: dict[Tensor, list[tuple[Step, int]]] = defaultdict(list)  # not yet in `latest`
    latest: dict[Tensor, Tensor] = {}
    inputs = set(block.inputs)

    def present(x: Tensor) -> Tensor:
        for write, position in pending.pop(x, ()):
            latest[x] = _after(write, position, latest.get(x, x))
        return latest.get(x, x)

    def rule(step: Step, before: Rewriter) -> Tensor | None:
        if isinstance(step.op, Write):
            targets = dict(step.op.targets(step.inputs))
            read = tuple(x if i in targets else present(x) for i, x in enumerate(step.inputs))
            for position, target in targets.items():
                if target in inputs:
                    pending[target].append((step._replace(inputs=read), position))
            return read[0]
        is_affected = any(x in pending or x in latest for x in step.inputs)
        return step.op(*map(present, step.inputs)) if is_affected else None

    def updates() -> dict[Tensor, Tensor]:
        return {x: present(x) for x in dict.fromkeys([*latest, *pending])}

    return Rewriter(block, rule).run(updates)


def _after(write: Step, position: int, old: Tensor) -> Tensor:
    """A variable's value after a step that writes to it, if that step's branch is taken."""
    assert isinstance(write.op, Write)
    here = route(old, write.guard)
    new = write.op.updated(position, here, write.inputs)
    if isinstance(write.op, Track):
        training = write.inputs[1]
        is_sure = isinstance(training, Literal) and bool(training)
        new = StopGradient()(new if is_sure else where(training, new, here))
    new = route(new, write.guard)
    return OrElse()(new, old) if new.guard else new
