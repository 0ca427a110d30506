"""One forward and backward run, with every array kept."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab import ops
from autograd_lab.compiler.computation import Computation, Stored
from autograd_lab.compiler.memory import check_size, nbytes
from autograd_lab.core.arrays import Array, read_only
from autograd_lab.core.backprop import Term
from autograd_lab.core.context import Setting
from autograd_lab.core.differentiate import no_gradient_through, passes_gradient, sweep
from autograd_lab.core.guards import Switch
from autograd_lab.core.leaves import Literal
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.randomness import rewinding_all
from autograd_lab.core.showable import Drawable
from autograd_lab.core.tensor import Tensor
from autograd_lab.debug.diagnosis import Finding, first_nonfinite
from autograd_lab.debug.profile import Profile, profile
from autograd_lab.debug.records import Step, Value
from autograd_lab.debug.schedule import Schedule
from autograd_lab.errors import GraphError, NotInTraceError
from autograd_lab.graph.capture import ModulePaths
from autograd_lab.graph.tables import LOSS
from autograd_lab.optim.compiling import live_settings

if TYPE_CHECKING:
    from autograd_lab.optim import Optimizer


class Trace(Drawable):
    """`.values[t]` and `.gradients[t]` take a tensor or its name.

    >>> a, b = al.tensor(2.0, name="a"), al.tensor(5.0, name="b")
    >>> trace = al.trace((a * b).named("y"))
    >>> float(trace.values["y"]), float(trace.gradients[a])
    (10.0, 5.0)
    """

    SHOWN = 60  # rows in the plain-text form

    def __init__(self, schedule: Schedule, arrays: Mapping[Tensor, Array | None]) -> None:
        self.schedule = schedule
        # None stands for a value on a branch that was not taken.
        self.arrays: dict[Value, Array | None] = {
            value: None if (array := arrays[tensor]) is None else read_only(array.view())
            for tensor, value in schedule.values.items()
        }

    @property
    def values(self) -> Mapping[Any, Array]:
        return _Lookup(self, gradients=False)

    @property
    def gradients(self) -> Mapping[Any, Array]:
        return _Lookup(self, gradients=True)

    def ran(self, step: Step) -> bool:
        return self.arrays[step.output] is not None

    @cached_property
    def flow_path(self) -> dict[str, bool]:
        """For each predicate that was evaluated, by name and in order, the branch that it chose."""
        path = {}
        for step in self.schedule:
            if isinstance(step.operation, Switch) and step.phase == "forward":
                predicate = step.inputs[1].tensor
                if (array := self.arrays[step.inputs[1]]) is not None:
                    while isinstance(predicate.op, Switch):
                        predicate = predicate.inputs[0]
                    path[self.name_of(self.schedule.values[predicate])] = bool(array)
        return path

    def first_nonfinite(self) -> Finding | None:
        """The first step that made a NaN or an infinity, or None."""
        return first_nonfinite(self)

    def profile(self, repeats: int = 20) -> Profile:
        """How long each step takes: the best of `repeats` runs of its kernel."""
        return profile(self, repeats)

    @cached_property
    def forward(self) -> dict[str, Value]:
        """The feeds, variables and forward values, each under a name of its own."""
        named: dict[str, Value] = {}
        labels = Counter(value.label for value in self.schedule.values.values())
        for tensor, value in self.schedule.values.items():
            is_forward = tensor.site.phase == "forward" or tensor.op is None
            if (
                is_forward
                and not isinstance(tensor, Literal)
                and value.role not in ("state", "coefficient")
            ):
                is_unique = value.label is not None and labels[value.label] == 1
                named[str(value.label) if is_unique else value.name] = value
        return named

    def name_of(self, value: Value) -> str:
        return value.label if value.label and self.forward.get(value.label) is value else value.name

    def gradient(self, value: Value) -> Value | None:
        """Where the gradient of a forward value is, if it was computed."""
        return self._gradient_values.get(value)

    @cached_property
    def _gradient_values(self) -> dict[Value, Value]:
        schedule = self.schedule
        found: dict[Value, Value] = {}
        for key in schedule.computation.watched:
            if type(key) is tuple and key[0] == "gradient of":
                value, gradient = schedule.watched(key[1]), schedule.watched(key)
                if value and gradient:
                    found.setdefault(value, gradient)
        return found

    @cached_property
    def _blockers(self) -> dict[Tensor, Tensor]:
        """For each tensor, an op with no gradient that stands between it and the loss."""
        loss = self.schedule.computation.results.get(LOSS)
        blockers: dict[Tensor, Tensor] = {}
        for node in reversed(topological_order([] if loss is None else [loss])):
            if node.op and not node.op.blocks_gradient:
                if (blocker := blockers.get(node) if passes_gradient(node) else node) is not None:
                    blockers.update(dict.fromkeys(node.inputs, blocker))
        return blockers

    def __repr__(self) -> str:
        rows = [("", "value", "gradient")]
        for name, value in list(self.forward.items())[: self.SHOWN]:
            gradient = self.gradient(value)
            rows.append(
                (
                    name,
                    _brief(self.arrays[value]),
                    _brief(self.arrays[gradient]) if gradient else "",
                )
            )
        widths = [max(len(row[i]) for row in rows) for i in range(3)]
        lines = ["  ".join(cell.ljust(n) for cell, n in zip(row, widths)).rstrip() for row in rows]
        more = [f"and {len(self.forward) - self.SHOWN:,} more"] * (len(self.forward) > self.SHOWN)
        return "\n".join([f"Trace of {len(self.schedule)} steps", *lines, *more])


def _brief(array: Array | None) -> str:
    if array is None:
        return "not run"
    return f"{array.item() + 0:.4g}" if array.size == 1 else f"array of shape {array.shape}"


class _Lookup(Mapping[Any, Array]):
    def __init__(self, trace: Trace, gradients: bool) -> None:
        self.trace, self.gradients = trace, gradients

    def __getitem__(self, key: Any) -> Array:
        trace = self.trace
        value, gradient = self._find(key)
        if not self.gradients:
            if value is None:
                raise NotInTraceError(
                    f"the passes removed {_words(key)}. Trace with optimized=False."
                )
            if (array := trace.arrays[value]) is None:
                raise NotInTraceError(f"{_words(key)} is dead: its branch was not taken")
            return array
        if gradient is not None and (array := trace.arrays[gradient]) is not None:
            return array
        if value is None or (gradient is None and trace.schedule.kind != "trace"):
            raise NotInTraceError(f"this schedule does not compute the gradient of {_words(key)}")
        if LOSS not in trace.schedule.computation.results:
            raise NotInTraceError("the graph has no loss, so there are no gradients")
        if value.dtype.kind != "f":
            raise NotInTraceError(
                f"{value.tensor.describe()} holds {value.dtype}: it has no gradient"
            )
        if gradient is None and (blocker := trace._blockers.get(value.tensor)) is not None:
            raise NotInTraceError(str(no_gradient_through(blocker)))
        return read_only(np.zeros(value.shape, value.dtype))  # the loss does not depend on it

    def _find(self, key: Any) -> tuple[Value | None, Value | None]:
        trace, schedule = self.trace, self.trace.schedule
        if isinstance(key, str) and (value := trace.forward.get(key)):
            return value, trace.gradient(value)
        if schedule.graph is None:
            if not isinstance(key, Tensor) or not (value := schedule.watched(key)):
                raise NotInTraceError(f"{_words(key)} is not in this trace")
            return value, trace.gradient(value)
        try:
            id = schedule.graph.find_tensor(key)
        except GraphError as error:
            raise NotInTraceError(str(error)) from None
        return schedule.watched(("value", id)), schedule.watched(("gradient", id))

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.trace.forward if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _words(key: Hashable) -> str:
    return key.describe() if isinstance(key, Tensor) else repr(key)


def trace_schedule(
    schedule: Schedule, feeds: Mapping[str, Array], optimizer: Optimizer | None
) -> Trace:
    """Run each step's kernel into fresh memory, so that nothing is overwritten."""
    computation = schedule.computation
    check_size(sum(nbytes(node) for node in schedule.nodes if node.op and not node.op.is_view))
    arrays: dict[Tensor, Array | None] = {}
    for counter, inputs in computation.coefficients:
        assert optimizer is not None
        numbers = optimizer.coefficients(optimizer.learning_rate(optimizer.steps), int(counter) + 1)
        numbers = numbers | live_settings(optimizer)
        arrays |= {x: np.array(numbers[name], x.dtype) for name, x in inputs.items()}
    with rewinding_all(), np.errstate(all="ignore"):
        for node in computation.order:
            if isinstance(node, Stored):
                parts = [v.value.T if v in node.turned else v.value for v in node.variables]
                arrays[node] = np.concatenate(parts, None) if parts[1:] else node.variables[0].value
            elif node.role in ("input", "target"):
                arrays[node] = feeds[str(node.name)].copy()
            elif node.op is None:
                arrays.setdefault(node, node.array)
            elif all(
                (p := arrays[predicate]) is not None and bool(p) == side
                for predicate, side in node.guard
            ):
                arrays[node] = node.op.evaluate(node.inputs, [arrays[x] for x in node.inputs])
            else:
                arrays[node] = None
    return Trace(schedule, arrays)


