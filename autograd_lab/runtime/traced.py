"""`al.compile`: a program that records its own graphs, from a model and the data that it is fed."""

from __future__ import annotations

import copy
import inspect
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from autograd_lab.compiler.lowering import STEPS
from autograd_lab.core.arrays import Array
from autograd_lab.core.dims import Dim, substitute
from autograd_lab.core.leaves import Placeholder
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.trees import leaves
from autograd_lab.errors import GraphError, ShapeError
from autograd_lab.graph.graph import Graph
from autograd_lab.nn.module import Module
from autograd_lab.optim import Optimizer
from autograd_lab.runtime.cache import MAX_RUNNERS, any_key
from autograd_lab.runtime.feeds import BATCH, Fed, FunctionFeeds, with_open_batch
from autograd_lab.runtime.lengths import Shapes
from autograd_lab.runtime.plan import Plan, overrides_eval
from autograd_lab.runtime.program import DEFAULT_SIZE, Output, Program
from autograd_lab.runtime.store import LOCK
from autograd_lab.runtime.versions import Version, graph_of
from autograd_lab.tracing.by_hand import HandRecording
from autograd_lab.tracing.carrying import CarryingRecording
from autograd_lab.tracing.places import Watch
from autograd_lab.tracing.reach import PLAIN, Reach
from autograd_lab.tracing.recording import Recording, flag_places
from autograd_lab.tracing.tracer import Call

Function = Callable[..., Any]
VERSIONS_KEPT = 8  # for one kind of call and one set of shapes
GRAPHS_KEPT = 128  # of those asked for: a test set may have one for each sequence length
SURROUNDINGS = {"recording": True, "branches": (), "modules": (), "transforming": False}


def compile(
    model: Function,
    loss: Function | None = None,
    optimizer: Optimizer | None = None,
    *,
    optimize: bool = True,
    backend: str = "numpy",
) -> Program:
    """A program for a module, or for any function of tensors. It gives what eager code gives.

    The model's required parameters are the inputs. `loss(output, ...)` gets its result, and the
    loss's further required parameters are the targets. With no `loss`, a scalar result is the
    loss, as is the entry "loss" of a dict. Shapes and dtypes come from the data.
    `backend="native"` compiles it to machine code, which takes a moment and then runs faster.

    >>> w = al.parameter(0.0)
    >>> program = al.compile(lambda x: w * x, al.mse_loss, optim.SGD([w], lr=0.5))
    >>> program.feeds, program.step([1.0], [3.0]), program.predict([2.0])
    (['x', 'target'], 9.0, array([6.]))
    """
    return TracedProgram(model, loss, optimizer, optimize, backend)


def _parameters(function: Any) -> list[inspect.Parameter]:
    inner = inspect.unwrap(function)  # as in al.checkpoint(module)
    method = getattr(inner, "forward", inner) if isinstance(inner, Module) else function
    return list(inspect.signature(method).parameters.values())


