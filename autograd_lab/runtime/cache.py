"""Keeps the runners that a program has built, for as long as they suit the model."""

from __future__ import annotations

import random
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from autograd_lab.core.arrays import DType
from autograd_lab.core.leaves import changes
from autograd_lab.runtime.lengths import Family
from autograd_lab.runtime.plan import Plan
from autograd_lab.runtime.runner import Runner
from autograd_lab.runtime.store import Store
from autograd_lab.tracing.places import Watch

MAX_RUNNERS = 512
MAX_STEPS = 50_000  # in all of them together
MAX_KEPT_BYTES = 128 * 1024**2  # of buffers. A runner that gives its buffers up keeps its code.

_lottery = random.Random(0)


def any_key(table: dict[Any, Any]) -> Any:
    """Any key but the newest. Dropping the oldest would make a long cycle of sizes always miss."""
    return _lottery.choice(list(table)[:-1])


class Shortcut(NamedTuple):
    """How to run arrays that are shaped and typed like some that passed every check before."""

    runner: Runner
    plan: Plan
    watch: Watch  # over all that the plan and the runner take for granted
    picks: list[tuple[int, DType]] | None  # each feed's position and dtype, or None for as given


class Cache:
    def __init__(self) -> None:
        self.runners: dict[tuple[Hashable, ...], Runner] = {}
        self.shortcuts: dict[Any, Shortcut] = {}
        self.families: dict[Hashable, Family] = {}
        self._with_buffers: dict[Runner, None] = {}
        self._stores: weakref.WeakValueDictionary[Hashable, Store] = weakref.WeakValueDictionary()

    def runner(self, kind: str, plan: Plan, build: Callable[[], Runner]) -> Runner:
        key = (plan.graph, kind, plan.modes, *plan.sizes.values())
        if (runner := self.runners.get(key)) is not None:
            if runner.rules.holds() and runner.has_same_ages():
                return runner
            self._drop(key)
        self.runners[key] = runner = build()
        while len(self.runners) > 2 and (
            len(self.runners) > MAX_RUNNERS
            or sum(len(kept.schedule) for kept in self.runners.values()) > MAX_STEPS
        ):
            self._drop(any_key(self.runners))
        return runner

    def shared(self, store: Store) -> Store:
        """Calls that change the same variables use one store, so that none has to move them."""
        variables = (*store.variables, *store.counters)
        key = tuple((id(v), v.dtype, v in store.transposed) for v in variables)
        return self._stores.setdefault(key, store)

    def bind(self, runner: Runner) -> None:
        if runner not in self._with_buffers:
            self._with_buffers[runner] = None
            while len(self._with_buffers) > 2 and (
                sum(kept.schedule.executable.buffer_bytes for kept in self._with_buffers)
                > MAX_KEPT_BYTES
            ):
                del self._with_buffers[other := any_key(self._with_buffers)]
                other.release()
        if runner.bound_at != changes.latest:
            runner.bind()

    def remember(self, signature: Any, shortcut: Shortcut) -> None:
        self.shortcuts[signature] = shortcut
        if len(self.shortcuts) > 4 * MAX_RUNNERS:
            del self.shortcuts[any_key(self.shortcuts)]

    def forget(self, graph: object) -> None:
        for key in [key for key in self.runners if key[0] is graph]:
            self._drop(key)

    def _drop(self, key: tuple[Hashable, ...]) -> None:
        runner = self.runners.pop(key)
        self._with_buffers.pop(runner, None)
        self.shortcuts = {k: s for k, s in self.shortcuts.items() if s.runner is not runner}
