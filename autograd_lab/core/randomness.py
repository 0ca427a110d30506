"""The random stream behind initialisation, dropout and shuffling."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

generator = np.random.default_rng()


def seed(n: int) -> None:
    """Fix initialisation, dropout and shuffling from here on.

    >>> al.seed(0); first = nn.Linear(2, 2).weight.value
    >>> al.seed(0); bool((nn.Linear(2, 2).weight.value == first).all())
    True
    """
    generator.bit_generator.state = np.random.default_rng(n).bit_generator.state


@contextmanager
def rewinding() -> Iterator[None]:
    """Whatever the block draws is drawn again afterwards, as if the block had not run."""
    state = generator.bit_generator.state
    try:
        yield
    finally:
        generator.bit_generator.state = state