def trace(tensor: Tensor, grad: Any = None) -> Trace:
    """The values and gradients behind an eager tensor, or behind its sum if it is no scalar.

    It leaves every `.grad` alone.
    """
    if not isinstance(tensor, Tensor):
        raise GraphError(
            f"al.trace takes a tensor, not {type(tensor).__name__}. See program.trace."
        )
    tensor.value  # noqa: B018 - raises, with the reason, if there is none
    order = topological_order([tensor])
    terms: list[Term] = []
    leaves = [
        x for x in order if x.op is None and x.dtype.kind == "f" and not isinstance(x, Literal)
    ]
    with Setting(recording=True):
        seed = ops.ones_like(tensor).value if grad is None and tensor.size != 1 else grad
        found = sweep(tensor, leaves, seed, terms) if tensor.dtype.kind == "f" else {}
    gradients: dict[Hashable, Tensor] = {
        ("gradient of", x): gradient for x, gradient in found.items()
    }
    watched = gradients | {x: x for x in order} | {x: x for term in terms for x in term[2:]}
    computation = Computation({LOSS: tensor} | gradients, watched=watched, terms=terms)
    paths = ModulePaths(order)
    labels = {x: name for x in order if (name := paths.name(x)) is not None}
    arrays = {x: x.array for x in computation.order}
    for node in reversed(order):  # a leaf may have been updated since: show what the ops saw
        arrays.update(zip(node.inputs, node.seen))
    return Trace(Schedule(computation, "trace", {}, False, None, labels), arrays)
