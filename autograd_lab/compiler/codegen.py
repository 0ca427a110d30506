"""Writes a schedule as Python: one line a step, each calling its op's own kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autograd_lab.compiler.fast_ops import Dot, Pack, ReluBackward
from autograd_lab.compiler.naming import Namer
from autograd_lab.core.guards import outermost_first
from autograd_lab.core.tensor import Guard, Tensor

if TYPE_CHECKING:
    from autograd_lab.debug.schedule import Schedule

FILE_NAME = "<schedule>"
NAMED_OUT = (np.maximum, np.minimum)  # other ufuncs also take `out` by position, which is faster
HEADER = [
    "# Weights, constants and planned buffers are bound to their names before this runs.",
    "# A kernel writes into its last argument. The numbers are those of the steps.",
]


class Code(NamedTuple):
    text: str
    kernels: dict[str, Callable[..., Any]]  # by their names in the text
    feeds: list[Tensor]  # the arguments of `run`
    statements: list[str]  # by step
    step_at_line: dict[int, int]


class Writer:
    """Writes single steps, and collects the kernels that they call."""

    def __init__(self, names: Mapping[Tensor, str]) -> None:
        self.names, self.fresh = names, Namer(set(names.values()))
        self.kernels: dict[str, Callable[..., Any]] = {}
        self.kernel_names: dict[Any, str] = {}
        self.bit_names: dict[Tensor, str] = {}

    def condition(self, guard: Guard) -> str:
        pairs = outermost_first(guard)
        return " and ".join(self.names[p] if side else f"not {self.names[p]}" for p, side in pairs)

    def bits(self, x: Tensor) -> str:
        """The name of x's memory read as unsigned integers."""
        if x not in self.bit_names:
            self.bit_names[x] = self.fresh(f"{self.names[x]} bits")
        return self.bit_names[x]

    def statement(self, node: Tensor) -> str:
        op, out = node.op, self.names[node]
        assert op is not None
        if isinstance(op, Pack):
            return f"# the parts of {out} were written side by side"
        kernel = op.view if op.is_view else op.kernel
        kernel = op.on_bits if isinstance(op, ReluBackward) else kernel
        key = op if vars(op) else type(op)
        if key not in self.kernel_names:
            self.kernel_names[key] = self.fresh(op.name)
            self.kernels[self.kernel_names[key]] = kernel
        arguments = [self.names[x] for x in node.inputs]
        if op.routes and not op.is_view:
            conditions = [self.condition(x.guard - node.guard) for x in node.inputs]
            arguments = [f"{x} if {c} else None" if c else x for x, c in zip(arguments, conditions)]
        if isinstance(op, ReluBackward):
            *arguments, out = (self.bits(x) for x in (*node.inputs, node))
        if op.is_view:
            return f"{out} = {self.kernel_names[key]}({', '.join(arguments)})"
        is_ufunc = isinstance(kernel, np.ufunc) and kernel not in NAMED_OUT
        arguments.append(out if is_ufunc or isinstance(op, Dot) else f"out={out}")
        return f"{self.kernel_names[key]}({', '.join(arguments)})"


def generate(schedule: Schedule) -> Code:
    computation, names = schedule.computation, schedule.names
    writer = Writer(names)
    statements = [writer.statement(node) for node in schedule.nodes]
    feeds = [tensor for tensor in computation.order if tensor.role in ("input", "target")]

    # Lines, each with its step's number, or with 0.
    once: list[tuple[str, int]] = []
    body = [("", 0), (f"def run({', '.join(names[feed] for feed in feeds)}):", 0)]
    moving = set(feeds)  # a view of memory that stays put is made once, but a feed moves
    previous = None
    for number, (node, text) in enumerate(zip(schedule.nodes, statements), 1):
        is_view = node.op is not None and node.op.is_view
        if is_view and not moving.isdisjoint(node.inputs):
            moving.add(node)
        elif is_view or node in schedule.packed_once:
            once.append((text, number))
            continue
        if previous is None or node.site.phase != previous.site.phase:
            body.append((f"    # {node.site.phase}", 0))
        if node.guard and (previous is None or node.guard != previous.guard):
            body.append((f"    if {writer.condition(node.guard)}:", 0))
        body.append((("        " if node.guard else "    ") + text, number))
        previous = node
    for x, name in writer.bit_names.items():
        once.append((f'{name} = {names[x]}.view("u{x.dtype.itemsize}")', 0))
    results = " ".join(f"{names[tensor]}," for tensor in computation.results.values())
    body.append((f"    return ({results})", 0))

    heading = HEADER + ["", "# made once"] * bool(once)
    lines = [*((line, 0) for line in heading), *once, *body]
    text = "".join(f"{line:<56}  # {number}\n" if number else f"{line}\n" for line, number in lines)
    step_at_line = {row: number for row, (_, number) in enumerate(lines, 1) if number}
    return Code(text, writer.kernels, feeds, statements, step_at_line)
