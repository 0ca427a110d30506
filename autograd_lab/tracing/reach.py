"""Finds the Python values that a function can read: attributes, globals, closures and items.

Code names all that it reads. So this collects the names in the function, visits what goes by those
names, and adds the names in any code that it finds there, until nothing new turns up. It follows
the globals of the user's code only: those of a library are the library's own affair.
"""

from __future__ import annotations

import array
import builtins
import functools
import gc
import operator
import pickle
import random
import weakref
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Number
from types import BuiltinFunctionType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple, cast

import numpy as np

from autograd_lab.core.context import LIBRARIES, Line
from autograd_lab.core.leaves import Variable
from autograd_lab.core.randomness import generator
from autograd_lab.core.tensor import Tensor
from autograd_lab.tracing.code import INSTALLED, OURS, is_library, names_in, words_in
from autograd_lab.tracing.places import (
    Contents,
    Place,
    Watch,
    attribute,
    contents,
    entry,
    verdict,
)

LARGEST = 4096  # elements of an array or a list whose contents are watched
FEW = 16  # items that are watched one by one, since == takes 1, 1.0 and True for the same
PLAIN = (int, float, str, bytes, np.generic, type(None))
CONTAINERS = (list, dict, set, deque)
# These show another object, as `settings.get` and `settings.values()` do.
WRAPPERS = {BuiltinFunctionType, MappingProxyType, *map(type, [{}.keys(), {}.values(), {}.items()])}
ANY_NAME = {"getattr", "vars", "__dict__", "asdict", "astuple"}  # these may read any attribute
# Python calls other special methods without their being named. These never run inside a model.
NEVER_IMPLIED = {"__init__", "__post_init__", "__new__", "__repr__", "__str__", "__setattr__"}
CALLS = {"__call__", "__getitem__", "__iter__", "forward"}


class Found(NamedTuple):
    thing: Any
    name: str  # as the user would write it
    is_users: bool = False  # their code, even if it was installed with pip


def is_module(thing: Any) -> bool:
    return hasattr(type(thing), "named_modules") and hasattr(thing, "_flag")


