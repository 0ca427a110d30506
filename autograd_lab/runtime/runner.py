"""Runs a schedule's generated source over its planned buffers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autograd_lab.compiler.computation import Stored
from autograd_lab.compiler.passes.sealing import runs_users_code
from autograd_lab.core.arrays import Array, all_finite
from autograd_lab.core.context import QUIET
from autograd_lab.core.leaves import Variable, changes
from autograd_lab.core.randomness import generator, restore_others, save_others
from autograd_lab.core.tensor import serials
from autograd_lab.debug.schedule import Schedule
from autograd_lab.errors import GraphError, LabelError, ShapeError
from autograd_lab.optim.compiling import LiveSetting, live_settings
from autograd_lab.runtime.rules import OpRules
from autograd_lab.runtime.store import Store, uncopied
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
        computation, executable = schedule.computation, schedule.executable
        self.schedule, self.store, self.optimizer = schedule, store, optimizer
        self.feed_names = [str(feed.name) for feed in executable.feeds]
        floats = (i for i, feed in enumerate(executable.feeds) if feed.dtype.kind == "f")
        self.float_feeds = [(self.feed_names[i], i) for i in floats]
        self.is_step = optimizer is not None
        self.leaves_update = self.is_step and not computation.counters  # to `optimizer.step()`
        self.leaves_gradients = any(isinstance(key, Variable) for key in computation.keys)
        self.age_groups = optimizer.age_groups() if optimizer and not self.leaves_update else None
        self.is_random = not all(step.op.pure for step in schedule.block.steps)
        self.own_ops = ops if self.is_random and runs_users_code(schedule.block) else None
        self.quiet = QUIET.copy()

        sources = executable.sources
        stored = [x for x in sources if isinstance(x, Stored)]
        self.changing = [x for x in stored if x.variables[0] in store.views]
        self.unchanging = [x for x in stored if x.variables[0] not in store.views]
        used = set(sources)
        self.coefficients = [
            (counter, group, {key: np.zeros((), x.dtype) for key, x in inputs.items() if x in used})
            for counter, group, inputs in computation.coefficients
        ]
        self.reads_settings = any(isinstance(x, LiveSetting) for x in sources)
        self.release()

    def has_same_ages(self) -> bool:
        """Whether the weights that shared their coefficients still have the same age."""
        if self.age_groups is None or self.optimizer is None or self.bound_at == changes.latest:
            return True
        return self.optimizer.age_groups() == self.age_groups

    def release(self) -> None:
        """Give up the buffers, until the next `bind`."""
        self.bound_at = -1
        self.schedule.executable.release()
        self.bindings: list[Binding] = []  # the newest first
        self.loaded: list[Loaded] = []

    def bind(self) -> None:
        """Catch up with variables that have changed since the last run."""
        self.store.adopt()
        now, packs = changes.latest, self.schedule.executable.repacked
        # Weights that another call trains are read where they lie, in either of its two copies.
        # Packed ones are not: there, only a new array shows that the numbers are new.
        arrays = [
            x.variables[0].array if packs else uncopied(x.variables[0]) for x in self.unchanging
        ]
        arrays += [positions.array for positions in packs.values()]
        known = (b for b in self.bindings if all(map(operator.is_, b.arrays, arrays)))
        binding = next(known, None) or Binding(
            arrays, [self._load(copy, arrays) for copy in range(1 + bool(self.store.views))]
        )
        older = [] if packs else [b for b in self.bindings if b is not binding][:1]
        self.bindings, self.loaded, self.bound_at = [binding, *older], binding.loaded, now

    def _load(self, copy: int, arrays: Sequence[Any]) -> Loaded:
        """The code for when `copy` of the store is current, and the other one is written."""
        executable, store = self.schedule.executable, self.store
        inputs: dict[Any, Array] = {x: store.memory(copy, x) for x in self.changing}
        inputs |= {x: np.asarray(array, order="C") for x, array in zip(self.unchanging, arrays)}
        for group, (*_, numbers) in zip(self.schedule.computation.coefficients, self.coefficients):
            inputs |= {group.inputs[key]: array for key, array in numbers.items()}
        targets: dict[Any, Array] = {x: store.memory(1 - copy, x) for x in executable.block.updates}  # type: ignore[arg-type]
        written = [flat for flat in store.copies[1 - copy].values() if flat.dtype.kind == "f"]
        unchecked = [] if executable.checks_updates else written
        return self.quiet.run(executable.load, inputs, targets), unchecked

    def run(self, feeds: Sequence[Array]) -> Any:
        """Run, and commit if all is finite. Returns views of the results, or None if it is not.

        Call it inside `quiet`.
        """
        store, optimizer = self.store, self.optimizer
        if self.coefficients and optimizer:
            counts, rates = store.counted_from, {}
            for counter, group, arrays in self.coefficients:
                rule = optimizer.for_group(group)
                if group not in rates:  # a schedule is asked once for each group
                    rates[group] = rule.learning_rate(counts[store.counters[0]] + store.commits)
                numbers = rule.coefficients(rates[group], counts[counter] + store.commits + 1)
                if self.reads_settings:
                    numbers = numbers | live_settings(rule)
                for name in arrays:
                    arrays[name][()] = numbers[name]
        run, written = self.loaded[store.commits % len(self.loaded)]
        random_state = generator.bit_generator.state if self.is_random else None
        other_states = save_others() if self.own_ops else None
        try:
            results = run(*feeds)
            if self.own_ops:
                self.own_ops.refuse_handover()
            if results is None or (self.is_step and not math.isfinite(results[0].item())):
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
        if number := self.schedule.executable.step_behind(error):
            where = f"at {self.schedule.describe(number)}"
            if isinstance(error, (GraphError, LabelError, ShapeError)):
                error.args = (f"{error} ({where})",)
            else:
                error.add_note(where)
