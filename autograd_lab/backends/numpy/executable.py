"""A block as NumPy runs it: rewritten by this back end, planned in memory, and written out."""

from __future__ import annotations

import itertools
import timeit
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from autograd_lab.backends.numpy import layouts
from autograd_lab.backends.numpy.choices import choose_kernels, spell_out
from autograd_lab.backends.numpy.source import Code, Writer
from autograd_lab.compiler.computation import Stored
from autograd_lab.compiler.memory import SURELY_FITS, BufferPlan, Placement, nbytes
from autograd_lab.compiler.naming import name_values
from autograd_lab.compiler.passes.sharing import merge_common_subexpressions
from autograd_lab.compiler.pipeline import PassRecord, required, run_passes, tidying
from autograd_lab.core.arrays import ALIGNMENT, Array, aligned_bytes
from autograd_lab.core.leaves import Variable
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block, BlockOp, Step
from autograd_lab.ir.interpreter import call, interpret, run_step

Function = Callable[..., Any]

# Planning and writing the source of a schedule takes as long as interpreting it about ten times.
# For a very long one that wait is put off until it has run that often. Both give the same numbers.
LONG, INTERPRETED_RUNS = 50_000, 10

PASSES = [
    layouts.store_transposed,
    spell_out,
    tidying(merge_common_subexpressions),
    layouts.keep_layouts,
    choose_kernels,
    tidying(merge_common_subexpressions),
    required(layouts.make_copies_explicit),
]


