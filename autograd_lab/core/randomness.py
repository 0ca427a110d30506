"""The random stream behind initialisation, `al.random`, dropout and shuffling."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from autograd_lab.core.context import context, tracing_error

generator = np.random.default_rng()


def seed(n: int) -> None:
    """Fix initialisation, `al.random`, dropout and shuffling from here on.

    >>> al.seed(0); first = nn.Linear(2, 2).weight.value
    >>> al.seed(0); bool((nn.Linear(2, 2).weight.value == first).all())
    True
    """
    if context.tracer:
        raise tracing_error(
            "a program runs the model's Python only once, so it cannot seed in every call. Call "
            "al.seed before you call the program."
        )
    generator.bit_generator.state = np.random.default_rng(n).bit_generator.state


def save_others() -> tuple[Any, Any]:
    """The states of NumPy's and Python's own streams, which a student's op may draw from."""
    return np.random.get_state(), random.getstate()


def restore_others(states: tuple[Any, Any]) -> None:
    np.random.set_state(states[0])
    random.setstate(states[1])


class Bookmark:
    """Where our stream is now, and with `others` those two as well."""

    def __init__(self, others: bool = False) -> None:
        self.ours, self.others = generator.bit_generator.state, others and save_others()

    def rewind(self) -> None:
        generator.bit_generator.state = self.ours
        if self.others:
            restore_others(self.others)


@contextmanager
def rewinding(others: bool = False) -> Iterator[None]:
    """Whatever the block draws is drawn again afterwards, as if the block had not run."""
    start = Bookmark(others)
    try:
        yield
    finally:
        start.rewind()
