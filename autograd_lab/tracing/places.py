"""Places where Python keeps a value, and a quick check that none of them has changed."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from numbers import Number
from typing import Any, NamedTuple

from autograd_lab.core.leaves import changes


class Missing:
    """The value of a place that holds nothing."""


def is_alike(a: Any, b: Any) -> bool:
    """The same object, or the same number computed again. 1 is unlike 1.0, and 0.0 unlike -0.0."""
    if a is b or type(a) is not type(b) or not isinstance(a, Number):
        return a is b
    return bool(a == b) and str(a) == str(b)


class Place(NamedTuple):
    key: Hashable  # the same whenever this place is found again
    name: str  # as the user would write it
    read: Callable[[], Any]
    write: Callable[[Any], object]
    value: Any  # what it held when it was found
    is_reported: bool = False  # its owner calls `changes.note_setting`, so it needs no polling

    def has_changed(self) -> bool:
        try:
            return not is_alike(self.read(), self.value)
        except IndexError:  # the list has shrunk, which its `Contents` report
            return False


class Contents(NamedTuple):
    """A list, a dict, a set or an array, which can change while it stays the same object."""

    whole: Place  # reads a copy, and writes in place
    container: Any
    read: Callable[[], Any]  # something to compare with ==
    value: Any

    def has_changed(self) -> bool:
        try:
            return bool(self.read() != self.value)
        except ValueError:  # an array has taken the place of a number
            return True

    def changed_places(self) -> list[Place]:
        """The entries that differ or, if they cannot be paired up, the whole."""
        before, now, name = self.whole.value, self.container, self.whole.name
        if isinstance(now, dict):
            old = {key: before.get(key, Missing) for key in (*before, *now)}
        elif isinstance(now, list) and len(now) == len(before):
            old = dict(enumerate(before))
        else:
            return [self.whole]
        entries = (entry(now, key, name)._replace(value=value) for key, value in old.items())
        return [place for place in entries if place.has_changed()]


def entry(container: Any, key: Any, owner: str, is_reported: bool = False) -> Place:
    """One item of a list or a dict. An `owner` that ends in a dot makes it read as an attribute."""

    def write(value: Any) -> None:
        if value is Missing:
            container.pop(key, None)
        else:
            container[key] = value
        changes.note_setting()

    read: Callable[[], Any] = partial(operator.getitem, container, key)
    if isinstance(container, dict):
        read = partial(dict.get, container, key, Missing)
    name = f"{owner}{key}" if owner[-1:] in ("", ".") else f"{owner}[{key!r}]"
    return Place((id(container), key), name, read, write, read(), is_reported)


def attribute(owner: Any, key: str, name: str, is_reported: bool = False) -> Place:
    read = partial(getattr, owner, key, Missing)
    return Place((id(owner), key), name, read, partial(setattr, owner, key), read(), is_reported)


def contents(
    container: Any, name: str, read: Callable[[], Any], is_reported: bool = False
) -> Contents:
    def write(value: Any) -> None:
        if hasattr(container, "shape"):
            container[...] = value
            return
        container.clear()
        (container.update if hasattr(container, "update") else container.extend)(value)

    snapshot = partial(copy.copy, container)
    whole = Place(id(container), name, snapshot, write, snapshot(), is_reported)
    return Contents(whole, container, read, read())


def verdict(read: Callable[[], Any], name: str, is_reported: bool = False) -> Contents:
    """Something that is worked out when it is asked for, and is to be compared with ==."""
    whole = Place(read, name, read, lambda _: None, value := read(), is_reported)
    return Contents(whole, None, read, value)


class Watch:
    """Says whether some places still hold what they did. A program asks before every call."""

    def __init__(self, places: Iterable[Place] = (), wholes: Iterable[Contents] = ()) -> None:
        self.places, self.wholes = list(places), list(wholes)
        self._polled = [(p.read, p.value) for p in self.places if not p.is_reported]
        self._compared = [(c.read, c.value) for c in self.wholes if not c.whole.is_reported]
        self._checked_at = -1

    @classmethod
    def joined(cls, watches: Iterable[Watch]) -> Watch:
        """One watch for several that all hold now."""
        every = list(watches)
        places = {place.key: place for watch in every for place in watch.places}
        wholes = {each.whole.key: each for watch in every for each in watch.wholes}
        return cls(places.values(), wholes.values())

    def holds(self) -> bool:
        if self._checked_at != (now := changes.of_settings):
            every: list[Contents | Place] = [*self.wholes, *self.places]
            if any(each.has_changed() for each in every):
                return False
            self._checked_at = now
            return True
        try:
            for read, value in self._compared:
                if read() != value:
                    return False
        except ValueError:  # an array has taken the place of a number
            return False
        for read, value in self._polled:
            if (found := read()) is not value and not is_alike(found, value):
                return False
        return True

    def changes(self) -> list[Place]:
        """The places that have changed, each with its old value."""
        changed = [place for place in self.places if place.has_changed()]
        for each in self.wholes:
            changed += each.changed_places() if each.has_changed() else []
        return list({place.key: place for place in changed}.values())


def undo(places: Iterable[Place]) -> None:
    for place in reversed(list(places)):
        place.write(place.value)
