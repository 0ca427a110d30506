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


@contextmanager
def rewinding() -> Iterator[None]:
    """Whatever the block draws is drawn again afterwards, as if the block had not run."""
    state = generator.bit_generator.state
    try:
        yield
    finally:
        generator.bit_generator.state = state


def save_others() -> tuple[Any, Any]:
    """The states of NumPy's and Python's own streams, which a student's op may draw from."""
    return np.random.get_state(), random.getstate()


def restore_others(states: tuple[Any, Any]) -> None:
    np.random.set_state(states[0])
    random.setstate(states[1])


@contextmanager
def rewinding_all() -> Iterator[None]:
    states = save_others()
    try:
        with rewinding():
            yield
    finally:
        restore_others(states)