class Executable:
    """`names` gives those that the values have in the schedule."""

    back_end = "NumPy"
    checks_updates = False  # True if its function returns None for an update that is not finite

    def __init__(
        self, block: Block, optimize: bool, names: Callable[[], Mapping[Tensor, str]]
    ) -> None:
        self._schedule_names, self._optimize = names, optimize
        self.block, self.passes = self._lower(block)
        self.repacked = layouts.repacked_weights(self.block)  # made once, when it is loaded
        self.placement = self._place()
        self.feeds = [x for x in self.sources if x.role in ("input", "target")]
        self._runs_to_interpret = INTERPRETED_RUNS * self._is_long()

    def _lower(self, block: Block) -> tuple[Block, tuple[PassRecord, ...]]:
        """Also sets `reference`, a block with the same sources that the interpreter can run."""
        chosen = (each for each in PASSES if self._optimize or each.is_required)
        self.reference, records = run_passes(block, chosen)
        return self.reference, records

    def _place(self) -> Placement:
        return layouts.placement(self.block, self.repacked)

    def _is_long(self) -> bool:
        steps = self.block.steps
        return len(steps) > LONG and sum(nbytes(step.outputs[0]) for step in steps) < SURELY_FITS

    @property
    def sources(self) -> list[Tensor]:
        return self.reference.sources

    @property
    def shared_loops(self) -> Mapping[int, int]:
        """By step number, which loop a step shares with others."""
        return {}

    @cached_property
    def plan(self) -> BufferPlan:
        return BufferPlan(self.block, self.placement, reuse=self._optimize)

    @property
    def buffer_bytes(self) -> int:
        return 0 if self._runs_to_interpret else sum(self.plan.buffer_sizes)

    @property
    def transposed(self) -> set[Variable]:
        """The updated variables that it wants to find in memory column by column."""
        chosen = {x.variables[0] for x in self.block.inputs if isinstance(x, layouts.Transposed)}
        targets = (x for x in self.block.updates if isinstance(x, Stored))
        return {v for x in targets for v, weight in zip(x.variables, x.weights) if weight in chosen}

    @cached_property
    def names(self) -> dict[Tensor, str]:
        known, flipped = self._schedule_names(), layouts.Transposed
        weights = (x for x in self.block.inputs if isinstance(x, flipped))
        labels: dict[Tensor, str] = {x: f"{known[x.weight]}_T" for x in weights}
        return name_values(self.block, labels, {}, known)

    @property
    def _packed(self) -> set[Tensor]:
        return {whole for whole, _ in self.placement.parts.values()}

    @cached_property
    def code(self) -> Code:
        return Writer(self.names, self._packed, self.repacked).code(self.block, self.feeds)

    def _planned(self) -> dict[Tensor, Array]:
        """An array for each value, in fresh memory that is laid out by the plan."""
        sizes = (size + -size % ALIGNMENT for size in self.plan.buffer_sizes)
        starts = list(itertools.accumulate(sizes, initial=0))
        memory, arrays = aligned_bytes(starts[-1]), {}
        views: dict[Any, Array] = {}  # one object for one place: NumPy then skips its overlap test
        for x, (buffer, offset) in self.plan.places.items():
            if isinstance(buffer, int):
                if (key := (buffer, offset, x.shape, x.dtype)) not in views:
                    views[key] = np.ndarray(x.shape, x.dtype, memory, starts[buffer] + offset)
                arrays[x] = views[key]
        return arrays

    @cached_property
    def _buffers(self) -> dict[Any, Any]:
        """The buffers, the constants and the kernels, under their names in the source."""
        arrays = {x: x.array for x in self.names if x.array is not None} | self._planned()
        return {self.names[x]: array for x, array in arrays.items()} | self.code.kernels

    def release(self) -> None:
        vars(self).pop("_buffers", None)

    def load(self, inputs: Mapping[Tensor, Array], targets: Mapping[Tensor, Array]) -> Function:
        """The function of the feeds. It reads these `inputs`, and writes updates to `targets`."""
        if not self._runs_to_interpret:
            return self._compiled(inputs, targets)
        compiled = cache(lambda: self._compiled(inputs, targets))

        def run(*feeds: Array) -> Any:
            if not self._runs_to_interpret:
                return compiled()(*feeds)
            self._runs_to_interpret -= 1
            arrays = interpret(self.block, {**inputs, **dict(zip(self.feeds, feeds))})
            for target, new in self.block.updates.items():
                targets[target][...] = arrays[new]
            return [arrays[x] for x in self.block.outputs]

        return run

    def _compiled(
        self, inputs: Mapping[Tensor, Array], targets: Mapping[Tensor, Array]
    ) -> Function:
        namespace = self._buffers | {self.names[x]: array for x, array in inputs.items()}
        for target, new in self.block.updates.items():
            written = self.placement.whole.get(new, new)
            namespace[self.names[written]] = targets[target].reshape(written.shape)
        return self.code.load(namespace)

    def seconds_by_step(self, inputs: Mapping[Tensor, Array], repeats: int) -> dict[int, float]:
        """Runs each kernel alone, and keeps its best time."""
        seconds: dict[int, float] = defaultdict(float)
        free = {*self.repacked, *self._packed}  # a call does no work for these

        def timed(
            step: Step, arrays: list[Any], number: int = 0, times: int = 1
        ) -> Sequence[Array]:
            op, number = step.op, number or step.number
            if op.is_view or step.output in free:
                return run_step(step, arrays)
            results = tuple(np.empty(x.shape, x.dtype) for x in step.outputs)
            if isinstance(op, BlockOp):  # a loop costs its body's steps, once for each iteration
                given: list[Any] = []
                op.run(lambda *row: given.append(row) or call(op.body, *row), *arrays, out=results)  # type: ignore[func-returns-value]
                for first in given[:1]:
                    inner = partial(timed, number=number, times=times * len(given))
                    interpret(op.body, dict(zip(op.body.inputs, first)), inner)
            else:
                run = partial(op.kernel, *arrays, out=results[0])
                seconds[number] += times * min(timeit.repeat(run, number=1, repeat=repeats))
            return results

        interpret(self.block, inputs, timed)
        return seconds

    def step_behind(self, error: Exception) -> int:
        """The number of the step that raised an error, or 0."""
        is_written = "code" in vars(self)
        return (is_written and self.code.step_behind(error)) or getattr(error, "step_number", 0)
