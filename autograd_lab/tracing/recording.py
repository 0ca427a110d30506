"""Records what a function computes, and makes sure that the recording means what the code says.

A program runs a model's Python once, where eager code runs it at every step. The two agree only if
every run would do the same. So the function is run twice and the runs are compared, and all that
it read is watched, to tell when it has to be run again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from autograd_lab.core.backprop import topological_order
from autograd_lab.core.context import Line, quote
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.trees import leaves
from autograd_lab.errors import GraphError
from autograd_lab.ops.modes import Flag
from autograd_lab.tracing.comparison import Comparison, compare, same
from autograd_lab.tracing.places import Place, Watch, attribute, undo
from autograd_lab.tracing.reach import LARGEST, Reach
from autograd_lab.tracing.tracer import Call, Tracer, value_error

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
        ours, theirs = (
            [t.result, t.effects, [w.new for w in t.writes]] for t in (self.first, other)
        )
        return compare(ours, theirs, self.first.start)

    def check_against(self, second: Tracer, otherwise: Callable[[], None] = lambda: None) -> None:
        """Raise unless a second run did the same as the first, and left Python as it found it."""
        first = self.first
        undo([*(place for place, _ in second.python_changes), *second.draws])
        for stream in second.draws:
            line = second.reach.line_of(stream.name.replace("nn.init", "init.nn"))
            cure = "Make layers in __init__." if stream.name == "nn.init" else USE_AL_RANDOM
            raise GraphError(
                f"the model draws from {stream.name} as it runs, but a program runs its Python "
                f"only once, and would keep that one draw. {cure}{quote(line)}"
            )
        for place, new in second.python_changes:
            if not same(place.value, new):
                raise python_state_error(place, second)
        for tensor, line in first.strays:
            raise GraphError(
                f"{tensor.describe()} was computed from parameters before the model ran, so its "
                "value would not follow them. Compute it inside the model, or detach it."
                f"{quote(line)}"
            )
        changed = {x for node in first.effects for x in _state_operands(node)}
        for variable in changed.intersection(first.values_read):
            raise value_error(variable, first.values_read[variable])  # type: ignore[index]
        if not (comparison := self.compare(second)).are_equal:
            otherwise()
            for place, _ in first.python_changes:
                raise python_state_error(place, first)
            line = None if comparison.culprit is None else comparison.culprit.site.line
            raise GraphError(
                "the model computes something else each time that it runs, as it would with the "
                "clock or with random numbers from outside, but a program runs its Python only "
                f"once. {USE_AL_RANDOM} Feed other changing numbers as inputs.{quote(line)}"
            )

    def start_watching(self, latest: Tracer, skip: set[Hashable]) -> None:
        """Watch what a run read, apart from the places in `skip`, as it all stands now."""
        tensors = [x for _, x in leaves([latest.result, latest.effects]) if isinstance(x, Tensor)]
        nodes = topological_order(tensors, lambda node: node.serial > latest.start)
        # Comparing an array is worth it if the program uses as many numbers anyway.
        largest = max([LARGEST, *(node.size for node in nodes if node.array is not None)])
        reach = latest.reach
        if skip or latest.python_changes or latest.writes or largest > LARGEST:
            roots = (self.call.function, *self.call.args, *self.call.kwargs.values())
            reach = Reach(*roots, *latest.modules.values(), largest=largest, skip=skip)
        self.flags = [module._flag for module in reach.modules]
        values = [
            attribute(variable, "array", variable.describe()) for variable in latest.values_read
        ]
        places = reach.places
        if self.by_hand:  # a graph works its dtypes out afresh whenever it is lowered
            typed = {(id(variable), "dtype") for variable in reach.variables}
            places = [place for place in places if place.key not in typed]
        self.watch = Watch([*places, *values], reach.wholes)


def _state_operands(node: Tensor) -> list[Tensor]:
    assert node.called is not None
    return [
        x for i, x in enumerate(node.operands) if i in node.called.state_operands and x is not None
    ]


def python_state_error(place: Place, tracer: Tracer) -> GraphError:
    line: Line | None = tracer.reach.line_of(place.name)
    return GraphError(
        f"the model changes {place.name} as it runs, but a program runs its Python only once. Keep "
        "a count or an average in an al.tensor on the module, and assign to that. To collect "
        f"values, return them, and read them from step_with_outputs.{quote(line)}"
    )


def flag_places(flags: Any, key: str = "training") -> list[Place]:
    return [attribute(flag, key, "the model", is_reported=True) for flag in flags]
