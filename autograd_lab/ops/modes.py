"""Training against evaluation: who sets the mode, and how an op follows it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from autograd_lab.core.arrays import BOOL, Array, DType
from autograd_lab.core.context import context, user_site
from autograd_lab.core.dims import Shape
from autograd_lab.core.op import Composite, Op
from autograd_lab.core.tensor import Tensor, serials


@dataclass(eq=False)
class Flag:
    """Whether a module trains. Its ops hold on to this, so a graph sees a later `eval()`."""

    training: bool = True
    pinned: bool = False  # then no call of a program changes it
    module: int | None = field(default=None, repr=False)  # tells one module's flag from another's
    edits: int = field(default=0, repr=False)  # of that module's attributes, for a copied graph
    set_at: int = field(default=0, repr=False)  # the serial number when traced code last set it

    def __setstate__(self, state: dict[str, Any]) -> None:
        module = state["module"] and next(serials)  # a copy is a new module
        vars(self).update(state, module=module, set_at=0)

    @classmethod
    def of_new_module(cls) -> Flag:
        return cls(module=next(serials))

    def is_set_since(self, start: int) -> bool:
        """Whether traced code made the module or set its mode. Then no later `eval()` counts."""
        return max(self.module or 0, self.set_at) > start

    def in_effect(self) -> bool:
        """The mode in the call that is being compiled or, with no such call, in eager code."""
        if self.pinned or context.training is None:
            return self.training
        return context.training and (self.training or context.overrides_eval)


class Mode(Op, built_in=True):
    """A hidden input that is true in training. Compiling replaces it by the mode of the call."""

    name, latex, operands = "mode", r"\mathrm{training}", ()

    def __init__(self, flag: Flag) -> None:
        self._flag = flag

    @property
    def training(self) -> bool:
        return self._flag.in_effect()

    @property
    def is_always_off(self) -> bool:
        """Whether it follows no module that could be put back into training."""
        return self._flag.module is None and not self._flag.training

    @property
    def identity(self) -> tuple[Any, ...]:
        """Equal for two modes that always agree."""
        return self._flag.module, self._flag.training, self._flag.pinned

    def infer_shape(self) -> Shape:
        return ()

    def infer_dtype(self) -> DType:
        return BOOL

    def kernel(self, out: Array) -> None:
        out[...] = self.training


class ModuleMode:
    """`self.training` while a graph is built by hand.

    An op that is given it follows the module. Python can only take today's value, and a graph
    then holds for that mode alone.
    """

    def __init__(self, flag: Flag, value: bool) -> None:
        self.flag, self.value, self.site = flag, value, user_site()
        self.is_followed = self.is_decided = False

    def __bool__(self) -> bool:
        self.is_decided = True
        return self.value

    def __index__(self) -> int:
        return int(bool(self))

    def __eq__(self, other: object) -> bool:
        return bool(self) == other

    def __mul__(self, other: Any) -> Any:
        return bool(self) * other

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return repr(bool(self))


class FollowsMode(Composite, built_in=True):
    training: bool | None  # a bool pins the mode. None follows the module, or else the call.

    def __post_init__(self) -> None:
        given: Any = self.training
        if isinstance(given, ModuleMode):
            self._flag, self.training, given.is_followed = given.flag, None, True
        elif given is not None:
            self._flag = Flag(bool(given), pinned=True)
        elif context.owner is None:
            self._flag = Flag()
        elif context.tracer:
            self._flag = context.tracer.flag_to_follow(context.owner._flag)
        elif context.traced_from and context.owner._flag.is_set_since(context.traced_from):
            self._flag = Flag(context.owner._flag.training, pinned=True)
        else:
            self._flag = context.owner._flag

    def mode(self) -> Tensor:
        return Mode(self._flag)()
