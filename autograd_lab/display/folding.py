"""Folds a long list of nodes into few groups: by module where that is enough, else evenly."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

MOST_CHUNKS = 12


class Group(NamedTuple):
    title: str
    members: range  # positions in the list


def fold_by_module(paths: Sequence[str], limit: int) -> list[Group]:
    """Runs of neighbours, by the innermost level of modules that gives at most `limit` of them.

    >>> [group.title for group in fold_by_module(["a.0", "a.1", "b.0", "b.1"], limit=3)]
    ['a', 'b']
    """
    distinct = {path: path.split(".") for path in paths}
    groups: list[Group] = []
    for depth in range(max(map(len, distinct.values()), default=1), 0, -1):
        prefixes = {path: ".".join(parts[:depth]) for path, parts in distinct.items()}
        groups = _runs(prefixes[path] for path in paths)
        # What belongs to no module stays unfolded, if there is room.
        if sum(1 if group.title else len(group.members) for group in groups) <= limit:
            return [part for group in groups for part in _unfolded(group)]
        if len(groups) <= limit and any(group.title for group in groups):
            return groups
    parts = [part for group in groups for part in _unfolded(group)]
    return [_joined(parts[c.start : c.stop]) for c in chunks(len(parts), min(limit, MOST_CHUNKS))]


def module_title(path: str) -> str:
    """A module's path, with a word before it if it is only a position.

    >>> module_title("0"), module_title("encoder.0")
    ('layer 0', 'encoder.0')
    """
    return f"layer {path}" if path[:1].isdigit() else path


def chunks(length: int, count: int) -> list[range]:
    """At most `count` ranges of about equal length that cover `range(length)`."""
    cuts = sorted({length * i // count for i in range(count + 1)})
    return [range(*pair) for pair in itertools.pairwise(cuts)]


def summary(ops: Iterable[str], most: int = 3) -> str:
    """The commonest ops with their counts.

    >>> summary(["add", "relu", "add"])
    '2 add, relu'
    """
    counts = Counter(ops).most_common()
    parts = [f"{n:,} {op}" if n > 1 else op for op, n in counts[:most]]
    return ", ".join(parts + ["…"] * (len(counts) > most))


def _runs(titles: Iterable[str]) -> list[Group]:
    groups, start = [], 0
    for title, run in itertools.groupby(titles):
        groups.append(Group(title, range(start, start := start + len(list(run)))))
    return groups


def _unfolded(group: Group) -> list[Group]:
    return [group] if group.title else [Group("", range(i, i + 1)) for i in group.members]


def _joined(groups: Sequence[Group]) -> Group:
    titles = [group.title for group in groups if group.title]
    title = " to ".join(dict.fromkeys(titles[:1] + titles[-1:]))
    return Group(title, range(groups[0].members.start, groups[-1].members.stop))
