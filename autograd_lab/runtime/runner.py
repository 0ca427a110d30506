"""Runs a schedule's generated source over its planned buffers."""

from __future__ import annotations

import math
import operator
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autograd_lab.compiler.codegen import FILE_NAME
from autograd_lab.compiler.computation import Stored
from autograd_lab.core.arrays import Array, all_finite
from autograd_lab.core.context import QUIET
from autograd_lab.core.leaves import Variable, changes
from autograd_lab.core.randomness import generator, restore_others, save_others
from autograd_lab.core.tensor import serials
from autograd_lab.debug.schedule import Schedule
from autograd_lab.errors import GraphError, LabelError, ShapeError
from autograd_lab.ops.draws import Draw
from autograd_lab.optim.compiling import LiveSetting, live_settings
from autograd_lab.runtime.rules import OpRules
from autograd_lab.runtime.store import Store, aligned_bytes, lying
from autograd_lab.tracing.places import Watch

if TYPE_CHECKING:
    from autograd_lab.optim import Optimizer


# The source, loaded for one of the store's two copies: its `run`, and the floats of the other copy.
Loaded = tuple[Callable[..., Any], list[Array]]


class Binding(NamedTuple):
    arrays: Sequence[Any]  # of the variables that the schedule only reads, then sparse positions
    loaded: list[Loaded]


