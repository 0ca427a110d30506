"""Makes the function that a transform returns."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def transformed(run: Function, f: Function, *settings: Any) -> Function:
    """`run(f, *settings, ...)`, with the name and the signature of `f`.

    A partial, unlike a closure, is copied and pickled along with a model that holds it.
    """
    bound = functools.partial(run, f, *settings)
    if inspect.isfunction(f):  # it may be about to become a method, which a partial cannot
        return functools.wraps(f, updated=())(lambda *args, **kwargs: bound(*args, **kwargs))
    return functools.update_wrapper(bound, f, updated=())
