"""The tensors that no op made: literals, variables and placeholders."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np

from autograd_lab.core.arrays import (
    Array,
    DType,
    as_array,
    as_dtype,
    cast_exactly,
    keep_freed_memory,
)
from autograd_lab.core.context import context, tracing_error
from autograd_lab.core.dims import Shape, as_shape, same_shape
from autograd_lab.core.hints import with_hints
from autograd_lab.core.interrupts import in_full
from autograd_lab.core.registry import FUNCTIONS, registered
from autograd_lab.core.tensor import Tensor, serials
from autograd_lab.errors import GraphError, ShapeError


class Changes:
    """`latest` moves whenever any variable changes, so a program can tell at once that none has."""

    latest = 0
    of_settings = 0  # moves far less often: with a module's attributes, a dtype or a freezing

    def note(self) -> None:
        self.latest = next(serials)

    def note_setting(self) -> None:
        self.of_settings = next(serials)


changes = Changes()


class Literal(Tensor):
    """A number or an array that was passed straight to an op. It can never change."""

    role = "constant"

    def __init__(self, array: Array) -> None:
        self.shape, self.dtype, self.array = array.shape, array.dtype, array
        self.serial = next(serials)


class Placeholder(Tensor):
    """Stands for data that is fed to a program later."""

    def __init__(self, name: str | None, shape: Shape, dtype: DType, role: str) -> None:
        super().__init__(shape, dtype)
        self.name, self.role = name, role


class Keeper(Protocol):
    """A place that holds a variable's numbers while a program trains it."""

    def read(self, variable: Variable) -> Array: ...
    def release(self, variable: Variable, array: Array) -> None: ...


def _in_place(op: str) -> Callable[[Variable, Any], Tensor]:
    def update(self: Variable, other: Any) -> Tensor:
        trainable = self.requires_grad or self.role == "parameter"
        if trainable and context.recording:
            raise GraphError(
                f"changing {self.describe()} in place cannot be differentiated. To update it, "
                "work inside `with al.no_grad():`. For a new tensor, write `h = w + ...`."
            )
        result: Tensor = FUNCTIONS[op](self, other)
        fits = result.shape == self.shape and result.dtype.kind == self.dtype.kind
        if not trainable and (context.recording or not fits):
            return result
        self.value = result
        return self

    return update


class Variable(Tensor):
    """A stored leaf whose array can be replaced: a parameter, a running statistic, some data."""

    role = "constant"
    keeper: Keeper | None = None

    def __init__(self, shape: Shape, dtype: DType, array: Array | None) -> None:
        self.shape, self.dtype, self._array, self.serial = shape, dtype, array, next(serials)

    @property
    def array(self) -> Array | None:  # type: ignore[override]
        return self._array if self.keeper is None else self.keeper.read(self)

    def replace(self, array: Array) -> None:
        """Adopt an array that nobody will write to."""
        if (keeper := self.keeper) is not None:
            keeper.release(self, array)
        if self.op is not None:  # a module's state, which carried the history of its last value
            self.op, self.inputs, self.seen, self._requires_grad = None, (), (), False
        self._array = array
        if array.dtype != self.dtype:
            changes.note_setting()
            self.dtype = array.dtype
        changes.note()

    def checked(self, data: Any) -> Array:
        """A private copy of `data` in this variable's shape and dtype."""
        array = data.value if isinstance(data, Tensor) else as_array(data)
        self.check_shape(array.shape)
        return cast_exactly(array, self.dtype, self.describe()).copy()

    def check_shape(self, shape: Shape) -> None:
        if not same_shape(shape, self.shape):
            raise ShapeError(f"cannot set {self.describe()} to an array of shape {shape}")

    @property
    def value(self) -> Array:
        return super().value

    @value.setter
    def value(self, data: Any) -> None:
        if context.tracer and self.serial < context.tracer.start:
            context.tracer.set_value(self, data)
        elif context.transform and self.serial < context.traced_from:
            raise tracing_error(
                f"the function changes {self.describe()}, but {context.transform} runs its Python "
                "only to record the ops. Return the new value, and assign it afterwards."
            )
        else:
            self.replace(self.checked(data))

    @property
    def requires_grad(self) -> bool:
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted and self.dtype.kind != "f":
            raise GraphError(f"{self.describe()} holds {self.dtype}: only floats have gradients")
        self._requires_grad = bool(wanted)
        self.is_state |= self._requires_grad
        changes.note_setting()
        changes.note()

    __iadd__, __isub__ = _in_place("add"), _in_place("subtract")
    __imul__, __itruediv__ = _in_place("multiply"), _in_place("divide")
    __ipow__ = _in_place("power")


@registered
def snapshot(x: Tensor) -> Variable:
    return Variable(x.shape, x.dtype, x.array)


def replace_all(pairs: Iterable[tuple[Variable, Array]]) -> None:
    """Give each variable its array. An interrupt cannot leave only some of them changed."""
    ready = list(pairs)

    def replace_each() -> None:
        for variable, array in ready:
            variable.replace(array)

    in_full(replace_each)


@with_hints
def tensor(
    data: Any, dtype: Any = None, requires_grad: bool = False, name: str | None = None
) -> Variable:
    """Copy a number, a nested list, an array or a pandas object into a leaf.

    >>> al.tensor([1, 2], requires_grad=True, name="x")
    tensor([1., 2.], name='x')
    """
    keep_freed_memory()
    source = as_array(data)
    if dtype is None:
        dtype = np.float64 if requires_grad and source.dtype.kind != "f" else source.dtype
    array = source.astype(as_dtype(dtype), order="C")
    result = Variable(array.shape, array.dtype, array)
    result.is_state = True
    if requires_grad:
        result.requires_grad = True
    return result if name is None else result.named(name)


def parameter(data: Any, name: str | None = None) -> Variable:
    """A trainable leaf.

    >>> al.parameter([0.5, -1.0], name="w")
    tensor([ 0.5, -1. ], name='w', role=parameter)
    """
    result = tensor(data, requires_grad=True, name=name)
    result.role = "parameter"
    return result


def input(name: str, shape: Any, dtype: Any = np.float32) -> Placeholder:
    """A placeholder for the data. A size may be a name, and None means "batch".

    >>> al.input("x", (None, 64))
    tensor(shape=(batch, 64), dtype=float32, name='x', role=input)
    """
    return _placeholder(name, shape, dtype, "input")


def target(name: str, shape: Any, dtype: Any = np.float32) -> Placeholder:
    """A placeholder for the right answers. Class labels take `dtype=int`.

    >>> al.target("y", (None,), dtype=int)
    tensor(shape=(batch,), dtype=int64, name='y', role=target)
    """
    return _placeholder(name, shape, dtype, "target")


def _placeholder(name: str, shape: Any, dtype: Any, role: str) -> Placeholder:
    if not isinstance(name, str) or not name:
        raise GraphError(f'a placeholder starts with its name, as in al.{role}("x", (None, 4))')
    sizes = as_shape(shape)
    for size in sizes:
        if isinstance(size, int) and size < 0:
            raise ShapeError(f"{name} cannot have the size {size}: write None for an unknown size")
    return Placeholder(name, sizes, as_dtype(dtype), role)
