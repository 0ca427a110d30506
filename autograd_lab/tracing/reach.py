"""Finds the Python values that a function can read: attributes, globals, closures and items.

Code names all that it reads. So this collects the names in the function, visits what goes by those
names, and adds the names in any code that it finds there, until nothing new turns up.
"""

from __future__ import annotations

import builtins
import dis
import functools
import random
import sysconfig
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import suppress
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.core.context import LIBRARIES, Line
from autograd_lab.core.leaves import Variable
from autograd_lab.core.randomness import generator
from autograd_lab.core.tensor import Tensor
from autograd_lab.tracing.places import Contents, Place, Watch, attribute, contents, entry

LARGEST = 4096  # elements of an array or a list whose contents are watched
PLAIN = (int, float, str, bytes, np.generic, type(None))
CONTAINERS = (list, dict, set, deque)
INSTALLED = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
IMPLICIT = {"__call__", "__getitem__", "__iter__", "__len__", "__getattr__", "forward"}
ANY_NAME = {"getattr", "vars", "__dict__"}  # code that uses these may read any attribute


class Names(NamedTuple):
    globals: frozenset[str]
    lines: dict[str, int]  # for every name, a line that assigns to it, or else one that reads it


@functools.lru_cache(4096)
def names_in(code: CodeType) -> Names:
    inner = [names_in(part) for part in code.co_consts if isinstance(part, CodeType)]
    found = {name for names in inner for name in names.globals}
    lines = {name: line for names in inner for name, line in names.lines.items()}
    for step in dis.get_instructions(code):
        if step.opcode in (*dis.hasname, *dis.hasfree) and step.positions and step.positions.lineno:
            if step.argval not in lines or step.opname.startswith("STORE"):
                lines[step.argval] = step.positions.lineno
            if step.opname.endswith("GLOBAL"):
                found.add(step.argval)
    return Names(frozenset(found), lines)


def is_module(thing: Any) -> bool:
    return hasattr(type(thing), "named_modules") and hasattr(thing, "_flag")


def _stream(name: str, read: Callable[[], Any], write: Callable[[Any], object]) -> Place:
    return Place(name, name, read, write, read())


