"""A recording of one call of a module on placeholders, for a graph that is built by hand.

Such a graph can be edited, so it cannot be recorded again. Where the model no longer agrees with
it, a call of its program raises.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import Any

import numpy as np

from autograd_lab.core.context import Line, Setting, quote
from autograd_lab.core.dims import same_shape
from autograd_lab.core.leaves import Variable, replace_all
from autograd_lab.core.primitives import Identity
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.trees import leaves, mapped
from autograd_lab.errors import GraphError
from autograd_lab.ops.modes import Flag
from autograd_lab.ops.state import Assign
from autograd_lab.tracing.carrying import is_carried
from autograd_lab.tracing.places import Place, Watch, undo
from autograd_lab.tracing.recording import Recording, flag_places
from autograd_lab.tracing.tracer import Call, Tracer, Write, no_model

USE_COMPILE = "Use al.compile(model, loss, optimizer), which traces the model again when it must."


class OwnState(Variable):
    """A module's stored tensor that a program assigns to. No other place holds it."""

    is_state = True


class HandRecording(Recording):
    """With `only_looks`, it leaves no placeholder on the module, and only notes a `refusal`."""

    by_hand = True
    refusal: GraphError | None = None

    def __init__(self, call: Call, mode: bool | None = None, only_looks: bool = False) -> None:
        super().__init__(call, mode)
        self.first = probe = self.run()
        self.state: list[Place] = []
        try:
            self._record(probe, only_looks)
        except BaseException:
            probe.undo()
            raise
        self.effects = [*self.first.effects, *self._assignments()]
        self.decided = {
            m.flag: (m.value, m.site.line) for m in self.first.modes_read if m.is_decided
        }
        self.constants = self.first.variables
        self.start_watching(self.first, set())

    def _record(self, probe: Tracer, only_looks: bool) -> None:
        if state := [write for write in probe.writes if _is_state(write, probe)]:
            probe.undo()
            self.state = [_made_own(write) for write in state]
            self.first = self.run()
        others = [write for write in self.first.writes if not self._is_assigned(write)]
        if only_looks:
            if any(_is_read(w, self.first) or w.place.value is None for w in others):
                self.refusal = _cannot_carry(others[0], self.first)
            others = []
        for write in others:  # such as activations, which the rest of the graph may use
            write.place.write(write.new)
        self.check_second_run(lambda: self._refuse_state(others))
        self._refuse_state([write for write in others if _is_read(write, self.first)])
        self._check_modes()

    def start_watching(self, latest: Tracer, skip: set[Hashable]) -> None:
        super().start_watching(latest, skip)
        # A tensor of the graph that was left on a module stays right, whatever takes its place.
        self.left_behind = [place for place in self.watch.places if _is_symbolic(place.value)]
        others = [place for place in self.watch.places if not _is_symbolic(place.value)]
        self.watch = Watch(others, self.watch.wholes)

    def _is_assigned(self, write: Write) -> bool:
        return any(write.place.key == place.key for place in self.state)

    def _assignments(self) -> list[Tensor]:
        writes = [write for write in self.first.writes if self._is_assigned(write)]
        pairs = [(old, new) for write in writes for old, new in _pairs(write) if old is not new]
        with Setting(**{**self.call.surroundings, "lazy": True, "recording": True, "call": self}):
            # All are read before any is assigned, so that two of them can swap.
            values = [Identity()(new) if new.op is None else new for _, new in pairs]
            return [Assign()(value, old) for (old, _), value in zip(pairs, values)]

    def _refuse_state(self, writes: list[Write]) -> None:
        for write in writes:
            raise _cannot_carry(write, self.first)

    def _check_modes(self) -> None:
        for mode in self.first.modes_read:
            if not mode.is_followed and not mode.is_decided:  # as in `self.training is True`
                raise GraphError(
                    "a graph that is built by hand cannot tell what this use of `training` "
                    f"decides. {USE_COMPILE}{quote(mode.site.line)}"
                )

    def verify(self) -> None:
        """Raise unless the model still computes what was recorded."""
        if self.watch.holds():
            return
        for place in self.state:
            _take_back(place)
        if not (changed := self.watch.changes()):
            return
        line = None
        if self.call.function is not no_model:
            present = [place._replace(value=place.read()) for place in self.left_behind]
            undo(self.left_behind)
            try:
                (again := self.run(self.first.modes)).undo()
                if self.compare(again).are_equal and not again.draws:
                    self.start_watching(again, set())
                    return
            finally:
                undo(present)
            line = again.reach.line_of(changed[0].name)
        raise GraphError(
            f"{changed[0].name} has changed since this graph was built, and the graph cannot "
            f"follow. Build it again, or use al.compile, which does follow.{quote(line)}"
        )

    def require_modes(self) -> None:
        """Raise if Python chose a path by a mode, and the call being compiled has the other."""
        for flag, (value, line) in self.decided.items():
            if flag.in_effect() != value:
                then, now = ("training", "evaluation")[:: 1 if value else -1]
                raise GraphError(
                    f"this graph holds the path that Python took in {then} mode, but this call "
                    f"needs the one for {now}. {USE_COMPILE}{quote(line)}"
                )

    def __copy__(self) -> HandRecording:
        twin = object.__new__(HandRecording)
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return _without_model, (self.flags, self.decided, self.refusal)


