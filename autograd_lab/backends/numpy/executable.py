"""A block as NumPy runs it: rewritten by this back end's passes, planned in memory, and written out."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from autograd_lab.backends.numpy import layouts
from autograd_lab.backends.numpy.choices import choose_kernels, spell_out
from autograd_lab.backends.numpy.source import Code, Writer
from autograd_lab.compiler.computation import Stored
from autograd_lab.compiler.memory import Plan
from autograd_lab.compiler.naming import name_values
from autograd_lab.compiler.passes.sharing import merge_common_subexpressions
from autograd_lab.compiler.pipeline import required, run_passes, tidying
from autograd_lab.core.arrays import ALIGNMENT, Array, aligned_bytes
from autograd_lab.core.leaves import Variable
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block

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
    """`names` are those that the values have in the schedule."""

    def __init__(self, block: Block, optimize: bool, names: Mapping[Tensor, str]) -> None:
        chosen = (each for each in PASSES if optimize or each.is_required)
        self.block, self.passes = run_passes(block, chosen)
        self.repacked = layouts.repacked_weights(self.block)  # made once, when it is loaded
        self.placement = layouts.placement(self.block, self.repacked)
        self.plan = Plan(self.block, self.placement, reuse=optimize)
        self.feeds = [x for x in self.block.sources if x.role in ("input", "target")]
        self._schedule_names = names

    @property
    def transposed(self) -> set[Variable]:
        """The updated variables that it wants to find in memory column by column."""
        chosen = {x.variables[0] for x in self.block.inputs if isinstance(x, layouts.Transposed)}
        targets = (x for x in self.block.updates if isinstance(x, Stored))
        return {v for x in targets for v, weight in zip(x.variables, x.weights) if weight in chosen}

    @cached_property
    def names(self) -> dict[Tensor, str]:
        known, flipped = self._schedule_names, layouts.Transposed
        labels = {x: f"{known[x.weight]}_T" for x in self.block.inputs if isinstance(x, flipped)}
        return name_values(self.block, labels, {}, known)

    @cached_property
    def code(self) -> Code:
        joined = {whole for whole, _ in self.placement.parts.values()}
        return Writer(self.names, joined, self.repacked).code(self.block, self.feeds)

    def allocate(self) -> dict[str, Any]:
        """The buffers, the constants and the kernels, under their names in the source."""
        sizes = (size + -size % ALIGNMENT for size in self.plan.buffer_sizes)
        starts = list(itertools.accumulate(sizes, initial=0))
        memory, names = aligned_bytes(starts[-1]), self.names
        namespace: dict[str, Any] = {
            name: x.array for x, name in names.items() if x.array is not None
        }
        views: dict[Any, Array] = {}  # one object for one place: NumPy then skips its overlap test
        for x, (buffer, offset) in self.plan.places.items():
            if isinstance(buffer, int):
                if (key := (buffer, offset, x.shape, x.dtype)) not in views:
                    views[key] = np.ndarray(x.shape, x.dtype, memory, starts[buffer] + offset)
                namespace[names[x]] = views[key]
        return namespace | self.code.kernels

    def load(
        self,
        buffers: dict[str, Any],
        inputs: Mapping[Tensor, Array],
        targets: Mapping[Tensor, Array],
    ) -> Callable[..., Any]:
        """The function of the feeds. It reads these `inputs`, and writes updates to `targets`."""
        namespace = buffers | {self.names[x]: array for x, array in inputs.items()}
        for target, new in self.block.updates.items():
            written = self.placement.whole.get(new, new)
            namespace[self.names[written]] = targets[target].reshape(written.shape)
        return self.code.load(namespace)
