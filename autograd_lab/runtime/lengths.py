"""Evaluates a model on sequences of ever new lengths, as generating text does.

Compiling for each length would take far longer than running. So the model is lowered once, with its
lengths left unknown, and that block is interpreted. A length that keeps coming gets compiled too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from autograd_lab.compiler.computation import Computation, Stored
from autograd_lab.compiler.memory import SURELY_FITS, nbytes
from autograd_lab.compiler.passes.sealing import runs_users_code
from autograd_lab.core.arrays import Array
from autograd_lab.core.context import QUIET, Setting
from autograd_lab.core.dims import Dim, Example, Shape, are_known, substitute
from autograd_lab.core.randomness import Bookmark
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import BlockOp, Step
from autograd_lab.ir.interpreter import interpret, run_step
from autograd_lab.runtime.feeds import Fed, refuse_nan
from autograd_lab.runtime.plan import Plan
from autograd_lab.runtime.store import uncopied

CALLS_BEFORE_COMPILING = 32
MOST_ATTEMPTS = 4  # at lowering for any length, since the model last changed

Shapes = Mapping[str, Shape]  # by feed
# Lowers a kind of call for these shapes, of which the data is an example.
Lower = Callable[[str, Shapes, Fed], tuple[Plan, Computation]]


def _lengths(arrays: Mapping[str, Array]) -> list[Shape]:
    """All sizes but that of the batch. A lone row of tokens has no batch axis."""
    is_row = all(x.ndim == 1 and x.dtype.kind in "iu" for x in arrays.values())
    return [x.shape if is_row else x.shape[1:] for x in arrays.values()]


class Family:
    """The calls of one kind whose feeds have the same ranks and dtypes."""

    def __init__(self, first: Fed) -> None:
        self.first = {name: x.shape for name, x in first.arrays.items()}
        self.lengths = _lengths(first.arrays)
        self.calls: Counter[tuple[Shape, ...]] = Counter()
        self.blocks: list[AnyLength] = []
        self.attempts = 0

    def run(self, kind: str, fed: Fed, lower: Lower) -> tuple[Plan, Sequence[Array]] | None:
        """The plan and the results, or None if this call needs a schedule of its own."""
        key = tuple([x.shape for x in fed.arrays.values()])
        if _lengths(fed.arrays) == self.lengths or self.calls[key] >= CALLS_BEFORE_COMPILING:
            return None
        if len(self.calls) > 100_000:
            self.calls.clear()
        self.calls[key] += 1
        valid = [each for each in self.blocks if each.plan.watch.holds()]
        self.attempts -= len(self.blocks) - len(valid)
        self.blocks = valid
        try:
            for each in self.blocks:
                if (sizes := each.sizes_of(fed)) is not None:
                    return each.run(fed, sizes)
            if self.attempts < MOST_ATTEMPTS:
                self.attempts += 1
                self.blocks.append(each := AnyLength(kind, self.first, fed, lower))
                return each.run(fed, each.example.sizes)
        except Exception:  # Python needs a length as a number, or compiling will name the fault
            self.attempts = self.attempts if self.blocks else MOST_ATTEMPTS
        return None


class AnyLength:
    """A block in which the sizes that have differed between two calls are unknown."""

    def __init__(self, kind: str, first: Shapes, fed: Fed, lower: Lower) -> None:
        names: dict[tuple[int, int], Dim] = {}  # sizes that have changed alike share a name

        def opened(before: int, now: int) -> Any:
            name = Dim([f"length {len(names)}"])
            return now if before == now else names.setdefault((before, now), name)

        self.shapes = {k: tuple(map(opened, first[k], x.shape)) for k, x in fed.arrays.items()}
        self.example = Example({str(dim): now for (_, now), dim in names.items()}, {})
        with Setting(example=self.example):
            self.plan, computation = lower(kind, self.shapes, fed)
        self.block = block = computation.block
        if block.updates or runs_users_code(block):
            raise NotImplementedError
        self.stored = [x for x in block.sources if isinstance(x, Stored)]
        self.feeds = [x for x in block.sources if x.role in ("input", "target")]
        kinds: dict[Any, int] = {}
        self.kind_of = {
            x: kinds.setdefault((x.shape, x.dtype), len(kinds)) for x in block.definitions
        }
        self.kinds = list(kinds)
        self.written = Counter(self.kind_of[s.output] for s in block.steps if not s.op.is_view)
        self.sized = {
            step.output
            for step in block.steps
            if isinstance(step.op, BlockOp) or not are_known(vars(step.op).values())
        }

    def sizes_of(self, fed: Fed) -> dict[str, int] | None:
        """The unknown sizes in this data, or None if it breaks what the lowering assumed."""
        sizes: dict[str, int] = {}
        for name, array in fed.arrays.items():
            for size, given in zip(self.shapes[name], array.shape):
                if given != (sizes.setdefault(str(size), given) if isinstance(size, Dim) else size):
                    return None
        return sizes if self.example.is_like(sizes) else None

    def run(self, fed: Fed, sizes: Mapping[str, int]) -> tuple[Plan, Sequence[Array]] | None:
        like = [Tensor(substitute(shape, sizes), dtype) for shape, dtype in self.kinds]
        # Broadcasting and squeezing treat a size of 1 in a way of their own.
        pairs = (pair for x, (shape, _) in zip(like, self.kinds) for pair in zip(shape, x.shape))
        if min([*sizes.values(), *(now for size, now in pairs if isinstance(size, Dim))]) < 2:
            return None
        if sum(nbytes(like[kind]) * count for kind, count in self.written.items()) > SURELY_FITS:
            return None  # the interpreter reuses no memory

        def run(step: Step, arrays: list[Any]) -> Sequence[Array]:
            op = step.op.with_sizes(sizes) if step.outputs[0] in self.sized else step.op
            outputs = tuple([like[self.kind_of[x]] for x in step.outputs])
            return run_step(Step(op, step.inputs, outputs, step.site), arrays)

        inputs: dict[Tensor, Any] = {x: uncopied(x.variables[0]) for x in self.stored}
        for name, array in fed.arrays.items():
            refuse_nan(name, array)
        inputs |= {x: fed.arrays[str(x.name)] for x in self.feeds}
        start = Bookmark()
        try:
            arrays = QUIET.copy().run(interpret, self.block, inputs, run)
        except BaseException:
            start.rewind()
            raise
        return self.plan, [arrays[x] for x in self.block.outputs]
