"""A student's own op, written on plain arrays."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.apply import apply
from autograd_lab.core.arrays import Array, DType
from autograd_lab.core.dims import Dim, Formula, Shape
from autograd_lab.core.op import Gradients, Op, operand_names
from autograd_lab.core.promotion import as_tensor, common_dtype
from autograd_lab.core.randomness import rewinding
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError, ShapeError

TRIAL_SIZES = range(24, 2400, 24)  # stand in for unknown sizes. They divide by many numbers.


class CustomOp(Op, built_in=True):
    least_kind, pure = None, False

    def __init__(
        self, forward: Callable[..., Any], backward: Callable[..., Any], name: str
    ) -> None:
        self._forward, self._backward, self._name = forward, backward, name
        self._shapes: dict[tuple[Shape, ...], Shape] = {}  # learnt from runs, by the inputs' shapes

    @property
    def name(self) -> str:  # type: ignore[override]
        return self._name

    @property
    def operands(self) -> tuple[str, ...] | None:  # type: ignore[override]
        return operand_names(self._forward)

    def __call__(self, *operands: Any) -> Tensor:
        if not operands:
            raise GraphError(f"{self.name} needs at least one input")
        floats = [x.dtype for x in operands if isinstance(x, Tensor) and x.dtype.kind == "f"]
        dtype = floats[0] if floats else None
        tensors = [as_tensor(x, dtype if isinstance(x, float) else None) for x in operands]
        use = copy.copy(self)  # what it learns about shapes may hold for these operands only
        use._shapes = dict(self._shapes)
        return apply(use, *tensors)

    def run_forward(self, *arrays: Array) -> Array:
        # The user's code gets copies: it may keep them or write to them.
        result = self._forward(*(array.copy() for array in arrays))
        return self.numbers(result, "forward")

    def run_backward(self, grad: Array, output: Array, *arrays: Array) -> list[Array | None]:
        result = self._backward(*(array.copy() for array in (grad, output, *arrays)))
        terms = list(result) if isinstance(result, (tuple, list)) else [result]
        if result is None:
            raise GraphError(
                f"the backward of {self.name} returned None. Is a `return` missing? For a "
                "gradient that is zero, return np.zeros_like of the input."
            )
        if len(terms) != len(arrays):
            raise GraphError(
                f"the backward of {self.name} must return one gradient per input: it has "
                f"{len(arrays)} input(s), but returned {len(terms)}"
            )
        return [None if term is None else self.numbers(term, "backward") for term in terms]

    def numbers(self, result: Any, function: str) -> Array:
        if isinstance(result, tuple) or np.asarray(result).dtype.kind not in "biuf":
            raise GraphError(
                f"the {function} of {self.name} must return an array of numbers, "
                f"not {type(result).__name__}"
            )
        return np.asarray(result)

    def evaluate(self, inputs: Sequence[Tensor], arrays: Sequence[Any]) -> Array:
        result = self.run_forward(*arrays).astype(self.infer_dtype(*inputs), order="C")
        self._shapes[tuple(operand.shape for operand in inputs)] = result.shape
        return result

    def infer_dtype(self, *inputs: Tensor) -> DType:
        return common_dtype(inputs, "f")

    def infer_shape(self, *inputs: Tensor) -> Shape:
        """Only the user's code knows, so run it on stand-ins, once for each pattern of shapes."""
        shapes = tuple(operand.shape for operand in inputs)
        for pattern, result in self._shapes.items():
            pairs = (pair for both in zip(pattern, shapes) for pair in zip(*both))
            sizes = {size: now for size, now in pairs if isinstance(size, Dim)}
            if tuple(_rename(shape, sizes) for shape in pattern) == shapes:
                return _rename(result, sizes)
        unknown = list(dict.fromkeys(n for shape in shapes for n in shape if isinstance(n, Dim)))
        trials = [dict(zip(unknown, TRIAL_SIZES[shift:])) for shift in range(1 + bool(unknown))]
        likes = tuple(x.dtype if x.array is None else x.array for x in inputs)
        runs = [self.trial(tuple(_rename(s, sizes) for s in shapes), likes) for sizes in trials]
        shape = []
        for axis, seen in enumerate(zip(*runs)):
            followed = [dim for dim in unknown if seen == tuple(sizes[dim] for sizes in trials)]
            if followed or len(set(seen)) == 1:
                shape.append(followed[0] if followed else seen[0])
            else:  # no simple rule, so try again once the sizes are known
                text = f"{self.name}({', '.join(map(str, shapes))}).shape[{axis}]"
                formula = Formula(text, functools.partial(self.trial_size, likes), (shapes, axis))
                shape.append(Dim([formula]))
        if all(size in unknown or not isinstance(size, Dim) for size in shape):
            self._shapes[shapes] = tuple(shape)
        return tuple(shape)

    def trial(self, shapes: tuple[Shape, ...], likes: tuple[Any, ...]) -> Shape:
        """`likes` holds each input's array or, if it has none, its dtype."""
        uniform = np.random.default_rng(0).uniform
        stand_ins = [
            np.asarray(uniform(0.2, 0.8, shape), like) if isinstance(like, np.dtype) else like
            for shape, like in zip(shapes, likes)
        ]
        try:
            with rewinding(others=True):  # a trial is no use of the op
                return self.run_forward(*stand_ins).shape
        except Exception as error:
            error.add_note(
                f"{self.name} was run on stand-ins of shapes {list(shapes)}, to learn its output's "
                "shape. If it cannot take any numbers, subclass al.Op and write infer_shape."
            )
            raise

    def trial_size(self, likes: tuple[Any, ...], shapes: tuple[Shape, ...], axis: int) -> Any:
        return self.trial(shapes, likes)[axis]

    def kernel(self, *arrays: Array, out: Array) -> None:
        result = self.run_forward(*arrays)
        if result.shape != out.shape:
            raise ShapeError(
                f"{self.name} returned shape {result.shape}, where {out.shape} was planned. "
                "A compiled op's output shape cannot depend on the values of its inputs."
            )
        out[...] = result

    def backward(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        rules = [CustomGradient(self, position) for position in range(len(inputs))]
        return [lambda rule=rule: rule(grad, output, *inputs) for rule in rules]


def _rename(shape: Shape, sizes: Mapping[Any, Any]) -> Shape:
    return tuple(sizes.get(size, size) for size in shape)


@dataclass(eq=False, repr=False)
class CustomGradient(Op, built_in=True):
    """What a custom op's backward gives for one of its inputs."""

    of: CustomOp
    position: int
    operands, least_kind, pure = None, None, False

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.of.name}_backward"

    def infer_shape(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Shape:
        return inputs[self.position].shape

    def infer_dtype(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> DType:
        return inputs[self.position].dtype

    def kernel(self, grad: Array, output: Array, *arrays: Array, out: Array) -> None:
        term = self.of.run_backward(grad, output, *arrays)[self.position]
        if term is not None and term.shape != out.shape:
            hint = " If it was broadcast, sum the gradient back." if term.size > out.size else ""
            raise ShapeError(
                f"the backward of {self.of.name} returned shape {term.shape} for input "
                f"{self.position}, which has shape {out.shape}. They must be equal.{hint}"
            )
        out[...] = 0 if term is None else term

    def backward(self, *_: Tensor) -> Gradients:
        raise GraphError(
            f"{self.of.name} is a custom_op, whose backward works on plain arrays and so cannot "
            "be differentiated again. For higher orders and for jvp, subclass al.Op."
        )


def custom_op(
    forward: Callable[..., Any], backward: Callable[..., Any], name: str | None = None
) -> CustomOp:
    """An op from two functions on arrays. It works eagerly and compiled, to first order.

    `backward(grad, output, *inputs)` returns one gradient per input. Of several, a zero one may be
    None. In a program, `forward` first runs on stand-in numbers, to show its output's shape.

    >>> cube = al.custom_op(lambda x: x**3, lambda grad, output, x: grad * 3 * x**2, "cube")
    >>> float(al.grad(cube)(2.0))
    12.0
    """
    if not callable(forward) or not callable(backward):
        raise TypeError(
            "custom_op takes two functions: forward(*inputs), backward(grad, output, *inputs)"
        )
    own_name = getattr(forward, "__name__", "<lambda>")
    return CustomOp(forward, backward, name or ("custom" if own_name == "<lambda>" else own_name))
