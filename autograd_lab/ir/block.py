"""The records of the IR. A tensor points back to its history, whereas a block lists it in order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from autograd_lab.core.arrays import Array
from autograd_lab.core.context import Site
from autograd_lab.core.op import Op
from autograd_lab.core.several import MultiOp
from autograd_lab.core.tensor import Guard, Tensor


class Value(Tensor):
    """A step's result: a shape, a dtype and a guard. It is a tensor, so ordinary ops take it."""


class Step(NamedTuple):
    op: Op
    inputs: tuple[Tensor, ...]  # the block's inputs, literals, and earlier steps' outputs
    outputs: tuple[Tensor, ...]
    site: Site  # its origin: the user's line, the graph's node, and what it differentiates
    number: int = 0  # in the schedule. The steps that a back end makes of one step share it.

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def guard(self) -> Guard:
        """It runs only if each of these predicates has the value that it is paired with."""
        return self.outputs[0].guard


class Change(NamedTuple):
    before: str
    after: str


@dataclass(frozen=True, eq=False, repr=False)
class Block:
    """Steps in the order in which they run. No value is assigned twice."""

    inputs: tuple[Tensor, ...]
    steps: Sequence[Step]
    outputs: tuple[Tensor, ...]
    updates: Mapping[Tensor, Tensor] = field(default_factory=dict)  # new values for some inputs
    effects: tuple[Tensor, ...] = ()  # computed although nothing may read them, as draws are
    # What the passes have left for a reader:
    renamed: Mapping[Tensor, Tensor] = field(default_factory=dict)  # each value's replacement
    changes: tuple[Change, ...] = ()  # the first few of the latest pass
    change_count: int = 0

    @property
    def roots(self) -> tuple[Tensor, ...]:
        return (*self.outputs, *self.updates.values(), *self.effects)

    @cached_property
    def op_types(self) -> set[type[Op]]:
        return {type(step.op) for step in self.steps}

    @cached_property
    def sources(self) -> list[Tensor]:
        """The inputs and the literals that are used, oldest first."""
        used = {x for step in self.steps for x in step.inputs if type(x) is not Value}
        used.update(x for x in self.roots if type(x) is not Value)
        return sorted(used, key=lambda x: x.serial)

    @cached_property
    def definitions(self) -> dict[Tensor, Step]:
        return {x: step for step in self.steps for x in step.outputs}

    @cached_property
    def uses(self) -> Counter[Tensor]:
        """How many steps and results read each value."""
        return Counter([x for step in self.steps for x in step.inputs] + [*self.roots])

    @cached_property
    def inputs_behind(self) -> list[frozenset[int]]:
        """For each output, the positions of the inputs that its gradient goes back to."""
        none = frozenset[int]()
        behind = {x: frozenset([i]) for i, x in enumerate(self.inputs) if x.dtype.kind == "f"}
        for op, inputs, outputs, *_ in self.steps:
            each = op.inputs_behind() if isinstance(op, MultiOp) else [range(len(inputs))]
            for x, positions in zip(outputs, each):
                if op.passes_gradient and x.dtype.kind == "f":
                    behind[x] = none.union(*(behind.get(inputs[i], none) for i in positions))
        return [behind.get(x, none) for x in self.outputs]

    def has(self, kind: type | tuple[type, ...]) -> bool:
        return any(issubclass(op_type, kind) for op_type in self.op_types)

    def all_steps(self) -> Iterator[Step]:
        """The steps, each followed by those of the block that it holds."""
        for step in self.steps:
            yield step
            if isinstance(step.op, BlockOp):
                yield from step.op.body.all_steps()

    def current(self, value: Tensor) -> Tensor:
        """What the passes have put in a value's place."""
        while value in self.renamed:
            value = self.renamed[value]
        return value

    def without_dead_steps(self) -> Block:
        live, steps = set(self.roots), []
        for step in reversed(self.steps):
            if not live.isdisjoint(step.outputs):
                live.update(step.inputs)
                steps.append(step)
        return self if len(steps) == len(self.steps) else replace(self, steps=steps[::-1])

    def outline(self) -> list[Any]:
        """Its form, with numbers in place of its values, for comparing it with another block."""
        values = [*self.inputs, *(x for step in self.steps for x in step.outputs)]
        numbers = {x: number for number, x in enumerate(values)}
        rows = [*((s.op, s.inputs) for s in self.steps), (None, self.outputs), (None, self.effects)]
        kinds = [(x.shape, x.dtype) for x in self.inputs]
        return [*kinds, *((op, *(numbers.get(x, x) for x in read)) for op, read in rows)]

    def __repr__(self) -> str:
        return "\n".join(_lines(self, {}))


@dataclass(eq=False, repr=False)
class BlockOp(MultiOp, built_in=True):
    """An op that holds a block, as a loop holds its body."""

    body: Block

    def run(self, body: Callable[..., Sequence[Array]], *arrays: Array, out: Any) -> None:
        """The kernel, given the body as a function of arrays. A back end compiles that function."""
        raise NotImplementedError

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return all(step.op.pure for step in self.body.steps)

    @property
    def output_count(self) -> int:  # type: ignore[override]
        return len(self.body.outputs)

    def inputs_behind(self) -> Sequence[frozenset[int]]:
        return self.body.inputs_behind

    def input_names(self, outside: Sequence[str]) -> list[str]:
        """What to call the body's inputs, given the names of the op's own."""
        return list(outside)

    def with_body(self, body: Block) -> Self:
        return replace(self, body=body)


def ops_within(op: Op | None) -> list[Op]:
    """An op, and all that it holds."""
    inner = op.body.all_steps() if isinstance(op, BlockOp) else ()
    return [] if op is None else [op, *(step.op for step in inner)]


def _lines(block: Block, names: dict[Tensor, str]) -> Iterator[str]:
    def name(x: Tensor) -> str:
        if x.array is not None and not x.shape:
            return f"{x.array.item():.4g}"
        return names.setdefault(x, f"v{len(names) + 1}")

    def declared(values: Sequence[Tensor]) -> str:
        return ", ".join(f"{name(x)}: {x.dtype}{list(x.shape)}" for x in values)

    yield f"block({declared(block.inputs)}):"
    for step in block.steps:
        arguments = ", ".join([*map(name, step.inputs), *step.op.settings()])
        sides = " and ".join(sorted("not " * (not side) + name(p) for p, side in step.guard))
        yield f"  {declared(step.outputs)} = {step.op.name}({arguments}){sides and ' if '}{sides}"
        if isinstance(step.op, BlockOp):
            yield from (f"    {line}" for line in _lines(step.op.body, names))
    yield from (f"  {name(old)} <- {name(new)}" for old, new in block.updates.items())
    yield f"  return {', '.join(map(name, block.outputs))}"
