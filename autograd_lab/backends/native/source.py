"""The text of a native schedule: each loop once, and then the calls in their order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from autograd_lab.backends.native.fusion import Fused
from autograd_lab.backends.native.loops import Function, Loop
from autograd_lab.backends.native.primitives import Joined, is_product
from autograd_lab.backends.native.sparse import SparseProduct
from autograd_lab.compiler.naming import Namer
from autograd_lab.core.guards import outermost_first
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block, Step
from autograd_lab.transforms.loop import Scan

HEADER = """\
# Numba compiles these loops. Each x is an array to read and each y one to write, as flat memory.
# The sizes come as an argument, so one loop serves every batch size."""
FOOTER = """
# The calls, in order. They are kept in a table that compiled code goes through, so Python runs
# only for the lines marked NumPy. The numbers are those of the schedule's steps."""


class Listing:
    def __init__(
        self,
        block: Block,
        loops: Mapping[Tensor, Loop],
        names: Mapping[Tensor, str],
        packed: Collection[Tensor],
    ) -> None:
        self.loops, self.names, self.packed = loops, names, packed
        functions = dict.fromkeys(loop.function for loop in loops.values())
        self.functions: dict[Function, str] = {f: f"loop_{n}" for n, f in enumerate(functions, 1)}
        self.statements: dict[int, list[str]] = defaultdict(list)
        definitions = (f"\ndef {name}{function.text}" for function, name in self.functions.items())
        lines = []
        for step in block.steps:
            numbers = numbers_of(step)
            for line in self._lines(step):
                lines.append(f"{line:<56}  # {', '.join(map(str, numbers))}")
                for number in numbers:
                    self.statements[number].append(line)
        self.text = "\n".join([HEADER, *definitions, FOOTER, *lines, ""])

    def _lines(self, step: Step) -> Iterator[str]:
        names, sides = self.names, outermost_first(step.guard)
        condition = " and ".join(names[p] if side else f"not {names[p]}" for p, side in sides)
        for line in self._statements(step):
            yield f"if {condition}: {line}" if condition and not isinstance(step.op, Scan) else line

    def _statements(self, step: Step) -> Iterator[str]:
        op, names = step.op, self.names
        inputs, outputs = (", ".join(names[x] for x in xs) for xs in (step.inputs, step.outputs))
        if isinstance(op, Joined) or step.output in self.packed:
            yield f"# {outputs} is made of {inputs}, which were written in place"
        elif op.is_view:
            yield f"{outputs} = {op.name}({inputs})  # a view, made once"
        elif loop := self.loops.get(step.output):
            yield from (f"{names[x]}[...] = {start}" for x, start in loop.starts.items())
            arrays = ("flag" if x is None else names[x] for x, _ in loop.operands)
            yield f"{self.functions[loop.function]}({', '.join([*arrays, str(loop.sizes)])})"
        elif isinstance(op, Scan):
            order = f"reversed(range({op.length}))" if op.reverse else f"range({op.length})"
            yield f"for t in {order}:  # {outputs} = scan({inputs})"
            yield from (f"    {line}" for each in op.body.steps for line in self._statements(each))
        elif is_product(step) or isinstance(op, SparseProduct):
            yield f"{'matmul' if is_product(step) else op.name}({inputs}, {outputs})"
        else:
            yield f"{outputs} = {Namer(set())(op.name)}({inputs})  # NumPy"


def numbers_of(step: Step) -> list[int]:
    """Those of the schedule's steps that it carries out."""
    parts = step.op.steps if isinstance(step.op, Fused) else [step]
    return sorted({part.number for part in parts})
