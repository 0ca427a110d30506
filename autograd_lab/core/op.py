"""What an op is. Eager code, compiled code, drawings and tests all read this one definition."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from autograd_lab.core.apply import apply
from autograd_lab.core.arrays import Array, DType, read_only
from autograd_lab.core.dims import Shape, are_known, broadcast, substitute
from autograd_lab.core.hints import with_hints
from autograd_lab.core.registry import OPS, Function, registered
from autograd_lab.core.samples import Sample
from autograd_lab.core.showable import Showable, show
from autograd_lab.core.tensor import Guard, Tensor
from autograd_lab.errors import GraphError

# One entry per input: its gradient, None for none, or a function that builds it on demand.
Gradients = Tensor | Sequence[Tensor | Callable[[], Tensor | None] | None]

EVIDENT = ("shape", "dtype", "num_classes", "carries", "sequences")


class Op(Showable):
    r"""One kind of node. Subclass it to add an op that can be differentiated to any order.

    >>> class Cube(al.Op):
    ...     latex = "{#1}^3"
    ...     def kernel(self, x, out):
    ...         out[...] = x**3
    ...     def backward(self, grad, output, x):
    ...         return grad * 3 * x**2
    >>> float(al.grad(al.grad(Cube()))(2.0))
    12.0

    An instance's attributes, such as an axis, are the op's settings.
    """

    name: str
    latex = ""  # the forward formula, with #1, #2, ... for the operands, or #* for all of them
    samples: ClassVar[Sequence[Sample]] = ()  # example calls, for the tests and the reference

    operands: tuple[str, ...] | None = ("x",)  # their names, or None for any number of them
    uncast: tuple[int, ...] = ()  # operands that keep their dtype: labels, indices, conditions
    state_operands: tuple[int, ...] = ()  # variables that the op updates: running statistics
    # The others share a dtype: at least "b"ool, "i"nt64 or "f"loat, or with "bi" bool or int64.
    least_kind: str | None = "f"

    differentiable = True  # False: asking for a gradient through it is an error
    blocks_gradient = False  # True: its gradient is zero on purpose
    pure = True  # equal inputs give equal outputs, so steps may be merged or folded
    elementwise = False  # an output element depends only on the inputs at its own place
    in_place = False  # the kernel is still right when `out` is one of its inputs

    kernel: Callable[..., Any]  # kernel(*arrays, out) writes the result into `out`, or else
    view: Callable[..., Any]  # view(*arrays) returns the first array's memory, seen differently

    # These follow from the class's definition.
    is_built_in = is_view = is_composite = False
    routes = False  # it moves a value onto a branch or off one
    optional: tuple[int, ...] = ()  # operands that may be left out

    def __init_subclass__(cls, built_in: bool = False, listed: bool = True) -> None:
        """`built_in=True` vouches for the flags above, so that passes may rewrite the op.

        It is not inherited. Any other op is run just as it is written, eagerly and compiled.
        """
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()
        elif built_in and listed and isinstance(cls.name, str):
            OPS[cls.name] = cls
        cls.is_built_in = built_in
        cls.is_view = vars(cls).get("is_view", hasattr(cls, "view"))
        cls.routes = cls.infer_guard is not Op.infer_guard
        cls.is_composite = hasattr(cls, "expand")
        if expand := getattr(cls, "expand", None):
            parameters = list(inspect.signature(expand).parameters.values())[1:]
            cls.optional = tuple(i for i, each in enumerate(parameters) if each.default is None)
        if not built_in and "kernel" in vars(cls):
            cls.pure = vars(cls).get("pure", False)  # it may count, print or draw random numbers
            if "operands" not in vars(cls):
                cls.operands = operand_names(cls.kernel)
            if inspect.isfunction(vars(cls)["kernel"]):
                cls.kernel = _guarded(cls.kernel)

    __call__ = apply

    @property
    def passes_gradient(self) -> bool:
        return self.differentiable and not self.blocks_gradient

    def backward(self, *grad_output_and_inputs: Any, **_: Any) -> Gradients:
        """backward(grad, output, *inputs) gives one gradient per input, written in ops."""
        raise GraphError(
            f"{self.name} has no gradient rule: give it backward(grad, output, *inputs)"
        )

    def infer_shape(self, *inputs: Any, **_: Any) -> Shape:
        """The output's shape. Raises ShapeError, with the reason, if the inputs do not fit."""
        return broadcast(*(operand.shape for operand in inputs))

    def infer_dtype(self, *inputs: Any, **_: Any) -> DType:
        dtype: DType = inputs[0].dtype
        return dtype

    def infer_guard(self, *inputs: Any, **_: Any) -> Guard:
        """A node runs only where all of its inputs do."""
        return frozenset().union(*(operand.guard for operand in inputs))

    def evaluate(self, inputs: Sequence[Tensor], arrays: Sequence[Any]) -> Array | None:
        """Compute now, into fresh memory. None means that the result is dead."""
        shape = self.infer_shape(*inputs)
        if self.is_view:
            return np.asarray(self.view(*arrays))
        if type(kernel := self.kernel) is np.ufunc and self.is_built_in:
            return np.asarray(kernel(*arrays))  # it finds the memory itself
        dtype = self.infer_dtype(*inputs)
        # As with a ufunc, an elementwise result is laid out in memory like its input.
        is_alike = self.in_place and not arrays[0].flags.c_contiguous and arrays[0].shape == shape
        out = np.empty_like(arrays[0], dtype) if is_alike else np.empty(shape, dtype)
        kernel(*arrays, out=out)
        return out

    def flops(self, output: Tensor, *inputs: Any, **_: Any) -> int:
        """Arithmetic operations: by default one per element of the largest array."""
        return 0 if self.is_view else int(max(tensor.size for tensor in (output, *inputs)))

    @property
    def attributes(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not key.startswith("_")}

    def settings(self) -> list[str]:
        """The short attributes that a reader cannot tell from its result, as in ["axis=0"]."""
        written = []
        for key, value in self.attributes.items():
            is_plain = isinstance(value, (int, float, str, tuple)) and key not in EVIDENT
            if is_plain and value != getattr(type(self), key, ...):
                is_one_axis = key == "axis" and isinstance(value, tuple) and len(value) == 1
                written.append(f"{key}={value[0] if is_one_axis else value!r}")
        return [setting for setting in written if len(setting) < 30]

    def with_sizes(self, sizes: Mapping[str, int]) -> Self:
        """This op with numbers in place of the unknown sizes in its settings."""
        if are_known(vars(self).values()):
            return self
        concrete = object.__new__(type(self))
        vars(concrete).update({key: substitute(value, sizes) for key, value in vars(self).items()})
        return concrete

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self.attributes.items())
        return f"{self.name}({settings})"


