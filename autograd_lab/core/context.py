"""What surrounds an op when it is applied. Each thread has its own surroundings."""

from __future__ import annotations

import contextvars
import functools
import linecache
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import ContextDecorator
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autograd_lab.errors import GraphError

if TYPE_CHECKING:
    from autograd_lab.core.dims import Example
    from autograd_lab.core.tensor import Tensor
    from autograd_lab.tracing.tracer import Tracer

LIBRARIES = tuple(
    os.path.dirname(file) + os.sep for file in (os.path.dirname(__file__), np.__file__)
)

# Kernels run in a copy of this, with NumPy's warnings off: a NaN is a value like any other, and a
# trace says where it arose. It costs a tenth of `with np.errstate(...)`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")


class Line(NamedTuple):
    """A line of the user's code."""

    file: str
    number: int
    text: str

    @classmethod
    def at(cls, file: str, number: int) -> Line:
        return cls(file, number, linecache.getline(file, number).strip())


def quote(line: Line | None) -> str:
    """The end of an error message, which shows the line at fault."""
    return "" if line is None else f"\nYour line {line.number}: {line.text}"


class Site(NamedTuple):
    """Where a tensor was made, and on whose behalf."""

    code: CodeType | None = None
    offset: int = 0  # into the bytecode: cheap to note, and turned into a line only on demand
    modules: tuple[Any, ...] = ()  # the modules being called, outermost first
    phase: str = "forward"  # or "backward", or "update"
    origin: Tensor | None = None  # for a backward tensor, the forward tensor it came from
    node: int | None = None  # in a compiled program, the id of the graph's node
    call: Any = None  # the outermost call of a model that made it

    def __reduce__(self) -> tuple[Any, ...]:
        return Site, (None, 0, (), self.phase)  # code objects cannot be pickled

    def differentiating(self, origin: Tensor) -> Site:
        """The site of the backward steps of a tensor that was made here."""
        code, offset, modules, _, _, node, call = self
        return tuple.__new__(Site, (code, offset, modules, "backward", origin, node, call))

    @property
    def line(self) -> Line | None:
        if self.code is None:
            return None
        file = self.code.co_filename
        number = next(n for _, end, n in self.code.co_lines() if self.offset < end) or 0
        return Line.at(file, number)


class Context(threading.local):
    def __init__(self) -> None:
        self.recording = True  # False inside `no_grad`
        self.tracking = True  # False leaves running statistics where they are
        self.lazy = False  # True while compiling: ops infer shapes and compute nothing
        self.training: bool | None = None  # the mode of the call being compiled
        self.overrides_eval = False  # True if that call trains even modules that are in eval()
        self.site: Site | None = None  # set while the engine applies ops on the user's behalf
        self.modules: tuple[Any, ...] = ()
        self.owner: Any = None  # the module whose method is running
        self.call: Any = None  # the outermost call of a module's method, or of a traced function
        self.tracer: Tracer | None = None  # set while a model runs on placeholders
        self.traced_from = 0  # the serial number at which it, or a transform, began to trace
        self.effects: list[Tensor] | None = None  # collects the draws and assignments of a trace
        self.branches: tuple[Any, ...] = ()  # the enclosing branches of `cond`, outermost first
        self.in_rule = False  # True in the engine's rules, which run again once sizes are known
        self.example: Example | None = None  # set while a model is lowered for any length
        self.transform: str | None = None  # "scan" or a relative, while it traces its function
        self.checkpointing = True  # False lets a check see every step of a model
        self.transforming = False  # True inside a function given to `grad` and its relatives


context = Context()


class SureExit:
    """An `__exit__` that is carried out even if Ctrl-C strikes just as the block starts or ends.

    A `with` statement fetches `__exit__` first, and holds on to it until the block is over. If it
    lets go without a finished call, a weak reference notices.
    """

    def __get__(self, setting: Setting | None, _: type) -> Callable[..., None]:
        if setting is None:
            return Setting.leave
        leave = functools.partial(Setting.leave, setting)
        setting.reminder = weakref.ref(leave, setting.leave)
        return leave


class Setting(ContextDecorator):
    """Changes some of the context for the length of a `with` block."""

    def __init__(self, **values: object) -> None:
        self.values = values
        self.previous: list[dict[str, object]] = []
        self.reminder: object = None

    def _recreate_cm(self) -> Setting:
        return Setting(**self.values)  # a decorated function may run in two threads at once

    def __enter__(self) -> None:
        self.previous.append({name: getattr(context, name) for name in self.values})
        vars(context).update(self.values)

    def leave(self, *_: object) -> None:
        if self.previous:
            vars(context).update(self.previous[-1])
            del self.previous[-1]
        self.reminder = None

    __exit__ = SureExit()


def no_grad() -> Setting:
    """Inside this block, results are snapshots with no history. It also decorates functions.

    >>> w = al.parameter([1.0, 2.0])
    >>> with al.no_grad():
    ...     w -= 0.5
    >>> w.value
    array([0.5, 1.5])
    """
    return Setting(recording=False)


def user_site(skip: int = 2) -> Site:
    """The innermost line on the call stack that is neither ours nor NumPy's, past `skip` frames."""
    frame: FrameType | None = sys._getframe(skip)
    while frame is not None and frame.f_code.co_filename.startswith(LIBRARIES):
        frame = frame.f_back
    if frame is None:
        return Site(modules=context.modules, call=context.call)
    return tuple.__new__(
        Site, (frame.f_code, frame.f_lasti, context.modules, "forward", None, None, context.call)
    )


def tracing_error(message: str) -> GraphError:
    """An error for what only eager code can do. Tracing fails even if the model catches it."""
    error = GraphError(message + quote(user_site().line))
    if context.tracer:
        context.tracer.error = error
    return error
