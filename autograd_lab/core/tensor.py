"""A tensor is a node of the graph: it points to the op and the tensors that made it."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from autograd_lab.core.arrays import Array, DType, as_array, read_only
from autograd_lab.core.context import Site, context, tracing_error
from autograd_lab.core.dims import Count, Shape
from autograd_lab.core.hints import OURS, Refused, add_hints, with_hints, wrong_call
from autograd_lab.core.notation import Notation
from autograd_lab.core.registry import FUNCTIONS
from autograd_lab.core.showable import Showable
from autograd_lab.errors import GraphError, ShapeError

if TYPE_CHECKING:
    from autograd_lab.core.op import Op

# The (predicate, side) pairs under which a tensor is computed. Empty outside every branch.
Guard = frozenset[tuple["Tensor", bool]]

serials = itertools.count()


class Tensor(Notation, Showable):
    """An array that remembers how it was computed. Ops make them; see also `al.tensor`.

    >>> x = al.tensor(3.0, requires_grad=True)
    >>> y = x * x
    >>> y.backward()
    >>> float(y), float(x.grad)
    (9.0, 6.0)
    """

    op: Op | None = None  # None for a leaf
    inputs: tuple[Tensor, ...] = ()
    seen: Sequence[Array | None] = ()  # the inputs' arrays as they were when the op ran
    call: tuple[Op, tuple[Tensor | None, ...]] | None = None  # the user's call, if it expanded
    picked: tuple[Tensor, ...] = ()  # a bundle's outputs, if they must stay the same objects
    name: str | None = None
    role: str | None = None  # of a leaf: "input", "target", "parameter" or "constant"
    site = Site()
    guard: Guard = frozenset()
    is_state = False  # made by al.tensor, where a snapshot is only a result that lost its history
    dead = False  # on a branch that was not taken
    squashed_by: str | None = None  # "softmax" or "sigmoid", if it came straight from one
    has_shape = True  # see `LazyShape`
    _requires_grad = False
    _grad: Array | None = None
    _grad_is_shared = False
    _sweeps: tuple[Sequence[Any], ...] = ()  # weak references to the nodes behind `_grad`

    def __init__(self, shape: Shape, dtype: Any = None, array: Array | None = None) -> None:
        if dtype is None:
            raise wrong_call("Tensor")
        self.shape = shape
        self.dtype: DType = dtype
        self.array = array  # never written to, and None until there is something to compute from
        self.serial = next(serials)  # larger than that of every tensor it was made from

    @property
    def value(self) -> Array:
        """The numbers, as a read-only array that never changes."""
        if (array := self._known()) is not None:
            return read_only(array).view()  # a view cannot be made writable again
        if self.dead:
            raise GraphError(
                f"{self.describe()} is dead: it lies on the branch that was not taken. "
                "Join both branches with al.merge and read the result."
            )
        if context.transform:
            raise tracing_error(
                f"{self.describe()} has no value while {context.transform} traces its function, "
                "so Python cannot use its numbers. Compute with ops, or branch with al.cond."
            )
        if context.tracer:
            raise tracing_error(
                f"{self.describe()} has no value while the model is traced, so Python cannot use "
                "its numbers. Compute with ops, branch with al.cond, or return it and read it "
                "from step_with_outputs."
            )
        raise GraphError(
            f"{self.describe()} has no value, since it stands for data that is not fed yet. "
            "Compile an al.Graph, and feed the program. If it comes from inside scan, checkpoint "
            "or vmap, return it from there."
        )

    @value.setter
    def value(self, data: Any) -> None:
        raise GraphError(f"cannot set {self.describe()}: only parameters and al.tensor leaves can")

    def _known(self) -> Array | None:
        """The array, for Python code that is about to use its numbers."""
        if context.tracer:
            context.tracer.note_read(self)
        return self.array

    @property
    def requires_grad(self) -> bool:
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        raise GraphError(
            f"requires_grad of {self.describe()} cannot be set: only that of a stored leaf can. "
            "al.stop_gradient blocks a gradient, and al.gradients gives one for any tensor."
        )

    @property
    def grad(self) -> Array | None:
        """The gradient from `backward`, with this tensor's shape and dtype. None before that."""
        if context.tracer:
            raise tracing_error(
                "a program keeps no .grad for the model to read. For a gradient inside the model, "
                "use al.gradients."
            )
        if self._grad_is_shared:  # most are never read, so each is copied only on demand
            self._grad, self._grad_is_shared = np.array(self._grad, order="C"), False
        return self._grad

    @grad.setter
    def grad(self, data: Any) -> None:
        gradient = None if data is None else as_array(data).astype(self.dtype, order="C")
        if gradient is not None and gradient.shape != self.shape:
            raise ShapeError(f"a gradient of shape {gradient.shape} does not fit {self.describe()}")
        self._grad, self._grad_is_shared = gradient, False

    @property
    def called(self) -> Op | None:
        """The op that the user called, which may have expanded into others."""
        return self.call[0] if self.call else self.op

    @property
    def operands(self) -> Sequence[Tensor | None]:
        """What the user gave to that op."""
        return self.call[1] if self.call else self.inputs

    @property
    def passes_gradient(self) -> bool:
        """Whether a gradient that arrives here goes on to the inputs."""
        return self.op is not None and self.op.passes_gradient and self.dtype.kind == "f"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        size = math.prod(self.shape)
        return Count(size) if type(size) is int else size

    def named(self, name: str) -> Self:
        """Label this tensor for drawings, traces and `graph.find`, and return it."""
        if not isinstance(name, str):
            raise TypeError(f"a name is a string, not {name!r}")
        self.name = name
        return self

    @with_hints
    def backward(self, grad: Any = None) -> None:
        """Fill `.grad` of all that this tensor depends on. Leaves accumulate across calls."""
        FUNCTIONS["backward"](self, grad)

    def detach(self) -> Tensor:
        """A snapshot of the value, with no history. In a program, it is `al.stop_gradient`."""
        is_traced = context.tracer or self.array is None
        result: Tensor = FUNCTIONS["stop_gradient" if is_traced else "snapshot"](self)
        return result

    def item(self) -> Any:
        array = self.value if (known := self._known()) is None else known
        if array.size != 1:
            raise ShapeError(f"{self.describe()} is not a single number")
        return array.item()

    def tolist(self) -> Any:
        return self.value.tolist()

    def describe(self) -> str:
        """How error messages refer to this tensor."""
        what = self.name or (f"{self.called.name}(...)" if self.called else self.role)
        return f"{what} of shape {self.shape}"

    __hash__ = object.__hash__  # by identity, since == compares elements

    def __bool__(self) -> bool:
        if (array := self._known()) is None:
            raise tracing_error(
                f"Python's `if` and `while` need a value now, and {self.describe()} has none. "
                "Branch inside the graph with al.cond, or choose elementwise with al.where."
            )
        return bool(array)

    def __float__(self) -> float:
        self._refuse_to_cut_derivative()
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return self.value.__index__()

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else repr(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        # SciPy and pandas convert the other operand of a product, where NumPy would offer us the
        # whole product. Only the caller's name tells that from a plain `np.asarray(tensor)`.
        caller = sys._getframe(1)
        function, module = caller.f_code.co_name, caller.f_globals.get("__name__", "")
        if function == "_matmul_dispatch":
            return np.array(None)  # then SciPy does turn to our `__rmatmul__`
        is_linked = self.array is None or (self._requires_grad and context.recording)
        if is_linked and (function == "dot" or "scipy.sparse." in module):
            raise GraphError(
                f"this operation would cut {self.describe()} off from the graph. For a "
                "product, write al.matmul(left, right). Otherwise, make the other operand an array."
            )
        self._refuse_to_cut_derivative()
        return np.array(self.value, dtype=dtype, copy=copy)

    def _refuse_to_cut_derivative(self) -> None:
        if context.transforming and context.recording and self._requires_grad:
            raise GraphError(
                f"np.array, float or a `math` function would cut {self.describe()} off from the "
                "derivative. Use al.stack and our ops, or .value if you want only the numbers."
            )

    def __contains__(self, number: Any) -> bool:
        return number in self.value

    def to_numpy(self) -> Array:
        """The value. Matplotlib looks for a method of this name."""
        return self.value

    def __reduce__(self) -> Any:
        return FUNCTIONS["pickled"](self)

    def __repr__(self) -> str:
        if self.array is None:
            parts = ["dead"] * self.dead + [f"shape={self.shape}"]
        else:
            parts = [np.array2string(self.array, precision=4, separator=", ", prefix="tensor(")]
        parts += [f"dtype={self.dtype}"] * (self.array is None or self.dtype != np.float64)
        parts += [f"name={self.name!r}"] * (self.name is not None)
        if op := self.called:
            parts.append(f"op={op.name}")
        elif self.role != "constant":
            parts.append(f"role={self.role}")
        return f"tensor({', '.join(parts)})"


add_hints(Tensor, OURS["both"] | OURS["tensor"], Refused)
