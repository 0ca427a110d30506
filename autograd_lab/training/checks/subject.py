"""The model under examination: its data, a few traced runs, and ways to try it out."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.leaves import Variable
from autograd_lab.core.randomness import rewinding
from autograd_lab.debug.trace import Trace
from autograd_lab.graph.records import Node
from autograd_lab.nn import Module
from autograd_lab.optim import Adam, Optimizer
from autograd_lab.runtime.program import Program
from autograd_lab.runtime.snapshot import Snapshot
from autograd_lab.training.checks.excerpt import Excerpt
from autograd_lab.training.checks.report import DoesNotApply
from autograd_lab.training.checks.scoring import Score, counted_answers, score
from autograd_lab.training.checks.structure import Structure, name_of, read_by
from autograd_lab.training.checks.trials import Trials, copy_of
from autograd_lab.training.metrics import operands, read, watching
from autograd_lab.training.samples import Feeds

TRACES, TRACED_BYTES = 6, 2**27


class Run:
    """One forward and backward pass in training mode."""

    def __init__(self, trace: Trace) -> None:
        assert trace.schedule.graph is not None
        self.trace, self.graph = trace, trace.schedule.graph

    def value(self, id: int | None) -> Any:
        """A tensor's array, or None if it was not computed."""
        return self._array(id, 0)

    def gradient(self, id: int | None) -> Any:
        return self._array(id, 1)

    def _array(self, id: int | None, which: int) -> Array | None:
        found = None if id is None else self.trace.schedule.find(id)[which]
        return None if found is None else self.trace.arrays[found]

    @property
    def loss(self) -> float:
        return float(self.value(self.graph.loss).item())

    def compared(self, loss: Node) -> tuple[Array, Array, Array]:
        """A loss function's scores and target, and which of its answers count."""
        scores, target = map(self.value, loss.inputs[:2])
        return scores, target, counted_answers(loss, scores, target, self.gradient(loss.inputs[0]))


class Subject:
    def __init__(self, program: Program, train: Any, test: Any, batch_size: int) -> None:
        assert program.optimizer is not None
        self.optimizer = copy_of(program.optimizer)
        self.program = program.with_optimizer(self.optimizer)
        self.train = Excerpt(self.program, train, "the training data", batch_size)
        self.test = None if test is None else Excerpt(self.program, test, "the test data", 1)
        self.batch = self.train.batches[0]
        first = self.run(self.batch)
        self.structure = Structure(first.graph)
        self.trainable = [weight for weight in self.structure.weights if weight.requires_grad]
        size = sum(array.nbytes for array in first.trace.arrays.values() if array is not None)
        alike = [each for each in self.train.batches if _shapes(each) == _shapes(self.batch)]
        self.runs = [first, *map(self.run, alike[1 : min(TRACES, TRACED_BYTES // size)])]

    def run(self, batch: Feeds) -> Run:
        return Run(self.program.trace(batch))

    def name_of(self, weight: Variable) -> str:
        if (node := self.structure.weights.get(weight)) and node.name:
            return node.name
        model = self.program.model
        named = model.named_parameters() if isinstance(model, Module) else []
        names = (name for name, x in named if x is weight)
        users = (each for each in self.structure.nodes if node and node.outputs[0] in read_by(each))
        place = next((f" in {name_of(user)}" for user in users), "")
        return next(names, weight.name or f"the parameter of shape {weight.shape}{place}")

    @cached_property
    def is_finite(self) -> bool:
        ids = [self.structure.weights[weight].outputs[0] for weight in self.trainable]
        arrays = (x for run in self.runs for x in (run.loss, *map(run.gradient, ids)))
        return all(np.isfinite(x).all() for x in arrays if x is not None)

    def require_finite(self) -> None:
        if not self.is_finite:
            raise DoesNotApply("The loss or a gradient is not finite.")

    @cached_property
    def score(self) -> Score | None:
        """How good the answers are now, if the loss is one that we know."""
        if (loss := self.structure.comparison) is None:
            return None
        compared = (run.compared(loss) for run in self.runs)
        scores = [score(loss, *arrays) for arrays in compared if arrays[2].any()]
        if not scores:
            return None
        mean, guess, least, classes = np.mean(scores, axis=0)
        return Score(mean, guess, least, round(classes))

    @cached_property
    def blank_loss(self) -> float:
        """The loss with every weight at 0: what a model that knows nothing would score."""
        before = Snapshot(self.trainable)
        try:
            for weight in self.trainable:
                weight.value = np.zeros(weight.shape)
            loss = self.run(self.batch).loss
        finally:
            before.restore()
        return loss if math.isfinite(loss) else 0.0

    @property
    def has_learnt(self) -> bool:
        """Whether it is clearly better than a guess. A count of steps would miss loaded weights."""
        if self.score is not None:
            return bool(self.score.share_left < 0.9)
        return self.runs[0].loss < 0.8 * self.blank_loss

    def trials(self, optimizer: Optimizer | None = None) -> Trials:
        """With this optimizer, or else with an Adam for all weights that are not frozen."""
        self.require_finite()
        if not set(self.trainable).intersection(self.optimizer.parameters):
            raise DoesNotApply("The optimizer trains none of the model's parameters.")
        return Trials(self.program, optimizer or Adam(self.trainable), self.batch)

    @cached_property
    def evaluated(self) -> Structure:
        """The model in evaluation mode, for batches like the first."""
        structure = Structure(self.program.graph_for("loss", self.batch))
        if any(n.op == "input" and n.name not in self.batch for n in structure.nodes):
            raise DoesNotApply("The model carries state from one batch to the next.")
        return structure

    def answers(self, batch: Feeds) -> Feeds:
        """The "scores" in evaluation mode, and their "target" if there is one.

        Every call draws the same random numbers, so only the data can make a difference.
        """
        with rewinding(others=True):
            answers: Feeds = read(self._reader, batch)
        return answers

    @cached_property
    def _reader(self) -> Program:
        graph = self.evaluated.graph.copy()
        graph.tables.calls.clear()  # or it would object when a trial changes the model's state
        if loss := self.evaluated.comparison:
            return watching(graph, operands(loss)).compile()
        behind_loss = {id for node in self.evaluated.nodes for id in node.outputs}
        for id in graph.outputs.values():
            if graph.tensors[id].shape and id in behind_loss:
                return watching(graph, {"scores": id}).compile()
        raise DoesNotApply("The model returns no answers for single samples.")


def _shapes(batch: Feeds) -> list[tuple[int, ...]]:
    return [array.shape for array in batch.values()]
