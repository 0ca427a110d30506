"""Loss and accuracy over a whole data set, in evaluation mode."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from autograd_lab import ops
from autograd_lab.core import leaves
from autograd_lab.core.arrays import Array
from autograd_lab.core.context import Setting, Site
from autograd_lab.core.differentiate import gradients_of
from autograd_lab.core.dims import is_known
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import LabelError
from autograd_lab.graph.graph import Graph
from autograd_lab.graph.records import Node
from autograd_lab.graph.replay import apply_node
from autograd_lab.graph.tables import reach
from autograd_lab.runtime.program import Program
from autograd_lab.runtime.traced import GRAPHS_KEPT
from autograd_lab.training.chunking import Totals, loss_from, totals_of
from autograd_lab.training.samples import Feeds, Samples, sample_axes

BINARY = "binary_cross_entropy_with_logits"
CROSS_ENTROPIES = ("cross_entropy", "softmax_cross_entropy", BINARY)
IGNORED = -1
FILL, ROWS = "the loss of each answer", "a zero for each sample"  # feeds of our own
CHUNK = 1024  # samples at a time, so that a large test set needs little memory


class Score(NamedTuple):
    """How a model did on some samples."""

    loss: float
    right: int = 0
    answers: int = 0  # those that the loss gives weight to
    all_right: int = 0
    all_answers: int = 0

    @staticmethod
    def accuracy(scores: list[Score]) -> float:
        """The share of right answers. If the loss gives weight to none, all of them count."""
        if answers := sum(score.answers for score in scores):
            return sum(score.right for score in scores) / answers
        return sum(s.all_right for s in scores) / sum(s.all_answers for s in scores)


class Gauge:
    """Programs that read the loss, and what its first cross-entropy compares, from one graph."""

    def __init__(self, graph: Graph, optimize: bool, batch: str) -> None:
        assert graph.loss is not None
        self.graph, self.optimize, self.batch = graph, optimize, batch
        nodes = always_computed(graph)
        self.cross_entropy = next((node for node in nodes if node.op in CROSS_ENTROPIES), None)
        self._compared = operands(self.cross_entropy) if self.cross_entropy else {}
        self.whole = watching(graph, {"loss": graph.loss, **self._compared}).compile(None, optimize)

    @functools.cached_property
    def totals(self) -> Totals | None:
        return totals_of(self.graph, self.batch)

    @functools.cached_property
    def in_chunks(self) -> Program:
        ends = {str(id): id for id in self.totals or ()} | self._compared
        return watching(self.graph, ends).compile(None, self.optimize)

    def counted(self, feeds: Feeds) -> Any:
        """Which answers count. The loss gives no weight to the others, such as padding."""
        if self.cross_entropy is None or self.cross_entropy.attributes["reduction"] != "none":
            return True
        # A loss may also ignore answers for being too good or too bad, but never all kinds.
        weights = (read(self._weights, feeds | {FILL: np.array(size)}) for size in (1e-3, 1, 20))
        return np.any([np.abs(each["weights"]) > 0 for each in weights], axis=0)

    @functools.cached_property
    def _weights(self) -> Program:
        """The loss's gradient by each answer's loss, with the model's scores taken out of it."""
        graph, node = self.graph, self.cross_entropy
        assert node is not None and graph.loss is not None
        fills: dict[Any, Any] = {
            node.inputs[0]: ops.zeros_like,
            node.outputs[0]: lambda x: ops.zeros_like(x) + leaves.input(FILL, (), x.dtype),
        }
        tensors: dict[int, Tensor] = {}
        with Setting(lazy=True, recording=True, training=False, site=Site()):
            for each in graph.tables.leading_to([graph.loss]):
                made = apply_node(each, tensors) if each.leaf is None else [each.leaf]
                tensors |= {
                    id: fills[id](x) if id in fills else x for id, x in zip(each.outputs, made)
                }
            losses = tensors[node.outputs[0]]
            weights = Graph(gradients_of(tensors[graph.loss], [losses], None, True)[0])
        weights.tables.snapshots.clear()
        return watching(weights, {"weights": weights.outputs[None]}).compile()


