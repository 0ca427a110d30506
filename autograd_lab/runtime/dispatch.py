"""Takes a call from its data to the code that runs it, and builds that code on first use."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lab.compiler.computation import Computation
from autograd_lab.compiler.lowering import STEPS, lower, nodes_of
from autograd_lab.compiler.passes.sealing import own_ops
from autograd_lab.core.arrays import Array
from autograd_lab.core.interrupts import without_collector
from autograd_lab.core.leaves import changes
from autograd_lab.debug.diagnosis import OVERFLOW
from autograd_lab.debug.schedule import Schedule
from autograd_lab.debug.trace import Trace, trace_schedule
from autograd_lab.errors import GraphError, NumericalError
from autograd_lab.optim import Optimizer
from autograd_lab.runtime.cache import Cache, Shortcut
from autograd_lab.runtime.feeds import Fed, Feeds, refuse_nan
from autograd_lab.runtime.finishing import run_and_finish
from autograd_lab.runtime.lengths import Family, Shapes
from autograd_lab.runtime.plan import Plan
from autograd_lab.runtime.rules import OpRules, watch_rules
from autograd_lab.runtime.runner import Runner
from autograd_lab.runtime.store import Store
from autograd_lab.tracing.places import Watch

NO_SHORTCUT: Any = (None,) * len(Shortcut._fields)


class Dispatcher(ABC):
    """The inside of a program. Its subclasses say which graph a call is for."""

    _feeds: Feeds
    _optimizer: Optimizer | None
    _optimize: bool
    _backend: str
    _cache: Cache
    # These follow from the rest, and are large. Code that mentions a program does not watch them.
    _unwatched = ("_cache", "_versions", "_graphs")

    @abstractmethod
    def _plan(self, kind: str, fed: Fed) -> Plan:
        """The graph and the sizes for this data."""

    @abstractmethod
    def _open_plan(self, kind: str, shapes: Shapes, fed: Fed) -> Plan:
        """The same for feeds of these shapes, which hold unknown sizes."""

    @abstractmethod
    def _require_modes(self, kind: str, plan: Plan) -> None:
        """Raises if the graph was built for another mode than this kind of call needs."""

    def needs(self, kind: str) -> list[str]:
        """The feeds that a kind of call uses."""
        if kind in STEPS and self._optimizer is None:
            raise GraphError(f"{kind} needs an optimizer: pass compile an optim.SGD(parameters)")
        return list(self._feeds.needs(kind))

    def _schedule(self, kind: str, plan: Plan, optimize: bool, fuse: bool = False) -> Schedule:
        self.needs(kind)
        self._require_modes(kind, plan)
        graph, sizes, fuse = plan.graph, plan.sizes, fuse or optimize
        backend = self._backend if optimize == self._optimize and kind != "trace" else "numpy"
        rules = OpRules(node.operation for node in graph.nodes.values())
        computation = lower(
            graph, kind, sizes, self._optimizer, fuse, optimize, plan.overrides_eval
        )
        rules.refuse_changes()
        return Schedule(computation, kind, sizes, optimize, graph, backend=backend)

    def _runner(self, kind: str, plan: Plan) -> Runner:
        schedule, nodes = self._schedule(kind, plan, self._optimize), nodes_of(plan.graph, kind)
        targets: Any = schedule.block.updates
        store = Store(targets, schedule.computation.counters, schedule.executable.transposed)
        store = self._cache.shared(store)
        ops = OpRules([*(node.operation for node in nodes), *own_ops(schedule.block)])
        optimizer = self._optimizer if kind in STEPS else None
        runner = Runner(schedule, store, optimizer, ops)
        runner.rules = watch_rules(nodes, ops, None if runner.leaves_update else optimizer)
        return runner

    def _call(
        self, kind: str, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Plan, Sequence[Array]]:
        given = (*args, *kwargs.values()) if kwargs else args
        signature: tuple[Any, ...] = (kind, *kwargs) if kwargs else (kind,)
        for data in given:
            signature += (data.shape, data.dtype) if type(data) is np.ndarray else (None,)
        runner, plan, watch, picks = self._cache.shortcuts.get(signature) or NO_SHORTCUT
        fed = None
        is_current = runner and (runner.bound_at == changes.latest or runner.has_same_ages())
        if is_current and watch.holds():
            arrays = given if picks is None else [given[i].astype(t, copy=False) for i, t in picks]
        else:
            self.needs(kind)
            fed = self._feeds.convert(kind, args, kwargs)
            if kind in ("predict", "loss") and (done := self._for_any_length(kind, fed)):
                self._feeds.accept(fed)
                return done
            prepare = functools.partial(self._prepare, kind, fed, args, kwargs, signature)
            runner, plan, arrays = without_collector(prepare)
        if runner.bound_at != changes.latest:
            self._cache.bind(runner)

        for name, position in runner.float_feeds:
            refuse_nan(name, arrays[position])
        if runner.leaves_gradients or plan.carrying:
            run = functools.partial(self._run_or_raise, runner, plan, arrays)
            results = run_and_finish(runner, plan, run)
        elif (results := runner.quiet.run(runner.run, arrays)) is None:
            raise self._diagnosis(runner, plan, arrays)
        if fed:
            self._feeds.accept(fed)
        return plan, results

    def _for_any_length(self, kind: str, fed: Fed) -> tuple[Plan, Sequence[Array]] | None:
        key = (kind, *((array.ndim, array.dtype) for array in fed.arrays.values()))
        family = self._cache.families.get(key) or self._cache.families.setdefault(key, Family(fed))
        return family.run(kind, fed, self._lower_for_any_length)

    def _lower_for_any_length(
        self, kind: str, shapes: Shapes, fed: Fed
    ) -> tuple[Plan, Computation]:
        plan = self._open_plan(kind, shapes, fed)
        self._require_modes(kind, plan)
        rules = watch_rules(nodes_of(plan.graph, kind), OpRules([]), None)
        computation = lower(plan.graph, kind, plan.sizes, None, self._optimize, False, False)
        return plan._replace(watch=Watch.joined([plan.watch, rules])), computation

    def _run_or_raise(self, runner: Runner, plan: Plan, arrays: Sequence[Array]) -> Any:
        if (results := runner.quiet.run(runner.run, arrays)) is None:
            raise self._diagnosis(runner, plan, arrays)
        return results

    def _prepare(
        self, kind: str, fed: Fed, args: Sequence[Any], kwargs: dict[str, Any], signature: Any
    ) -> tuple[Runner, Plan, Sequence[Array]]:
        """The long way: find or build the runner for this data, and note a shortcut."""
        plan = self._plan(kind, fed)
        runner = self._cache.runner(kind, plan, functools.partial(self._runner, kind, plan))
        self._cache.bind(runner)
        arrays = [*map(_with_state(plan, fed).__getitem__, runner.feed_names)]
        given = (*args, *kwargs.values())
        if not plan.carrying and all(type(data) is np.ndarray for data in given):
            numbered = {name: i for i, name in enumerate(kwargs, len(args))}
            positions = self._feeds.by_name(kind, range(len(args)), numbered)
            picks = [(positions[name], fed.arrays[name].dtype) for name in runner.feed_names]
            if all(_needs_no_check(given[i], array) for (i, _), array in zip(picks, arrays)):
                as_given = picks == [(i, data.dtype) for i, data in enumerate(given)]
                watch = Watch.joined([plan.watch, runner.rules])
                shortcut = Shortcut(runner, plan, watch, None if as_given else picks)
                self._cache.remember(signature, shortcut)
        return runner, plan, arrays

    def _trace(self, schedule: Schedule, plan: Plan, fed: Fed) -> Trace:
        return trace_schedule(schedule, _with_state(plan, fed), self._optimizer)

    def _diagnosis(self, runner: Runner, plan: Plan, arrays: Sequence[Array]) -> NumericalError:
        kind = runner.schedule.kind
        # The textbook steps explain best. The fusion stays, since it changes what is finite.
        schedule = self._schedule(kind, plan, optimize=False, fuse=self._optimize)
        unread = {x.name: np.zeros(x.shape, x.dtype) for x in schedule.executable.feeds}
        feeds: dict[Any, Array] = unread | dict(zip(runner.feed_names, arrays))
        finding = trace_schedule(schedule, feeds, self._optimizer).first_nonfinite()
        cause = finding or OVERFLOW
        return NumericalError(f"the {kind} is not finite, so nothing was changed. {cause}", finding)


def _with_state(plan: Plan, fed: Fed) -> dict[str, Array]:
    return fed.arrays | plan.carrying.feeds() if plan.carrying else fed.arrays


def _needs_no_check(given: Array, fed: Array) -> bool:
    """Whether any array like `given` converts as it did, whatever numbers it holds."""
    is_safe = fed.dtype.char in "fd" or np.can_cast(given.dtype, fed.dtype)
    return given.shape == fed.shape and given.dtype.kind in "biuf" and is_safe
