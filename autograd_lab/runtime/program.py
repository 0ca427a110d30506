"""A compiled graph. It builds a schedule for each kind of call and set of sizes, on first use."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autograd_lab.backends import executable_type
from autograd_lab.compiler.computation import Computation
from autograd_lab.compiler.lowering import KINDS, STEPS, lower, nodes_of, require_complete, trains
from autograd_lab.compiler.passes.sealing import own_ops
from autograd_lab.core.arrays import Array
from autograd_lab.core.dims import Dim
from autograd_lab.core.interrupts import without_collector
from autograd_lab.core.leaves import changes
from autograd_lab.core.showable import Drawable
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.trees import mapped
from autograd_lab.debug.diagnosis import OVERFLOW
from autograd_lab.debug.schedule import Schedule
from autograd_lab.debug.trace import Trace, trace_schedule
from autograd_lab.errors import GraphError, NumericalError, ShapeError
from autograd_lab.graph.graph import Graph
from autograd_lab.optim import Optimizer
from autograd_lab.runtime.cache import Cache, Shortcut
from autograd_lab.runtime.feeds import Fed, Feeds, GraphFeeds, refuse_nan
from autograd_lab.runtime.finishing import run_and_finish
from autograd_lab.runtime.lengths import Family, Shapes
from autograd_lab.runtime.plan import Assumptions, Plan, overrides_eval, variables_of
from autograd_lab.runtime.rules import OpRules, watch_rules
from autograd_lab.runtime.runner import Runner
from autograd_lab.runtime.store import LOCK, Store
from autograd_lab.tracing.places import Place, Watch

DEFAULT_SIZE = 32


class Output:
    """Stands for one of a schedule's results, in the tuples and dicts that a call returns."""

    def __init__(self, position: int) -> None:
        self.position = position  # among the outputs


