"""One run of a function on tensors that have no values. Ops, tensors and modules report to it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from autograd_lab.core.context import Line, Setting, context, quote, user_site
from autograd_lab.core.interrupts import in_full
from autograd_lab.core.leaves import Literal, Variable
from autograd_lab.core.op import Op
from autograd_lab.core.primitives import Identity
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.tensor import Tensor, serials
from autograd_lab.core.trees import leaves, mapped
from autograd_lab.errors import GraphError, ShapeError
from autograd_lab.ops.modes import Flag, ModuleMode
from autograd_lab.ops.shapes import stop_gradient
from autograd_lab.ops.state import Assign
from autograd_lab.tracing.comparison import same
from autograd_lab.tracing.places import Place, attribute, undo
from autograd_lab.tracing.reach import Reach


def no_model() -> None:
    """Takes the model's place in a copy of a graph, which holds no code."""


@dataclass(eq=False)
class Call:
    """A function with its arguments and its surroundings, ready to be run again."""

    function: Callable[..., Any]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    surroundings: Mapping[str, Any] = field(default_factory=dict)  # values for the context

    def __reduce__(self) -> tuple[Any, ...]:
        return Call, (no_model,)

    def roots(self) -> tuple[Any, ...]:
        return self.function, *self.args, *self.kwargs.values()

    def tensors(self) -> set[Tensor]:
        return {x for _, x in leaves([self.args, self.kwargs]) if isinstance(x, Tensor)}


class Write(NamedTuple):
    """The function put tensors in a place."""

    place: Place
    new: Any  # a tree


def is_parameter(thing: Any) -> bool:
    is_leaf = isinstance(thing, Variable) and thing.op is None
    return is_leaf and (thing.role == "parameter" or thing.requires_grad)


