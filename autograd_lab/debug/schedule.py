"""A schedule is a computation as numbered, immutable data."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import overload

from autograd_lab.backends import executable_type
from autograd_lab.backends.numpy.executable import Executable
from autograd_lab.compiler.computation import Computation
from autograd_lab.compiler.memory import nbytes
from autograd_lab.compiler.naming import name_values
from autograd_lab.compiler.passes.sealing import unsealed
from autograd_lab.core.guards import outermost_first
from autograd_lab.core.primitives import ZerosLike
from autograd_lab.core.showable import Drawable, count
from autograd_lab.core.tensor import Tensor
from autograd_lab.debug.records import (
    ChainTerm,
    Lifetime,
    MemoryPlan,
    NamedValue,
    NumberedStep,
    Passes,
    Source,
)
from autograd_lab.errors import NotInTraceError
from autograd_lab.graph.graph import Graph
from autograd_lab.graph.records import Node
from autograd_lab.ir.block import BlockOp

FOLDED_AWAY = "# the back end has folded this step into others"


class Schedule(Sequence[NumberedStep], Drawable):
    """The steps of one kind of call, for one set of sizes.

    >>> x = al.input("x", (None, 3))
    >>> al.Graph(al.exp(-x).named("y")).compile().schedule("predict", batch=2)
    Schedule of predict for batch=2: 2 steps, 12 FLOPs, 24 bytes
      1 forward  t1 = negative(x)  (2, 3)
      2 forward  y = exp(t1)  (2, 3)
    """

    SHOWN = 200  # steps in the plain-text form

    def __init__(
        self,
        computation: Computation,
        kind: str,
        sizes: Mapping[str, int],
        optimized: bool,
        graph: Graph | None,
        labels: Mapping[Tensor, str] | None = None,
        backend: str = "numpy",
    ) -> None:
        self.computation, self.kind, self.sizes = computation, kind, dict(sizes)
        self.block, self.optimized, self.graph = computation.block, optimized, graph
        self.backend = backend
        self._given_labels = labels or {}
        self._outer: Schedule | None = None
        self._steps: dict[int, NumberedStep] = {}
        self._bodies: dict[int, Schedule] = {}

    # How it runs.

    @cached_property
    def executable(self) -> Executable:
        return executable_type(self.backend)(self.block, self.optimized, lambda: self._names)

    @property
    def source(self) -> Source:
        """What the back end runs. Each call has the numbers of the steps that it carries out."""
        return Source(self.executable.code.text)

    @property
    def passes(self) -> Passes:
        back_end = self.executable.back_end
        later = (each._replace(back_end=back_end) for each in self.executable.passes)
        return Passes((*self.computation.passes, *later))

    @property
    def flops(self) -> int:
        return sum(step.op.flops(step.output, *step.inputs) for step in self.block.steps)

    @property
    def peak_bytes(self) -> int:
        return sum(self.executable.plan.buffer_sizes)

    @cached_property
    def memory_plan(self) -> MemoryPlan:
        plan, names, lifetimes = self.executable.plan, self.executable.names, []
        block = self.executable.block
        numbers = [*(step.number for step in block.steps), len(self) + 1]
        for step in block.steps:
            inner = step.op.body.all_steps() if isinstance(step.op, BlockOp) else ()
            for x in (x for each in (step, *inner) for x in each.outputs if x in plan.places):
                if not isinstance(buffer := plan.places[x].buffer, int):
                    continue
                if (value := self._records.get(x)) is None:  # of the back end, or of a body
                    tensor = Tensor(x.shape, x.dtype)
                    tensor.site = step.site
                    value = NamedValue(names[x], None, x.shape, x.dtype, None, None, False, tensor)
                last = numbers[plan.last_use[x]] if x in block.definitions else step.number
                lifetimes.append(Lifetime(value, buffer, step.number, last, nbytes(x)))
        return MemoryPlan(tuple(plan.buffer_sizes), tuple(lifetimes))

    # Its values.

    @cached_property
    def _gradient_of(self) -> dict[Tensor, Tensor]:
        """For each finished gradient, whose it is. One that serves several goes by the first."""
        current, owners = self.block.current, dict[Tensor, Tensor]()
        backward = {x for s in self.block.steps if s.site.phase == "backward" for x in s.outputs}
        for x, gradient in self.computation.provenance.gradients.items():
            if (gradient := current(gradient)) in backward:
                owners.setdefault(gradient, current(x))
        return owners

    @cached_property
    def _labels(self) -> dict[Tensor, str]:
        """The user's own name for each value that has one."""
        block, computation = self.block, self.computation
        made = {x: None for step in block.steps for x in step.outputs}
        labels = {x: x.name for x in (*block.sources, *block.updates, *made) if x.name is not None}
        for id, x in computation.provenance.tensors.items() if self.graph else ():
            if (label := self.graph.tensors[id].name) is not None and block.current(x) in made:  # type: ignore[union-attr]
                labels.setdefault(block.current(x), label)
        for key, x in computation.results.items():
            if type(key) is tuple and key[0] in ("loss", "output") and x in made:
                labels.setdefault(x, str(key[1] or key[0]))
        return labels | dict(self._given_labels)

    @cached_property
    def _names(self) -> dict[Tensor, str]:
        if self._outer is not None:
            return self._outer._names
        return name_values(self.block, self._labels, self._gradient_of, {})

    @cached_property
    def tensors(self) -> dict[Tensor, Tensor]:
        """For each value of the block, a tensor that points to its op and its inputs."""
        tensors = {x: x for x in (*self.block.sources, *self.block.updates)}
        for step in self.block.steps:
            inputs = tuple([tensors[x] for x in step.inputs])
            guard = frozenset((tensors[predicate], side) for predicate, side in step.guard)
            for x in step.outputs:
                tensors[x] = node = Tensor(x.shape, x.dtype)
                node.op, node.inputs, node.site = step.op, inputs, step.site
                node.name, node.guard = x.name, guard
        return tensors

    @cached_property
    def nodes(self) -> list[Tensor]:
        """That tensor for each step."""
        return [self.tensors[step.output] for step in self.block.steps]

    @cached_property
    def names(self) -> dict[Tensor, str]:
        return {tensor: self._names[x] for x, tensor in self.tensors.items()}

    @cached_property
    def _records(self) -> dict[Tensor, NamedValue]:
        block, records = self.block, dict[Tensor, NamedValue]()
        ends = ((key, x) for key, x in self.computation.results.items() if isinstance(key, tuple))
        roles = {x: key[0] for key, x in ends if key[0] in ("loss", "output")}
        readers = (step for step in block.steps if step.site.phase == "backward")
        read = {x for step in readers if not isinstance(step.op, ZerosLike) for x in step.inputs}
        for x in (*block.sources, *(x for step in block.steps for x in step.outputs)):
            tensor, of = self.tensors[x], records.get(self._gradient_of.get(x))  # type: ignore[arg-type]
            is_saved = x in read and tensor.site.phase == "forward" and x.role != "constant"
            name, label, role = self._names[x], self._labels.get(x), x.role or roles.get(x)
            records[x] = NamedValue(name, label, x.shape, x.dtype, role, of, is_saved, tensor)
        return records

    @cached_property
    def values(self) -> dict[Tensor, NamedValue]:
        """The record of each of those tensors: first the sources, and then in order."""
        return {record.tensor: record for record in self._records.values()}

    def record(self, value: Tensor | None) -> NamedValue | None:
        """What a value of the IR became, or None if the passes removed it."""
        return None if value is None else self._records.get(self.block.current(value))

    def find(self, id: int) -> tuple[NamedValue | None, NamedValue | None]:
        """A tensor of the graph and its gradient, as far as this schedule computes them."""
        provenance = self.computation.provenance
        value = provenance.tensors.get(id)
        return self.record(value), self.record(provenance.gradients.get(value))  # type: ignore[arg-type]

    @property
    def sources(self) -> list[NamedValue]:
        """What the steps start from: feeds, variables, literals and coefficients."""
        return [self._records[x] for x in self.block.sources]

    @property
    def results(self) -> dict[Hashable, NamedValue]:
        return {key: self._records[x] for key, x in self.computation.results.items()}

    @property
    def updates(self) -> dict[str, NamedValue]:
        """The new value of each variable that changes, by the variable's name in the source."""
        return {self._names[old]: self._records[new] for old, new in self.block.updates.items()}

    # Its steps.

    def origin_of(self, node: Tensor) -> Tensor | None:
        """For a backward step's tensor, that of the forward step, if the passes have left it."""
        origin = node.site.origin
        return None if origin is None else self.tensors.get(self.block.current(origin))

    def forward_op(self, node: Tensor) -> str | None:
        """The name of the op that a backward step differentiates, also in a backward loop."""
        found = self.origin_of(node)
        origin = node.site.origin if found is None else found
        return origin.op.name if origin is not None and origin.op else None

    def loop_of(self, number: int) -> str | None:
        """A, B, ..., for steps that native code does in one loop."""
        if self.backend == "numpy" or (loop := self.executable.shared_loops.get(number)) is None:
            return None
        return chr(ord("A") + loop % 26) + str(loop // 26 or "")

    def body(self, number: int) -> Schedule | None:
        """The steps that a loop or a checkpoint holds, as a schedule of their own."""
        if number not in range(1, len(self) + 1):
            raise NotInTraceError(f"the steps are numbered from 1 to {len(self)}, not {number!r}")
        op = self.block.steps[number - 1].op
        if isinstance(op, BlockOp) and number not in self._bodies:
            steps = [step._replace(number=n) for n, step in enumerate(op.body.steps, 1)]
            computation = Computation(replace(op.body, steps=steps), ())
            self._bodies[number] = Schedule(computation, self.kind, self.sizes, False, None)
            self._bodies[number]._outer = self
        return self._bodies.get(number)

    @cached_property
    def _numbers(self) -> dict[Tensor | None, int]:
        return {self.tensors[x]: step.number for step in self.block.steps for x in step.outputs}

    def _step(self, position: int) -> NumberedStep:
        """Records are made on demand: running needs none, and a repr only the first few."""
        if position in self._steps:
            return self._steps[position]
        step, records, executable = self.block.steps[position], self._records, self.executable
        stored = executable.block.current(step.output)
        stored = stored if step.op.is_view else executable.placement.whole.get(stored, stored)
        place, buffer = executable.plan.places.get(stored), None
        if place is not None and not step.op.is_view:
            where = place.buffer
            buffer = f"buffer {where}" if isinstance(where, int) else f"next {self._names[where]}"
        record = self._node(step.site.node)
        self._steps[position] = NumberedStep(
            number=step.number,
            phase=step.site.phase,
            op=step.op.name,
            inputs=tuple(records[x] for x in step.inputs),
            outputs=tuple(records[x] for x in step.outputs),
            guard=tuple((records[p], side) for p, side in outermost_first(step.guard)),
            flops=step.op.flops(step.output, *step.inputs),
            buffer=buffer,
            in_place=stored in executable.plan.in_place and buffer is not None,
            origin=self._numbers.get(self.origin_of(self.nodes[position])),
            node=step.site.node,
            module=record.module if record else "",
            code="\n".join(executable.code.statements.get(step.number, [FOLDED_AWAY])),
            operation=unsealed(step.op),
            loop=self.loop_of(step.number),
        )
        return self._steps[position]

    def _node(self, id: int | None) -> Node | None:
        return self.graph.nodes.get(id) if self.graph and id is not None else None

    @cached_property
    def terms(self) -> list[ChainTerm]:
        """Every use of the chain rule whose parts are still in the schedule, in order."""
        step_of = {step.output: step for step in self}
        terms = []
        for op, term in self.computation.provenance.terms:
            node, upstream, part, total = map(self.record, (term.node, *term[2:]))
            if op and node in step_of and upstream and part and total:
                if step_of[node].operation is unsealed(op):
                    terms.append(ChainTerm(step_of[node], term.position, upstream, part, total))
        return terms

    def describe(self, number: int) -> str:
        """How error messages refer to a step, with the user's op where the step is a part of it."""
        step = self[number - 1]
        record = self._node(step.node)
        whole = record.op if record else self.forward_op(step.output.tensor) or step.op
        what = step.op if whole == step.op else f"{step.op}, for {whole}"
        return f"{step.phase} step {number} ({what})"

    def lines(self, prefix: str = "") -> Iterator[str]:
        for step in self:
            yield f"{prefix}{step!r}"
            if (body := self.body(step.number)) is not None:
                yield from body.lines(f"{prefix}    ")

    def __getstate__(self) -> dict[str, object]:
        return {key: x for key, x in vars(self).items() if key != "executable"}  # it holds code

    def __len__(self) -> int:
        return len(self.block.steps)

    @overload
    def __getitem__(self, index: int) -> NumberedStep: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[NumberedStep]: ...
    def __getitem__(self, index: int | slice) -> NumberedStep | Sequence[NumberedStep]:
        at = range(len(self))[index]
        return self._step(at) if isinstance(at, int) else tuple(map(self._step, at))

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={size}" for name, size in self.sizes.items())
        title = f"Schedule of {self.kind}{f' for {sizes}' if sizes else ''}"
        work = f"{count(len(self), 'step')}, {count(self.flops, 'FLOP')}"
        totals = f"{work}, {self.peak_bytes:,} bytes"
        more = [f"    and {len(self) - self.SHOWN:,} more"] * (len(self) > self.SHOWN)
        return "\n".join([f"{title}: {totals}", *islice(self.lines(), self.SHOWN), *more])