class Program(Drawable):
    """What `al.compile` and `graph.compile` return. Feed it by name, or in the order of `feeds`.

    >>> x, y, w = al.input("x", (None,)), al.target("y", (None,)), al.parameter(0.0)
    >>> program = al.Graph(w * x, loss=al.mse_loss(w * x, y)).compile(optim.SGD([w], lr=0.5))
    >>> program.step([1.0], [3.0]), program.predict([2.0])
    (9.0, array([6.]))
    """

    def __init__(
        self,
        graph: Graph,
        optimizer: Optimizer | None = None,
        optimize: bool = True,
        backend: str = "numpy",
    ) -> None:
        self._graph = graph = graph.copy()
        nodes = nodes_of(graph, "trace")
        require_complete(graph, nodes)
        self._start(GraphFeeds(graph), optimizer, optimize, backend)
        self._check_optimizer(graph)
        self._assumptions = Assumptions(graph, nodes)

    def _start(
        self, feeds: Feeds, optimizer: Optimizer | None, optimize: bool, backend: str
    ) -> None:
        executable_type(backend)  # raises if there is none
        if not isinstance(optimizer, Optimizer | None):
            raise GraphError(
                f"compile takes an optimizer such as optim.SGD(...), not {optimizer!r}"
            )
        self._feeds, self._optimizer, self._optimize = feeds, optimizer, optimize
        self._backend, self._cache = backend, Cache()

    def _check_optimizer(self, graph: Graph) -> None:
        if self._optimizer is None:
            return
        if graph.loss is None:
            raise GraphError("an optimizer needs a loss to lower: al.Graph(output, loss=...)")
        leaves = {node.leaf for node in graph.tables.leading_to([graph.loss])}
        if leaves.isdisjoint(self._optimizer.parameters):
            raise GraphError(
                "the optimizer shares no parameter with the loss. If the model's cell was run "
                "again, make the optimizer and the program again from the new model."
            )

    @property
    def graph(self) -> Graph:
        """A copy of the graph as it was compiled."""
        return self._graph.copy()

    def graph_for(self, kind: str, feeds: Mapping[str, Array] | None = None) -> Graph:
        """The graph behind a kind of call. It stays the same object until the model changes."""
        with LOCK:
            plan = self._plan(kind, Fed({}, {}, {}))
            self._require_modes(kind, plan)
            return plan.graph

    @property
    def optimizer(self) -> Optimizer | None:
        return self._optimizer

    def with_optimizer(self, optimizer: Optimizer | None) -> Program:
        """Another program for the same model and the same weights."""
        twin = self._like_this(optimizer)
        twin._feeds = copy.copy(self._feeds)
        twin._feeds.columns = dict(self._feeds.columns)
        twin._feeds.placeholders = dict(self._feeds.placeholders)
        return twin

    def _like_this(self, optimizer: Optimizer | None) -> Program:
        return Program(self._graph, optimizer, self._optimize, self._backend)

    @property
    def model(self) -> Any:
        """What was given to `al.compile`, or None for a graph that was built by hand."""
        return None

    @property
    def optimize(self) -> bool:
        return self._optimize

    @property
    def backend(self) -> str:
        return self._backend

    @property
    def placeholders(self) -> dict[str, Tensor]:
        return self._feeds.placeholders

    @property
    def feeds(self) -> list[str]:
        """The names of the inputs, then those of the targets."""
        return list(self._feeds.names)

    @property
    def main_kind(self) -> str:
        """The fullest kind of call that this program has."""
        if self._optimizer is not None:
            return "step"
        if (graph := self.graph).loss is None:
            return "predict"
        weights = variables_of(nodes_of(graph, "loss"))
        return "backward" if any(leaf.requires_grad for leaf in weights) else "loss"

    def predict(self, /, *args: Any, **kwargs: Any) -> Any:
        """The output, or a tuple or a dict of them, in evaluation mode."""
        with LOCK:
            return _outputs(*self._call("predict", args, kwargs))

    def loss(self, /, *args: Any, **kwargs: Any) -> float:
        """The loss, in evaluation mode."""
        with LOCK:
            return float(self._call("loss", args, kwargs)[1][0].item())

    def backward(self, /, *args: Any, **kwargs: Any) -> float:
        """Add each parameter's gradient to its `.grad`, in training mode, and return the loss."""
        with LOCK:
            return float(self._call("backward", args, kwargs)[1][0].item())

    def step(self, /, *args: Any, **kwargs: Any) -> float:
        """Forward, backward and update, in training mode. Returns the loss before the update."""
        with LOCK:
            return self._call("step", args, kwargs)[1][0].item()  # type: ignore[no-any-return]

    def step_with_outputs(self, /, *args: Any, **kwargs: Any) -> tuple[float, Any]:
        """A step that returns its loss, and the outputs of the same pass in training mode."""
        with LOCK:
            plan, (loss, *others) = self._call("step_with_outputs", args, kwargs)
            return loss.item(), _outputs(plan, others)

    def schedule(self, kind: str | None = None, /, **sizes: int) -> Schedule:
        """The schedule of "predict", "loss", "backward" or "step". Unknown sizes default to 32."""
        if "kind" in sizes and kind is None:
            kind = str(sizes.pop("kind"))
        kind = kind or self.main_kind
        if kind not in KINDS:
            raise GraphError(f"the kinds of schedule are {', '.join(KINDS)}, and not {kind!r}")
        known = self._feeds.size_names(self.feeds)
        for name, size in sizes.items():
            if name not in known or not isinstance(size, (int, np.integer)) or size < 1:
                raise ShapeError(f"cannot set {name}={size!r}: the sizes are {known}, each above 0")
        with LOCK:
            schedule = self._schedule(kind, self._plan_for_sizes(kind, sizes), self._optimize)
            schedule.executable.buffer_bytes  # noqa: B018 - raises if it would not fit in memory
            return schedule

    def trace(self, /, *args: Any, optimized: bool = False, **kwargs: Any) -> Trace:
        """Every value and gradient of one run. It changes nothing, and a NaN does not raise."""
        with LOCK:
            fed = self._feeds.convert("trace", args, kwargs) if not optimized else None
            kind = "trace" if fed else self._main_kind_for(args, kwargs)
            fed = fed or self._feeds.convert(kind, args, kwargs)
            plan = self._plan(kind, fed)
            return self._trace(self._schedule(kind, plan, optimized), plan, fed)

    def as_feeds(self, kind: str, /, *args: Any, **kwargs: Any) -> dict[str, Array]:
        """The data that a kind of call needs, checked and converted, as arrays of our own."""
        self.needs(kind)
        fed = self._feeds.convert(kind, args, kwargs)
        for name, array in fed.arrays.items():
            refuse_nan(name, array)
        self._feeds.accept(fed)
        return {name: array.copy() for name, array in fed.arrays.items()}

    def needs(self, kind: str) -> list[str]:
        """The feeds that a kind of call uses."""
        if kind in STEPS and self._optimizer is None:
            raise GraphError(f"{kind} needs an optimizer: pass compile an optim.SGD(parameters)")
        return list(self._feeds.needs(kind))

    def changed_by_step(self, feeds: Mapping[str, Array]) -> tuple[list[Any], list[Place]]:
        """The model's variables and places that a step changes, apart from the weights."""
        plan = self._plan("step", self._feeds.convert("step", (), feeds))
        tables = plan.graph.tables
        written = (
            id
            for node in nodes_of(plan.graph, "step")
            for i, id in enumerate(node.inputs)
            if node.operation and i in node.operation.state_operands and id is not None
        )
        variables = variables_of(tables.nodes[tables.tensors[id].node] for id in written)
        return variables, plan.carrying.written_places() if plan.carrying else []

    # What a call runs. A program from `al.compile` has its own answers.

    def _plan(self, kind: str, fed: Fed) -> Plan:
        graph, assumptions = self._graph, self._assumptions
        names = list(graph.outputs)
        outputs = Output(0) if names == [None] else {n: Output(i) for i, n in enumerate(names)}
        plan = Plan(graph, fed.sizes, assumptions.watch(), outputs)
        if not trains(graph, kind):
            return plan
        overrides = overrides_eval(assumptions.flags, graph, self._optimizer)
        modes = (overrides, *(flag.training for flag in assumptions.flags))
        return plan._replace(overrides_eval=overrides, modes=modes)

    def _open_plan(self, kind: str, shapes: Shapes, fed: Fed) -> Plan:
        """For feeds of these shapes, which hold unknown sizes."""
        pairs = (zip(self.placeholders[name].shape, shape) for name, shape in shapes.items())
        sizes = {str(dim): size for each in pairs for dim, size in each if isinstance(dim, Dim)}
        return self._plan(kind, fed)._replace(sizes=sizes)

    def _plan_for_sizes(self, kind: str, sizes: Mapping[str, int]) -> Plan:
        names = self._feeds.size_names(self.needs(kind))
        return self._plan(kind, Fed({}, {n: int(sizes.get(n, DEFAULT_SIZE)) for n in names}, {}))

    def _main_kind_for(self, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        return self.main_kind

    def _require_modes(self, kind: str, plan: Plan) -> None:
        nodes = nodes_of(plan.graph, kind)
        self._assumptions.require_modes(nodes, trains(plan.graph, kind), plan.overrides_eval)

    # Building and running.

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
        if (
            runner
            and watch.holds()
            and (runner.bound_at == changes.latest or runner.has_same_ages())
        ):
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

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            Program,
            (self._graph, self._optimizer, self._optimize, self._backend),
            self._feeds.columns,
        )

    def __setstate__(self, columns: dict[str, list[Any]]) -> None:
        self._feeds.columns = columns

    def __repr__(self) -> str:
        style = "optimized" if self._optimize else "plain"
        style += ", native" * (self._backend == "native")
        optimizer = "" if self._optimizer is None else f", {self._optimizer!r}"
        return f"Program(feeds={self.feeds}, {style}{optimizer})"


Graph.compiler = Program
NO_SHORTCUT: Any = (None,) * len(Shortcut._fields)


def _outputs(plan: Plan, arrays: Sequence[Array]) -> Any:
    if type(plan.outputs) is Output:
        return arrays[0].copy(order="K")
    return mapped(
        lambda x: arrays[x.position].copy(order="K") if type(x) is Output else x, plan.outputs
    )


def _with_state(plan: Plan, fed: Fed) -> dict[str, Array]:
    return fed.arrays | plan.carrying.feeds() if plan.carrying else fed.arrays


def _needs_no_check(given: Array, fed: Array) -> bool:
    """Whether any array like `given` converts as it did, whatever numbers it holds."""
    is_safe = fed.dtype.char in "fd" or np.can_cast(given.dtype, fed.dtype)
    return given.shape == fed.shape and given.dtype.kind in "biuf" and is_safe