def reports_changes(thing: Any) -> bool:
    """Modules and optimizers say when an attribute is set, so theirs need no polling."""
    return hasattr(thing if isinstance(thing, type) else type(thing), "reports_changes")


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
        self.iterators: list[str] = []
        self.modules: list[Any] = []
        self.variables: dict[Variable, str] = {}  # each with the name that it was found under
        self.lines: dict[str, tuple[str, int]] = {}  # where the user's code mentions each name
        self._names = set(CALLS)  # those, and the names in our own code
        self._seen: dict[int, Any] = {}
        self._objects: list[tuple[Any, str, set[str]]] = []  # each with the attributes visited
        self._unvisited: list[Found] = []
        self.add(*roots)

    def add(self, *roots: Any) -> None:
        self._unvisited += [Found(root, "self", is_users=True) for root in roots]
        while self._unvisited:
            while self._unvisited:
                self._visit(*self._unvisited.pop())
            for thing, name, visited in self._objects:  # there may be new names to try
                self._visit_attributes(thing, name, visited)

    def has(self, thing: Any) -> bool:
        return id(thing) in self._seen

    def watch(self) -> Watch:
        return Watch(self.places, self.wholes)

    def streams(self) -> list[Place]:
        """The present state of every source of random numbers that the code could draw from."""
        sources = {"random": random, "np.random": np.random, "nn.init": generator}
        return [_stream(name, source) for name, source in (sources | self.generators).items()]

    def line_of(self, name: str) -> Line | None:
        """A line of the user's code that mentions a place, or one of its owners."""
        words = [part.partition("[")[0] for part in reversed(name.split("."))]
        return next((Line.at(*self.lines[word]) for word in words if word in self.lines), None)

    def _note(self, place: Place, is_users: bool = False) -> None:
        if place.key not in self.skip and not is_library(place.value):
            self.places.append(place)
            self._unvisited.append(Found(place.value, place.name, is_users))

    def _visit(self, thing: Any, name: str, is_users: bool) -> None:
        if isinstance(thing, PLAIN) or id(thing) in self._seen:
            return
        self._seen[id(thing)] = thing
        inner: Sequence[Any] = ()
        match thing:
            case Variable():
                self.variables[thing] = name
                self.places += [
                    attribute(thing, k, name, True) for k in ("dtype", "_requires_grad")
                ]
            case np.ndarray() if thing.size <= self.largest:
                self.wholes.append(contents(thing, name, thing.tobytes))
                inner = list(thing.flat) if thing.dtype == object else ()
            case Tensor() | np.ndarray() | np.ufunc():
                pass
            case array.array() | bytearray() if len(thing) <= self.largest:
                self.wholes.append(verdict(functools.partial(bytes, thing), name))
            case np.random.Generator() | np.random.RandomState() | random.Random():
                self.generators[name] = thing
            case list() | dict() | set() | deque() | tuple() | frozenset():
                self._visit_items(thing, name)
            case FunctionType():
                self._visit_function(thing, is_users)
            case MethodType():
                inner = (thing.__func__, thing.__self__)
            case functools.partial():
                inner = (thing.func, *thing.args, thing.keywords)
            case _ if type(thing) in WRAPPERS:
                inner = gc.get_referents(thing)
            case weakref.ref():
                inner = [thing()]
            case operator.attrgetter() | operator.methodcaller():
                self._names.update(words_in([repr(thing)]))
            case property() | functools.cached_property() | staticmethod() | classmethod():
                inner = [getattr(thing, key, None) for key in ("fget", "func", "__func__")]
            case _ if hasattr(type(thing), "__get__"):  # such as a method under `lru_cache`
                inner = [getattr(thing, "__wrapped__", None)]
            case _ if not is_library(thing):
                self._visit_object(thing, name)
        self._unvisited += [Found(part, name, is_users) for part in inner]

    def _visit_items(self, container: Any, name: str) -> None:
        if len(container) > self.largest:
            if isinstance(container, CONTAINERS):
                self.wholes.append(contents(container, name, container.__len__))
            return
        pairs = list(container.items() if isinstance(container, dict) else enumerate(container))
        has_arrays = any(isinstance(x, (Tensor, np.ndarray, tuple, *CONTAINERS)) for _, x in pairs)
        has_numbers = len(pairs) <= FEW and any(isinstance(x, Number) for _, x in pairs)
        if (has_arrays or has_numbers) and isinstance(container, (list, dict)):
            keys = container.__len__ if isinstance(container, list) else lambda: [*container]
            self.wholes.append(contents(container, name, keys))
            for key, _ in pairs:
                self._note(entry(container, key, name))
            return
        if isinstance(container, CONTAINERS):
            self.wholes.append(contents(container, name, _reader(container, has_arrays)))
        self._unvisited += [Found(item, f"{name}[{key!r}]") for key, item in pairs]

    def _visit_function(self, function: FunctionType, is_users: bool) -> None:
        code, file = function.__code__, function.__code__.co_filename
        cells = zip(function.__closure__ or (), code.co_freevars)
        closure = list(_filled(cells))
        if file.startswith(LIBRARIES if is_users else INSTALLED):
            if file.startswith(OURS):
                self._names.update(names_in(code).lines)
            # It may wrap a function of the user's, as a decorator does.
            self._unvisited += [
                Found(c.value, c.name, is_users) for c in closure if callable(c.value)
            ]
            return
        names = names_in(code)
        self._names.update(names.lines)
        self.lines = {name: (file, line) for name, line in names.lines.items()} | self.lines
        self.places.append(attribute(function, "__code__", function.__name__))  # for %autoreload
        for place in closure:
            self._note(place)
        for name in sorted(names.globals):
            if name in function.__globals__ or name not in vars(builtins):
                place = entry(function.__globals__, name, "")
                self._note(place, getattr(place.value, "__globals__", 0) is function.__globals__)
        self._unvisited.append(Found((function.__defaults__, function.__kwdefaults__), "default"))
        self._objects.append((function, function.__name__, set()))

    def _visit_object(self, thing: Any, name: str) -> None:
        self._objects.append((thing, name, set()))
        if isinstance(thing, type):
            self._unvisited += [Found(base, name) for base in thing.__bases__ if base is not object]
        if isinstance(thing, (type, ModuleType)):
            return
        self._unvisited.append(Found(type(thing), name))
        if isinstance(own := getattr(thing, "__dict__", None), dict):
            self.wholes.append(contents(own, f"{name}.", own.__len__, reports_changes(thing)))
        if is_module(thing):
            self.modules.append(thing)
            self.places.append(attribute(thing, "__class__", f"the class of {name}", True))
        elif isinstance(thing, Iterator):
            self.iterators.append(name)
        elif hasattr(thing, "tocoo") or (
            isinstance(thing, (Mapping, Sequence)) and len(thing) <= self.largest
        ):
            # A sparse matrix, or a container such as a UserDict, keeps its items somewhere inside.
            self._unvisited += [Found(part, name) for part in (own or {}).values()]
        elif hasattr(thing, "to_numpy") and getattr(thing, "size", np.inf) <= self.largest:
            self.wholes.append(verdict(lambda: thing.to_numpy().tobytes(), name))

    def _visit_attributes(self, thing: Any, name: str, visited: set[str]) -> None:
        own, is_reported = getattr(thing, "__dict__", {}), reports_changes(thing)
        # Our own code uses `vars` only on modules and optimizers.
        reads_any = not ANY_NAME.isdisjoint(self._names if is_reported else self.lines)
        for key, value in list(own.items()):
            is_named = key in self._names or (reads_any and not key.startswith("__"))
            if key not in visited and (is_named or self._is_implied(thing, key, value)):
                visited.add(key)
                if isinstance(thing, type):
                    self._visit_member(thing, key, value, name)
                elif key not in getattr(type(thing), "_unwatched", ()):
                    self._note(entry(own, key, f"{name}.", is_reported), is_reported)
        if not isinstance(thing, (type, ModuleType, FunctionType)):
            for key in (set(dir(thing)) if reads_any else self.lines.keys()) - visited:
                self._visit_descriptor(thing, key, f"{name}.{key}", visited)

    def _is_implied(self, thing: Any, key: str, value: Any) -> bool:
        """Whether to visit an attribute that no code names."""
        if key.startswith("__"):
            return _is_users(value) and key not in NEVER_IMPLIED
        if not self.everything:
            return False
        if reports_changes(thing) or isinstance(thing, type):
            return is_module(value) or not callable(value)
        is_owner = any(part is self.modules[0] for part in vars(thing).values() if self.modules)
        return (is_module(value) or isinstance(value, Variable)) and not is_owner

    def _visit_member(self, kind: type, key: str, value: Any, name: str) -> None:
        if hasattr(value, "__get__") and not _is_users(value):  # nobody will replace this method
            self._unvisited.append(Found(value, name, reports_changes(kind)))
            return
        read = functools.partial(vars(kind).get, key)
        place = attribute(kind, key, f"{name}.{key}")._replace(read=read, value=value)
        self._note(place, reports_changes(kind))

    def _visit_descriptor(self, thing: Any, key: str, name: str, visited: set[str]) -> None:
        """An attribute that is kept out of sight, such as a slot or the `value` of a slider."""
        visited.add(key)
        descriptor = next((vars(k)[key] for k in type(thing).__mro__ if key in vars(k)), None)
        is_ours = reports_changes(thing) and isinstance(descriptor, property)
        if not hasattr(type(descriptor), "__set__") or is_ours or key.startswith("__"):
            return
        with suppress(Exception):
            if (value := getattr(thing, key)) is getattr(thing, key):
                self._note(attribute(thing, key, name))
            elif isinstance(value, PLAIN):
                self.wholes.append(verdict(functools.partial(getattr, thing, key), name))


def _reader(container: Any, has_arrays: bool) -> Callable[[], Any]:
    if has_arrays:  # == would compare their numbers
        return lambda: [*map(id, container)]
    if isinstance(container, dict) and len(container) > 1:  # == would ignore their order
        return lambda: [*container.items()]
    return cast(Callable[[], Any], container.copy)


def _is_users(method: Any) -> bool:
    code = getattr(getattr(method, "__wrapped__", method), "__code__", None)
    return code is not None and not code.co_filename.startswith((*LIBRARIES, "<string>"))


def _filled(cells: Any) -> Iterator[Place]:
    for cell, name in cells:
        with suppress(ValueError):  # a variable that has not been assigned yet
            yield attribute(cell, "cell_contents", name)


def _stream(name: str, source: Any) -> Place:
    if isinstance(source, np.random.Generator):
        return attribute(source.bit_generator, "state", name)
    read: Callable[[], Any] = getattr(source, "getstate", None) or source.get_state
    write = getattr(source, "setstate", None) or source.set_state

    def frozen() -> bytes:
        return pickle.dumps(read())  # so that its hundreds of numbers are compared at once

    return Place(name, name, frozen, lambda state: write(pickle.loads(state)), frozen())
