"""A block as native code runs it: in primitives, fused into loops, and laid out in tables."""

from __future__ import annotations

import timeit
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from autograd_lab.backends.native import fusion, layouts, sparse, spelling
from autograd_lab.backends.native.loops import Loop, write_loop
from autograd_lab.backends.native.scans import leaving_scans_to_numpy
from autograd_lab.backends.native.source import Listing, numbers_of
from autograd_lab.backends.native.tables import STRETCH, Loader, Stage, all_hold
from autograd_lab.backends.numpy import layouts as numpy_layouts
from autograd_lab.backends.numpy.executable import Executable, Function
from autograd_lab.compiler.memory import Placement
from autograd_lab.compiler.passes.sealing import runs_users_code
from autograd_lab.compiler.passes.sharing import merge_common_subexpressions
from autograd_lab.compiler.pipeline import Pass, PassRecord, required, run_passes
from autograd_lab.core.arrays import Array, all_finite
from autograd_lab.core.randomness import generator
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block, BlockOp
from autograd_lab.ir.interpreter import interpret


def passes(with_checks: bool) -> list[Pass]:
    checked = [required(spelling.in_checked_primitives)] * with_checks
    return [
        required(leaving_scans_to_numpy(with_checks)),
        sparse.by_stored_weights,
        required(spelling.in_primitives),
        *checked,
        merge_common_subexpressions,
        numpy_layouts.keep_layouts,
        required(spelling.in_parts),
        required(numpy_layouts.make_copies_explicit),
        required(layouts.copy_for_calls),
        *[required(spelling.check_updates)] * with_checks,
        fusion.fuse,
        required(fusion.one_loop_each),
    ]


class NativeExecutable(Executable):
    """Its loops cannot raise. They set a flag, and the interpreter then does the call again."""

    back_end = "native code"

    def _lower(self, block: Block) -> tuple[Block, tuple[PassRecord, ...]]:
        first = [numpy_layouts.store_transposed] * self._optimize
        self.reference, records = run_passes(block, first)
        # A student's op may count its calls, so it must never run twice.
        self.checks_updates = not runs_users_code(block)
        chosen = (p for p in passes(self.checks_updates) if self._optimize or p.is_required)
        block, later = run_passes(replace(self.reference, changes=()), chosen)
        return block, records + later

    def _place(self) -> Placement:
        indexes = (s for s in self.block.steps if isinstance(s.op, sparse.RowIndex))
        self.repacked |= {step.output: step.op.pattern.variable for step in indexes}  # type: ignore[attr-defined]
        return layouts.placement(self.block, self.repacked)

    def _is_long(self) -> bool:
        return False

    @cached_property
    def loops(self) -> dict[Tensor, Loop]:
        """By each fused step's first output."""
        steps = list(self.block.all_steps())
        arrays = layouts.StandIns(steps)
        return {s.output: write_loop(s, arrays) for s in steps if isinstance(s.op, fusion.Fused)}

    @cached_property
    def code(self) -> Any:
        return Listing(self.block, self.loops, self.names, self._packed)

    @cached_property
    def _buffers(self) -> dict[Any, Any]:
        """The planned arrays, the constants, and an array for each feed to be copied to."""
        bodies = (s.op.body for s in self.block.steps if isinstance(s.op, BlockOp))
        literals = (x for b in (self.block, *bodies) for x in b.sources if x.array is not None)
        arrays = self._planned() | {x: np.asarray(x.array, order="C") for x in literals}
        return arrays | {x: np.empty(x.shape, x.dtype) for x in self.feeds}

    @cached_property
    def shared_loops(self) -> dict[int, int]:
        fused = (numbers_of(step) for step in self.block.steps)
        shared = [numbers for numbers in fused if len(numbers) > 1]
        return {number: loop for loop, numbers in enumerate(shared) for number in numbers}

    def _stages(
        self, inputs: Mapping[Tensor, Array], targets: Mapping[Tensor, Array], stretch: float
    ) -> tuple[dict[Tensor, Array], Array, list[Stage]]:
        assert all(array.flags.c_contiguous for array in (*inputs.values(), *targets.values()))
        arrays, flag = self._buffers | dict(inputs), np.zeros(1, bool)
        for x, (target, offset) in self.plan.places.items():
            if not isinstance(target, int):
                arrays[x] = np.ndarray(x.shape, x.dtype, targets[target], offset)
        loader = Loader(arrays, self.loops, flag)
        return arrays, flag, loader.stages(self.block, self.repacked, self._packed, stretch)

    def seconds_by_step(self, inputs: Mapping[Tensor, Array], repeats: int) -> dict[int, float]:
        """A loop's time goes to the last of its steps."""
        given = {x: np.array(inputs[x], order="C") for x in self.sources if x.array is None}
        targets = {x: np.empty(x.shape, x.dtype) for x in self.block.updates}
        stages, seconds = self._stages(given, targets, stretch=-1)[2], Counter[int]()
        for run, conditions, number in stages:
            if all_hold(conditions):
                seconds[number] += min(timeit.repeat(run, number=1, repeat=repeats))  # type: ignore[assignment]
        return dict(seconds)

    def load(self, inputs: Mapping[Tensor, Array], targets: Mapping[Tensor, Array]) -> Function:
        arrays, flag, stages = self._stages(inputs, targets, STRETCH)
        given, results = [arrays[x] for x in self.feeds], [arrays[x] for x in self.block.outputs]
        is_unusual, draws = flag.data, not all(s.op.pure for s in self.reference.steps)

        def run(*feeds: Array) -> Any:
            for array, feed in zip(given, feeds):
                array[...] = feed
            stream = generator.bit_generator.state if draws else None
            is_unusual[0] = False
            try:
                for stage, conditions, number in stages:  # noqa: B007
                    if not conditions or all_hold(conditions):
                        stage()
                        if is_unusual[0]:
                            break
                else:
                    return results
            except Exception as error:
                vars(error)["step_number"] = number
                raise
            if stream is not None:
                generator.bit_generator.state = stream
            return self._interpreted({**inputs, **dict(zip(self.feeds, given))}, targets)

        return run

    def _interpreted(self, inputs: Mapping[Tensor, Array], targets: Mapping[Tensor, Array]) -> Any:
        """The results, or None if the update is not finite."""
        arrays = interpret(self.reference, inputs)
        for target, new in self.reference.updates.items():
            targets[target][...] = arrays[new]
        floats = (array.reshape(-1) for array in targets.values() if array.dtype.kind == "f")
        return [arrays[x] for x in self.reference.outputs] if all(map(all_finite, floats)) else None

    def step_behind(self, error: Exception) -> int:
        return getattr(error, "step_number", 0)