class Reach:
    """`skip` holds the keys of places to leave out. `everything` also visits unnamed data."""

    def __init__(
        self,
        *roots: Any,
        largest: int = LARGEST,
        skip: Collection[Hashable] = (),
        everything: bool = False,
    ) -> None:
        self.largest, self.skip, self.everything = largest, skip, everything
        self.places: list[Place] = []
        self.wholes: list[Contents] = []
        self.generators: dict[str, Any] = {}
        self.modules: list[Any] = []
        self.variables: dict[Variable, str] = {}  # each with the name that it was found under
        self.lines: dict[str, tuple[str, int]] = {}  # where the user's code mentions each name
        self._names = set(IMPLICIT)
        self._seen: dict[int, Any] = {}
        self._objects: list[tuple[Any, str, set[str]]] = []  # each with the names tried so far
        self._unvisited: list[tuple[Any, str, bool]] = []
        self.add(*roots)

    def add(self, *roots: Any) -> None:
        self._unvisited += [(root, "self", True) for root in roots]
        while self._unvisited:
            while self._unvisited:
                self._visit(*self._unvisited.pop())
            for thing, name, tried in self._objects:
                self._visit_attributes(thing, name, tried)

    def has(self, thing: Any) -> bool:
        return id(thing) in self._seen

    def watch(self) -> Watch:
        return Watch(self.places, self.wholes)

    def streams(self) -> list[Place]:
        """The present state of every source of random numbers that the code could draw from."""
        streams = [
            _stream("random", random.getstate, random.setstate),
            _stream("np.random", np.random.get_state, np.random.set_state),
        ]
        for name, source in [*self.generators.items(), ("nn.init", generator)]:
            if isinstance(source, np.random.Generator):
                streams.append(attribute(source.bit_generator, "state", name))
            elif isinstance(source, random.Random):
                streams.append(_stream(name, source.getstate, source.setstate))
            else:
                streams.append(_stream(name, source.get_state, source.set_state))
        return streams

    def line_of(self, name: str) -> Line | None:
        """A line of the user's code that mentions a place, or one of its owners."""
        words = [part.partition("[")[0] for part in reversed(name.split("."))]
        return next((Line.at(*self.lines[word]) for word in words if word in self.lines), None)

    def _note(self, place: Place, is_users: bool = False) -> None:
        if place.key not in self.skip:
            self.places.append(place)
            self._unvisited.append((place.value, place.name, is_users))

    def _visit(self, thing: Any, name: str, is_users: bool) -> None:
        if isinstance(thing, PLAIN) or id(thing) in self._seen:
            return
        self._seen[id(thing)] = thing
        match thing:
            case Variable():
                self.variables[thing] = name
                self.places += [
                    attribute(thing, k, name, True) for k in ("dtype", "_requires_grad")
                ]
            case np.ndarray() if thing.size <= self.largest:
                self.wholes.append(contents(thing, name, thing.tobytes))
            case Tensor() | np.ndarray() | np.ufunc() | BuiltinFunctionType():
                pass
            case np.random.Generator() | np.random.RandomState() | random.Random():
                self.generators[name] = thing
            case list() | dict() | set() | deque() | tuple() | frozenset():
                self._visit_items(thing, name)
            case FunctionType():
                self._visit_function(thing, is_users)
            case MethodType():
                self._unvisited += [(thing.__func__, name, is_users), (thing.__self__, name, False)]
            case functools.partial():
                parts = (thing.func, *thing.args, *thing.keywords.values())
                self._unvisited += [(part, name, is_users) for part in parts]
            case property() | functools.cached_property() | staticmethod() | classmethod():
                parts = tuple(getattr(thing, key, None) for key in ("fget", "func", "__func__"))
                self._unvisited += [(part, name, is_users) for part in parts]
            case ModuleType() if _is_installed(thing):
                pass
            case _:
                self._visit_object(thing, name)

    def _visit_items(self, container: Any, name: str) -> None:
        if len(container) > self.largest:
            if isinstance(container, CONTAINERS):
                self.wholes.append(contents(container, name, container.__len__))
            return
        pairs = list(container.items() if isinstance(container, dict) else enumerate(container))
        holds_arrays = any(
            isinstance(x, (Tensor, np.ndarray, tuple, *CONTAINERS)) for _, x in pairs
        )
        if holds_arrays and isinstance(container, (list, dict)):  # == would compare their numbers
            self.wholes.append(contents(container, name, container.__len__))
            for key, _ in pairs:
                self._note(entry(container, key, name))
            return
        if isinstance(container, CONTAINERS):
            read = (lambda: list(map(id, container))) if holds_arrays else container.copy
            self.wholes.append(contents(container, name, read))
        self._unvisited += [(item, f"{name}[{key!r}]", False) for key, item in pairs]

    def _visit_function(self, function: FunctionType, is_users: bool) -> None:
        code, file = function.__code__, function.__code__.co_filename
        cells = list(_cells(function))
        if file.startswith(LIBRARIES) or (file.startswith(INSTALLED) and not is_users):
            # A library's globals are its own affair, but it may wrap a function of the user's.
            if file.startswith(LIBRARIES[0]):
                self._names.update(names_in(code).lines)
            self._unvisited += [(c.value, c.name, is_users) for c in cells if callable(c.value)]
            return
        names = names_in(code)
        self._names.update(names.lines)
        self.lines = {name: (file, line) for name, line in names.lines.items()} | self.lines
        for place in cells:
            self._note(place)
        for name in sorted(names.globals):
            place = entry(function.__globals__, name, "")
            if name in function.__globals__ or name not in vars(builtins):
                if not _is_installed(place.value):
                    self._note(
                        place, getattr(place.value, "__globals__", 0) is function.__globals__
                    )
        self._unvisited.append(((function.__defaults__, function.__kwdefaults__), "default", False))
        self._objects.append((function, function.__name__, set()))

    def _visit_object(self, thing: Any, name: str) -> None:
        if hasattr(type(thing), "__get__"):  # a method that is not written in Python
            return
        if is_module(thing):
            self.modules.append(thing)
        if not isinstance(thing, (type, ModuleType)):
            is_reported = hasattr(type(thing), "reports_changes")
            if isinstance(own := getattr(thing, "__dict__", None), dict):
                self.wholes.append(contents(own, f"{name}.", own.__len__, is_reported))
            self._unvisited.append((type(thing), name, False))
        elif isinstance(thing, type):
            self._unvisited += [
                (base, name, False) for base in thing.__bases__ if base is not object
            ]
        self._objects.append((thing, name, set()))

    def _visit_attributes(self, thing: Any, name: str, tried: set[str]) -> None:
        is_reported = hasattr(type(thing), "reports_changes")
        reads_any = is_reported and not self._names.isdisjoint(ANY_NAME)
        own = getattr(thing, "__dict__", {})
        for key, value in list(own.items()):
            if key in tried or key in ("_flag", "_stored"):
                continue
            is_part = isinstance(value, Variable) or is_module(value)
            is_data = not callable(value) and (is_reported or isinstance(thing, type))
            is_extra = self.everything and (is_part or is_data) and not key.startswith("__")
            if key in self._names or reads_any or is_extra:
                tried.add(key)
                if isinstance(thing, type):
                    self._visit_member(thing, key, value, name)
                elif not _is_installed(value):
                    self._note(entry(own, key, f"{name}.", is_reported), is_reported)
        for key in self._names.intersection(getattr(type(thing), "__slots__", ())) - tried:
            tried.add(key)
            self._note(attribute(thing, key, f"{name}.{key}"))

    def _visit_member(self, kind: type, key: str, value: Any, name: str) -> None:
        is_users = hasattr(kind, "reports_changes")  # a model, wherever its class is installed
        code = getattr(getattr(value, "__wrapped__", value), "__code__", None)
        is_theirs = code is not None and not code.co_filename.startswith(LIBRARIES)
        if is_theirs or not hasattr(value, "__get__"):
            read = functools.partial(vars(kind).get, key)
            place = attribute(kind, key, f"{name}.{key}")._replace(read=read, value=value)
            self._note(place, is_users)
        else:  # a method that nobody will replace
            self._unvisited.append((value, name, is_users))


def _cells(function: FunctionType) -> Iterator[Place]:
    for cell, name in zip(function.__closure__ or (), function.__code__.co_freevars):
        with suppress(ValueError):  # a variable that has not been assigned yet
            yield attribute(cell, "cell_contents", name)


def _is_installed(thing: Any) -> bool:
    """Whether this is an imported library, such as `np`, and not a file of the user's."""
    if not isinstance(thing, ModuleType):
        return False
    return (vars(thing).get("__file__") or INSTALLED[0]).startswith(INSTALLED + LIBRARIES)
