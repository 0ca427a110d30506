"""A compiled graph: the calls that it offers, and the graph behind each."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autograd_lab.backends import executable_type
from autograd_lab.compiler.lowering import KINDS, nodes_of, require_complete, trains
from autograd_lab.core.arrays import Array
from autograd_lab.core.dims import Dim
from autograd_lab.core.showable import Drawable
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.trees import mapped
from autograd_lab.debug.schedule import Schedule
from autograd_lab.debug.trace import Trace
from autograd_lab.errors import GraphError, ShapeError
from autograd_lab.graph.graph import Graph
from autograd_lab.optim import Optimizer
from autograd_lab.runtime.cache import Cache
from autograd_lab.runtime.dispatch import Dispatcher
from autograd_lab.runtime.feeds import Fed, Feeds, GraphFeeds, refuse_nan
from autograd_lab.runtime.lengths import Shapes
from autograd_lab.runtime.plan import Assumptions, Plan, overrides_eval, variables_of
from autograd_lab.runtime.store import LOCK
from autograd_lab.tracing.places import Place

DEFAULT_SIZE = 32


class Output:
    """Stands for one of a schedule's results, in the tuples and dicts that a call returns."""

    def __init__(self, position: int) -> None:
        self.position = position  # among the outputs


class Program(Dispatcher, Drawable):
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

    def changed_by_step(self, feeds: Mapping[str, Array]) -> tuple[list[Any], list[Place]]:
        """The model's variables and places that a step changes, apart from the weights."""
        plan = self._plan("step", self._feeds.convert("step", (), feeds))
        tables, nodes = plan.graph.tables, nodes_of(plan.graph, "step")
        slots = ((n.id, i) for n in nodes if n.operation for i in n.operation.state_operands)
        edges = (tables.edges[tables.edges_into[at]] for at in slots if at in tables.edges_into)
        variables = variables_of(tables.nodes[edge.source] for edge in edges)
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

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self._optimizer, self._optimize, self._backend
        return Program, (self._graph, *settings), self._feeds.columns

    def __setstate__(self, columns: dict[str, list[Any]]) -> None:
        self._feeds.columns = columns

    def __repr__(self) -> str:
        style = "optimized" if self._optimize else "plain"
        style += ", native" * (self._backend == "native")
        optimizer = "" if self._optimizer is None else f", {self._optimizer!r}"
        return f"Program(feeds={self.feeds}, {style}{optimizer})"


Graph.compiler = Program


def _outputs(plan: Plan, arrays: Sequence[Array]) -> Any:
    if type(plan.outputs) is Output:
        return arrays[0].copy(order="K")
    return mapped(
        lambda x: arrays[x.position].copy(order="K") if type(x) is Output else x, plan.outputs
    )
