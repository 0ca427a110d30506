"""Runs a schedule's generated source over its planned buffers."""

from __future__ import annotations

import contextvars
import operator
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autograd_lab.compiler.codegen import FILE_NAME
from autograd_lab.compiler.computation import Stored
from autograd_lab.compiler.schedule import Schedule
from autograd_lab.compiler.store import Store, aligned_bytes, lying
from autograd_lab.core.arrays import Array
from autograd_lab.core.leaves import changes
from autograd_lab.errors import GraphError, LabelError, ShapeError
from autograd_lab.ops.modes import DropoutMask

if TYPE_CHECKING:
    from autograd_lab.optim import Optimizer


class Binding(NamedTuple):
    arrays: Sequence[Any]  # of the variables that the schedule only reads
    runs: list[Callable[..., Any]]  # one for each copy of the store


class Runner:
    def __init__(self, schedule: Schedule, store: Store, optimizer: Optimizer | None) -> None:
        self.schedule, self.store, self.optimizer = schedule, store, optimizer
        self.feed_names = [str(feed.name) for feed in schedule.code.feeds]
        self.is_random = any(isinstance(node.op, DropoutMask) for node in schedule.nodes)
        self.bytecode = compile(schedule.code.text, FILE_NAME, "exec")
        # In a context of its own, NumPy's warnings stay off at no cost per call.
        self.quiet = contextvars.Context()
        self.quiet.run(np.seterr, all="ignore")
        self.bound_at = -1
        self.bindings: list[Binding] = []  # the newest first
        self.runs: list[Callable[..., Any]] = []

        computation, names = schedule.computation, schedule.names
        self.coefficients = [
            np.zeros(len(group.inputs), group.inputs[0].dtype) for group in computation.coefficients
        ]
        self.last_coefficients: list[Any] = [None] * len(self.coefficients)
        shared: dict[str, Any] = dict(schedule.code.kernels)
        for group, array in zip(computation.coefficients, self.coefficients):
            shared |= {names[x]: array[i, ...] for i, x in enumerate(group.inputs) if x in names}
        shared |= {names[x]: x.array for x in computation.order if x.array is not None}

        buffers = [aligned_bytes(size) for size in schedule.layout.buffer_sizes]
        views: dict[Any, Array] = {}  # one object for one place: NumPy then skips its overlap test
        for node, (buffer, offset) in schedule.layout.places.items():
            if isinstance(buffer, int):
                key = (buffer, offset, node.shape, node.dtype)
                if key not in views:
                    views[key] = np.ndarray(node.shape, node.dtype, buffers[buffer], offset)
                shared[names[node]] = views[key]
        self.namespaces: list[dict[str, Any]] = [
            shared | self._stored(copy) for copy in range(2 if store.variables else 1)
        ]
        self.unchanging = [
            x
            for x in computation.order
            if isinstance(x, Stored) and x.variables[0] not in store.offsets
        ]
        # x·0 is NaN unless x is finite, so one dot product checks a whole copy of the store.
        self.checks = [
            [
                (flat, np.zeros(len(flat), dtype))
                for dtype, flat in copy.items()
                if dtype.kind == "f"
            ]
            for copy in store.copies
        ]

    def _stored(self, copy: int) -> dict[str, Array]:
        """Names for the store's memory, when `copy` is current and the other is written."""
        schedule, store, arrays = self.schedule, self.store, {}
        for x in schedule.computation.order:
            if isinstance(x, Stored) and x.variables[0] in store.offsets:
                arrays[schedule.names[x]] = store.memory(copy, x.variables[0], x.shape)
        for node, (target, _) in schedule.layout.places.items():
            if isinstance(target, Stored):
                memory = store.memory(1 - copy, target.variables[0], target.shape)
                arrays[schedule.names[node]] = memory.reshape(node.shape)
        return arrays

    def bind(self) -> None:
        """Catch up with variables that have changed since the last run."""
        self.store.adopt()
        now, packs = changes.latest, self.schedule.packed_once
        # Weights that another call trains are read where they lie, in either of its two copies.
        # Packed ones are not: there, only a new array shows that the numbers are new.
        variables = [x.variables[0] for x in self.unchanging]
        arrays = [v.array if packs else lying(v) for v in variables]
        known = (b for b in self.bindings if all(map(operator.is_, b.arrays, arrays)))
        binding = next(known, None) or self._load(arrays)
        older = [] if packs else [b for b in self.bindings if b is not binding][:1]
        self.bindings, self.runs, self.bound_at = [binding, *older], binding.runs, now

    def _load(self, arrays: Sequence[Any]) -> Binding:
        """Run the source's top level over these arrays: it makes the views and defines `run`."""
        names = (self.schedule.names[x] for x in self.unchanging)
        named = {name: np.asarray(array, order="C") for name, array in zip(names, arrays)}
        namespaces = [namespace | named for namespace in self.namespaces]
        for namespace in namespaces:
            self.quiet.run(exec, self.bytecode, namespace)
        # Popped, so that no cycle keeps the buffers alive once this runner is dropped.
        return Binding(arrays, [namespace.pop("run") for namespace in namespaces])

    def run(self, feeds: Sequence[Array]) -> Any:
        """Run the steps. The results are views of the buffers, and nothing is committed yet."""
        if self.coefficients:
            self._supply_coefficients()
        try:
            return self.quiet.run(self.runs[self.store.commits % len(self.runs)], *feeds)
        except Exception as error:
            self._name_the_step(error)
            raise

    def _supply_coefficients(self) -> None:
        optimizer, store = self.optimizer, self.store
        assert optimizer is not None
        lr = optimizer.learning_rate(store.counted_from[store.counters[0]] + store.commits)
        for i, group in enumerate(self.schedule.computation.coefficients):
            numbers = optimizer.coefficients(
                lr, store.counted_from[group.counter] + store.commits + 1
            )
            if numbers != self.last_coefficients[i]:
                self.coefficients[i][:] = tuple(numbers.values())
                self.last_coefficients[i] = numbers

    def commit(self) -> bool:
        """Make the new values current if all are finite, and say whether they were."""
        store = self.store
        for flat, zeros in self.checks[1 - store.commits % 2]:
            if self.quiet.run(flat.dot, zeros):
                return False
        if store.variables:
            up_to_date = self.bound_at == changes.latest
            changes.note()
            store.commits += 1  # one assignment, so that no interrupt can fall inside it
            if up_to_date:
                self.bound_at = changes.latest
        return True

    def _name_the_step(self, error: Exception) -> None:
        frames = traceback.walk_tb(error.__traceback__)
        line = next((line for frame, line in frames if frame.f_code.co_filename == FILE_NAME), 0)
        if number := self.schedule.code.step_at_line.get(line):
            where = f"at {self.schedule.describe(number)}"
            if isinstance(error, (GraphError, LabelError, ShapeError)):
                error.args = (f"{error} ({where})",)
            else:
                error.add_note(where)
