"""A compiled graph. It builds a schedule for each kind of call and set of sizes, on first use."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_lab.compiler.cache import Cache
from autograd_lab.compiler.diagnosis import OVERFLOW
from autograd_lab.compiler.feeds import Feeds, refuse_nan
from autograd_lab.compiler.lowering import KINDS, lower
from autograd_lab.compiler.runner import Runner
from autograd_lab.compiler.schedule import Schedule
from autograd_lab.compiler.store import LOCK
from autograd_lab.compiler.trace import Trace, trace_schedule
from autograd_lab.core.arrays import Array
from autograd_lab.core.leaves import Variable, changes
from autograd_lab.core.showable import Drawable
from autograd_lab.errors import GraphError, NumericalError, ShapeError
from autograd_lab.graph.replay import require_connected
from autograd_lab.ops.indexing import COMPUTED_MASK, TruePositions
from autograd_lab.ops.losses import TAKE_LOGITS, refuse_probabilities
from autograd_lab.optim import Optimizer

if TYPE_CHECKING:
    from autograd_lab.graph.graph import Graph

DEFAULT_SIZE = 32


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
        for node in nodes:  # an edit may have put a softmax in front of a loss
            if node.op in TAKE_LOGITS and node.inputs[0] is not None:
                refuse_probabilities(graph.nodes[graph.tensors[node.inputs[0]].node].op, node.op)
        self._feeds = Feeds(graph)
        self.placeholders = self._feeds.placeholders
        self._variables = [node.leaf for node in nodes if isinstance(node.leaf, Variable)]
        self._cache = Cache(self._variables, optimizer)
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
            results = self._call("predict", args, kwargs)[1]
            if len(results) == 1 and ("output", None) in self._graph.tables.ends:
                return results[0].copy(order="K")
            return {
                name: array.copy(order="K") for name, array in zip(self._graph.outputs, results)
            }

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
        known = self._feeds.size_names("trace")
        for name, size in sizes.items():
            if name not in known or not isinstance(size, (int, np.integer)) or size < 1:
                raise ShapeError(f"cannot set {name}={size!r}: the sizes are {known}, each above 0")
        chosen = {name: int(sizes.get(name, DEFAULT_SIZE)) for name in self._feeds.size_names(kind)}
        with LOCK:
            return self._schedule(kind, chosen, self._optimize)

    def trace(self, /, *args: Any, optimized: bool = False, **kwargs: Any) -> Trace:
        """Every value and gradient of one run. It changes nothing, and a NaN does not raise."""
        kind = self.main_kind if optimized else "trace"
        with LOCK:
            fed = self._feeds.convert(kind, args, kwargs)
            schedule = self._schedule(kind, fed.sizes, optimized)
            return trace_schedule(schedule, fed.arrays, self._optimizer)

    def as_feeds(self, kind: str, /, *args: Any, **kwargs: Any) -> dict[str, Array]:
        """The data that a kind of call needs, checked and converted, as arrays of our own."""
        self.needs(kind)
        fed = self._feeds.convert(kind, args, kwargs)
        for name, array in fed.arrays.items():
            refuse_nan(name, array)
        self._feeds.columns |= fed.columns
        return {name: array.copy() for name, array in fed.arrays.items()}

    def needs(self, kind: str) -> list[str]:
        """The feeds that a kind of call uses."""
        if kind == "step" and self._optimizer is None:
            raise GraphError("step needs an optimizer: graph.compile(optim.SGD(parameters))")
        return list(self._feeds.needs(kind))

    def _schedule(
        self, kind: str, sizes: Mapping[str, int], optimize: bool, fuse: bool = False
    ) -> Schedule:
        self.needs(kind)
        computation = lower(self._graph, kind, sizes, self._optimizer, fuse or optimize, optimize)
        return Schedule(computation, kind, sizes, optimize, self._graph)

    def _call(self, kind: str, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Runner, Any]:
        given = (*args, *kwargs.values()) if kwargs else args
        signature: tuple[Any, ...] = (kind, *kwargs) if kwargs else (kind,)
        for data in given:
            signature += (data.shape, data.dtype) if type(data) is np.ndarray else (None,)
        runner, picks = self._cache.shortcuts.get(signature, (None, None))
        columns = None
        if runner and (runner.bound_at == changes.latest or self._cache.still_suits()):
            arrays = [given[i].astype(t, copy=False) for i, t in picks] if picks else given
        else:
            runner, arrays, columns = self._prepare(kind, args, kwargs, signature)
        if runner.bound_at != changes.latest:
            runner.bind()

        for name, position in runner.float_feeds:
            refuse_nan(name, arrays[position])
        results = runner.quiet.run(runner.run, arrays)
        if results is None:
            raise self._diagnosis(kind, args, kwargs)
        if columns:
            self._feeds.columns |= columns
        return runner, results

    def _prepare(
        self, kind: str, args: Sequence[Any], kwargs: dict[str, Any], signature: Any
    ) -> tuple[Runner, Sequence[Array], dict[str, list[Any]]]:
        """The long way: check the data, find or build its runner, and note a shortcut."""
        self.needs(kind)
        fed = self._feeds.convert(kind, args, kwargs)
        build = functools.partial(self._schedule, kind, fed.sizes, self._optimize)
        runner = self._cache.runner(kind, fed.sizes, build)
        arrays = [fed.arrays[name] for name in runner.feed_names]
        given = (*args, *kwargs.values())
        if arrays and all(type(data) is np.ndarray for data in given):
            numbered = {name: i for i, name in enumerate(kwargs, len(args))}
            positions = self._feeds.by_name(kind, range(len(args)), numbered)
            picks = [(positions[name], fed.arrays[name].dtype) for name in runner.feed_names]
            if all(_needs_no_check(given[i], array) for (i, _), array in zip(picks, arrays)):
                as_given = picks == [(i, data.dtype) for i, data in enumerate(given)]
                self._cache.remember(signature, (runner, None if as_given else picks))
        return runner, arrays, fed.columns

    def _diagnosis(self, kind: str, args: Sequence[Any], kwargs: dict[str, Any]) -> NumericalError:
        fed = self._feeds.convert(kind, args, kwargs)
        # The textbook steps explain best. The fusion stays, since it changes what is finite.
        schedule = self._schedule(kind, fed.sizes, optimize=False, fuse=self._optimize)
        finding = trace_schedule(schedule, fed.arrays, self._optimizer).first_nonfinite()
        cause = finding or OVERFLOW
        return NumericalError(f"the {kind} is not finite, so nothing was changed. {cause}", finding)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self._graph, self._optimizer, self._optimize), self._feeds.columns

    def __setstate__(self, columns: dict[str, list[Any]]) -> None:
        self._feeds.columns = columns

    def __repr__(self) -> str:
        style = "optimized" if self._optimize else "plain"
        optimizer = "" if self._optimizer is None else f", {self._optimizer!r}"
        return f"Program(feeds={self.feeds}, {style}{optimizer})"


def _needs_no_check(given: Array, fed: Array) -> bool:
    """Whether any array like `given` converts as it did, whatever numbers it holds."""
    is_safe = fed.dtype.char in "fd" or np.can_cast(given.dtype, fed.dtype)
    return given.shape == fed.shape and given.dtype.kind in "biuf" and is_safe
