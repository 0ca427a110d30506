"""A compiled graph. It builds a schedule for each kind of call and set of sizes, on first use."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab.compiler import feeds
from autograd_lab.compiler.lowering import KINDS, ends_of, lower
from autograd_lab.compiler.runner import Runner
from autograd_lab.compiler.schedule import Schedule
from autograd_lab.compiler.store import LOCK, Store
from autograd_lab.compiler.trace import Trace, trace_schedule
from autograd_lab.core.arrays import Array
from autograd_lab.core.leaves import Placeholder, Variable, changes
from autograd_lab.core.randomness import generator
from autograd_lab.core.showable import Drawable
from autograd_lab.errors import GraphError, NumericalError, ShapeError
from autograd_lab.graph.replay import require_connected
from autograd_lab.ops.indexing import COMPUTED_MASK, TruePositions
from autograd_lab.optim import Optimizer

if TYPE_CHECKING:
    from autograd_lab.graph.graph import Graph

DEFAULT_SIZE = 32
MAX_RUNNERS = 16  # kept at once, within MAX_KEPT_BYTES. The oldest goes first.
MAX_KEPT_BYTES = 128 * 1024**2


class Program(Drawable):
    """What `graph.compile()` returns. Data is fed by name, or by position as `feeds` lists it.

    >>> x, y, w = al.input("x", (None,)), al.target("y", (None,)), al.parameter(0.0)
    >>> program = al.Graph(w * x, loss=al.mse_loss(w * x, y)).compile(optim.SGD([w], lr=0.5))
    >>> program.step([1.0], [3.0]), program.predict([2.0])
    (9.0, array([6.]))
    """

    def __init__(
        self, graph: Graph, optimizer: Optimizer | None = None, optimize: bool = True
    ) -> None:
        self._graph = graph = graph.copy()
        self._optimizer, self._optimize = optimizer, optimize
        nodes = graph.tables.leading_to(graph.tables.ends.values())
        require_connected(nodes or list(graph.nodes.values()))
        if not nodes:
            raise GraphError("the graph has no output and no loss. Call set_output or set_loss.")
        if any(isinstance(node.operation, TruePositions) for node in nodes):
            raise GraphError(COMPUTED_MASK)
        fed = sorted((n.op, n.id, n) for n in nodes if isinstance(n.leaf, Placeholder))
        self.placeholders = {str(node.name): node.leaf for _, _, node in fed}
        self._variables = [node.leaf for node in nodes if isinstance(node.leaf, Variable)]
        self._needs: dict[str, list[str]] = {}
        self._columns: dict[str, list[Any]] = {}
        self._runners: dict[Any, Runner] = {}
        self._shortcuts: dict[Any, tuple[Runner, list[int] | None]] = {}
        self._stores: dict[str, Store] = {}
        self._built_for: Any = None
        if optimizer is not None:
            self._check_optimizer()

    def _check_optimizer(self) -> None:
        optimizer, graph = self._optimizer, self._graph
        if not isinstance(optimizer, Optimizer):
            raise GraphError(
                f"compile takes an optimizer such as optim.SGD(...), not {optimizer!r}"
            )
        if graph.loss is None:
            raise GraphError("an optimizer needs a loss to lower: al.Graph(output, loss=...)")
        leaves = {node.leaf for node in graph.tables.leading_to([graph.loss])}
        if leaves.isdisjoint(optimizer.parameters):
            raise GraphError(
                "the optimizer shares no parameter with the loss. If the model's cell was run "
                "again, build the graph and the optimizer again from the new model."
            )

    @property
    def graph(self) -> Graph:
        """A copy of the graph as it was compiled."""
        return self._graph.copy()

    @property
    def optimizer(self) -> Optimizer | None:
        return self._optimizer

    @property
    def optimize(self) -> bool:
        return self._optimize

    @property
    def feeds(self) -> list[str]:
        """The names of the inputs in order of creation, then those of the targets."""
        return list(self.placeholders)

    @property
    def main_kind(self) -> str:
        """The fullest kind of call that this program has."""
        if self._optimizer is not None:
            return "step"
        if self._graph.loss is None:
            return "predict"
        return "backward" if any(leaf.requires_grad for leaf in self._variables) else "loss"

    def predict(self, /, *args: Any, **kwargs: Any) -> Any:
        """The output, or a dict of them, in evaluation mode."""
        with LOCK:
            runner, results = self._call("predict", args, kwargs)
            outputs = {
                end[1]: x.copy() for end, x in zip(runner.schedule.computation.results, results)
            }  # type: ignore[index]
        return outputs.get(None, outputs)

    def loss(self, /, *args: Any, **kwargs: Any) -> float:
        """The loss, in evaluation mode."""
        with LOCK:
            return float(self._call("loss", args, kwargs)[1][0].item())

    def backward(self, /, *args: Any, **kwargs: Any) -> float:
        """Add each parameter's gradient to its `.grad`, in training mode, and return the loss."""
        with LOCK:
            runner, (loss, *gradients) = self._call("backward", args, kwargs)
            _, *variables = runner.schedule.computation.results
            for variable, gradient in zip(variables, gradients):
                assert isinstance(variable, Variable)
                variable.grad = gradient if variable.grad is None else variable.grad + gradient
            return float(loss.item())

    def step(self, /, *args: Any, **kwargs: Any) -> float:
        """Forward, backward and update, in training mode. Returns the loss before the update."""
        with LOCK:
            return self._call("step", args, kwargs)[1][0].item()  # type: ignore[no-any-return]

    def schedule(self, kind: str | None = None, /, **sizes: int) -> Schedule:
        """The schedule of "predict", "loss", "backward" or "step". Unknown sizes default to 32."""
        if "kind" in sizes and kind is None:
            kind = str(sizes.pop("kind"))
        kind = kind or self.main_kind
        if kind not in KINDS:
            raise GraphError(f"the kinds of schedule are {', '.join(KINDS)}, and not {kind!r}")
        known = self._size_names(self.feeds)
        for name, size in sizes.items():
            if name not in known or not isinstance(size, (int, np.integer)) or size < 1:
                raise ShapeError(
                    f"cannot set {name}={size!r}: the sizes are {known}, each 1 or more"
                )
        chosen = {n: int(sizes.get(n, DEFAULT_SIZE)) for n in self._size_names(self.needs(kind))}
        with LOCK:
            return self._schedule(kind, chosen, self._optimize, self._optimize)

    def trace(self, /, *args: Any, optimized: bool = False, **kwargs: Any) -> Trace:
        """Every value and gradient of one run. It changes nothing, and a NaN does not raise."""
        kind = self.main_kind if optimized else "trace"
        with LOCK:
            arrays, sizes, _ = self._convert(kind, args, kwargs)
            schedule = self._schedule(kind, sizes, optimized, optimized)
            return trace_schedule(schedule, arrays, self._optimizer)

    def as_feeds(self, kind: str, /, *args: Any, **kwargs: Any) -> dict[str, Array]:
        """The data that a kind of call needs, checked and converted, as arrays of our own."""
        arrays, _, columns = self._convert(kind, args, kwargs)
        for name, array in arrays.items():
            feeds.refuse_nan(name, array)
        self._columns |= columns
        return {name: array.copy() for name, array in arrays.items()}

    def needs(self, kind: str) -> list[str]:
        """The feeds that a kind of call uses."""
        if kind not in self._needs:
            ends = ends_of(self._graph, kind)
            if kind == "step" and self._optimizer is None:
                raise GraphError("step needs an optimizer: graph.compile(optim.SGD(parameters))")
            if not ends:
                missing = "an output" if kind == "predict" else "a loss"
                raise GraphError(f"{kind} needs {missing}: al.Graph(output, loss=...)")
            leaves = {node.leaf for node in self._graph.tables.leading_to(ends.values())}
            self._needs[kind] = [name for name, leaf in self.placeholders.items() if leaf in leaves]
        return self._needs[kind]

    def _size_names(self, names: Sequence[str]) -> list[str]:
        shapes = [self.placeholders[name].shape for name in names]
        return list(
            dict.fromkeys(str(n) for shape in shapes for n in shape if not isinstance(n, int))
        )

    def _schedule(
        self, kind: str, sizes: Mapping[str, int], fuse: bool, optimize: bool
    ) -> Schedule:
        computation = lower(self._graph, kind, sizes, self._optimizer, fuse, optimize)
        return Schedule(computation, kind, sizes, optimize, self._graph)

    def _convert(
        self, kind: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[dict[str, Array], dict[str, int], dict[str, list[Any]]]:
        arrays, columns = {}, {}
        sizes: dict[str, tuple[int, str]] = {}
        for name, data in feeds.by_name(self.feeds, self.needs(kind), args, kwargs).items():
            if (order := feeds.column_order(data)) and len(order) > 1:
                feeds.check_column_order(name, order, self._columns.get(name, order))
                columns[name] = order
            arrays[name] = feeds.convert(name, self.placeholders[name], data, sizes)
        return arrays, {name: size for name, (size, _) in sizes.items()}, columns

    def _call(
        self, kind: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Runner, Any]:
        # Arrays that are shaped and typed like some that passed every check need no checks again.
        signature: list[Any] = [kind, *kwargs]
        given = (*args, *kwargs.values()) if kwargs else args
        for data in given:
            signature += (data.shape, data.dtype) if type(data) is np.ndarray else (None,)
        runner, positions = self._shortcuts.get(tuple(signature), (None, None))
        columns = None
        if runner is None or (runner.bound_at != changes.latest and not self._still_fits()):
            named, sizes, columns = self._convert(kind, args, kwargs)
            runner = self._runner(kind, sizes)
            arrays: Sequence[Array] = [named[name] for name in runner.feed_names]
            self._remember(tuple(signature), runner, given, named)
        else:
            arrays = given if positions is None else [given[i] for i in positions]
        if runner.bound_at != changes.latest:
            runner.bind()

        if kind != "step":  # there, a NaN shows in the loss, and is looked for only then
            for name, array in zip(runner.feed_names, arrays):
                feeds.refuse_nan(name, array)
        random_state = generator.bit_generator.state if runner.is_random else None
        try:
            results = runner.run(arrays)
            if (kind != "step" or math.isfinite(results[0].item())) and runner.commit():
                if columns:
                    self._columns |= columns
                return runner, results
        except BaseException:
            _rewind(random_state)
            raise
        _rewind(random_state)
        raise self._diagnosis(kind, args, kwargs)

    def _remember(
        self, signature: Any, runner: Runner, given: Sequence[Any], named: dict[str, Array]
    ) -> None:
        where = {id(data): i for i, data in enumerate(given) if type(data) is np.ndarray}
        if len(where) == len(given) and all(id(array) in where for array in named.values()):
            positions = [where[id(named[name])] for name in runner.feed_names]
            if len(self._shortcuts) >= 4 * MAX_RUNNERS:
                self._shortcuts.clear()
            self._shortcuts[signature] = (
                runner,
                None if positions == [*range(len(given))] else positions,
            )

    def _still_fits(self) -> bool:
        """Whether the schedules still suit the variables and the optimizer. If not, drop them."""
        now: list[Any] = [(leaf.requires_grad, leaf.dtype) for leaf in self._variables]
        if optimizer := self._optimizer:
            now += [setting for name, setting in optimizer.settings.items() if name != "lr"]
            now += optimizer.cohorts()
        if now == self._built_for:
            return True
        self._built_for = now
        self._runners, self._shortcuts, self._stores = {}, {}, {}
        return False

    def _runner(self, kind: str, sizes: dict[str, int]) -> Runner:
        key = (kind, *sizes.values())
        runner = self._runners.get(key)
        if runner is not None and (runner.bound_at == changes.latest or self._still_fits()):
            return runner
        self._still_fits()
        schedule = self._schedule(kind, sizes, self._optimize, self._optimize)
        variables = [v for target in schedule.computation.updates for v in target.variables]
        store = self._stores.get(kind)
        if store is None or list(map(id, store.variables)) != list(map(id, variables)):
            store = self._stores[kind] = Store(variables, schedule.computation.counters)
        self._runners[key] = runner = Runner(schedule, store, self._optimizer)
        while len(self._runners) > 2 and (
            len(self._runners) > MAX_RUNNERS
            or sum(kept.schedule.peak_bytes for kept in self._runners.values()) > MAX_KEPT_BYTES
        ):
            del self._runners[next(iter(self._runners))]
            self._shortcuts.clear()
        return runner

    def _diagnosis(
        self, kind: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> NumericalError:
        arrays, sizes, _ = self._convert(kind, args, kwargs)
        for name, array in arrays.items():
            feeds.refuse_nan(name, array)
        # The textbook steps explain best. The fusion stays, since it changes what is finite.
        schedule = self._schedule(kind, sizes, fuse=self._optimize, optimize=False)
        finding = trace_schedule(schedule, arrays, self._optimizer).first_nonfinite()
        cause = finding or "A number overflowed. Lower the learning rate, or scale the inputs."
        return NumericalError(f"the {kind} is not finite, so nothing was changed. {cause}", finding)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self._graph, self._optimizer, self._optimize)

    def __repr__(self) -> str:
        style = "optimized" if self._optimize else "plain"
        optimizer = "" if self._optimizer is None else f", {self._optimizer!r}"
        return f"Program(feeds={self.feeds}, {style}{optimizer})"


def _rewind(state: Any) -> None:
    if state is not None:
        generator.bit_generator.state = state