UNWRITTEN = 0.0123456789  # an unlikely result, which shows that a kernel left `out` alone


def _guarded(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """A student's kernel, kept from two slips: `x *= 2`, and `out = ...` for `out[...] = ...`."""

    @functools.wraps(kernel)
    def guarded(op: Op, *arrays: Array, out: Array) -> None:
        is_apart = not any(np.may_share_memory(array, out) for array in arrays)
        if is_marked := is_apart and out.dtype.kind == "f" and out.size:
            out.fill(UNWRITTEN)
        kernel(op, *(read_only(array.view()) for array in arrays), out=out)
        if is_marked and (out == UNWRITTEN).all():
            raise GraphError(f"the kernel of {op.name} wrote no result. Write `out[...] = ...`.")

    return guarded


def operand_names(function: Any) -> tuple[str, ...] | None:
    """The arrays that a user's function takes, or None if it takes any number."""
    if isinstance(function, np.ufunc):
        return ("x",) if function.nin == 1 else ("a", "b")
    parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return None
    required = (parameter.name for parameter in parameters if parameter.default is parameter.empty)
    return tuple(name for name in required if name not in ("self", "out"))


class Composite(Op, built_in=True):
    """An op that is written in other ops. It is one node of a graph, and expands when applied."""

    expand: Callable[..., Tensor]  # expand(*inputs)


def public(op: type[Op]) -> Callable[[Function], Function]:
    """Ties a function to the op that it applies, so that it shows the op's formulas in Jupyter."""

    def tie(function: Function) -> Function:
        vars(function).update(op=op, _repr_mimebundle_=functools.partial(_show_op, function))
        return with_hints(registered(function))

    return tie


def _show_op(function: Callable[..., Any], **_: object) -> dict[str, Any]:
    return show(function)


def make_op(op: Any, attributes: dict[str, Any]) -> Op:
    """An op from its name, its public function, its class or itself."""
    if isinstance(op, Op):
        if attributes:
            raise GraphError(f"{op!r} is already set up, so it takes no {', '.join(attributes)}")
        return op
    kind = OPS.get(op) if isinstance(op, str) else getattr(op, "op", op)
    if not (isinstance(kind, type) and issubclass(kind, Op)):
        raise GraphError(f"{op!r} is not an op. The ops are: {', '.join(sorted(OPS))}")
    try:
        return kind(**attributes)
    except TypeError as error:
        raise GraphError(
            f"{kind.name} cannot be set up with {list(attributes)}: {error}"
        ) from error
