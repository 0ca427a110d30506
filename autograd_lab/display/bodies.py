"""What goes into the body of a loop or a checkpoint, and what comes out of it."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import NamedTuple

from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor
from autograd_lab.debug.schedule import Schedule
from autograd_lab.display import markup
from autograd_lab.ir.block import BlockOp
from autograd_lab.transforms.checkpoint import Recompute
from autograd_lab.transforms.loop import Scan

# Within a body, the outputs that are more than saved values. None stands for all of them.
Ends = Set[Tensor] | None


class Port(NamedTuple):
    """One value as the body knows it, and as the schedule around it does."""

    inner: Tensor
    outer: Tensor


class Body:
    """The body of step `number`. A checkpoint's has no carries, and its ports are not rows."""

    def __init__(self, outer: Schedule, number: int, ends: Ends = None) -> None:
        step, schedule = outer.block.steps[number - 1], outer.body(number)
        assert schedule is not None
        self.op, self.schedule = step.op, schedule
        self.loop = step.op if isinstance(step.op, Scan) else None

        def ports(inner: Sequence[Tensor], around: Sequence[Tensor]) -> list[Port]:
            pairs = zip(inner, around)
            return [Port(schedule.tensors.get(x, x), outer.tensors[y]) for x, y in pairs]

        entering = ports(schedule.block.inputs, step.inputs)
        leaving = ports(schedule.block.outputs, step.outputs)
        carries, inputs, _ = self.loop.split(entering) if self.loop else ((), entering, ())
        self.carries_in, self.carries_out = list(carries), leaving[: len(carries)]
        self.inputs = [port for port in inputs if port.inner in schedule.names]
        results = set(results_of(outer, number, ends))
        is_forward = step.site.phase == "forward"
        read = {outer.tensors[x] for x in step.outputs if is_forward and outer.block.uses[x]}
        self.outputs = [port for port in leaving[len(carries) :] if port.outer in results]
        self.saved = [port for port in leaving if port.outer in read - results]
        self.ends = {port.inner for port in (*self.carries_out, *self.outputs)}


def results_of(schedule: Schedule, number: int, ends: Ends = None) -> list[Tensor]:
    """A step's outputs, without those that are only saved for its gradient."""
    block = schedule.block
    step = block.steps[number - 1]
    outputs = list(step.outputs)
    if len(outputs) > 1:
        is_forward = step.site.phase == "forward"
        readers = (s for s in block.steps[number:] if s.site.phase == "forward" or not is_forward)
        wanted = {x for reader in readers for x in reader.inputs}
        wanted.update(x for x in block.roots if ends is None or schedule.tensors[x] in ends)
        wanted.update(outputs[: step.op.carries] if isinstance(step.op, Scan) else ())
        outputs = [x for x in outputs if x in wanted] or outputs[:1]
    return [schedule.tensors[x] for x in outputs]


def has_bodies(schedule: Schedule) -> bool:
    return schedule.block.has(BlockOp)


def is_body(schedule: Schedule) -> bool:
    """Such a schedule has no source and no buffers. Only a whole one has named results."""
    return not schedule.computation.results


def caption(op: Op) -> str:
    """How the op runs its body."""
    if isinstance(op, Recompute):
        return "runs the body again, then its gradient"
    if not isinstance(op, Scan):
        return "runs once, and keeps only the results"
    way = "last row to first" if op.reverse else "first row to last"
    if not isinstance(op.length, int):
        return f"{op.length} iterations, {way}"
    first, last = (op.length - 1, 0) if op.reverse else (0, op.length - 1)
    order = f", {way}: t = {first} → {last}" if op.length > 1 else ""
    return markup.count(op.length, "iteration") + order


def settings(op: Op) -> list[str]:
    """Those of a loop are left to its caption."""
    return [] if isinstance(op, BlockOp) else op.settings()


def listed(names: Sequence[str], most: int, length: int = 40) -> str:
    """As many of the names as fit, and at least one.

    >>> listed(["a", "b", "c"], most=2)
    'a, b, …'
    """
    shown = list(names[:most])
    while len(shown) > 1 and len(", ".join(shown)) > length:
        shown.pop()
    return ", ".join(shown + ["…"] * (len(shown) < len(names)))
