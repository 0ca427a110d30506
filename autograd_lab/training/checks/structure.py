"""Finds the weights, the layers and the loss function in a graph."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from autograd_lab.core.leaves import Variable
from autograd_lab.graph.graph import Graph
from autograd_lab.graph.records import Node
from autograd_lab.ops.modes import FollowsMode
from autograd_lab.training.metrics import BINARY, CROSS_ENTROPIES, always_computed

REGRESSION = ("mse_loss", "l1_loss", "huber_loss")
LOSS_FUNCTIONS = (*CROSS_ENTROPIES, *REGRESSION)


class Layer(NamedTuple):
    """An op that applies weights to data."""

    node: Node
    name: str
    depth: int  # 1 if no other layer comes before it
    data: list[int]  # the ids of the tensors that it applies them to


class Structure:
    def __init__(self, graph: Graph) -> None:
        assert graph.loss is not None
        self.graph, self.nodes = graph, graph.tables.leading_to([graph.loss])
        self.ops = {node.op for node in self.nodes}
        self.weights = {
            node.leaf: node
            for node in self.nodes
            if isinstance(node.leaf, Variable)
            and (node.op == "parameter" or node.leaf.requires_grad)
        }
        self.from_feeds = self.after(n for n in self.nodes if n.op in ("input", "target"))
        self.from_weights = self.after(self.weights.values())
        self.from_noise = self.after(filter(_draws_noise, self.nodes))
        self.layers = self._layers()

    def after(self, starts: Iterable[Node]) -> set[int]:
        """The ids of the tensors whose numbers depend on these nodes."""
        tensors = {id for node in starts for id in node.outputs}
        for node in self.nodes:
            if tensors.intersection(read_by(node)):
                tensors.update(node.outputs)
        return tensors

    @property
    def loss_functions(self) -> list[Node]:
        return [node for node in always_computed(self.graph) if node.op in LOSS_FUNCTIONS]

    @property
    def is_adversarial(self) -> bool:
        """Whether it has no target, and makes samples from pure noise or labels of its own."""
        pure_noise = self.from_noise - self.from_feeds
        generates = any(pure_noise.issuperset(layer.data) for layer in self.layers)
        has_labels = any(node.op == BINARY for node in self.loss_functions)
        return not self.comparison and (generates or has_labels)

    @property
    def comparison(self) -> Node | None:
        """The first loss function that compares the model's scores with something in the data."""
        for node in self.loss_functions:
            scores, target = node.inputs[:2]
            if scores in self.from_weights and target in self.from_feeds - self.from_weights:
                return node
        return None

    def _layers(self) -> list[Layer]:
        layers: list[Layer] = []
        depths: dict[int, int] = {}
        fed = self.from_feeds | (self.from_noise - self.from_weights)
        weight_names = {node.outputs[0]: node.name for node in self.weights.values()}
        for node in self.nodes:
            inputs = read_by(node)
            depth = max((depths[id] for id in inputs), default=0)
            weights = [id for id in inputs if id in weight_names]
            data = [id for id in inputs if id in fed or depths[id]]
            has_matrix = any(len(self.graph.tensors[id].shape or ()) > 1 for id in weights)
            if weights and not data:  # still a weight, such as `w.T`
                weight_names |= dict.fromkeys(node.outputs, weight_names[weights[0]])
            elif weights and (has_matrix or node.op in ("matmul", "multiply")) and node.op != "add":
                depth += 1
                name = name_of(node, weight_names[weights[0]])
                layers.append(Layer(node, name, depth, data))
            depths |= dict.fromkeys(node.outputs, depth)
        return layers


def _draws_noise(node: Node) -> bool:
    """As a VAE or a GAN does. Dropout does not count, since evaluation switches it off."""
    op = node.operation
    return op is not None and not op.pure and not isinstance(op, FollowsMode)


def read_by(node: Node) -> list[int]:
    """The inputs whose numbers a node reads. Of some, it takes only the shape or the dtype."""
    used = {"ones_like": 0, "zeros_like": 0, "cast_like": 1}.get(node.op)
    return [id for id in node.inputs[:used] if id is not None]


def name_of(node: Node, weight: str | None = None) -> str:
    if node.module:
        return f"layer {node.module} ({node.op})"
    if node.name:
        return f"{node.name} ({node.op})"
    return f"the {node.op} with {weight}" if weight else node.describe()
