"""Records what a function computes, and makes sure that the recording means what the code says.

A program runs a model's Python once, where eager code runs it at every step. The two agree only if
every run would do the same. So the function is run twice and the runs are compared, and all that
it read is watched, to tell when it has to be run again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from autograd_lab.core.context import quote
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError
from autograd_lab.ops.modes import Flag
from autograd_lab.tracing.comparison import Comparison, compare, same
from autograd_lab.tracing.places import Place, Watch, attribute, contents
from autograd_lab.tracing.reach import LARGEST, Reach
from autograd_lab.tracing.tracer import Call, Tracer, python_state_error, value_error

USE_AL_RANDOM = "Draw with al.random, as in al.random.normal(size=h.shape)."


class Recording:
    """One checked run of a function, and a watch over all that it read."""

    by_hand = False
    first: Tracer
    watch: Watch

    def __init__(self, call: Call, mode: bool | None = None) -> None:
        self.call, self.mode = call, mode

    def run(self, modes: dict[Flag, bool] | None = None) -> Tracer:
        return Tracer(self.call, self.mode, self.by_hand, modes, owner=self).run()

    def compare(self, other: Tracer) -> Comparison:
        runs = (self.first, other)
        ours, theirs = ([run.result, run.effects, [w.new for w in run.writes]] for run in runs)
        return compare(ours, theirs, self.first.start)

    def check_second_run(self, otherwise: Callable[[], None] = lambda: None) -> None:
        """Raise unless a second run does the same as the first, and leaves Python as it finds it.

        `otherwise` may raise a better error, if the two runs differ.
        """
        first = self.first
        try:
            second = self.run()
        except Exception:  # the first run has left something that the second trips over
            self._blame_first_run(otherwise)
            raise
        second.undo()
        for stream in second.draws:
            is_ours = stream.name == "nn.init"
            raise GraphError(
                f"the model draws from {stream.name} as it runs, but a program runs its Python "
                "only once, and would keep that one draw. "
                f"{'Make layers in __init__.' if is_ours else USE_AL_RANDOM}"
                f"{quote(second.reach.line_of('nn' if is_ours else stream.name))}"
            )
        for place, new in second.python_changes:
            if not same(place.value, new):
                raise python_state_error(place.name, second.reach)
        for tensor, line in first.strays:
            raise GraphError(
                f"{tensor.describe()} was computed from parameters before the model ran, so its "
                "value would not follow them. Compute it inside the model, or detach it."
                f"{quote(line)}"
            )
        changed = {x for node in first.effects for x in _state_operands(node)}
        for variable, line in first.values_read.items():
            if variable in changed:
                raise value_error(variable, line)
        if not (comparison := self.compare(second)).are_equal:
            self._blame_first_run(otherwise)
            line = None if comparison.culprit is None else comparison.culprit.site.line
            raise GraphError(
                "the model computes something else each time that it runs, as it would with the "
                "clock or with random numbers from outside, but a program runs its Python only "
                f"once. {USE_AL_RANDOM} Feed other changing numbers as inputs.{quote(line)}"
            )

    def _blame_first_run(self, otherwise: Callable[[], None]) -> None:
        otherwise()
        for place, _ in self.first.python_changes:
            raise GraphError(
                f"the model changes {place.name} in its first run, and then runs differently. Call "
                "it once yourself, on real data, before you compile it."
                f"{quote(self.first.reach.line_of(place.name))}"
            )

    def start_watching(self, latest: Tracer, skip: set[Hashable]) -> None:
        """Watch what a run read, apart from the places in `skip`, as it all stands now."""
        reach = latest.reach
        if skip or latest.python_changes or latest.writes:
            reach = Reach(*self.call.roots(), *latest.modules.values(), skip=skip)
        self.flags = [module._flag for module in reach.modules]
        places = reach.places
        if self.by_hand:  # a graph works its dtypes out afresh whenever it is lowered
            typed = {(id(variable), "dtype") for variable in reach.variables}
            places = [place for place in places if place.key not in typed]
        values = [attribute(x, "array", x.describe()) for x in latest.values_read]
        # Of an array that is too large to compare whole, the part that the graph holds is enough.
        wholes = ((x, x if x.base is None else x.base) for x in latest.arrays)
        large = [x for x, whole in wholes if reach.has(whole) and np.size(whole) > LARGEST]
        parts = [contents(x, "an array that the model reads", x.tobytes) for x in large]
        self.watch = Watch([*places, *values], [*reach.wholes, *parts])


def _state_operands(node: Tensor) -> list[Tensor]:
    assert node.called is not None
    return [
        x for i, x in enumerate(node.operands) if i in node.called.state_operands and x is not None
    ]


def flag_places(flags: Any, key: str = "training") -> list[Place]:
    return [attribute(flag, key, "the model", is_reported=True) for flag in flags]
