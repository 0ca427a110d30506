"""What happens when a tensor is passed to a NumPy function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab.core.context import tracing_error
from autograd_lab.core.registry import FUNCTIONS
from autograd_lab.errors import GraphError

OUR_NAMES = {"absolute": "abs", "amax": "max", "amin": "min", "around": "round"}
OUR_NAMES |= {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "invert": "logical_not"}
ATTRIBUTES = {"shape", "ndim", "size"}


def run_ufunc(_: Any, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    if method == "__call__" and not kwargs and (op := _our_op(ufunc.__name__)):
        return op(*args)
    return _on_values(getattr(ufunc, method), ufunc.__name__, args, kwargs)


def run_function(_: Any, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name = function.__name__
    if name in ATTRIBUTES and len(args) == 1 and not kwargs:
        return getattr(args[0], name)
    if name == "dot" and all(np.ndim(operand) in (1, 2) for operand in args):
        name = "matmul"  # they differ only in other ranks
    if (op := _our_op(name)) and _accepts(op, args, kwargs):
        return op(*args, **kwargs)
    return _on_values(function, name, args, kwargs)


def _our_op(name: str) -> Any:
    return FUNCTIONS.get(OUR_NAMES.get(name, name))


def _accepts(op: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(op).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _on_values(function: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    def unwrap(thing: Any) -> Any:
        if type(thing) in (list, tuple):
            return type(thing)(map(unwrap, thing))
        if not hasattr(thing, "serial"):
            return thing
        if thing.requires_grad:
            raise GraphError(
                f"there is no op for this call of np.{name}, so the gradient of "
                f"{thing.describe()} would be lost. Pass its .value if you want only the numbers."
            )
        if thing.array is None and not thing.dead:
            raise tracing_error(
                f"there is no op for this call of np.{name}, so it cannot be part of a program. "
                "Write it in the ops of al, or as an al.custom_op."
            )
        return thing.value

    return function(*unwrap(args), **{key: unwrap(value) for key, value in kwargs.items()})