def _without_model(
    flags: list[Flag], decided: dict[Flag, tuple[bool, Line | None]], refusal: GraphError | None
) -> HandRecording:
    """What a copy of a graph keeps. It cannot run the model, so any edit of that is refused."""
    recording = object.__new__(HandRecording)
    recording.call, recording.state, recording.effects = Call(no_model), [], []
    recording.flags, recording.decided, recording.refusal = flags, decided, refusal
    recording.constants, recording.watch = set(), Watch(flag_places(flags, "edits"))
    return recording


def of_eager_call(call: Call) -> HandRecording:
    """The checks for a call on tensors with values, whose results a graph has captured."""
    call = dataclasses.replace(call, surroundings={"recording": True, "branches": ()})
    recording = HandRecording(call, only_looks=True)
    first = recording.first
    if recording.state or any(isinstance(node.op, Assign) for node in first.effects):
        recording.refusal = GraphError(
            "this model assigns to its stored tensors. Call it on a placeholder, or use al.compile."
        )
    # Eagerly `training` was a plain bool, which pinned the ops that it was passed to.
    recording.decided = {m.flag: (m.value, m.site.line) for m in first.modes_read}
    return recording


def _pairs(write: Write) -> list[tuple[Any, Any]]:
    """Each old leaf of a place with its new one, or nothing if they cannot be paired up."""
    old, new = dict(leaves(write.place.value)), dict(leaves(write.new))
    return [(old[path], new[path]) for path in old] if old.keys() == new.keys() else []


def _fits(old: Any, new: Any) -> bool:
    return old is new or (
        is_carried(old) and isinstance(new, Tensor) and same_shape(old.shape, new.shape)
    )


def _is_read(write: Write, tracer: Tracer) -> bool:
    olds = (old for _, old in leaves(write.place.value) if is_carried(old))
    return any(old.is_state or old in tracer.variables or old in tracer.fixed for old in olds)


def _is_symbolic(value: Any) -> bool:
    return isinstance(value, Tensor) and value.array is None


def _is_state(write: Write, tracer: Tracer) -> bool:
    pairs = _pairs(write)
    return bool(pairs) and all(_fits(*pair) for pair in pairs) and _is_read(write, tracer)


def _made_own(write: Write) -> Place:
    """Give a place variables of its own, since a program will change them where they are."""
    pairs = iter(_pairs(write))

    def own(_: Any) -> Any:
        old, new = next(pairs)
        if old is new or (isinstance(old, OwnState) and old.dtype == new.dtype):
            return old
        array = old.value.astype(np.result_type(old.dtype, new.dtype))
        variable = OwnState(array.shape, array.dtype, array)
        variable.name, variable.is_state = old.name, old.is_state
        return variable

    write.place.write(tree := mapped(own, write.place.value))
    return write.place._replace(value=tree)


def _take_back(place: Place) -> None:
    """Eager code has put other tensors in a place. Move their numbers into its own variables."""
    pairs = _pairs(Write(place, place.read()))
    if pairs and all(_fits(own, now) and (own is now or is_carried(now)) for own, now in pairs):
        replace_all((own, own.checked(now)) for own, now in pairs if own is not now)
        place.write(place.value)


def _cannot_carry(write: Write, tracer: Tracer) -> GraphError:
    return GraphError(
        f"a graph that is built by hand can carry {write.place.name} from call to call only if it "
        f"starts as an al.tensor, and keeps one shape that is known. {USE_COMPILE}"
        f"{quote(tracer.reach.line_of(write.place.name))}"
    )
