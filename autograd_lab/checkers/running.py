"""Runs the user's code again and again, without leaving a mark."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from autograd_lab import ops
from autograd_lab.core.arrays import Array
from autograd_lab.core.context import Setting
from autograd_lab.core.leaves import tensor
from autograd_lab.core.randomness import rewinding
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError


@contextmanager
def undisturbed() -> Iterator[None]:
    """Every such block draws the same random numbers, and moves no running statistic."""
    with rewinding(others=True), np.errstate(all="ignore"), Setting(recording=True, tracking=False):
        yield


def run(f: Callable[..., Any], arrays: Sequence[Any]) -> tuple[Tensor, list[Any]]:
    """f of fresh copies of the arrays, as one tensor, and those copies."""
    leaves = [
        tensor(array, requires_grad=is_float(array)) if isinstance(array, np.ndarray) else array
        for array in arrays
    ]
    with undisturbed():
        return as_one(f(*leaves)), leaves


def as_one(result: Any) -> Tensor:
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, (tuple, list)) and (parts := [x for x in result if x is not None]):
        return ops.concatenate([as_one(part).flatten() for part in parts])
    if not isinstance(result, Tensor):
        raise GraphError(
            f"the function must return tensors, not {type(result).__name__}. To check a pair "
            "of functions on arrays, join them with al.custom_op(forward, backward)."
        )
    return result


def is_float(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind == "f"


def widened(array: Any) -> Any:
    """Floats as float64, in which a small step is not lost to rounding."""
    return array.astype(np.float64) if is_float(array) else array


def random_upstream(shape: tuple[int, ...]) -> Array:
    """Unlike the usual ones, it shows what a rule does with the gradient that it is given."""
    random = np.random.default_rng(20)
    sizes = random.uniform(1.1, 1.9, shape).round(3)  # a report can print these in full
    return np.asarray(sizes * random.choice([-1, 1], shape) if sizes.size > 1 else sizes)


def replaced(items: Sequence[Any], position: int, item: Any) -> list[Any]:
    return [*items[:position], item, *items[position + 1 :]]
