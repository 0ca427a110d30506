"""The part of a data set that the checks look at, so that a large set takes no longer."""

from __future__ import annotations

from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.randomness import generator
from autograd_lab.runtime.program import Program
from autograd_lab.training.samples import Feeds, Samples

BATCHES = 40
MOST_ROWS, MOST_BYTES = 100_000, 2**28


class Excerpt:
    """Some random `batches` to train on, and larger `parts` in which to look for repeated rows."""

    def __init__(self, program: Program, data: Any, name: str, batch_size: int) -> None:
        samples = Samples(program, data, name)
        self.axes = samples.axes
        size = min(batch_size, samples.count)
        most = min(MOST_ROWS, MOST_BYTES // (samples.bytes_per_sample + 1) + 1)
        self.parts = [samples.feeds if samples.count <= most else samples.spread(most)]
        self.batches = [
            samples.take(generator.choice(samples.count, size, replace=False))
            for _ in range(BATCHES)
        ]

    def count(self, batch: Feeds) -> int:
        return next((batch[name].shape[axis] for name, axis in self.axes.items()), 1)

    def take(self, batch: Feeds, rows: Array) -> Feeds:
        return batch | {name: batch[name].take(rows, axis) for name, axis in self.axes.items()}

    def by_sample(self, batch: Feeds) -> Feeds:
        """The feeds that hold samples, each as a table with a row for every sample."""
        return {
            name: np.moveaxis(batch[name], axis, 0).reshape(self.count(batch), -1)
            for name, axis in self.axes.items()
        }
