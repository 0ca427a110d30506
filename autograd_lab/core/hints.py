"""Turns a PyTorch habit into an error that says how it is written here."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, cast

from autograd_lab.core.habits import HABITS
from autograd_lab.core.registry import Function

OURS = {
    owner: {name: ours for names, ours in rows.items() for name in names.split()}
    for owner, rows in HABITS.items()
}


def hint(theirs: str, ours: str) -> str:
    return f"{theirs} is PyTorch's spelling. Here, use {ours}."


def missing_name(module: str, name: str, *owners: str) -> AttributeError:
    """The error for a module's `__getattr__`."""
    for owner in (owner for owner in owners if name in OURS[owner]):
        return AttributeError(hint(name, OURS[owner][name]))
    return AttributeError(f"module {module!r} has no attribute {name!r}")


class Missing:
    """An attribute that only PyTorch has. An object may still have one of its own by that name."""

    def __init__(self, message: str) -> None:
        self.message, self.__doc__ = message, None

    def __get__(self, instance: object, _: type) -> Any:
        if instance is None:
            return self
        raise AttributeError(self.message)


class Refused(Missing):
    """It cannot be set either, as in `w.data = ...`."""

    def __set__(self, *_: object) -> NoReturn:
        raise AttributeError(self.message)


def add_hints(kind: type, spellings: dict[str, str], descriptor: type[Missing] = Missing) -> None:
    """A `__getattr__` would do too, but would slow down every other attribute of the class."""
    for name in (name for name in spellings if not hasattr(kind, name)):
        setattr(kind, name, descriptor(hint(f".{name}", spellings[name])))


def without_hints(thing: object) -> list[str]:
    """For `__dir__`, so that tab completion offers only what exists."""
    names, kind = object.__dir__(thing), type(thing)
    return [
        n for n in names if n in vars(thing) or type(getattr(kind, n, 0)) not in (Missing, Refused)
    ]


def refuse_keywords(function: Callable[..., Any], keywords: Iterable[str]) -> None:
    for name in (name for name in keywords if name in OURS["keyword"]):
        parameters = inspect.signature(function).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        if name not in parameters and (not takes_any or function is object.__init__):
            raise TypeError(hint(f"{name}=", OURS["keyword"][name])) from None


def wrong_call(name: str) -> TypeError:
    return TypeError(hint(f"This way to call {name}", OURS["call"][name]))


def refuse_call(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
    """Raises if these arguments are PyTorch's."""
    refuse_keywords(function, kwargs)
    if function.__name__ in OURS["call"]:
        try:
            inspect.signature(function).bind_partial(*args)
        except TypeError as error:
            raise wrong_call(function.__name__) from error


def with_hints(function: Function) -> Function:
    """The function, with our spelling in the error for one of PyTorch's keywords."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError:
            refuse_call(function, args, kwargs)
            raise

    return cast(Function, call)
