"""Finds a model's answers in its graph, and the targets that they should match."""

from __future__ import annotations

from functools import cached_property

from autograd_lab.compiler.program import Program
from autograd_lab.graph.records import Node
from autograd_lab.training.loop import Loop
from autograd_lab.training.metrics import always_computed, operands, watching


class Answers:
    def __init__(self, loop: Loop) -> None:
        self.loop = loop

    @cached_property
    def squared_error(self) -> Node | None:
        """The `mse_loss` that compares the model's output with a target, if there is just one."""
        graph = self.loop.program.graph
        errors = [node for node in always_computed(graph) if node.op == "mse_loss"]
        if len(errors) == 1 and (id := errors[0].inputs[1]) is not None:
            is_fed = graph.nodes[graph.tensors[id].node].op in ("input", "target")
            if is_fed or not graph.outputs:
                return errors[0]
        return None

    @cached_property
    def ends(self) -> dict[str, int]:
        """The tensor ids of the model's "scores" and, if there is one, of their "target"."""
        graph, program = self.loop.program.graph, self.loop.program
        if node := self.loop.evaluator.cross_entropy or self.squared_error:
            return operands(node)
        if not graph.outputs or not set(program.needs("predict")) <= set(self.loop.train.feeds):
            return {}
        scores = next(iter(graph.outputs.values()))
        targets = [graph.nodes[id].outputs[0] for id in graph.nodes_of_type("target")]
        alike = [id for id in targets if graph.tensors[id].shape == graph.tensors[scores].shape]
        return dict(zip(("scores", "target"), [scores, *alike]))

    @cached_property
    def paired(self) -> Program:
        """Predicts all of `ends`."""
        return watching(self.loop.program.graph, self.ends).compile()

    @cached_property
    def model(self) -> Program:
        """Predicts the "scores" alone, and so needs no target."""
        return watching(self.loop.program.graph, {"scores": self.ends["scores"]}).compile()
