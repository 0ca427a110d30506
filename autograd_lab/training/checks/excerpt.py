"""The part of a data set that the checks look at, so that a large set takes no longer."""

from __future__ import annotations

from itertools import islice
from time import perf_counter
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.randomness import generator
from autograd_lab.runtime.program import Program
from autograd_lab.training.samples import Feeds, Samples
from autograd_lab.training.sources import batches_of, is_loader

BATCHES = 40
MOST_ROWS, MOST_BYTES = 100_000, 2**28
MOST_LOADED, LOADING_SECONDS = 200, 5  # batches from a loader


class Excerpt:
    """Some random `batches` to train on, and larger `parts` in which to look for repeated rows."""

    def __init__(self, program: Program, data: Any, name: str, batch_size: int) -> None:
        if is_loader(data, len(program.needs("loss")), name):
            loaded = _first_batches(program, data, name)
            self.axes, self.parts = loaded[0].axes, [batch.feeds for batch in loaded]
            chosen = [self.parts[i] for i in generator.permutation(len(loaded))[:BATCHES]]
            self.batches = sorted(chosen, key=self.count, reverse=True)  # a short one comes last
        else:
            samples = Samples(program, data, name)
            most = min(MOST_ROWS, MOST_BYTES // (samples.bytes_per_sample + 1) + 1)
            self.axes = samples.axes
            self.parts = [samples.feeds if samples.count <= most else samples.spread(most)]
            size = min(batch_size, samples.count)
            choices = (generator.choice(samples.count, size, replace=False) for _ in range(BATCHES))
            self.batches = [samples.take(rows) for rows in choices]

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


def _first_batches(program: Program, loader: Any, name: str) -> list[Samples]:
    """A loader may be long, slow or endless."""
    batches, size, deadline = [], 0, perf_counter() + LOADING_SECONDS
    for batch in islice(batches_of(loader, name), MOST_LOADED):
        batches.append(samples := Samples(program, batch, name))
        size += samples.count * samples.bytes_per_sample
        if size > MOST_BYTES or perf_counter() > deadline:
            break
    return batches