class Evaluator:
    """Accuracy is read from the first cross-entropy in the loss, whatever the graph's output is.

    >>> logits, y = al.input("logits", (None, 2)), al.target("y", (None,), dtype=int)
    >>> program = al.Graph(loss=al.softmax_cross_entropy(logits, y)).compile()
    >>> Evaluator(program).measure(Samples(program, ([[0, 99], [0, 99]], [1, 0])))
    {'loss': 49.5, 'accuracy': 0.5}
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self._gauges: dict[Graph, Gauge] = {}

    def gauge(self, feeds: Feeds | None = None) -> Gauge:
        """For the model as it is now. One from `al.compile` may have a graph for each size."""
        program = self._program
        if (graph := program.graph_for("loss", feeds)) not in self._gauges:
            shapes = {name: program.placeholders[name].shape for name in program.needs("loss")}
            batch = next((str(shapes[n][axis]) for n, axis in sample_axes(shapes).items()), "batch")
            self._gauges = dict(list(self._gauges.items())[-GRAPHS_KEPT:])
            self._gauges[graph] = Gauge(graph, program.optimize, batch)
        return self._gauges[graph]

    @functools.cached_property
    def cross_entropy(self) -> Node | None:
        return self.gauge().cross_entropy

    def has_right_answers(self, samples: Samples) -> bool:
        """Whether the cross-entropy's targets are classes, so that an accuracy means something.

        A GAN's targets are made up, and a binary autoencoder's are the shades of its input.
        """
        if self.cross_entropy is None or self.cross_entropy.op != BINARY:
            return self.cross_entropy is not None
        gauge = self.gauge(feeds := samples.spread(64))
        assert gauge.cross_entropy is not None
        ends, target = operands(gauge.cross_entropy), read(gauge.whole, feeds)["target"]
        if not feeds_behind(gauge.graph, ends["target"]):
            return bool(target.min() != target.max())
        is_soft = not np.isin(target, (0, 1)).all()
        return not any(
            x.size == target.size > len(x) and (is_soft or (x.ravel() == target.ravel()).all())
            for name in feeds_behind(gauge.graph, ends["scores"])
            if (x := feeds[name]).ndim
        )

    def measure(self, samples: Samples) -> dict[str, float]:
        """The loss that `program.loss` gives for the whole set, and the share of right answers."""
        score = self.score(samples)
        accuracy = {"accuracy": Score.accuracy([score])} if score.all_answers else {}
        return {"loss": score.loss, **accuracy}

    def score(self, samples: Samples) -> Score:
        gauge = self.gauge(samples.feeds)
        totals = gauge.totals if samples.count > CHUNK else None
        sums: dict[int, Any] = dict.fromkeys(totals or (), 0.0)
        right = answers = all_right = all_answers = 0
        for share, feeds in chunks(samples) if totals else [(1.0, samples.feeds)]:
            results = read(gauge.in_chunks if totals else gauge.whole, feeds)
            for id, how in (totals or {}).items():
                sums[id] += results[str(id)].astype(float) * (share if how == "mean" else 1)
            if self.cross_entropy and gauge.cross_entropy:
                hits = self.labels(results["scores"]) == self._true_labels(results)
                counted = np.broadcast_to(gauge.counted(feeds), hits.shape)
                right += int(np.count_nonzero(hits & counted))
                answers += int(np.count_nonzero(counted))
                all_right, all_answers = all_right + int(hits.sum()), all_answers + hits.size
        loss = loss_from(gauge.graph, sums, samples.feeds) if totals else results["loss"].item()
        return Score(loss, right, answers, all_right, all_answers)

    def check(self, samples: Samples) -> None:
        """Raise now for a label, a token or a number that is out of range, not in mid-epoch."""
        rows = samples.extreme_rows()
        with self.naming_the_row(samples, rows):
            loss = self._loss(samples.take(rows))
        for name, array in samples.take(
            rows
        ).items():  # an infinity that does no harm may be a mask
            if not np.isfinite(loss) and np.isinf(array).any():
                raise ValueError(f"{samples.name}: feed {name!r} holds an infinity")

    @contextmanager
    def naming_the_row(self, samples: Samples, rows: Any) -> Iterator[None]:
        """A bad label is found at some place in a batch, but the user needs its row in the set."""
        try:
            yield
        except LabelError:
            for row in sorted(set(rows)):
                try:
                    self._loss(samples.take([row, row]))
                except LabelError as error:
                    raise LabelError(f"{samples.name}, row {row}: {error.reason}") from None
            raise

    def fixed_part(self, samples: Samples) -> float | None:
        """For a loss that sums over samples, the part that does not grow, such as a penalty.

        A loss that does not grow with the number of samples, as a mean does not, gets None.
        """
        rows = np.linspace(0, samples.count - 1, min(samples.count, 16)).astype(int)
        once, again, twice = (self._loss(samples.take(np.tile(rows, n))) for n in (2, 2, 4))
        if once != again:  # noise in the model hides all but a doubling
            return 0.0 if abs(twice) > 1.5 * abs(once) else None
        return 2 * once - twice if twice - once > 1e-3 * abs(once) else None

    def classify(self, feeds: Feeds) -> tuple[Array, Array, int]:
        """The predicted labels, the true labels, and how many classes there are.

        Where the loss ignores a whole sample, its true label is `IGNORED`. Padding is left out.
        """
        assert self.cross_entropy is not None
        gauge = self.gauge(feeds)
        results = read(gauge.whole, feeds)
        scores = results["scores"]
        classes = 2 if self.cross_entropy.op == BINARY else scores.shape[self._class_axis]
        predicted, true = self.labels(scores), self._true_labels(results)
        is_padded = np.any(counted := gauge.counted(feeds)) and not np.all(counted)
        if is_padded and predicted.size != len(next(iter(feeds.values()))):  # in sequences
            return predicted[counted], true[counted], classes
        return predicted, np.where(counted, true, IGNORED) if is_padded else true, classes

    def labels(self, scores: Array) -> Array:
        assert self.cross_entropy is not None
        if self.cross_entropy.op == BINARY:
            return (scores > 0).astype(int)
        return np.asarray(scores.argmax(self._class_axis))

    def _loss(self, feeds: Feeds) -> float:
        return float(read(self.gauge(feeds).whole, feeds)["loss"].item())

    @property
    def _class_axis(self) -> int:
        assert self.cross_entropy is not None
        return int(self.cross_entropy.attributes["axis"])

    def _true_labels(self, results: Feeds) -> Array:
        assert self.cross_entropy is not None
        target = results["target"]
        if self.cross_entropy.op == BINARY:
            return (target > 0.5).astype(int)
        is_rows = target.ndim == results["scores"].ndim
        return self.labels(target) if is_rows else target.astype(int, copy=False)


def read(program: Program, feeds: Feeds) -> Any:
    """What the program predicts from those of the feeds that it needs."""
    if ROWS in program.needs("predict"):
        feeds = feeds | {ROWS: np.zeros(next(len(x) for x in feeds.values() if x.ndim))}
    return program.predict(**{name: feeds[name] for name in program.needs("predict")})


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


def feeds_behind(graph: Graph, tensor: int) -> list[str]:
    """The feeds whose numbers a tensor depends on. Their shapes alone do not count."""
    tables = graph.tables

    def sources(id: int) -> list[int]:
        is_shape_only = tables.nodes[id].op in ("ones_like", "zeros_like", "size")
        return [] if is_shape_only else tables.sources(id)

    nodes = tables.in_order(reach([tables.tensors[tensor].node], sources))
    return [str(node.name) for node in nodes if node.op in ("input", "target")]


def operands(loss: Node) -> dict[str, int]:
    """The tensor ids of a loss's "scores" and "target"."""
    return {name: id for name, id in zip(("scores", "target"), loss.inputs) if id is not None}


def watching(graph: Graph, tensors: dict[str, int]) -> Graph:
    """A copy of the graph whose outputs are just these tensor ids, and which changes no state."""
    graph = graph.copy()
    behind = graph.tables.leading_to(tensors.values())
    open_ops = {
        node.op
        for node in behind
        for id in node.outputs
        if not is_known(graph.tensors[id].shape or ())
    }
    if open_ops and open_ops.isdisjoint({"input", "target"}):
        # A generator may use only the length of its batch, and some feed must still give that.
        tensors = tensors | {
            ROWS: graph.nodes[graph.add_node("input", ROWS, shape=(None,))].outputs[0]
        }
    graph.tables.ends = {("output", name): id for name, id in tensors.items()}
    graph.tables.effects.clear()
    graph.changes_state = False
    return graph
