"""Compares two runs of a function, node by node."""

from __future__ import annotations

import functools
import random
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.core.context import Setting
from autograd_lab.core.dims import Dim, is_same_size
from autograd_lab.core.leaves import Placeholder
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.trees import leaves
from autograd_lab.ir.block import Block


class Comparison(NamedTuple):
    are_alike: bool  # the same ops in the same arrangement, whatever the constants hold
    constants: dict[Tensor, Tensor]  # each constant of the first run, and the second run's
    culprit: Tensor | None  # the node at which they differ, or that reads a different constant

    @property
    def are_equal(self) -> bool:
        return self.are_alike and all(same(a, b) for a, b in self.constants.items())


@Setting(in_rule=True)
def compare(first: Any, second: Any, start: int) -> Comparison:
    """Two trees of tensors. Leaves with a serial number past `start` were made by those runs."""
    ours, theirs = list(leaves(first)), list(leaves(second))
    if [path for path, _ in ours] != [path for path, _ in theirs]:
        return Comparison(False, {}, None)
    unvisited: list[tuple[Any, Any, Any]] = [(a, b, None) for (_, a), (_, b) in zip(ours, theirs)]
    partners: dict[Tensor, Tensor] = {}
    constants, culprit = {}, None
    while unvisited:
        a, b, reader = unvisited.pop()
        if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
            if isinstance(a, (int, float, str, np.ndarray, Tensor, type(None))) and not same(a, b):
                return Comparison(False, {}, reader)
        elif a in partners:
            if partners[a] is not b:
                return Comparison(False, {}, reader)
        elif (partners.setdefault(a, b)) is not a:
            if not _are_alike(a, b, start):
                return Comparison(False, {}, reader if a.op is None else a)
            if a.op is None and a.array is not None:
                constants[a] = b
                culprit = culprit if same(a, b) else reader
            unvisited += [(x, y, a) for x, y in zip(a.operands, b.operands)]
    return Comparison(len(set(partners.values())) == len(partners), constants, culprit)


def _are_alike(a: Tensor, b: Tensor, start: int) -> bool:
    if (type(a), a.shape, a.dtype, len(a.operands)) != (type(b), b.shape, b.dtype, len(b.operands)):
        return False
    if isinstance(a, Placeholder):
        return a.name == b.name
    if a.op is None:  # two different weights are never alike
        return not (a.is_state or b.is_state) or min(a.serial, b.serial) > start
    return same(a.called, b.called)


def same(a: Any, b: Any, depth: int = 8) -> bool:
    """Whether two Python values would act alike, though they may be different objects."""
    if a is b:
        return True
    if type(a) is not type(b) or not depth:
        return False
    alike = functools.partial(same, depth=depth - 1)
    match a:
        case Tensor():
            return a.array is not None and alike(a.array, b.array)
        case np.ndarray() | np.generic():
            return (a.shape, a.dtype) == (b.shape, b.dtype) and a.tobytes() == b.tobytes()
        case float():
            return repr(a) == repr(b)  # tells 0.0 from -0.0, and finds NaN equal to itself
        case tuple() | list():
            return len(a) == len(b) and all(map(alike, a, b))
        case dict():
            return a.keys() == b.keys() and all(alike(a[key], b[key]) for key in a)
        case FunctionType():
            held = [[cell.cell_contents for cell in f.__closure__ or ()] for f in (a, b)]
            is_same_code = a.__code__ is b.__code__
            return is_same_code and alike(a.__defaults__, b.__defaults__) and alike(*held)
        case MethodType():
            return alike(a.__func__, b.__func__) and alike(a.__self__, b.__self__)
        case np.random.Generator():
            return alike(a.bit_generator.state, b.bit_generator.state)
        case np.random.RandomState():
            return alike(a.get_state(), b.get_state())
        case random.Random():
            return bool(a.getstate() == b.getstate())
        case Block():
            ours, theirs = a.outline(), b.outline()
            return len(ours) == len(theirs) and all(map(same, ours, theirs))
        case Dim() | type():
            return is_same_size(a, b)
    return alike(vars(a), vars(b)) if hasattr(a, "__dict__") else (a == b) is True
