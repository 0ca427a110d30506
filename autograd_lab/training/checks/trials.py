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
from autograd_lab.tracing.places import undo
from autograd_lab.tracing.reach import Reach
from autograd_lab.training.checks.report import DoesNotApply
from autograd_lab.training.samples import Feeds
from autograd_lab.training.snapshot import Start

SECONDS = 15  # for all the runs of one check


def copy_of(optimizer: Optimizer) -> Optimizer:
    """An optimizer for the same weights, with settings and state of its own."""
    return copy.deepcopy(optimizer, {id(weight): weight for weight in optimizer.parameters})


def with_optimizer(program: Program, optimizer: Optimizer) -> Program:
    """Another program for the same model, made from the parts that pickling would save."""
    make, arguments, feeds = program.__reduce__()
    twin: Program = make(*(optimizer if x is program.optimizer else x for x in arguments))
    twin.__setstate__(copy.deepcopy(feeds))
    return twin


@contextmanager
def keeping_attributes(program: Program) -> Iterator[None]:
    """An interrupt in the middle of tracing can leave a placeholder in the model's attributes."""
    functions = [part for part in program.__reduce__()[1] if callable(part)]
    watch = Reach(*functions).watch()
    try:
        yield
    finally:
        in_full(lambda: undo(watch.changes()))


class Trials:
    """Trains the user's model with an optimizer that is not the user's."""

    def __init__(self, program: Program, optimizer: Optimizer, batch: Feeds) -> None:
        self.program, self.optimizer = with_optimizer(program, optimizer), optimizer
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
