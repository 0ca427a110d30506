"""Short training runs that leave no mark on the user's program, optimizer or model."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from autograd_lab.core.interrupts import in_full
from autograd_lab.errors import NumericalError
from autograd_lab.optim import Optimizer
from autograd_lab.runtime.program import Program
from autograd_lab.training.checks.report import DoesNotApply
from autograd_lab.training.samples import Feeds
from autograd_lab.training.snapshot import Start

SECONDS = 15  # for all the runs of one check


def copy_of(optimizer: Optimizer) -> Optimizer:
    """An optimizer for the same weights, with settings and state of its own."""
    return copy.deepcopy(optimizer, {id(weight): weight for weight in optimizer.parameters})


class Trials:
    """Trains the user's model with an optimizer that is not the user's."""

    def __init__(self, program: Program, optimizer: Optimizer, batch: Feeds) -> None:
        self.program, self.optimizer = program.with_optimizer(optimizer), optimizer
        self._start = Start(self.program, batch)
        self._grads = {weight: weight.grad for weight in optimizer.parameters}
        self._deadline = perf_counter() + SECONDS

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Whatever the block trains is put back, however the block ends."""
        try:
            for weight in self._grads:  # an optimizer with its own `step` works through these
                weight.grad = None
            yield
        finally:
            in_full(self._put_back)

    def _put_back(self) -> None:
        self._start.restore()
        for weight, grad in self._grads.items():
            weight.grad = grad

    def train(self, batches: list[Feeds]) -> list[float]:
        """The loss of each step. From an overflow on, it is infinite."""
        losses = [math.inf] * len(batches)
        for step, batch in enumerate(batches):
            if perf_counter() > self._deadline:
                raise DoesNotApply(f"Its trial runs would take over {SECONDS} seconds.")
            try:
                losses[step] = self.program.step(**batch)
            except NumericalError:
                break
        return losses