class Tracer:
    """`mode` is forced on every module, or is None for their own modes.

    With `by_hand`, the result becomes part of a graph that has to serve both modes.
    """

    def __init__(
        self,
        call: Call,
        mode: bool | None,
        by_hand: bool,
        modes: Mapping[Flag, bool] | None = None,
        owner: object = None,
    ) -> None:
        self.call, self.mode, self.by_hand, self.owner = call, mode, by_hand, owner
        self.modes = dict(modes or {})  # the value that each module's mode had
        self.start, self.arguments = next(serials), call.tensors()
        self.outer_start = (context.transform and context.traced_from) or self.start
        self.result: Any = None
        self.effects: list[Tensor] = []  # draws and assignments, which run even if unused
        self.writes: list[Write] = []
        self.python_changes: list[tuple[Place, Any]] = []  # each with its new value
        self.draws: list[Place] = []  # outside streams that moved
        self.values_read: dict[Variable, Line | None] = {}
        self.variables: set[Tensor] = set()  # that ops were given
        self.arrays: list[Any] = []
        self.opened: Collection[type] = getattr(owner, "opened", ())
        self.modes_read: list[ModuleMode] = []
        self.strays: list[tuple[Tensor, Line | None]] = []  # fixed, yet with a gradient
        self.modules: dict[int, Any] = {}
        self.error: Exception | None = None
        self.fixed: dict[Tensor, Tensor] = {}  # a literal for each tensor that was computed before

    def run(self) -> Tracer:
        """Run the function. Tensors that it stored are noted in `writes`, and taken out again."""
        call = self.call
        self.reach = Reach(*call.roots())
        if any([module._settle() for module in self.reach.modules]):  # noqa: C419 - each must run
            self.reach = Reach(*call.roots())
        for name in self.reach.iterators if "next" in self.reach.lines else ():
            raise python_state_error(name, self.reach)
        self._flags = [attribute(module._flag, "training", "") for module in self.reach.modules]
        self._streams = self.reach.streams()
        tracing = {"lazy": True, "tracer": self, "call": self.owner, "site": None, "owner": None}
        tracing |= {"effects": self.effects, "in_rule": False, "traced_from": self.start}
        try:
            with Setting(**{**call.surroundings, **tracing, "training": None}):
                self.result = mapped(self._own, call.function(*call.args, **call.kwargs))
            if self.error:  # the model has caught it, and gone a way that eager code would not
                raise self.error
            self._note_changes()
        except BaseException:
            self.undo()
            raise
        return self

    def _note_changes(self) -> None:
        self.draws = [place for place in self._streams if not same(place.read(), place.value)]
        for place in self.reach.watch().changes():
            new = place.read()
            if any(self._is_written(leaf, place) for _, leaf in leaves(new)):
                self.writes.append(Write(place, new))
            else:
                self.python_changes.append((place, new))
        undo(write.place for write in self.writes)

    def undo(self) -> None:
        """Put Python back as it was before this run, whatever has happened since."""
        in_full(lambda: undo([*self.reach.watch().changes(), *self._streams, *self._flags]))

    def _is_written(self, leaf: Any, place: Place) -> bool:
        """Whether this is a computed tensor, and not a weight that a layer makes on first use."""
        if not isinstance(leaf, Tensor) or is_parameter(leaf):
            return False
        is_fresh_leaf = leaf.op is None and leaf.serial > self.start
        return not is_fresh_leaf and all(leaf is not old for _, old in leaves(place.value))

    def _own(self, thing: Any) -> Any:
        """A variable that is returned as it is must not show what is assigned to it afterwards."""
        is_stored = isinstance(thing, Tensor) and thing.array is not None
        return Identity()(thing) if is_stored and thing not in self.arguments else thing

    # What ops, tensors and modules report.

    def admit(self, op: Op, operands: Sequence[Any]) -> list[Any]:
        return [x if x is None or x.serial > self.start else self._older(x) for x in operands]

    def _older(self, tensor: Tensor) -> Tensor:
        is_cached = tensor.site.call is self.owner  # by an earlier run of the same recording
        if tensor in self.arguments or isinstance(tensor, Literal) or (is_cached and tensor.op):
            return tensor
        if tensor.op is None or tensor.array is None:
            self.variables.add(tensor)
            return tensor
        # It was computed before the function ran, and eager code would not compute it again.
        if tensor.requires_grad:
            self.strays.append((tensor, user_site().line))
        return self.fixed.setdefault(tensor, Literal(tensor.array))

    def note_array(self, array: Any) -> None:
        """An array is being copied into the graph."""
        self.arrays.append(array)

    def note_read(self, tensor: Tensor) -> None:
        """Python is about to use a tensor's numbers."""
        if isinstance(tensor, Variable) and tensor.serial < self.start:
            if is_parameter(tensor):
                self.error = value_error(tensor, user_site().line)
                raise self.error
            self.values_read.setdefault(tensor, user_site().line)

    def set_value(self, variable: Variable, data: Any) -> None:
        new = as_tensor(data)
        variable.check_shape(new.shape)
        if variable.requires_grad:
            raise GraphError(
                f"the model changes {variable.describe()}, which is the optimizer's to change. Do "
                f"that between two steps, or in the optimizer's update.{quote(user_site().line)}"
            )
        if new.dtype.kind == "f" != variable.dtype.kind:
            raise ShapeError(f"{variable.describe()} holds {variable.dtype}, and not floats")
        with Setting(recording=True):
            Assign()(stop_gradient(new), variable)

    def meet(self, module: Any) -> None:
        """A module is called. It may be one that no name led to."""
        if not self.reach.has(module) and (module._flag.module or 0) < self.start:
            self.modules[id(module)] = module
            self.reach.add(module)

    def mode_of(self, flag: Flag) -> Any:
        """What `module.training` gives."""
        if flag.is_set_since(self.outer_start):
            return flag.training
        value = self.modes.setdefault(flag, flag.training if self.mode is None else self.mode)
        if not self.by_hand:
            return value
        self.modes_read.append(ModuleMode(flag, value))
        return self.modes_read[-1]

    def flag_to_follow(self, flag: Flag) -> Flag:
        is_pinned = flag.is_set_since(self.outer_start)
        return flag if self.by_hand and not is_pinned else Flag(self.mode_of(flag), is_pinned)


def python_state_error(name: str, reach: Reach) -> GraphError:
    return GraphError(
        f"the model changes {name} as it runs, but a program runs its Python only once. Keep a "
        "count or an average in an al.tensor on the module, and assign to that. To collect values, "
        f"return them, and read them from step_with_outputs.{quote(reach.line_of(name))}"
    )


def value_error(variable: Tensor, line: Line | None) -> GraphError:
    return GraphError(
        f"Python uses the numbers in {variable.describe()}, but a program runs the model's Python "
        "only once, and they change from step to step. Compute with the tensor itself, and "
        f"branch with al.cond or al.where.{quote(line)}"
    )


def present_surroundings() -> dict[str, Any]:
    return {key: getattr(context, key) for key in ("recording", "branches", "modules")}
