"""A schedule is a computation as numbered, immutable data."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, overload

from autograd_lab.compiler.codegen import Code, generate
from autograd_lab.compiler.computation import Computation
from autograd_lab.compiler.fast_ops import ColumnOrder
from autograd_lab.compiler.memory import nbytes, plan_memory
from autograd_lab.compiler.naming import label_tensors, name_tensors
from autograd_lab.compiler.passes.sealing import Sealed, unsealed
from autograd_lab.core.guards import outermost_first
from autograd_lab.core.op import Op
from autograd_lab.core.primitives import ZerosLike
from autograd_lab.core.showable import Drawable, count
from autograd_lab.core.tensor import Tensor
from autograd_lab.debug.records import (
    ChainTerm,
    Lifetime,
    MemoryPlan,
    Passes,
    Source,
    Step,
    Value,
)
from autograd_lab.graph.records import Node
from autograd_lab.ops.sparse import Densify
from autograd_lab.ops.sparsity import Pattern

if TYPE_CHECKING:
    from autograd_lab.graph.graph import Graph


class Schedule(Sequence[Step], Drawable):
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
    ) -> None:
        self.computation, self.kind, self.sizes = computation, kind, dict(sizes)
        self.optimized, self.graph = optimized, graph
        self._steps: dict[int, Step] = {}
        self.passes = Passes(computation.passes)
        self.nodes = computation.steps
        self.packed_once = self._packed_once()
        self.layout = plan_memory(computation, optimized, self.packed_once)
        self.labels = label_tensors(computation, graph) | dict(labels or {})
        self.names = name_tensors(computation, self.labels)

    def _packed_once(self) -> dict[Tensor, Pattern]:
        """Repacked copies of sparse weights that this call does not change, and their patterns."""
        changing = {v for target in self.computation.updates for v in target.variables}
        packed, roots = {}, set(self.computation.roots)
        for node in self.nodes:
            if isinstance(node.op, (Densify, ColumnOrder)) and not node.guard and node not in roots:
                source = node.inputs[0]
                is_stored = hasattr(source, "variables") and source.variables[0] not in changing
                if source.op is None and (is_stored or source.array is not None):
                    packed[node] = node.op.pattern
        return packed

    @cached_property
    def code(self) -> Code:
        return generate(self)

    @property
    def source(self) -> Source:
        """The NumPy source that runs, with a line for each step."""
        return Source(self.code.text)

    @property
    def flops(self) -> int:
        return sum(node.op.flops(node, *node.inputs) for node in self.nodes if node.op)

    @property
    def peak_bytes(self) -> int:
        return sum(self.layout.buffer_sizes)

    @cached_property
    def values(self) -> dict[Tensor, Value]:
        """The record of each tensor, sources included, in order."""
        computation = self.computation
        roles = {
            t: key[0]
            for key, t in computation.results.items()
            if isinstance(key, tuple) and key[0] in ("loss", "output")
        }
        readers = (n for n in self.nodes if n.site.phase == "backward")
        saved = {x for node in readers if not isinstance(node.op, ZerosLike) for x in node.inputs}
        gradient_of = computation.gradient_of
        values: dict[Tensor, Value] = {}
        # Sources first: a gradient's record points to that of the tensor that it belongs to.
        for t in sorted(computation.order, key=lambda t: t.op is not None):
            of = values.get(gradient_of[t]) if t in gradient_of and t.op else None
            is_saved = t in saved and t.site.phase == "forward" and t.role != "constant"
            role = t.role or roles.get(t)
            values[t] = Value(
                self.names[t], self.labels.get(t), t.shape, t.dtype, role, of, is_saved, t
            )
        return values

    @property
    def sources(self) -> list[Value]:
        """What the steps start from: feeds, variables, literals and coefficients."""
        return [value for tensor, value in self.values.items() if tensor.op is None]

    @property
    def updates(self) -> dict[str, Value]:
        """The new value of each variable that changes, by the variable's name in the source."""
        return {self.names[old]: self.values[new] for old, new in self.computation.updates.items()}

    def own_ops(self) -> list[Op]:
        """The ops that are not built in."""
        return [node.op.op for node in self.nodes if isinstance(node.op, Sealed)]

    def watched(self, key: Hashable) -> Value | None:
        """The value that a watched tensor became, or None if the passes removed it."""
        tensor = self.computation.watched.get(key)
        return None if tensor is None else self.values.get(tensor)

    @cached_property
    def _numbers(self) -> dict[Tensor | None, int]:
        return {node: number for number, node in enumerate(self.nodes, 1)}

    def _step(self, position: int) -> Step:
        """Records are made on demand: running needs none, and a repr only the first few."""
        if position in self._steps:
            return self._steps[position]
        node, values = self.nodes[position], self.values
        op, site, buffer = node.op, node.site, None
        assert op is not None
        if node in self.layout.places:
            home = self.layout.places[node].buffer
            buffer = f"buffer {home}" if isinstance(home, int) else f"next {self.names[home]}"
        record = self._record(site.node)
        self._steps[position] = step = Step(
            number=position + 1,
            phase=site.phase,
            op=op.name,
            inputs=tuple(values[x] for x in node.inputs),
            output=values[node],
            guard=tuple(
                (values[predicate], side) for predicate, side in outermost_first(node.guard)
            ),
            flops=op.flops(node, *node.inputs),
            buffer=buffer,
            in_place=node in self.layout.in_place,
            origin=self._numbers.get(self.computation.watched.get(site.origin)),
            node=site.node,
            module=record.module if record else "",
            code=self.code.statements[position],
            operation=unsealed(op),
        )
        return step

    def _record(self, node: int | None) -> Node | None:
        return self.graph.nodes.get(node) if self.graph and node is not None else None

    @cached_property
    def terms(self) -> list[ChainTerm]:
        """Every use of the chain rule whose parts are still in the schedule, in order."""
        step_of = {step.output: step for step in self}
        terms = []
        for term in self.computation.terms:
            node, upstream, part, total = map(self.watched, (term.node, *term[2:]))
            if node in step_of and upstream and part and total:
                if term.node.op and step_of[node].operation is unsealed(term.node.op):
                    terms.append(ChainTerm(step_of[node], term.position, upstream, part, total))
        return terms

    @cached_property
    def memory_plan(self) -> MemoryPlan:
        layout, lifetimes = self.layout, []
        for number, node in enumerate(self.nodes, 1):
            if node in layout.places and isinstance(buffer := layout.places[node].buffer, int):
                last = layout.last_use[node] + 1
                lifetimes.append(Lifetime(self.values[node], buffer, number, last, nbytes(node)))
        return MemoryPlan(tuple(layout.buffer_sizes), tuple(lifetimes))

    def describe(self, number: int) -> str:
        """How error messages refer to a step, with the user's op where the step is a part of it."""
        step = self[number - 1]
        record, origin = self._record(step.node), step.output.tensor.site.origin
        whole = record.op if record else getattr(getattr(origin, "op", None), "name", step.op)
        what = step.op if whole == step.op else f"{step.op}, for {whole}"
        return f"{step.phase} step {number} ({what})"

    def __len__(self) -> int:
        return len(self.nodes)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | Sequence[Step]:
        positions = range(len(self))[index]
        return (
            self._step(positions)
            if isinstance(positions, int)
            else tuple(map(self._step, positions))
        )

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={size}" for name, size in self.sizes.items())
        title = f"Schedule of {self.kind}{f' for {sizes}' if sizes else ''}"
        totals = (
            f"{count(len(self), 'step')}, {count(self.flops, 'FLOP')}, {self.peak_bytes:,} bytes"
        )
        more = [f"    and {len(self) - self.SHOWN:,} more"] * (len(self) > self.SHOWN)
        return "\n".join([f"{title}: {totals}", *map(repr, self[: self.SHOWN]), *more])
