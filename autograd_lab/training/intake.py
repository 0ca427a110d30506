"""Takes in the training and the test data, in whichever form, and checks them before any step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from autograd_lab.errors import GraphError
from autograd_lab.training.batches import Batch, Transform, size_of, transformed
from autograd_lab.training.learner import TEST, TRAIN, Learner
from autograd_lab.training.samples import Samples, table_of
from autograd_lab.training.sources import Reader, Shuffler, batches_of, is_loader

# The checks and the pictures need some samples, and a loader may be long, slow or endless.
FIRST_SAMPLES, FIRST_BATCHES = 500, 16


class Intake:
    """`source` gives the batches to train on. Each learner gets the samples to look at."""

    source: Shuffler | Reader
    first_batch_size = 1

    def __init__(
        self,
        learners: list[Learner],
        train: Any,
        test: Any,
        batch_size: int,
        transform: Transform | None,
    ) -> None:
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function of a batch, but is {transform!r}")
        self.transform = transform
        self._feeds = max(len(learner.program.needs("loss")) for learner in learners)
        self.test_loader = test if is_loader(test, self._feeds, TEST) else None
        has_loader = is_loader(train, self._feeds, TRAIN)
        self.runs_users_code = has_loader or transform is not None
        self.is_plain = not self.runs_users_code and not learners[0].name

        if self.is_plain:
            table = Samples(learners[0].program, train, TRAIN)
            self.source, trained = Shuffler(table), [table]
        else:
            if has_loader:
                self.source = Reader(train, TRAIN)
            else:
                self.source = Shuffler(table_of(train, self._feeds, TRAIN))
            first = self._first_batches(self.source.fresh(), batch_size, transform)
            self.first_batch_size = size_of(first[0])
            trained = [learner.samples(first, self._train_name) for learner in learners]
        for learner, own, tested in zip(learners, trained, self._tested(learners, test)):
            learner.study(own, tested)
        if isinstance(self.source, Shuffler):  # one sample has no variance
            graphs = (learner.program.graph for learner in learners)
            self.source.joins_lone_sample = any(g.nodes_of_type("batch_norm") for g in graphs)

    @property
    def is_cut(self) -> bool:
        """Whether the batches are cut here, so that the batch size is ours to set."""
        return isinstance(self.source, Shuffler) and bool(self.source.table.axes)

    def test_parts(self, learner: Learner) -> Iterator[Samples]:
        """The whole test set, at once or a batch at a time."""
        if self.test_loader is not None:
            for batch in batches_of(self.test_loader, TEST):
                yield learner.samples([batch], TEST)
        elif learner.test is not None:
            yield learner.test

    @property
    def _train_name(self) -> str:
        return TRAIN + " after the transform" * (self.transform is not None)

    def _tested(self, learners: list[Learner], test: Any) -> list[Samples | None]:
        if test is None:
            return [None for _ in learners]
        try:
            if self.test_loader is not None:
                batches = self._first_batches(Reader(test, TEST), 0, None)
            elif learners[0].name:
                batches = [table_of(test, self._feeds, TEST).batch()]
            else:
                return [Samples(learners[0].program, test, TEST)]
            return [learner.samples(batches, TEST) for learner in learners]
        except GraphError as error:
            if self.transform is not None:
                error.add_note("The transform is not applied to the test data.")
            raise

    def _first_batches(
        self, source: Shuffler | Reader, size: int, transform: Transform | None
    ) -> list[Batch]:
        if isinstance(source, Shuffler) and transform is None:
            return [source.table.batch()]
        batches: list[Batch] = []
        while len(batches) < FIRST_BATCHES and source.position < FIRST_SAMPLES:
            if source.is_finished():
                break
            batches.append(transformed(given := source.next_batch(size), transform))
            source.move_on(size_of(given))
        return batches
