"""What a function's bytecode says about the values that it reads, and whose code it is."""

from __future__ import annotations

import dis
import functools
import os
import re
import site
from collections.abc import Iterable
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from autograd_lab.core.context import LIBRARIES

OURS = LIBRARIES[0]
PYTHONS = os.path.dirname(os.__file__)
INSTALLED = (*LIBRARIES, PYTHONS, "<frozen", *site.getsitepackages(), site.getusersitepackages())


class Names(NamedTuple):
    globals: frozenset[str]
    lines: dict[str, int]  # for every name, a line that assigns to it, or else one that reads it


@functools.lru_cache(4096)
def names_in(code: CodeType) -> Names:
    """The names of globals, closure variables and attributes, also in nested functions.

    >>> sorted(names_in((lambda x: scale * x.weight).__code__).lines)
    ['scale', 'weight']
    """
    inner = [names_in(part) for part in code.co_consts if isinstance(part, CodeType)]
    found = {name for names in inner for name in names.globals}
    lines = {name: line for names in inner for name, line in names.lines.items()}
    for step in dis.get_instructions(code):
        if step.opcode in (*dis.hasname, *dis.hasfree) and step.positions and step.positions.lineno:
            if step.argval not in lines or step.opname.startswith("STORE"):
                lines[step.argval] = step.positions.lineno
            if step.opname.endswith("GLOBAL"):
                found.add(step.argval)
    if found & {"globals", "eval"}:  # then a name may stand in a string
        found.update(words_in(code.co_consts))
        lines = dict.fromkeys(found, code.co_firstlineno) | lines
    return Names(frozenset(found), lines)


def words_in(things: Iterable[Any]) -> list[str]:
    return re.findall(r"\w+", " ".join(x for x in things if isinstance(x, str)))


def is_library(thing: Any) -> bool:
    """Whether this is an imported library, such as `np`, and not a file of the user's."""
    if not isinstance(thing, ModuleType):
        return False
    return (vars(thing).get("__file__") or OURS).startswith(INSTALLED)
