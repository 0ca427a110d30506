"""Finds a model's answers in its graph, and the targets that they should match."""

from __future__ import annotations

from functools import cached_property

from autograd_lab.core.arrays import Array
from autograd_lab.graph.records import Node
from autograd_lab.runtime.program import Program
from autograd_lab.training.loop import Loop
from autograd_lab.training.metrics import Gauge, always_computed, operands, read, watching
from autograd_lab.training.samples import Feeds

GRAPHS_KEPT = 8


class Finder:
    """The answers in one graph."""

    def __init__(self, gauge: Gauge, fed: set[str]) -> None:
        self.graph, self.cross_entropy, self.fed = gauge.graph, gauge.cross_entropy, fed

    @cached_property
    def squared_error(self) -> Node | None:
        """The `mse_loss` that compares the model's output with a target, if there is just one."""
        graph = self.graph
        errors = [node for node in always_computed(graph) if node.op == "mse_loss"]
        if len(errors) == 1 and (id := errors[0].inputs[1]) is not None:
            is_fed = graph.nodes[graph.tensors[id].node].op in ("input", "target")
            # A diffusion model's target is noise that it draws, and it may return only its loss.
            outputs = [id for id in graph.outputs.values() if id != graph.loss]
            if is_fed or not outputs or errors[0].inputs[0] == outputs[0]:
                return errors[0]
        return None

    @cached_property
    def ends(self) -> dict[str, int]:
        """The tensor ids of the model's "scores" and, if there is one, of their "target"."""
        graph = self.graph
        if node := self.cross_entropy or self.squared_error:
            return operands(node)
        behind = graph.tables.leading_to(graph.outputs.values())
        if not behind or any(
            n.op in ("input", "target") and n.name not in self.fed for n in behind
        ):
            return {}
        scores = next(iter(graph.outputs.values()))
        targets = [graph.nodes[id].outputs[0] for id in graph.nodes_of_type("target")]
        alike = [id for id in targets if graph.tensors[id].shape == graph.tensors[scores].shape]
        return dict(zip(("scores", "target"), [scores, *alike]))

    @cached_property
    def paired(self) -> Program:
        return watching(self.graph, self.ends).compile()

    @cached_property
    def model(self) -> Program:
        return watching(self.graph, {"scores": self.ends["scores"]}).compile()


class Answers:
    """Follows the model, whose graph may change as it does."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self._finders: dict[Gauge, Finder] = {}

    def found(self, feeds: Feeds | None = None) -> Finder:
        if (
            gauge := self.loop.evaluator.gauge(feeds or self.loop.train.feeds)
        ) not in self._finders:
            self._finders = dict(list(self._finders.items())[1 - GRAPHS_KEPT :])
            self._finders[gauge] = Finder(gauge, set(self.loop.train.feeds))
        return self._finders[gauge]

    def paired(self, feeds: Feeds) -> Feeds:
        """The "scores" and, if there is one, their "target"."""
        results: Feeds = read(self.found(feeds).paired, feeds)
        return results

    def scores(self, feeds: Feeds) -> Array:
        """The scores alone, which do not depend on the targets among the feeds."""
        scores: Array = read(self.found(feeds).model, feeds)["scores"]
        return scores