class Runner:
    rules: Watch  # holds for as long as lowering again would give the same schedule

    def __init__(
        self, schedule: Schedule, store: Store, optimizer: Optimizer | None, ops: OpRules
    ) -> None:
        computation = schedule.computation
        self.schedule, self.store, self.optimizer = schedule, store, optimizer
        self.feed_names = [str(feed.name) for feed in schedule.code.feeds]
        floats = (i for i, feed in enumerate(schedule.code.feeds) if feed.dtype.kind == "f")
        self.float_feeds = [(self.feed_names[i], i) for i in floats]
        self.is_step = optimizer is not None
        self.leaves_update = self.is_step and not computation.counters  # to `optimizer.step()`
        self.leaves_gradients = any(isinstance(key, Variable) for key in computation.results)
        self.cohorts = optimizer.cohorts() if optimizer and not self.leaves_update else None
        impure = [node.op for node in schedule.nodes if node.op and not node.op.pure]
        self.is_random = bool(impure)
        self.own_ops = None if all(isinstance(op, Draw) for op in impure) else ops
        self.bytecode = compile(schedule.code.text, FILE_NAME, "exec")
        self.quiet = QUIET.copy()

        stored = [x for x in computation.order if isinstance(x, Stored)]
        self.unchanging = [x for x in stored if x.variables[0] not in store.views]
        used = schedule.names
        self.coefficients = [
            (counter, {key: np.zeros((), x.dtype) for key, x in inputs.items() if x in used})
            for counter, inputs in computation.coefficients
        ]
        self.reads_settings = any(isinstance(x, LiveSetting) for x in computation.order)
        self.release()

    def has_same_cohorts(self) -> bool:
        """Whether the weights that shared their coefficients still have the same age."""
        if self.cohorts is None or self.optimizer is None or self.bound_at == changes.latest:
            return True
        return self.optimizer.cohorts() == self.cohorts

    def release(self) -> None:
        """Give up the buffers, until the next `bind`."""
        self.bound_at = -1
        self.namespaces: list[dict[str, Any]] = []
        self.bindings: list[Binding] = []  # the newest first
        self.loaded: list[Loaded] = []

    def _namespaces(self) -> list[dict[str, Any]]:
        schedule = self.schedule
        computation, names = schedule.computation, schedule.names
        shared: dict[str, Any] = schedule.code.kernels | self._buffers()
        shared |= {names[x]: x.array for x in computation.order if x.array is not None}
        for group, (_, arrays) in zip(computation.coefficients, self.coefficients):
            shared |= {names[group.inputs[key]]: array for key, array in arrays.items()}
        return [shared | self._stored(copy) for copy in range(1 + bool(self.store.views))]

    def _buffers(self) -> dict[str, Array]:
        layout, named = self.schedule.layout, {}
        buffers = [aligned_bytes(size) for size in layout.buffer_sizes]
        views: dict[Any, Array] = {}  # one object for one place: NumPy then skips its overlap test
        for node, (buffer, offset) in layout.places.items():
            if isinstance(buffer, int):
                view = np.ndarray(node.shape, node.dtype, buffers[buffer], offset)
                key = (buffer, offset, node.shape, node.dtype)
                named[self.schedule.names[node]] = views.setdefault(key, view)
        return named

    def _stored(self, copy: int) -> dict[str, Array]:
        """Names for the store's memory, when `copy` is current and the other is written."""
        schedule, store, arrays = self.schedule, self.store, {}
        for x in schedule.computation.order:
            if isinstance(x, Stored) and x.variables[0] in store.views:
                arrays[schedule.names[x]] = store.memory(copy, x)
        for node, (target, _) in schedule.layout.places.items():
            if isinstance(target, Stored):
                arrays[schedule.names[node]] = store.memory(1 - copy, target).reshape(node.shape)
        return arrays

    def bind(self) -> None:
        """Catch up with variables that have changed since the last run."""
        self.namespaces = self.namespaces or self._namespaces()
        self.store.adopt()
        now, packs = changes.latest, self.schedule.packed_once
        # Weights that another call trains are read where they lie, in either of its two copies.
        # Packed ones are not: there, only a new array shows that the numbers are new.
        arrays = [x.variables[0].array if packs else lying(x.variables[0]) for x in self.unchanging]
        arrays += [pattern.positions for pattern in packs.values()]
        known = (b for b in self.bindings if all(map(operator.is_, b.arrays, arrays)))
        binding = next(known, None) or Binding(
            arrays, [self._load(copy, arrays) for copy in range(len(self.namespaces))]
        )
        older = [] if packs else [b for b in self.bindings if b is not binding][:1]
        self.bindings, self.loaded, self.bound_at = [binding, *older], binding.loaded, now

    def _load(self, copy: int, arrays: Sequence[Any]) -> Loaded:
        """Run the source's top level over these arrays. It makes the views and defines `run`."""
        namespace: dict[str, Any] = dict(self.namespaces[copy])
        for x, array in zip(self.unchanging, arrays):
            namespace[self.schedule.names[x]] = np.asarray(array, order="C")
        self.quiet.run(exec, self.bytecode, namespace)
        written = [flat for flat in self.store.copies[1 - copy].values() if flat.dtype.kind == "f"]
        # Popped, so that no cycle keeps the buffers alive once this runner is dropped.
        return namespace.pop("run"), written

    def run(self, feeds: Sequence[Array]) -> Any:
        """Run, and commit if all is finite. Returns views of the results, or None if it is not.

        Call it inside `quiet`.
        """
        store, optimizer = self.store, self.optimizer
        if self.coefficients and optimizer:
            counts = store.counted_from
            lr = optimizer.learning_rate(counts[store.counters[0]] + store.commits)
            for counter, arrays in self.coefficients:
                numbers = optimizer.coefficients(lr, counts[counter] + store.commits + 1)
                if self.reads_settings:
                    numbers = numbers | live_settings(optimizer)
                for name in arrays:
                    arrays[name][()] = numbers[name]
        run, written = self.loaded[store.commits % len(self.loaded)]
        random_state = generator.bit_generator.state if self.is_random else None
        other_states = save_others() if self.own_ops else None
        try:
            results = run(*feeds)
            if self.own_ops:
                self.own_ops.refuse_handover()
            if self.is_step and not math.isfinite(results[0].item()):
                return None
            for flat in written:
                if not all_finite(flat):
                    return None
            if store.views:
                up_to_date, changes.latest = self.bound_at == changes.latest, next(serials)
                store.commits += 1  # one assignment, so that no interrupt can fall inside it
                self.bound_at = changes.latest if up_to_date else -1
            random_state = None
            return results
        except Exception as error:
            self._name_the_step(error)
            raise
        finally:
            if random_state is not None:  # a call that failed has drawn nothing
                generator.bit_generator.state = random_state
                if other_states:
                    restore_others(other_states)

    def _name_the_step(self, error: Exception) -> None:
        frames = traceback.walk_tb(error.__traceback__)
        line = next((line for frame, line in frames if frame.f_code.co_filename == FILE_NAME), 0)
        if number := self.schedule.code.step_at_line.get(line):
            where = f"at {self.schedule.describe(number)}"
            if isinstance(error, (GraphError, LabelError, ShapeError)):
                error.args = (f"{error} ({where})",)
            else:
                error.add_note(where)
