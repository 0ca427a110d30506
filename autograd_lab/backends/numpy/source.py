"""Writes a block as Python: one line a step, each calling its op's own kernel."""

from __future__ import annotations

import functools
import inspect
import itertools
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

import numpy as np

from autograd_lab.compiler.naming import Namer
from autograd_lab.core.guards import outermost_first
from autograd_lab.core.several import MultiOp
from autograd_lab.core.tensor import Guard, Tensor
from autograd_lab.ir.block import Block, BlockOp, Step

FILE_NAME = "<schedule>"
LONGEST = 2000  # lines that Python compiles at once. It needs 3 kB for each while it does.
HEADER = [
    "# Weights, constants and planned buffers are bound to their names before this runs.",
    "# A kernel writes into its last argument. The numbers are those of the schedule's steps.",
]

Line = tuple[str, int]  # with its step's number, or with 0
Running = Sequence[tuple[Step, str]]  # steps, each with its statement


@dataclass
class Code:
    sections: list[list[Line]]  # each can be compiled on its own
    kernels: dict[str, Callable[..., Any]]  # by their names in the text
    statements: dict[int, list[str]]  # by the number of the step that they carry out

    @property
    def text(self) -> str:
        lines = itertools.chain(*self.sections)
        return "".join(f"{line:<56}  # {n}\n" if n else f"{line}\n" for line, n in lines)

    @functools.cached_property
    def _compiled(self) -> list[CodeType]:
        texts = ("\n".join([line for line, _ in section]) for section in self.sections)
        return [compile(text, f"{FILE_NAME}{i}", "exec") for i, text in enumerate(texts)]

    def load(self, namespace: dict[str, Any]) -> Callable[..., Any]:
        """Run the top level, which makes the views, and return the function `run`."""
        for section in self._compiled:
            exec(section, namespace)
        run: Callable[..., Any] = namespace.pop("run")  # so that no cycle keeps the buffers alive
        return run

    def step_behind(self, error: Exception) -> int:
        """The number of the step that raised an error, or 0."""
        for frame, line in traceback.walk_tb(error.__traceback__):
            file = frame.f_code.co_filename
            if file.startswith(FILE_NAME):
                if number := self.sections[int(file.removeprefix(FILE_NAME))][line - 1][1]:
                    return number
        return 0


class Writer:
    """The parts of a `joined` value were written in place. A `fixed` one is computed only once."""

    def __init__(
        self, names: Mapping[Tensor, str], joined: Collection[Tensor], fixed: Collection[Tensor]
    ) -> None:
        self.names, self.fresh = names, Namer(set(names.values()))
        self.joined, self.fixed = joined, fixed
        self.kernels: dict[str, Callable[..., Any]] = {}
        self.calls: dict[Any, tuple[str, str]] = {}  # for an op: its name, and what precedes `out`
        self.statements: dict[int, list[str]] = {}
        self.once: list[Line] = []
        self.functions: list[list[Line]] = []

    def code(self, block: Block, feeds: Sequence[Tensor]) -> Code:
        self.function("run", block, feeds)
        heading = HEADER + ["", "# made once"] * bool(self.once)
        once = [self.once[i : i + LONGEST] for i in range(0, len(self.once), LONGEST)]
        sections = [[(line, 0) for line in heading], *once, *self.functions]
        return Code(sections, self.kernels, self.statements)

    def function(self, name: str, block: Block, inputs: Sequence[Tensor], number: int = 0) -> None:
        """`number` is that of the step that holds the block, if one does."""
        moving = set(inputs)  # a view of memory that stays put is made once, but an argument moves
        running = []
        for step in block.steps:
            text = self.statement(step, number or step.number)
            if not number:
                self.statements.setdefault(step.number, []).append(text)
            if step.op.is_view and not moving.isdisjoint(step.inputs):
                moving.add(step.output)
            elif step.op.is_view or step.outputs[0] in self.fixed:
                self.once.append((text, number or step.number))
                continue
            running.append((step, text))

        arguments = f"({', '.join(self.names[x] for x in inputs)})"
        if len(running) <= LONGEST:
            body = self.lines(running, number)
        else:
            parts = (running[i : i + LONGEST] for i in range(0, len(running), LONGEST))
            body = [self.part(name, arguments, part, number) for part in parts]
        results = " ".join(f"{self.names[x]}," for x in block.outputs)
        self.define(name + arguments, [*body, (f"    return ({results})", 0)])

    def part(self, name: str, arguments: str, running: Running, number: int) -> Line:
        """Define a function for some of the steps, and return the line that calls it."""
        call = self.fresh.unique(f"{name}_part") + arguments
        views = [self.names[step.output] for step, _ in running if step.op.is_view]
        shared = [(f"    global {', '.join(views)}", 0)] * bool(views)
        self.define(call, [*shared, *self.lines(running, number), ("    pass", 0)])
        return f"    {call}", 0

    def define(self, signature: str, body: list[Line]) -> None:
        self.functions.append([("", 0), (f"def {signature}:", 0), *body])

    def lines(self, running: Running, number: int) -> list[Line]:
        lines: list[Line] = []
        phase, outer = None, Guard()
        for step, text in running:
            if step.site.phase != phase and not number:
                lines.append((f"    # {(phase := step.site.phase)}", 0))
            if (guard := step.outputs[0].guard) and guard != outer:
                lines.append((f"    if {self.condition(guard)}:", 0))
            lines.append((("        " if guard else "    ") + text, number or step.number))
            outer = guard
        return lines

    def condition(self, guard: Guard) -> str:
        pairs = outermost_first(guard)
        return " and ".join(self.names[p] if side else f"not {self.names[p]}" for p, side in pairs)

    def statement(self, step: Step, number: int) -> str:
        op, names = step.op, self.names
        out = names[step.outputs[0]]
        if step.outputs[0] in self.joined:
            return f"# the parts of {out} were written side by side"
        if (key := op if vars(op) else type(op)) not in self.calls:
            kernel = op.run if isinstance(op, BlockOp) else op.view if op.is_view else op.kernel
            self.calls[key] = self.fresh(op.name), "out=" * _needs_keyword(kernel)
            self.kernels[self.calls[key][0]] = kernel
        name, keyword = self.calls[key]
        arguments = [names[x] for x in step.inputs]
        if op.routes:  # an input that may be dead where the step runs
            conditions = [self.condition(x.guard - step.guard) for x in step.inputs]
            arguments = [f"{x} if {c} else None" if c else x for x, c in zip(arguments, conditions)]
        if isinstance(op, BlockOp):
            arguments.insert(0, self.fresh.unique(f"body_{number}"))
            self.function(arguments[0], op.body, op.body.inputs, number)
        if isinstance(op, MultiOp):
            out = f"({' '.join(f'{names[x]},' for x in step.outputs)})"
        if op.is_view:
            return f"{out} = {name}({', '.join(arguments)})"
        return f"{name}({', '.join([*arguments, keyword + out])})"


def _needs_keyword(kernel: Any) -> bool:
    """Whether `out` must be passed by name. By position is faster."""
    function = inspect.unwrap(getattr(kernel, "__func__", kernel))
    if not inspect.isfunction(function):
        return kernel in (np.maximum, np.minimum)
    return hasattr(kernel, "__wrapped__") or bool(function.__code__.co_kwonlyargcount)
