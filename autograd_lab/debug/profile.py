"""Times each step of a trace."""

from __future__ import annotations

import functools
import timeit
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab.backends.numpy.executable import Executable
from autograd_lab.compiler.computation import stored_arrays
from autograd_lab.core.arrays import Array
from autograd_lab.core.randomness import rewinding_all
from autograd_lab.core.showable import Showable
from autograd_lab.ir.block import BlockOp, Step
from autograd_lab.ir.interpreter import call, interpret, run_step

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
    executable = Executable(schedule.block, schedule.optimized, dict)
    seconds = {step: 0.0 for step in schedule if trace.ran(step)}
    # A program does no work for these on a call.
    free = {*executable.repacked, *(whole for whole, _ in executable.placement.parts.values())}

    def timed(step: Step, arrays: list[Any], number: int = 0, times: int = 1) -> Sequence[Array]:
        op, number = step.op, number or step.number
        if op.is_view or step.output in free:
            return run_step(step, arrays)
        results = tuple(np.empty(x.shape, x.dtype) for x in step.outputs)
        if isinstance(op, BlockOp):  # a loop costs its body's steps, once for each iteration
            given: list[Any] = []
            op.run(lambda *row: given.append(row) or call(op.body, *row), *arrays, out=results)  # type: ignore[func-returns-value]
            for first in given[:1]:
                inner = functools.partial(timed, number=number, times=times * len(given))
                interpret(op.body, dict(zip(op.body.inputs, first)), inner)
        else:
            run = functools.partial(op.kernel, *arrays, out=results[0])
            best, numbered = min(timeit.repeat(run, number=1, repeat=repeats)), schedule[number - 1]
            seconds[numbered] = seconds.get(numbered, 0) + times * best
        return results

    inputs = stored_arrays(executable.block)
    inputs |= {x: array for x, array in trace.by_value.items() if array is not None}
    with rewinding_all(), np.errstate(all="ignore"):
        interpret(executable.block, inputs, timed)
    return Profile(seconds, repeats)
