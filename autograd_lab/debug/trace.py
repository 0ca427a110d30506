"""One forward and backward run, with every array kept."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab import ops
from autograd_lab.compiler.computation import Computation, Provenance, stored_arrays
from autograd_lab.compiler.lowering import numbered
from autograd_lab.compiler.memory import check_size, nbytes
from autograd_lab.compiler.passes.sealing import seal_outside_ops
from autograd_lab.core.arrays import Array, read_only
from autograd_lab.core.backprop import Term
from autograd_lab.core.context import Setting
from autograd_lab.core.differentiate import sweep
from autograd_lab.core.guards import Switch
from autograd_lab.core.leaves import Literal
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.paths import blockers, no_gradient_through
from autograd_lab.core.randomness import rewinding
from autograd_lab.core.several import is_bundle
from autograd_lab.core.showable import Drawable
from autograd_lab.core.tensor import Tensor
from autograd_lab.debug.diagnosis import Finding, first_nonfinite
from autograd_lab.debug.profile import Profile, profile
from autograd_lab.debug.records import NamedValue, NumberedStep
from autograd_lab.debug.schedule import Schedule
from autograd_lab.errors import GraphError, NotInTraceError
from autograd_lab.graph.capture import ModulePaths
from autograd_lab.graph.tables import LOSS
from autograd_lab.ir.block import Block, Step
from autograd_lab.ir.building import Builder
from autograd_lab.ir.interpreter import interpret, run_step
from autograd_lab.optim.compiling import live_settings
from autograd_lab.transforms.saving import Saving

if TYPE_CHECKING:
    from autograd_lab.optim import Optimizer

OF_THE_OPTIMIZER = ("state", "coefficient")  # roles
Saved = dict[int, Sequence[Array]]  # by step number, all that a loop or a checkpoint can save


class Trace(Drawable):
    """`.values[t]` and `.gradients[t]` take a tensor or its name.

    >>> a, b = al.tensor(2.0, name="a"), al.tensor(5.0, name="b")
    >>> trace = al.trace((a * b).named("y"))
    >>> float(trace.values["y"]), float(trace.gradients[a])
    (10.0, 5.0)
    """

    SHOWN = 60  # rows in the plain-text form

    def __init__(
        self, schedule: Schedule, arrays: Mapping[Tensor, Array | None], saved: Saved
    ) -> None:
        """`arrays` holds each value of the schedule's block."""
        self.schedule, self.by_value, self.saved = schedule, arrays, saved
        # None stands for a value on a branch that was not taken.
        self.arrays: dict[NamedValue, Array | None] = {}
        for x, tensor in schedule.tensors.items():
            if value := schedule.values.get(tensor):
                self.arrays[value] = None if (data := arrays[x]) is None else read_only(data.view())

    @property
    def values(self) -> Mapping[Any, Array]:
        return _Lookup(self, gradients=False)

    @property
    def gradients(self) -> Mapping[Any, Array]:
        return _Lookup(self, gradients=True)

    def ran(self, step: NumberedStep) -> bool:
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

    def iteration(self, number: int, row: int = 0) -> Trace:
        """The trace of the body that a step holds. For a loop, that of its pass over one row."""
        body, step = self.schedule.body(number), self.schedule.block.steps[number - 1]
        if body is None or not isinstance(step.op, Saving) or number not in self.saved:
            raise NotInTraceError(f"step {number} has not run a loop or a checkpoint")
        if not -step.op.runs <= row < step.op.runs:
            raise NotInTraceError(f"step {number} has no row {row}: it ran {step.op.runs} time(s)")
        inputs: list[Any] = [self.by_value[x] for x in step.inputs]
        return _traced(body, step.op.at(row, inputs, self.saved[number]))

    @cached_property
    def forward(self) -> dict[str, NamedValue]:
        """The feeds, variables and forward values, each under a name of its own."""
        named: dict[str, NamedValue] = {}
        labels = Counter(value.label for value in self.schedule.values.values())
        for tensor, value in self.schedule.values.items():
            is_forward = tensor.site.phase == "forward" or tensor.op is None
            is_shown = not isinstance(tensor, Literal) and value.role not in OF_THE_OPTIMIZER
            if is_forward and is_shown:
                is_unique = value.label is not None and labels[value.label] == 1
                named[str(value.label) if is_unique else value.name] = value
        return named

    def name_of(self, value: NamedValue) -> str:
        return value.label if value.label and self.forward.get(value.label) is value else value.name

    def gradient(self, value: NamedValue) -> NamedValue | None:
        """Where the gradient of a forward value is, if it was computed."""
        return self._gradient_values.get(value)

    @cached_property
    def _gradient_values(self) -> dict[NamedValue, NamedValue]:
        schedule = self.schedule
        found: dict[NamedValue, NamedValue] = {}
        for x, of_x in schedule.computation.provenance.gradients.items():
            if (value := schedule.record(x)) and (gradient := schedule.record(of_x)):
                found.setdefault(value, gradient)
        return found

    @cached_property
    def _blockers(self) -> dict[Tensor, Tensor]:
        return blockers(self.schedule.results[LOSS].tensor)

    def __repr__(self) -> str:
        rows = [("", "value", "gradient")]
        for name, value in list(self.forward.items())[: self.SHOWN]:
            gradient = _brief(self.arrays[found]) if (found := self.gradient(value)) else ""
            rows.append((name, _brief(self.arrays[value]), gradient))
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

    def _find(self, key: Any) -> tuple[NamedValue | None, NamedValue | None]:
        trace, schedule = self.trace, self.trace.schedule
        if isinstance(key, str) and (value := trace.forward.get(key)):
            return value, trace.gradient(value)
        if schedule.graph is None:
            serial = key.serial if isinstance(key, Tensor) else -1
            if (found := schedule.find(serial))[0] is None:
                raise NotInTraceError(f"{_words(key)} is not in this trace")
            return found
        try:
            return schedule.find(schedule.graph.find_tensor(key))
        except GraphError as error:
            raise NotInTraceError(str(error)) from None

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.trace.forward if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _words(key: Hashable) -> str:
    return key.describe() if isinstance(key, Tensor) else repr(key)


