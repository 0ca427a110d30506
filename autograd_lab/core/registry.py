"""Ops and functions by name. By these, `x.sum()` finds code that is built on tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from autograd_lab.core.op import Op
    from autograd_lab.core.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

OPS: dict[str, type[Op]] = {}  # the built-in ops
FUNCTIONS: dict[str, Callable[..., Tensor]] = {}


def registered(function: Function) -> Function:
    FUNCTIONS[function.__name__] = function
    return function
