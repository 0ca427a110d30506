"""Loss and accuracy over a whole data set, in evaluation mode."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from autograd_lab.compiler.program import Program
from autograd_lab.core.arrays import Array
from autograd_lab.graph.graph import Graph
from autograd_lab.graph.records import Node
from autograd_lab.graph.tables import reach
from autograd_lab.training.samples import Feeds, Samples

BINARY = "binary_cross_entropy_with_logits"
CROSS_ENTROPIES = ("cross_entropy", "softmax_cross_entropy", BINARY)
CHUNK = 1024  # samples at a time, so that a large test set needs little memory


class Evaluator:
    """Accuracy is read from the first cross-entropy in the loss, whatever the graph's output is.

    >>> logits, y = al.input("logits", (None, 2)), al.target("y", (None,), dtype=int)
    >>> program = al.Graph(loss=al.softmax_cross_entropy(logits, y)).compile()
    >>> Evaluator(program).measure(Samples(program, ([[0, 99], [0, 99]], [1, 0])))
    {'loss': 49.5, 'accuracy': 0.5}
    """

    def __init__(self, program: Program) -> None:
        graph = program.graph
        assert graph.loss is not None
        nodes = always_computed(graph)
        self.cross_entropy = next((node for node in nodes if node.op in CROSS_ENTROPIES), None)
        outputs = {"loss": graph.loss}
        if self.cross_entropy:
            outputs |= operands(self.cross_entropy)
        self._program = watching(graph, outputs).compile(optimize=program.optimize)
        self._power: int | None = None

    @property
    def names(self) -> list[str]:
        return ["loss", "accuracy"] if self.cross_entropy else ["loss"]

    def measure(self, samples: Samples) -> dict[str, float]:
        """The loss that `program.loss` gives for the whole set, and the share of right answers."""
        power = self._weighting(samples) if samples.count > CHUNK else None
        loss, right, answers = 0.0, 0, 0
        for share, feeds in [(1.0, samples.feeds)] if power is None else chunks(samples):
            results = self._program.predict(*feeds.values())
            loss += results["loss"].item() * share ** (power or 0)
            if self.cross_entropy:
                predicted, true = self.labels(results["scores"]), self._true_labels(results)
                right += int(np.count_nonzero(predicted == true))
                answers += predicted.size
        return {"loss": loss, "accuracy": right / answers} if answers else {"loss": loss}

    def check(self, samples: Samples) -> None:
        """Raise now for a label, a token or a number that is out of range, not in mid-epoch."""
        feeds = samples.extremes()
        if not np.isfinite(self._program.predict(feeds)["loss"]).all():
            for name, array in feeds.items():  # an infinity that does no harm may be a mask
                if np.isinf(array).any():
                    raise ValueError(f"{samples.name}: feed {name!r} holds an infinity")
        if samples.count > CHUNK:
            self._weighting(samples)  # a model that has collapsed can no longer tell

    def classify(self, feeds: Feeds) -> tuple[Array, Array, int]:
        """The predicted labels, the true labels, and how many classes there are."""
        assert self.cross_entropy is not None
        results = self._program.predict(feeds)
        scores = results["scores"]
        classes = 2 if self.cross_entropy.op == BINARY else scores.shape[self._class_axis]
        return self.labels(scores), self._true_labels(results), classes

    def labels(self, scores: Array) -> Array:
        assert self.cross_entropy is not None
        if self.cross_entropy.op == BINARY:
            return (scores > 0).astype(int)
        return np.asarray(scores.argmax(self._class_axis))

    @property
    def _class_axis(self) -> int:
        assert self.cross_entropy is not None
        return int(self.cross_entropy.operation.axis)  # type: ignore[union-attr]

    def _true_labels(self, results: Feeds) -> Array:
        assert self.cross_entropy is not None
        target = results["target"]
        if self.cross_entropy.op == BINARY:
            return (target > 0.5).astype(int)
        is_rows = target.ndim == results["scores"].ndim
        return self.labels(target) if is_rows else target.astype(int, copy=False)

    def _weighting(self, samples: Samples) -> int | None:
        """The power of a chunk's share that weighs its loss: 1 for a mean and 0 for a sum.

        Any expression can be a loss, so this tries both on a few samples. One that is neither,
        such as the root of a mean, gets None and is evaluated in one piece.
        """
        for rows in np.linspace(0, samples.count - 1, 64).astype(int).reshape(8, 8).T:
            few, more, both = (
                self._program.predict(samples.take(part))["loss"].item()
                for part in (rows[:2], rows[2:], rows)
            )
            if not math.isclose(few, more, rel_tol=0.02):  # equal parts would fit any loss
                wholes = {power: few * 0.25**power + more * 0.75**power for power in (0, 1)}
                fits = (p for p, whole in wholes.items() if math.isclose(whole, both, rel_tol=1e-5))
                self._power = next(fits, None)
                break
        return self._power


def chunks(samples: Samples) -> Iterator[tuple[float, Feeds]]:
    """The set in pieces, each with its share of the samples."""
    for start in range(0, samples.count, CHUNK):
        rows = np.arange(start, min(start + CHUNK, samples.count))
        yield len(rows) / samples.count, samples.take(rows)


def always_computed(graph: Graph) -> list[Node]:
    """The nodes behind the loss, up to where branches merge: beyond that, they may be dead."""
    assert graph.loss is not None
    tables = graph.tables

    def sources(id: int) -> list[int]:
        return [] if tables.nodes[id].op == "merge" else tables.sources(id)

    return tables.in_order(reach([tables.tensors[graph.loss].node], sources))


def operands(loss: Node) -> dict[str, int]:
    """The tensor ids of a loss's "scores" and "target"."""
    return {name: id for name, id in zip(("scores", "target"), loss.inputs) if id is not None}


def watching(graph: Graph, tensors: dict[str, int]) -> Graph:
    """A copy of the graph whose outputs are just these tensor ids."""
    graph = graph.copy()
    for name in (None, *tensors):  # a lone output first, which drops the others
        record = graph.tensors[tensors[name or next(iter(tensors))]]
        graph.set_output(record.node, name, record.position)
    return graph
