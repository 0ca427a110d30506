"""Times each step of a trace."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from autograd_lab.compiler.computation import stored_arrays
from autograd_lab.core.randomness import rewinding
from autograd_lab.core.showable import Showable

if TYPE_CHECKING:
    from autograd_lab.debug.records import NumberedStep
    from autograd_lab.debug.trace import Trace

SLOWEST_SHOWN = 10  # in the plain-text form


@dataclass(frozen=True, repr=False)
class Profile(Showable):
    """The seconds that each step took, for the steps that ran."""

    seconds: Mapping[NumberedStep, float]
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
    """Run each of the back end's kernels alone, from the traced inputs, and keep its best time."""
    if not isinstance(repeats, (int, np.integer)) or repeats < 1:
        raise ValueError(f"repeats is a whole number above 0, not {repeats!r}")
    schedule = trace.schedule
    inputs = stored_arrays(schedule.executable.reference)
    inputs |= {x: array for x, array in trace.by_value.items() if array is not None}
    with rewinding(others=True), np.errstate(all="ignore"):
        seconds = schedule.executable.seconds_by_step(inputs, repeats)
    ran = (step for step in schedule if trace.ran(step))
    return Profile({step: seconds.get(step.number, 0.0) for step in ran}, repeats)
