"""Comparisons and logic. They give booleans, so no gradient passes through them."""

from __future__ import annotations

from typing import Any

import numpy as np

from autograd_lab.core.arrays import BOOL, DType
from autograd_lab.core.op import public
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.elementwise import Binary, Unary


class Comparison(Binary, built_in=True):
    least_kind, differentiable = "b", False

    def infer_dtype(self, a: Tensor, b: Tensor) -> DType:
        return BOOL


class Less(Comparison, built_in=True):
    name, latex = "less", "#1 < #2"
    kernel = np.less


class LessEqual(Comparison, built_in=True):
    name, latex = "less_equal", r"#1 \le #2"
    kernel = np.less_equal


class Greater(Comparison, built_in=True):
    name, latex = "greater", "#1 > #2"
    kernel = np.greater


class GreaterEqual(Comparison, built_in=True):
    name, latex = "greater_equal", r"#1 \ge #2"
    kernel = np.greater_equal


class Equal(Comparison, built_in=True):
    name, latex = "equal", "#1 = #2"
    kernel = np.equal


class NotEqual(Comparison, built_in=True):
    name, latex = "not_equal", r"#1 \ne #2"
    kernel = np.not_equal


class LogicalAnd(Comparison, built_in=True):
    name, latex = "logical_and", r"#1 \land #2"
    kernel = np.logical_and


class LogicalOr(Comparison, built_in=True):
    name, latex = "logical_or", r"#1 \lor #2"
    kernel = np.logical_or


class LogicalNot(Unary, built_in=True):
    name, latex = "logical_not", r"\lnot #1"
    least_kind, differentiable = "b", False
    kernel = np.logical_not

    def infer_dtype(self, x: Tensor) -> DType:
        return BOOL


@public(Less)
def less(a: Any, b: Any) -> Tensor:
    """a < b, element by element.

    >>> al.less([1, 2, 3], 2).tolist()
    [True, False, False]
    """
    return Less()(a, b)


@public(LessEqual)
def less_equal(a: Any, b: Any) -> Tensor:
    """a <= b, element by element.

    >>> al.less_equal([1, 2, 3], 2).tolist()
    [True, True, False]
    """
    return LessEqual()(a, b)


@public(Greater)
def greater(a: Any, b: Any) -> Tensor:
    """a > b, element by element.

    >>> al.greater([1, 2, 3], 2).tolist()
    [False, False, True]
    """
    return Greater()(a, b)


@public(GreaterEqual)
def greater_equal(a: Any, b: Any) -> Tensor:
    """a >= b, element by element.

    >>> al.greater_equal([1, 2, 3], 2).tolist()
    [False, True, True]
    """
    return GreaterEqual()(a, b)


@public(Equal)
def equal(a: Any, b: Any) -> Tensor:
    """a == b, element by element.

    >>> al.equal([1, 2, 3], 2).tolist()
    [False, True, False]
    """
    return Equal()(a, b)


@public(NotEqual)
def not_equal(a: Any, b: Any) -> Tensor:
    """a != b, element by element.

    >>> al.not_equal([1, 2, 3], 2).tolist()
    [True, False, True]
    """
    return NotEqual()(a, b)


@public(LogicalAnd)
def logical_and(a: Any, b: Any) -> Tensor:
    """a & b, element by element.

    >>> al.logical_and([True, False], True).tolist()
    [True, False]
    """
    return LogicalAnd()(a, b)


@public(LogicalOr)
def logical_or(a: Any, b: Any) -> Tensor:
    """a | b, element by element.

    >>> al.logical_or([True, False], False).tolist()
    [True, False]
    """
    return LogicalOr()(a, b)


@public(LogicalNot)
def logical_not(x: Any) -> Tensor:
    """~x, element by element.

    >>> al.logical_not([True, False]).tolist()
    [False, True]
    """
    return LogicalNot()(x)
