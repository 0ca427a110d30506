"""Times each step of a trace."""

from __future__ import annotations

import functools
import timeit
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from autograd_lab.compiler.fast_ops import Pack
from autograd_lab.core.randomness import rewinding_all
from autograd_lab.core.showable import Showable

if TYPE_CHECKING:
    from autograd_lab.debug.records import Step
    from autograd_lab.debug.trace import Trace

SLOWEST_SHOWN = 10  # in the plain-text form


@dataclass(frozen=True, repr=False)
class Profile(Showable):
    """The seconds that each step took, for the steps that ran."""

    seconds: Mapping[Step, float]
    repeats: int

    @property
    def total(self) -> float:
        return sum(self.seconds.values())

    def by_phase(self) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for step, seconds in self.seconds.items():
            totals[step.phase] += seconds
        return dict(totals)

    def __repr__(self) -> str:
        slowest = sorted(self.seconds.items(), key=lambda pair: -pair[1])[:SLOWEST_SHOWN]
        title = f"Profile of {len(self.seconds)} steps, {self.total * 1e6:,.1f} µs. The slowest:"
        return "\n".join([title, *(f"{time * 1e6:10,.1f} µs {step!r}" for step, time in slowest)])


def profile(trace: Trace, repeats: int) -> Profile:
    """Run each kernel alone on the traced arrays, into scratch memory, and keep its best time."""
    if not isinstance(repeats, (int, np.integer)) or repeats < 1:
        raise ValueError(f"repeats is a whole number above 0, not {repeats!r}")
    with rewinding_all(), np.errstate(all="ignore"):
        seconds = {step: _time(trace, step, repeats) for step in trace.schedule if trace.ran(step)}
    return Profile(seconds, repeats)


def _time(trace: Trace, step: Step, repeats: int) -> float:
    op, arrays = step.output.tensor.op, [trace.arrays[value] for value in step.inputs]
    assert op is not None
    if op.is_view or isinstance(op, Pack) or step.output.tensor in trace.schedule.packed_once:
        return 0.0  # a program does no work for these on a call
    if hasattr(op, "kernel"):
        out = np.empty(step.output.shape, step.output.dtype)
        run = functools.partial(op.kernel, *arrays, out=out)
    else:
        run = functools.partial(op.evaluate, step.output.tensor.inputs, arrays)
    return min(timeit.repeat(run, number=1, repeat=repeats))
