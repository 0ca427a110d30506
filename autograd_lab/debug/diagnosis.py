"""Finds the step that first made a NaN or an infinity, and says what usually cures it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from autograd_lab.compiler.computation import Stored
from autograd_lab.core.arrays import Array
from autograd_lab.core.context import Line
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.showable import Showable
from autograd_lab.core.tensor import Tensor
from autograd_lab.graph.tables import LOSS
from autograd_lab.transforms.loop import Scan
from autograd_lab.transforms.saving import Saving

if TYPE_CHECKING:
    from autograd_lab.debug.records import NamedValue, NumberedStep
    from autograd_lab.debug.trace import Trace

OVERFLOW = (
    "The numbers grew too large. Lower the learning rate, set max_grad_norm or scale the inputs."
)
BAD_SOURCE = "It was already there when the run began. Clean the data, or reset the weights."
MASKED = "A score is +inf, or a whole row or the right class is masked out. Check the mask."
BEHIND_WHERE = (
    "al.where computes both sides, and backward, 0 times NaN is NaN. Make the input safe with a "
    "second where, as in where(ok, f(where(ok, x, 1)), other), or use al.cond."
)
CURES = {
    "log": "Keep the argument above 0. For the log of a softmax, use log_softmax.",
    "log1p": "Keep the argument above -1.",
    "sqrt": "The root needs x ≥ 0, and its slope at 0 is infinite. Use sqrt(x + 1e-8).",
    "power": "A fractional power needs a base above 0, and a large one overflows.",
    "exp": "It overflowed. Subtract the maximum first, or use softmax, logsumexp or sigmoid.",
    "divide": "The denominator is 0 or tiny. Add a small number to it.",
    "cross_entropy": "A probability underflowed to 0. Use softmax_cross_entropy on the logits.",
    "softmax": MASKED,
    "log_softmax": MASKED,
    "softmax_cross_entropy": MASKED,
}


@dataclass(frozen=True, repr=False)
class Finding(Showable):
    step: NumberedStep | None  # None if the culprit is a feed or a variable
    value: NamedValue
    kind: str  # "NaN" or "infinity"
    where: str
    operands: tuple[str, ...]  # each with its number at the first bad place, or its range
    line: Line | None
    cure: str

    def __repr__(self) -> str:
        operands = f", from {' and '.join(self.operands)}" if self.operands else ""
        line = f"Your line {self.line.number}: {self.line.text}\n" if self.line else ""
        return f"The first {self.kind} is in {self.where}{operands}. {line}{self.cure}"

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (repr(self),)  # an error that crosses to another process keeps the words


def first_nonfinite(trace: Trace) -> Finding | None:
    schedule, relevant = trace.schedule, _relevant(trace)
    bad = {value: x for value, x in _nonfinite(trace).items() if value.tensor in relevant}
    sources = [value for value in schedule.sources if value in bad]
    data = [value for value in sources if value.role != "constant"]
    if with_nan := [value for value in data if _kind(bad[value]) == "NaN"]:
        return _in_source(trace, with_nan[0])

    spoilt = [end for end in _ends(trace) if end in bad]
    for step, finding in _culprits(trace, bad, spoilt):
        is_inherited = any(value in bad for value in step.inputs)
        if is_inherited and (infinite := [x for x in data if np.isposinf(bad[x]).any()]):
            return _in_source(trace, infinite[0])
        return finding

    # No step made one, so the loss can only have been spoilt by what it was given.
    loss = schedule.results.get(LOSS)
    if not spoilt or loss is None:
        return None
    last = next((step for step in schedule if step.output is loss), None)
    if not data and last and last.op in CURES:
        return _in_step(trace, last)
    return _in_source(trace, (data or sources)[0]) if sources else None


def _nonfinite(trace: Trace) -> dict[NamedValue, Array]:
    return {v: x for v, x in trace.arrays.items() if x is not None and not np.isfinite(x).all()}


def _culprits(
    trace: Trace, bad: dict[NamedValue, Array], spoilt: Sequence[NamedValue]
) -> Iterator[tuple[NumberedStep, Finding]]:
    """The steps that made one. A log(mask) is meant, unless it has spread to a `spoilt` result."""
    wrong = {value.tensor for value in bad}
    ends = [end.tensor for end in spoilt if end.tensor.site.phase == "forward"]
    spread = set(topological_order(ends or [end.tensor for end in spoilt], wrong.__contains__))
    for step in trace.schedule if bad else ():
        inherited = {_kind(bad[value]) for value in step.inputs if value in bad}
        made = {_kind(bad[value]) for value in step.outputs if value in bad}
        if not made or "NaN" in inherited:
            continue
        if isinstance(step.operation, Saving):
            positions = [i for i, value in enumerate(step.outputs) if value.tensor in spread]
            yield from ((step, each) for each in _in_body(trace, step, step.operation, positions))
        # An infinity that is only handed on, such as a -inf mask, is not this step's doing.
        elif made - inherited and (step.output.tensor in spread or not _is_log_mask(trace, step)):
            yield step, _in_step(trace, step)


def _in_body(trace: Trace, step: NumberedStep, op: Saving, spoilt: list[int]) -> Iterator[Finding]:
    """The findings in a loop or a checkpoint, as they arose. `spoilt` are some of its outputs."""
    is_unselected = _is_unselected(trace, step)
    for row in op.rows_gone_wrong(trace.saved[step.number]):
        inner = trace.iteration(step.number, row)
        ends = (inner.schedule.record(inner.schedule.block.outputs[i]) for i in spoilt)
        for _, finding in _culprits(inner, _nonfinite(inner), [*filter(None, ends)]):
            cure = BEHIND_WHERE if is_unselected else finding.cure
            # As in drawings, step 3 inside step 1 is called 1.3.
            where = re.sub(r"(step|loop) ", rf"\1 {step.number}.", finding.where)
            where += f", at row {row} of loop {step.number}" * isinstance(op, Scan)
            yield replace(finding, step=step, value=step.output, where=where, cure=cure)


def _ends(trace: Trace) -> list[NamedValue]:
    """The results, the new values of variables, and the gradients of the sources."""
    schedule = trace.schedule
    gradients = filter(None, map(trace.gradient, schedule.sources))
    return [*schedule.results.values(), *schedule.updates.values(), *gradients]


def _relevant(trace: Trace) -> set[Tensor]:
    """All but the gradients that nobody trains with, which a trace adds only to show them."""
    schedule = trace.schedule
    ends = [end.tensor for end in _ends(trace) if end.tensor.site.phase != "backward"]
    gradients = {
        value.tensor: g.tensor for value in schedule.sources if (g := trace.gradient(value))
    }
    trained = [g for source, g in gradients.items() if _leaf(source).requires_grad]
    return set(topological_order([*ends, *(trained or gradients.values())]))


def _leaf(source: Tensor) -> Tensor:
    return source.variables[0] if isinstance(source, Stored) else source


def _is_log_mask(trace: Trace, step: NumberedStep) -> bool:
    """Whether this is log(mask), the other usual way to write a -inf mask."""
    mask = trace.arrays[step.inputs[0]] if step.op == "log" else None
    return mask is not None and bool(np.isin(mask, (0, 1)).all())


def _kind(array: Array) -> str:
    return "NaN" if np.isnan(array).any() else "infinity"


def _in_source(trace: Trace, value: NamedValue) -> Finding:
    array = trace.arrays[value]
    assert array is not None
    where = f"the {value.role} {trace.name_of(value)}"
    return Finding(None, value, _kind(array), where, (), None, BAD_SOURCE)


def _in_step(trace: Trace, step: NumberedStep) -> Finding:
    schedule, result = trace.schedule, trace.arrays[step.output]
    assert result is not None
    place = np.argmax(np.isnan(result) if _kind(result) == "NaN" else np.isinf(result))
    operands = []
    for value in step.inputs[:4]:
        if (array := trace.arrays[value]) is not None and array.size:
            if step.operation.elementwise or array.size == 1:
                numbers = f"= {np.broadcast_to(array, result.shape or array.shape).flat[place]:.4g}"
            else:
                numbers = f"in [{array.min():.4g}, {array.max():.4g}]"
            operands.append(f"{trace.name_of(value)} {numbers}")

    forward = schedule.forward_op(step.output.tensor) or step.op
    cure = OVERFLOW if step.phase == "update" else CURES.get(forward, OVERFLOW)
    if _is_unselected(trace, step):
        cure = BEHIND_WHERE
    where = schedule.describe(step.number)
    return Finding(step, step.output, _kind(result), where, tuple(operands), step.line, cure)


def _is_unselected(trace: Trace, culprit: NumberedStep) -> bool:
    """Whether a `where` with a finite result stands between this step and the loss."""
    schedule = trace.schedule
    forward = schedule[culprit.origin - 1] if culprit.origin else culprit
    if forward.phase == "backward":  # in a loop or a checkpoint, look for the gradient of `where`
        earlier = topological_order([culprit.output.tensor], lambda x: x.site.phase == "backward")
        result = trace.arrays[culprit.output]
        is_nan = result is not None and _kind(result) == "NaN"
        return is_nan and "where" in map(schedule.forward_op, earlier)
    tainted = set(forward.outputs)
    for step in schedule[forward.number :]:
        if step.phase == "forward" and not tainted.isdisjoint(step.inputs):
            result = trace.arrays[step.output]
            if step.op == "where" and result is not None and np.isfinite(result).all():
                return True
            tainted.update(step.outputs)
    return False
