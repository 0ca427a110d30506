"""The rows of a schedule: the IR's steps and values, with all that a reader may want to know."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from autograd_lab.compiler.pipeline import PassRecord
from autograd_lab.core.arrays import DType
from autograd_lab.core.context import Line
from autograd_lab.core.op import Op
from autograd_lab.core.showable import Showable, count
from autograd_lab.core.tensor import Tensor


@dataclass(frozen=True, eq=False)
class NamedValue:
    """An array that steps read or write."""

    name: str  # in the generated source
    label: str | None  # the user's own name for it
    shape: tuple[int, ...]
    dtype: DType
    # A source is an input, target, parameter, constant, state or coefficient. A computed value
    # may be the loss or an output.
    role: str | None
    gradient_of: NamedValue | None = field(repr=False)
    saved: bool = field(repr=False)  # a forward value that a backward step reads
    tensor: Tensor = field(repr=False)  # it points to its history, so formulas can be printed


@dataclass(frozen=True, eq=False)
class NumberedStep:
    number: int  # from 1
    phase: str  # "forward", "backward" or "update"
    op: str
    inputs: tuple[NamedValue, ...]
    outputs: tuple[NamedValue, ...]
    guard: tuple[tuple[NamedValue, bool], ...]  # it runs only if each predicate has this value
    flops: int
    buffer: str | None  # where it writes, or None for a view
    in_place: bool
    origin: int | None  # for a backward step, the number of its forward step, if that is left
    node: int | None  # the id of the graph's node that it computes or differentiates
    module: str
    code: str  # its lines of the generated source
    operation: Op
    loop: str | None = None  # in native code, the letter of the loop that it shares with others

    @property
    def output(self) -> NamedValue:
        return self.outputs[0]

    @property
    def line(self) -> Line | None:
        """The user's line that it came from."""
        return self.output.tensor.site.line

    def __repr__(self) -> str:
        arguments = ", ".join([*(value.name for value in self.inputs), *self.operation.settings()])
        results = ", ".join(value.name for value in self.outputs)
        shapes = " ".join(str(value.shape) for value in self.outputs)
        return f"{self.number:>3} {self.phase:<8} {results} = {self.op}({arguments})  {shapes}"


class ChainTerm(NamedTuple):
    """One use of the chain rule: what a forward step passed back to one of its inputs."""

    step: NumberedStep
    position: int
    upstream: NamedValue  # the gradient of the step's output
    term: NamedValue
    total: NamedValue  # the input's gradient so far, which at a fork is a running sum


class Lifetime(NamedTuple):
    value: NamedValue
    buffer: int
    first: int  # step numbers. `last` is past the end for a result.
    last: int
    nbytes: int


@dataclass(frozen=True, repr=False)
class MemoryPlan(Showable):
    """Which value lives in which buffer, and for how long. Variables and feeds are not counted."""

    buffer_sizes: tuple[int, ...]
    lifetimes: tuple[Lifetime, ...]

    @property
    def peak_bytes(self) -> int:
        return sum(self.buffer_sizes)

    def __repr__(self) -> str:
        values = count(len(self.lifetimes), "value")
        buffers = count(len(self.buffer_sizes), "buffer")
        return f"MemoryPlan({values} in {buffers}, {self.peak_bytes:,} bytes)"


class Source(str, Showable):
    """Generated Python. It is a string that a notebook shows highlighted."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))  # or IPython would quote it, as it does any string


class Passes(tuple[PassRecord, ...], Showable):
    def __repr__(self) -> str:
        names = (f"{p.name} (for {p.back_end})" if p.back_end else p.name for p in self)
        rows = zip(names, self)
        return "\n".join(f"{name}: {p.steps_before} → {p.steps_after} steps" for name, p in rows)
