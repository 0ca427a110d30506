"""Operators and methods on tensors. Each is another spelling of an op."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from autograd_lab.core import numpy_functions
from autograd_lab.core.hints import OURS, hint, refuse_call, without_hints, wrong_call
from autograd_lab.core.registry import FUNCTIONS
from autograd_lab.errors import ShapeError

if TYPE_CHECKING:
    from autograd_lab.core.tensor import Tensor


def _method(op: str) -> Callable[..., Tensor]:
    def method(*operands: Any, **attributes: Any) -> Any:
        try:
            return FUNCTIONS[op](*operands, **attributes)
        except TypeError:
            refuse_call(FUNCTIONS[op], operands, attributes)
            raise

    method.__doc__ = f"See `al.{op}`."
    return method


def _operator(op: str) -> Callable[[Any, Any], Tensor]:
    return lambda left, right: FUNCTIONS[op](left, right)


def _reflected(op: str) -> Callable[[Any, Any], Tensor]:
    return lambda right, left: FUNCTIONS[op](left, right)


def _equality(op: str) -> Any:
    def method(left: Any, right: Any) -> Any:
        if right is None or isinstance(right, str):
            return NotImplemented
        return FUNCTIONS[op](left, right)

    return method


class Notation:
    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _operator("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _operator("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _operator("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _operator("power"), _reflected("power")
    __matmul__, __rmatmul__ = _operator("matmul"), _reflected("matmul")
    __and__, __rand__ = _operator("logical_and"), _reflected("logical_and")
    __or__, __ror__ = _operator("logical_or"), _reflected("logical_or")
    __neg__, __abs__, __invert__ = _method("negative"), _method("abs"), _method("logical_not")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __eq__, __ne__ = _equality("equal"), _equality("not_equal")

    sum, mean, var, std = _method("sum"), _method("mean"), _method("var"), _method("std")
    max, min, argmax = _method("max"), _method("min"), _method("argmax")
    argmin, argsort, prod = _method("argmin"), _method("argsort"), _method("prod")
    any, all, cumsum = _method("any"), _method("all"), _method("cumsum")
    round = __round__ = _method("round")
    logsumexp, clip, astype = _method("logsumexp"), _method("clip"), _method("astype")
    swapaxes, squeeze = _method("swapaxes"), _method("squeeze")
    expand_dims, broadcast_to = _method("expand_dims"), _method("broadcast_to")
    exp, log, sqrt = _method("exp"), _method("log"), _method("sqrt")
    relu, sigmoid, tanh = _method("relu"), _method("sigmoid"), _method("tanh")

    def reshape(self, *shape: Any) -> Tensor:
        return FUNCTIONS["reshape"](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        if len(axes) == 2 and self.ndim > 2:  # type: ignore[attr-defined]
            raise ShapeError(hint(f"transpose{axes}", OURS["call"]["transpose"]))
        result = FUNCTIONS["transpose"](self, axes[0] if len(axes) == 1 else axes or None)
        if len(axes) == 2 and axes[0] % 2 == 0:
            raise ShapeError(
                f"transpose{axes} lists the new order of the axes, as in NumPy, so it would change "
                f"nothing. To exchange them as PyTorch does, use .swapaxes{axes} or .T."
            )
        return result

    def flatten(self, *start: Any, **keywords: Any) -> Tensor:
        if start or keywords:
            raise wrong_call("flatten")
        return FUNCTIONS["reshape"](self, -1)

    ravel = flatten

    @property
    def T(self) -> Tensor:
        return FUNCTIONS["transpose"](self)

    @property
    def mT(self) -> Tensor:
        """Each matrix of a stack, transposed."""
        return FUNCTIONS["swapaxes"](self, -1, -2)

    def dot(self, other: Any) -> Any:
        return np.dot(self, other)  # type: ignore[call-overload]

    def __pos__(self) -> Any:
        return self

    def __getitem__(self, key: Any) -> Tensor:
        return FUNCTIONS["index"](self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError(
            "a tensor's elements cannot be assigned. Build a new tensor with al.where, "
            "al.concatenate or al.stack, or replace a leaf's whole array with `w.value = ...`."
        )

    __pandas_priority__ = 5000  # above a DataFrame's, so that `frame * tensor` is ours to do
    __array_ufunc__ = numpy_functions.run_ufunc
    __array_function__ = numpy_functions.run_function
    __dir__ = without_hints