def _required(function: Any, role: str) -> list[inspect.Parameter]:
    if isinstance(function, type) or not callable(function):
        hint = " The order is al.compile(model, loss, optimizer), and a graph has its own compile."
        hint *= isinstance(function, (Optimizer, Graph))
        what = f"the class {function.__name__}" if isinstance(function, type) else repr(function)
        raise GraphError(f"the {role} is a module or a function of tensors, not {what}.{hint}")
    every = _parameters(function)
    required = [p for p in every if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    if required and required[0].kind is inspect.Parameter.VAR_POSITIONAL:
        raise GraphError(
            f"the {role} takes *{required[0].name}, which does not say what to feed. Wrap it in a "
            "function that names its parameters, as in `lambda x, y: f(x, y)`."
        )
    return [p for p in required if p.kind is not p.VAR_POSITIONAL]


def _apply(function: Function, parameters: Sequence[Any], values: Sequence[Any]) -> Any:
    named = {p.name: x for p, x in zip(parameters, values) if p.kind is p.KEYWORD_ONLY}
    return function(*values[: len(values) - len(named)], **named)


def _forward(
    model: Function, loss: Function | None, inputs: list[Any], targets: list[Any] | None
) -> dict[str, Any]:
    """All that a program computes. `targets` is None if it needs no loss."""
    output = _apply(model, _required(model, "model"), inputs)
    if targets is None:
        return {"output": output}
    result = output if loss is None else _apply(loss, _required(loss, "loss"), [output, *targets])
    result = result.get("loss") if isinstance(result, dict) else result
    if loss is not None and not isinstance(result, Tensor):
        raise GraphError(f"the loss must return a tensor, not {type(result).__name__}")
    is_loss = isinstance(result, Tensor) and (loss is not None or not result.shape)
    return {"output": output, "loss": result if is_loss else None}


class TracedProgram(Program):
    _feeds: FunctionFeeds

    def __init__(
        self,
        model: Function,
        loss: Function | None,
        optimizer: Optimizer | None,
        optimize: bool,
        backend: str,
    ) -> None:
        inputs = [p.name for p in _required(model, "model")]
        targets = [] if loss is None else [p.name for p in _required(loss, "loss")[1:]]
        optional = [p.name for p in _parameters(model) if p.default is not p.empty]
        self._model, self._loss = model, loss
        self._start(FunctionFeeds(inputs, targets, optional), optimizer, optimize, backend)
        self._restless: Counter[type] = Counter()  # how often each kind of op's settings changed
        self._versions: dict[Any, list[Version]] = {}
        self._graphs: dict[Any, tuple[Watch, Graph]] = {}  # those that were asked for

    @property
    def model(self) -> Function:
        return self._model

    def _like_this(self, optimizer: Optimizer | None) -> Program:
        return TracedProgram(self._model, self._loss, optimizer, self._optimize, self._backend)

    @property
    def graph(self) -> Graph:
        """The model and the loss as a graph, for data like that which was fed last."""
        kind = "trace" if self._feeds.knows("trace") else "predict"
        return self.graph_for(kind, mode=None).copy()

    def graph_for(
        self, kind: str, feeds: Mapping[str, Array] | None = None, mode: bool | None = False
    ) -> Graph:
        """Its batch size is left open if the model allows. Otherwise it is that of `feeds`."""
        with LOCK:
            needed, batch = self._feeds.known(kind), self._feeds.batch
            if feeds is not None:
                needed, batch = self._feeds.placeholders_for(feeds), self._feeds.batch_of(feeds)
                needed = {name: with_open_batch(x) for name, x in needed.items()}
            fixed = {n: _resized(x, batch) for n, x in needed.items()}
            for placeholders in (needed, fixed):
                key = (kind, mode, *((x.shape, x.dtype) for x in placeholders.values()))
                if key in self._graphs and self._graphs[key][0].holds():
                    return self._graphs[key][1]
            for placeholders in (needed, fixed):
                # Python may need the batch size as a number, and fail in any way without it.
                with suppress(Exception):
                    recording = HandRecording(self._as_call(kind, placeholders), mode, True)
                    graph = graph_of(recording.first.result)
                    key = (kind, mode, *((x.shape, x.dtype) for x in placeholders.values()))
                    self._graphs = dict(list(self._graphs.items())[-GRAPHS_KEPT:])
                    modes = Watch(flag_places(recording.flags) if mode is None else ())
                    self._graphs[key] = Watch.joined([recording.watch, modes]), graph
                    return graph
            return self._version(kind, fixed).graph

    def as_feeds(self, kind: str, /, *args: Any, **kwargs: Any) -> dict[str, Array]:
        arrays = self._feeds.convert(kind, args, kwargs).arrays
        if len(set((rows := {n: len(x) for n, x in arrays.items() if x.ndim}).values())) > 1:
            raise ShapeError(f"each feed needs a row for every sample, but their rows are {rows}")
        return super().as_feeds(kind, *args, **kwargs)

    def _as_call(self, kind: str, placeholders: Mapping[str, Tensor]) -> Call:
        fresh = [Placeholder(x.name, x.shape, x.dtype, str(x.role)) for x in placeholders.values()]
        count = len(self._feeds.needs("predict"))
        targets = None if kind == "predict" else fresh[count:]
        return Call(_forward, (self._model, self._loss, fresh[:count], targets), {}, SURROUNDINGS)

    def _plan(self, kind: str, fed: Fed) -> Plan:
        return self._plan_for(kind, self._feeds.placeholders_for(fed.arrays), fed.sizes)

    def _plan_for(self, kind: str, placeholders: Mapping[str, Tensor], sizes: Any) -> Plan:
        return self._checked_plan(kind, self._version(kind, placeholders), sizes)

    def _checked_plan(self, kind: str, version: Version, sizes: Any) -> Plan:
        recording = version.latest
        if version.graph.loss is None and kind not in ("predict", "trace"):
            raise GraphError(
                f"{kind} needs a loss. Pass one to al.compile, or let the model return a scalar, "
                'or a dict with a scalar under "loss".'
            )
        for _, part in leaves(version.outputs) if kind in ("predict", "step_with_outputs") else ():
            if not isinstance(part, (Output, np.ndarray, *PLAIN)):
                raise GraphError(
                    f"the model returns a {type(part).__name__}, which a program cannot fill. "
                    "Return tensors, in tuples, named tuples, lists or dicts."
                )
        if kind == "predict" and not version.graph.outputs:
            raise GraphError("the model returns no tensor. Is a `return` missing?")
        carrying = recording if recording.first.writes else None
        return Plan(version.graph, sizes, recording.watch, version.outputs, carrying=carrying)

    def _open_plan(self, kind: str, shapes: Shapes, fed: Fed) -> Plan:
        real = self._feeds.placeholders_for(fed.arrays)
        unknown = {k: Placeholder(k, shapes[k], x.dtype, str(x.role)) for k, x in real.items()}
        (twin := Recording(self._as_call(kind, real), False).run()).undo()
        if twin.writes or twin.python_changes or _may_test_for_a_number(twin.reach.lines):
            raise NotImplementedError
        recording = CarryingRecording(self._as_call(kind, unknown), False, lambda _: False, ())
        # Python can tell an unknown size from a number, in a library too, and go another way.
        if _ops_behind(recording.first.result) != _ops_behind(twin.result):
            raise NotImplementedError
        version = Version(recording)
        sizes = {str(n): n for shape in shapes.values() for n in shape if isinstance(n, Dim)}
        return self._checked_plan(kind, version, sizes)

    def _plan_for_sizes(self, kind: str, sizes: Mapping[str, int]) -> Plan:
        def plan(batch: int) -> Plan:
            fixed = {name: _resized(x, batch) for name, x in self._feeds.known(kind).items()}
            has_batch = any(x.shape for x in fixed.values())
            return self._plan_for(kind, fixed, {BATCH: batch} if has_batch else {})

        self.needs(kind)
        if not sizes:
            with suppress(ShapeError):  # such as a carried state with a batch size of its own
                return plan(DEFAULT_SIZE)
        return plan(int(sizes.get(BATCH, self._feeds.batch)))

    def _main_kind_for(self, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        self._feeds.accept(self._feeds.convert("trace", args, kwargs))
        return self.main_kind

    def _require_modes(self, kind: str, plan: Plan) -> None:
        """Each mode has a graph of its own."""

    def _version(self, kind: str, placeholders: Mapping[str, Tensor]) -> Version:
        evaluates = kind in ("predict", "loss")
        key = (kind if evaluates else "train", *((x.shape, x.dtype) for x in placeholders.values()))
        versions = self._versions.get(key, [])
        for version in versions:
            if version.latest.holds():
                return version

        def is_familiar(recording: Recording) -> bool:
            return any(version.is_like(recording) for version in versions)

        def record(mode: bool | None) -> CarryingRecording:
            call = self._as_call(kind, placeholders)
            opened = frozenset(kind for kind, times in self._restless.items() if times > 1)
            return CarryingRecording(call, mode, is_familiar, opened)

        recording = record(False if evaluates else None)
        if not evaluates and not any(flag.training for flag in recording.flags):
            if overrides_eval(recording.flags, graph_of(recording.first.result), self._optimizer):
                recording = record(True)
        for version in versions:
            graph = version.graph
            if version.take_over(recording):
                if version.graph is not graph:
                    self._cache.forget(graph)
                return version

        # As its parts, such an op has constants in place of settings, and those can vary freely.
        self._restless.update(filter(None, [each.restless_op(recording) for each in versions[:1]]))
        version = Version(recording)
        if kind in STEPS and version.graph.loss is not None:
            self._check_optimizer(version.graph)
        versions = [version, *versions]
        self._versions[key], dropped = versions[:VERSIONS_KEPT], versions[VERSIONS_KEPT:]
        if len(self._versions) > MAX_RUNNERS:
            dropped += self._versions.pop(any_key(self._versions))
        for old in dropped:
            self._cache.forget(old.graph)
        return version

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self._optimizer, self._optimize, self._backend
        return TracedProgram, (self._model, self._loss, *settings), self._feeds

    def __deepcopy__(self, memo: dict[int, Any]) -> TracedProgram:
        _, arguments, feeds = copy.deepcopy(self.__reduce__(), memo)
        twin = TracedProgram(*arguments)
        twin.__setstate__(feeds)
        ours = Reach(self._model, self._loss).variables
        for weight, name in Reach(twin._model, twin._loss).variables.items():
            if weight.requires_grad and weight in ours:
                raise GraphError(
                    f"Python does not copy functions, so the copy would still use this program's "
                    f"{name}. Copy the model, and call al.compile again for the copy."
                )
        return twin

    def __setstate__(self, feeds: Any) -> None:
        self._feeds = feeds


def _may_test_for_a_number(names: Collection[str]) -> bool:
    """Whether code with these names could tell an unknown size from an int."""
    has_type = any(name in names for name in ("int", "integer", "Integral", "Real", "Number"))
    return "isscalar" in names or (has_type and ("isinstance" in names or "type" in names))


def _ops_behind(result: Any) -> list[Any]:
    order = topological_order(x for _, x in leaves(result) if isinstance(x, Tensor))
    return [(x.op.name, x.dtype) for x in order if x.op is not None and x.inputs]


def _resized(placeholder: Tensor, batch: int) -> Tensor:
    shape = substitute(placeholder.shape, {BATCH: batch})
    return Placeholder(placeholder.name, shape, placeholder.dtype, str(placeholder.role))
