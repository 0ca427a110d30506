"""Fusion: steps that go over the same elements become one loop, with no array between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from autograd_lab.backends.native.primitives import is_loop_work, scalar_form
from autograd_lab.compiler.pipeline import block_pass
from autograd_lab.core.dims import Shape
from autograd_lab.core.several import Kind, MultiOp
from autograd_lab.core.tensor import Guard, Tensor
from autograd_lab.ir.block import Block, Step

MOST_ARRAYS = 20  # that one loop reads and writes
MOST_STEPS = 64


class Fused(MultiOp, built_in=True, listed=False):
    """One loop over `space`. Its outputs are those of its steps that something else reads."""

    name = "loop"

    def __init__(self, steps: Sequence[Step], space: Shape, outputs: Sequence[Tensor]) -> None:
        self.steps, self.space, self._outputs = steps, space, outputs

    def infer_outputs(self, *inputs: Tensor) -> list[Kind]:
        return [(x.shape, x.dtype) for x in self._outputs]

    def infer_guard(self, *inputs: Tensor) -> Guard:
        return self._outputs[0].guard


@dataclass(eq=False)
class Group:
    """Steps that will run together, at this `position`. A step that no loop can do is alone."""

    position: int
    steps: list[Step]
    space: Shape | None  # the shape that the loop goes over
    elements: set[Tensor] = field(default_factory=set)  # the values that it has one by one

    @classmethod
    def of(cls, position: int, step: Step) -> Group:
        if scalar_form(step):
            return cls(position, [step], step.output.shape, {step.output})
        return cls(position, [step], step.inputs[0].shape if is_loop_work(step) else None)

    @property
    def inputs(self) -> list[Tensor]:
        read = dict.fromkeys(x for step in self.steps for x in step.inputs)
        return [x for x in read if x not in self.elements]


@block_pass("fuse loops", "Steps that go over the same elements share a loop, and need no arrays.")
def fuse(block: Block) -> Block:
    fusion = Fusion(block)
    fusion.sink_into_readers()
    fusion.rise_into_writers()
    return fusion.result()


@block_pass("give each step a loop", "A step that shares no loop needs one of its own.")
def one_loop_each(block: Block) -> Block:
    return Fusion(block).result() if any(map(is_loop_work, block.steps)) else block


class Fusion:
    def __init__(self, block: Block) -> None:
        self.block, self.roots = block, set(block.roots)
        self.views = {step.output: step for step in block.steps if step.op.is_view}
        working = [step for step in block.steps if not step.op.is_view]
        self.groups = [Group.of(position, step) for position, step in enumerate(working)]
        self.made_in = {x: group for group in self.groups for x in group.steps[0].outputs}
        # For a view, the values whose memory it shows. What reads one of those must wait for them.
        self.behind: dict[Tensor, list[Tensor]] = {}
        for view, step in self.views.items():
            self.behind[view] = list({y: 0 for x in step.inputs for y in self.behind.get(x, [x])})
        self.viewed = {x for values in self.behind.values() for x in values}
        self.readers: dict[Tensor, list[Step]] = defaultdict(list)
        for step in working:
            for x in step.inputs:
                for source in self.behind.get(x, [x]):
                    self.readers[source].append(step)

    def sink_into_readers(self) -> None:
        """An elementwise step waits for the first loop that reads it, and joins that."""
        for group in reversed(self.groups):
            readers = (self.made_in[s.output] for x in group.elements for s in self.readers[x])
            if first := min(readers, key=lambda reader: reader.position, default=None):
                self._merge(group, first, into=first)

    def rise_into_writers(self) -> None:
        """A loop joins the one that computes its last input, as a sum joins what it adds up."""
        previous = None
        for group in filter(lambda group: group.steps, self.groups):
            values = [y for x in group.inputs for y in self.behind.get(x, [x])]
            writers = (self.made_in[x] for x in values if x in self.made_in)
            last = max(writers, key=lambda writer: writer.position, default=None)
            if last and self._merge(last, group, into=last):
                continue
            shares = previous and any(
                x.shape == group.space for x in {*values} & {*previous.inputs}
            )
            if not (previous and shares and self._merge(previous, group, into=previous)):
                previous = group

    def _merge(self, early: Group, late: Group, into: Group) -> bool:
        if early.space is None or early.space != late.space:
            return False
        if early.steps[0].guard != late.steps[0].guard:
            return False
        # A sum is not finished until its loop is, and a view has its elements in other places.
        for x in late.inputs:
            if x not in early.elements:
                if any(self.made_in.get(y) is early for y in self.behind.get(x, [x])):
                    return False
        both = Group(0, early.steps + late.steps, early.space, early.elements | late.elements)
        if len(both.steps) > MOST_STEPS or len(both.inputs + self._outputs(both)) > MOST_ARRAYS:
            return False
        early.steps, late.steps = [], []
        into.steps, into.elements = both.steps, both.elements
        self.made_in.update((step.output, into) for step in both.steps)
        return True

    def _outputs(self, group: Group) -> list[Tensor]:
        own = {step.output for step in group.steps}
        return [
            x
            for x in (step.output for step in group.steps)
            if x not in group.elements or x in self.roots or x in self.viewed
            or any(reader.output not in own for reader in self.readers[x])
        ]  # fmt: skip

    def result(self) -> Block:
        count = sum(bool(group.steps) and group.space is not None for group in self.groups)
        steps, before = list(self._steps()), self.block.change_count
        return replace(self.block, steps=steps, change_count=before + count)

    def _steps(self) -> Iterator[Step]:
        """The groups in order, each followed by the views that it makes possible."""
        views_after = defaultdict(list)
        for view, step in self.views.items():
            writers = (self.made_in[x].position for x in self.behind[view] if x in self.made_in)
            views_after[max(writers, default=-1)].append(step)
        yield from views_after[-1]
        for group in filter(lambda group: group.steps, self.groups):
            last = max(group.steps, key=lambda step: step.number)
            if group.space is None:
                yield last
            else:
                op = Fused(group.steps, group.space, outputs := self._outputs(group))
                yield Step(op, tuple(group.inputs), tuple(outputs), last.site, last.number)
            yield from views_after[group.position]
