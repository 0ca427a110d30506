"""Finds the step that first made a NaN or an infinity, and says what usually cures it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.backprop import topological_order
from autograd_lab.core.context import Line
from autograd_lab.core.showable import Showable
from autograd_lab.core.tensor import Tensor
from autograd_lab.graph.tables import LOSS

if TYPE_CHECKING:
    from autograd_lab.compiler.schedule import Step, Value
    from autograd_lab.compiler.trace import Trace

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
    step: Step | None  # None if the culprit is a feed or a variable
    value: Value
    kind: str  # "NaN" or "infinity"
    where: str
    operands: tuple[str, ...]  # each with its number at the first bad place, or its range
    line: Line | None
    cure: str

    def __repr__(self) -> str:
        operands = f", from {' and '.join(self.operands)}" if self.operands else ""
        line = (
            f" Your line {self.line.number}: {self.line.text}\n"
            if self.line and self.line.text
            else " "
        )
        return f"The first {self.kind} is in {self.where}{operands}.{line}{self.cure}"

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (repr(self),)  # an error that crosses to another process keeps the words


def first_nonfinite(trace: Trace) -> Finding | None:
    schedule, arrays = trace.schedule, trace.arrays
    bad = {
        v: a
        for v, a in arrays.items()
        if a is not None and a.dtype.kind == "f" and not np.isfinite(a).all()
    }
    if not bad:
        return None
    for source in schedule.sources:
        if source in bad and source.role != "constant" and np.isnan(bad[source]).any():
            return _in_source(trace, source)

    relevant = _relevant(trace)
    ends = [*schedule.computation.roots]
    harmless = not any(schedule.values[end] in bad for end in ends if end in relevant)
    for step in schedule:
        if step.output not in bad or step.output.tensor not in relevant:
            continue
        inherited = [bad[value] for value in step.inputs if value in bad]
        # An infinity that is only handed on, such as a -inf mask, is not this step's doing.
        made_nan = np.isnan(bad[step.output]).any() and not any(
            np.isnan(a).any() for a in inherited
        )
        if (not inherited and not (harmless and _is_log_mask(trace, step))) or made_nan:
            fed = [
                v
                for v in schedule.sources
                if v in bad and v.role != "constant" and np.isposinf(bad[v]).any()
            ]
            return _in_source(trace, fed[0]) if inherited and fed else _in_step(trace, step)
    if harmless:
        return None
    sources = [value for value in schedule.sources if value in bad]
    culprit = next((v for v in sources if v.role != "constant" or np.isnan(bad[v]).any()), None)
    loss = schedule.computation.results.get(LOSS)
    last = next((s for s in schedule if s.output.tensor is loss and s.output in bad), None)
    if culprit is None and last is not None:
        return _in_step(trace, last)
    return _in_source(trace, culprit or sources[0]) if sources and loss is not None else None


def _relevant(trace: Trace) -> set[Tensor]:
    """All but the gradients that nobody trains with, which a trace adds for the look of them."""
    schedule = trace.schedule
    ends = [t for t in schedule.computation.roots if t.site.phase != "backward"]
    gradients = {value: g for value in schedule.sources if (g := trace.gradient(value))}
    trained = [
        g
        for value, g in gradients.items()
        if getattr(value.tensor, "variables", [value.tensor])[0].requires_grad
    ]
    return set(topological_order([*ends, *(g.tensor for g in trained or gradients.values())]))


def _is_log_mask(trace: Trace, step: Step) -> bool:
    """Whether this is log(mask), the other usual way to write a -inf mask."""
    return step.op == "log" and bool(np.isin(trace.arrays[step.inputs[0]], (0, 1)).all())  # type: ignore[arg-type]


def _kind(array: Array) -> str:
    return "NaN" if np.isnan(array).any() else "infinity"


def _in_source(trace: Trace, value: Value) -> Finding:
    array = trace.arrays[value]
    assert array is not None
    where = f"the {value.role} {trace.name_of(value)}"
    return Finding(None, value, _kind(array), where, (), None, BAD_SOURCE)


def _in_step(trace: Trace, step: Step) -> Finding:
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

    forward = schedule[step.origin - 1] if step.origin else step
    cure = OVERFLOW if step.phase == "update" else CURES.get(forward.op, OVERFLOW)
    if _is_unselected(trace, forward):
        cure = BEHIND_WHERE
    where = schedule.describe(step.number)
    return Finding(step, step.output, _kind(result), where, tuple(operands), step.line, cure)


def _is_unselected(trace: Trace, culprit: Step) -> bool:
    """Whether a `where` with a finite result stands between this step and the loss."""
    tainted = {culprit.output}
    for step in trace.schedule[culprit.number :]:
        if step.phase == "forward" and not tainted.isdisjoint(step.inputs):
            result = trace.arrays[step.output]
            if step.op == "where" and result is not None and np.isfinite(result).all():
                return True
            tainted.add(step.output)
    return False
