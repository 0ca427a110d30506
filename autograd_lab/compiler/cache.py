"""Keeps the runners that a program has built, for as long as they suit its variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from autograd_lab.compiler.runner import Runner
from autograd_lab.compiler.schedule import Schedule
from autograd_lab.compiler.store import Store
from autograd_lab.core.arrays import DType
from autograd_lab.core.leaves import Variable, changes

if TYPE_CHECKING:
    from autograd_lab.optim import Optimizer

MAX_RUNNERS = 64  # kept at once, within MAX_KEPT_BYTES. The oldest goes first.
MAX_KEPT_BYTES = 128 * 1024**2


# How to run arrays that are shaped and typed like some that passed every check before: the runner,
# and each feed's position and dtype, or None to take them just as given.
Shortcut = tuple[Runner, list[tuple[int, DType]] | None]


class Cache:
    def __init__(self, variables: Sequence[Variable], optimizer: Optimizer | None) -> None:
        self.variables, self.optimizer = variables, optimizer
        self.runners: dict[Any, Runner] = {}
        self.shortcuts: dict[Any, Shortcut] = {}
        self.stores: dict[str, Store] = {}  # one per kind of call, shared by all its sizes
        self.built_for: list[Any] = []

    def still_suits(self) -> bool:
        """Whether nothing that schedules are built from has changed. If it has, drop them."""
        now: list[Any] = [(leaf.requires_grad, leaf.dtype) for leaf in self.variables]
        if optimizer := self.optimizer:
            now += [setting for name, setting in optimizer.settings.items() if name != "lr"]
            now += optimizer.cohorts()
        if len(now) == len(self.built_for) and all(map(_same, now, self.built_for)):
            return True
        self.built_for, self.runners, self.shortcuts, self.stores = now, {}, {}, {}
        return False

    def runner(self, kind: str, sizes: dict[str, int], build: Callable[[], Schedule]) -> Runner:
        key = (kind, *sizes.values())
        runner = self.runners.get(key)
        if (runner and runner.bound_at == changes.latest) or (self.still_suits() and runner):
            return runner
        schedule = build()
        store = Store(schedule.computation.updates, schedule.computation.counters)
        shared = self.stores.setdefault(kind, store)
        if [*map(id, shared.variables), shared.turned] == [*map(id, store.variables), store.turned]:
            store = shared
        self.runners[key] = runner = Runner(schedule, store, self.optimizer)
        while len(self.runners) > 2 and (
            len(self.runners) > MAX_RUNNERS
            or sum(kept.schedule.peak_bytes for kept in self.runners.values()) > MAX_KEPT_BYTES
        ):
            del self.runners[next(iter(self.runners))]
            self.shortcuts.clear()
        return runner

    def remember(self, signature: Any, shortcut: Shortcut) -> None:
        if len(self.shortcuts) >= 4 * MAX_RUNNERS:
            self.shortcuts.clear()
        self.shortcuts[signature] = shortcut


def _same(a: Any, b: Any) -> bool:
    """A student's optimizer may hold arrays among its settings, where == gives no one answer."""
    return a is b or (isinstance(a, (int, float, str, tuple)) and (a == b) is True)
