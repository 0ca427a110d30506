"""The op explorer without its widgets: an op, inputs that it accepts, and its derivatives."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from autograd_lab.checkers.calls import is_users
from autograd_lab.checkers.functions import argument_names
from autograd_lab.checkers.running import is_float, replaced, run, undisturbed, widened
from autograd_lab.core.arrays import Array, as_array
from autograd_lab.core.differentiate import sweep
from autograd_lab.core.op import Op, make_op, operand_names
from autograd_lab.core.registry import OPS
from autograd_lab.core.samples import Positive, Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError, ShapeError

MOST_OUTPUTS, MOST_INPUTS = 150, 400
# The ops' own samples are made to find faults. These show the sliding window more plainly.
PLAINER = {
    "conv2d": [Sample((1, 1, 5, 5), (1, 1, 3, 3), None)],
    "max_pool2d": [Sample((1, 1, 4, 4), kernel_size=2)],
    "avg_pool2d": [Sample((1, 1, 4, 4), kernel_size=2)],
    "clip": [Sample((2, 3), -1.0, 2.0)],
    "power": [Sample(Positive((2, 3)), 2.0)],
}


class Specimen:
    """An op on example inputs.

    >>> Specimen(al.matmul, [[[1, 2]], [[3.0], [4.0]]], {}).row(0)[1].tolist()
    [[1.0], [2.0]]
    """

    def __init__(self, op: Any, inputs: Sequence[Any], settings: dict[str, Any]) -> None:
        kind = OPS.get(op, op) if isinstance(op, str) else getattr(op, "op", op)
        if not callable(kind):
            raise TypeError(f"OpExplorer takes an op such as al.tanh, or a function, not {op!r}")
        self.f, self.inputs = _first_that_runs(kind, inputs, settings)
        self.op: Op | None = self.f if isinstance(self.f, Op) else None
        self.name: str = self.op.name if self.op else getattr(op, "__name__", type(op).__name__)
        self.names = argument_names(self.f, len(self.inputs))
        self._result, self._leaves = run(self.f, self.inputs)
        self.output = self._result.value
        present = [i for i, array in enumerate(self.inputs) if array is not None]
        self.varying = [i for i in present if is_float(self.inputs[i])]
        self.is_elementwise = bool(self.varying) and self._treats_elements_alike()
        self.point: list[Any] = [None if x is None else x.flat[0].item() for x in self.inputs]
        count = sum(self.inputs[i].size for i in present)
        if not self.is_elementwise and (self.output.size > MOST_OUTPUTS or count > MOST_INPUTS):
            raise ShapeError(
                f"the explorer draws up to {MOST_INPUTS} input and {MOST_OUTPUTS} output elements, "
                f"but there are {count:,} and {self.output.size:,}. Pass smaller inputs."
            )

    def _treats_elements_alike(self) -> bool:
        if self.op and not is_users(self.op):
            return self.op.elementwise
        if any(np.shape(x) != self.output.shape for x in self.inputs):
            return False
        # Each output must stay as it is when its own inputs stand in for all the others.
        for place in range(min(self.output.size, 9)):
            with suppress(Exception):
                alone = run(self.f, [np.full_like(x, x.flat[place]) for x in self.inputs])[0].value
                if np.allclose(alone, self.output.flat[place], equal_nan=True):
                    continue
            return False
        return True

    def row(self, output: int) -> dict[int, Array]:
        """One row of the Jacobian: the derivative of that output element by each float input."""
        upstream = np.zeros(self.output.shape)
        upstream.flat[output] = 1
        return {i: _gradient(self._result, self._leaves[i], upstream) for i in self.varying}

    @functools.cached_property
    def jacobian(self) -> list[dict[int, Array]]:
        return [self.row(output) for output in range(self.output.size)]

    def curve(self, position: int, point: Sequence[Any], xs: Array) -> tuple[Array, Array]:
        """Values and slopes as one input runs through `xs`. Both are NaN outside the domain."""
        if self.output.size > 1:
            with suppress(ValueError, ArithmeticError):
                others = [None if x is None else np.full(xs.shape, x) for x in point]
                result, leaves = run(self.f, replaced(others, position, xs))
                slopes = _gradient(result, leaves[position], np.ones(xs.shape))
                return result.value.astype(float), np.where(np.isnan(result.value), np.nan, slopes)
        # Code with an `if` or the math module takes one number at a time.
        values, slopes = np.transpose(
            [self.tangent(position, replaced(point, position, x)) for x in xs]
        )
        return values, slopes

    def tangent(self, position: int, point: Sequence[Any]) -> tuple[float, float]:
        """The value at a point, and the slope by one input that the op's rule gives there."""
        shape = (1,) * self.output.ndim
        try:
            result, leaves = run(self.f, [None if x is None else np.full(shape, x) for x in point])
        except (ValueError, ArithmeticError):
            return np.nan, np.nan
        slope = _gradient(result, leaves[position], np.ones(result.shape)).item()
        return float(result), np.nan if np.isnan(float(result)) else slope


def _gradient(result: Tensor, leaf: Tensor, upstream: Array) -> Array:
    with undisturbed():
        found = sweep(result, [leaf], upstream) if result.requires_grad else {}
    return found[leaf].value if leaf in found else np.zeros(leaf.shape)


def _first_that_runs(
    kind: Any, inputs: Sequence[Any], settings: dict[str, Any]
) -> tuple[Any, list[Any]]:
    def build(example: dict[str, Any]) -> Any:
        if isinstance(kind, Op) or (inspect.isclass(kind) and issubclass(kind, Op)):
            return make_op(kind, settings if isinstance(kind, Op) else example | settings)
        return functools.partial(kind, **settings) if settings else kind

    if inputs:
        f = build({})
        labels = getattr(f, "uncast", ())
        given = [x if x is None else as_array(getattr(x, "value", x)).copy() for x in inputs]
        if any(x is not None and not x.size for x in given):
            raise ShapeError("an empty input has nothing to explore")
        keeps_integers = (is_users(f) if isinstance(f, Op) else True) and any(map(is_float, given))
        return f, [
            widened(x) if x is None or i in labels or keeps_integers else x.astype(float)
            for i, x in enumerate(given)
        ]
    failure: Exception | None = None
    partly_undefined = []
    for sample in _examples(kind):
        arrays = sample.arrays()
        try:
            f = build(sample.attributes)
            if all(x is None or x.size for x in arrays) and (output := run(f, arrays)[0]).size:
                if np.isfinite(output.value).all():
                    return f, arrays
                partly_undefined.append((f, arrays))
        except Exception as error:  # the user's code may refuse a guess in any way
            failure = failure or error
    if partly_undefined:
        return partly_undefined[0]
    raise GraphError(
        f"no example input suits this op ({failure}). Pass some, as in OpExplorer(op, x, y)."
    ) from failure


def _examples(kind: Any) -> Iterator[Sample]:
    is_builtin = inspect.isclass(kind) and kind in OPS.values()
    yield from PLAINER.get(kind.name, ()) if is_builtin else ()
    yield from getattr(kind, "samples", ())
    names = getattr(kind, "operands", None) or operand_names(kind) or ("x",)
    for shape in ((3, 3), (4,), ()):
        yield Sample(*[shape] * len(names))
        yield Sample(*[Positive(shape)] * len(names))