def trace_schedule(
    schedule: Schedule, feeds: Mapping[str, Array], optimizer: Optimizer | None
) -> Trace:
    computation, block = schedule.computation, schedule.block
    check_size(sum(nbytes(x) for step in block.steps if not step.op.is_view for x in step.outputs))
    inputs = stored_arrays(block)
    inputs |= {x: feeds[str(x.name)].copy() for x in block.sources if x.role in ("input", "target")}
    for counter, group, coefficients in computation.coefficients:
        assert optimizer is not None
        rule = optimizer.for_group(group)
        numbers = rule.coefficients(rule.learning_rate(rule.steps), int(counter) + 1)
        numbers = numbers | live_settings(rule)
        inputs |= {x: np.array(numbers[name], x.dtype) for name, x in coefficients.items()}
    return _traced(schedule, inputs)


def _traced(schedule: Schedule, known: Mapping[Tensor, Array]) -> Trace:
    """Run the steps whose results are not known. A loop also saves all that its body computes."""
    saved: Saved = {}

    def run(step: Step, arrays: list[Any]) -> Sequence[Array]:
        is_known = all(x in known for x in step.outputs)
        if isinstance(step.op, Saving):
            op = step.op.saving()
            if op is step.op and is_known:
                saved[step.number] = [known[x] for x in step.outputs]
            else:
                saved[step.number] = op.evaluate(step.inputs, arrays)
        if is_known:
            return [known[x] for x in step.outputs]
        return saved[step.number] if isinstance(step.op, Saving) else run_step(step, arrays)

    with rewinding(others=True), np.errstate(all="ignore"):
        return Trace(schedule, interpret(schedule.block, known, run), saved)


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
    builder, paths = Builder(), ModulePaths(order)
    result, *gradients = builder.add([tensor, *(g for x, g in found.items() if not is_bundle(x))])
    values = builder.values
    inputs = tuple(x for x in values if x.op is None)
    block = Block(inputs, builder.steps, (result,), effects=tuple(gradients))
    provenance = Provenance({x.serial: values[x] for x in order}).with_sweep(found, terms, values)
    computation = Computation(numbered(seal_outside_ops.run(block)), (LOSS,), provenance)
    labels = {values[x]: name for x in order if (name := paths.name(x)) is not None}
    arrays: dict[Tensor, Any] = {}
    for x, value in values.items():
        pairs = zip(builder.bundles[x], x.array or ()) if is_bundle(x) else [(value, x.array)]
        arrays.update(pairs)
    for node in reversed(order):  # a leaf may have been updated since: show what the ops saw
        arrays.update((x, array) for x, array in zip(node.inputs, node.seen) if x.op is None)
    return _traced(Schedule(computation, "trace", {}, False, None, labels), arrays)
