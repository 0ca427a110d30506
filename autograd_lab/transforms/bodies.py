"""Traces the function that a transform is given, and keeps it as a block."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from autograd_lab.core.arrays import DType
from autograd_lab.core.context import Setting, context
from autograd_lab.core.dims import Shape
from autograd_lab.core.guards import Switch
from autograd_lab.core.leaves import Literal, Placeholder
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.several import Pick
from autograd_lab.core.tensor import Tensor, serials
from autograd_lab.core.trees import holds_only_numbers, mapped
from autograd_lab.errors import GraphError
from autograd_lab.ir.block import Block
from autograd_lab.ir.building import Builder
from autograd_lab.ir.writes import without_writes
from autograd_lab.ops.modes import Mode
from autograd_lab.ops.state import After, Track, Write
from autograd_lab.transforms.repeating import run_for_many


def is_list_of_numbers(part: Any) -> bool:
    return isinstance(part, list) and bool(part) and holds_only_numbers(part)


def each_array(function: Callable[[Any], Any], tree: Any) -> Any:
    """`mapped`, where None stays as it is and a list of numbers is one array."""
    return mapped(lambda leaf: leaf if leaf is None else function(leaf), tree, is_list_of_numbers)


def arrays_in(tree: Any) -> list[Any]:
    found: list[Any] = []
    each_array(found.append, tree)
    return found


def filled(tree: Any, tensors: Iterable[Tensor]) -> Any:
    """A tree of the same form that holds these tensors."""
    remaining = iter(tensors)
    return each_array(lambda _: next(remaining), tree)


class Traced(NamedTuple):
    block: Block
    shared: list[Tensor]  # the tensors from outside, for the inputs that follow the block's own
    result: Any = None  # what the function returned


class Body:
    """Collects what is computed from some placeholders."""

    def __init__(self, transform: str) -> None:
        self.start = next(serials)
        self.inputs: list[Tensor] = []
        self.effects: list[Tensor] = []
        self.tracing = Setting(
            lazy=True, recording=True, branches=(), effects=self.effects, transform=transform
        )

    def input(self, shape: Shape, dtype: DType, role: str = "argument") -> Tensor:
        self.inputs.append(Placeholder(None, shape, dtype, role))
        return self.inputs[-1]

    def finish(self, result: Any, instead: Mapping[Tensor, Tensor] | None = None) -> Traced:
        own, shared = set(self.inputs), dict[Tensor, Tensor]()

        def is_inside(x: Tensor) -> bool:
            x = x.inputs[0] if isinstance(x.op, Pick) else x  # an output goes with its bundle
            return x.op is not None and x.array is None and x.serial > self.start

        def source(x: Tensor) -> Tensor:
            if x in own or isinstance(x, Literal):
                return x
            return shared.setdefault(x, Placeholder(x.name, x.shape, x.dtype, "shared"))

        builder, outputs = Builder(is_inside, source), [*map(as_tensor, arrays_in(result))]
        builder.instead = dict(instead or {})
        if any(x.guard for x in outputs):
            builder.instead |= _needless_switches(topological_order(outputs, is_inside))
        values, count = builder.add([*outputs, *self.effects]), len(outputs)
        inputs = (*self.inputs, *shared.values())
        block = Block(inputs, builder.steps, values[:count], effects=values[count:])
        if any(x.guard for x in block.outputs):
            raise GraphError("a result lies on one side of a switch. Join both with al.merge.")
        return Traced(block, list(shared), result)


def _needless_switches(nodes: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """A body that reads a tensor from a branch runs only there, so it need not switch onto it."""
    outside = {x for node in nodes for x in node.inputs}.difference(nodes)
    taken = {pair for x in outside for pair in x.guard}
    switches = ((x, x.op.side) for x in nodes if isinstance(x.op, Switch))
    return {x: x.inputs[0] for x, side in switches if (x.inputs[1], side) in taken}


def trace(transform: str, function: Callable[[Body], Any], repeats: Any = None) -> Traced:
    """Run `function`, which takes its inputs from a Body.

    `repeats` is the user's function, if this one run stands for many.
    """
    start = context.traced_from or next(serials)

    def once() -> Traced:
        body = Body(transform)
        with body.tracing, Setting(traced_from=start):
            return body.finish(function(body))

    return once() if repeats is None else run_for_many(once, repeats, transform)


class State:
    """The running statistics that a body moves. It hands out their new values for writing."""

    def __init__(self, traced: Traced) -> None:
        self.block = without_writes(traced.block)
        outside = dict(zip(reversed(self.block.inputs), reversed(traced.shared)))
        self.variables = [outside[x] for x in self.block.updates if x in outside]
        self.updates = {x: new for x, new in self.block.updates.items() if x in outside}
        steps = traced.block.steps
        modes = {s.op.identity: s.op for s in steps if isinstance(s.op, Mode)}
        are_tracked = all(
            isinstance(s.op, (Track, After)) for s in steps if isinstance(s.op, Write)
        )
        is_mode = {s.output for s in steps if isinstance(s.op, Mode)}
        follow = all(s.inputs[1] in is_mode for s in steps if isinstance(s.op, Track))
        # Where they all move only in training, a program that evaluates need not write them.
        self._mode = modes.popitem()[1] if len(modes) == 1 and are_tracked and follow else None

    def write(self, outputs: Sequence[Tensor], new_values: Sequence[Tensor]) -> list[Tensor]:
        """The outputs, as tensors whose computation also sets the variables."""
        pairs = [x for pair in zip(self.variables, new_values) for x in pair]
        if not pairs:
            return list(outputs)
        first, *others = outputs or new_values[:1]
        for start in range(0, len(pairs), 6):
            some = pairs[start : start + 6]
            first = Track(((0, 1),) * (len(some) // 2))(
                first, self._mode() if self._mode else True, *some
            )
        return [first, *(After()(x, first) for x in others)]
