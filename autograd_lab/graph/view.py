"""A part of a graph, seen on its own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from autograd_lab.core.leaves import Placeholder
from autograd_lab.core.showable import Drawable
from autograd_lab.core.tensor import Tensor
from autograd_lab.graph.records import Edge, Node, TensorRecord

if TYPE_CHECKING:
    from autograd_lab.graph.graph import Graph


class NodeSet(Drawable):
    """What can be asked of a whole graph and of a view alike."""

    @property
    def nodes(self) -> Mapping[int, Node]:
        raise NotImplementedError

    def nodes_of_type(self, op: Any) -> list[int]:
        """The ids of all nodes of one op, given by its name or its function."""
        name = op if isinstance(op, str) else getattr(op, "op", op).name
        return [node.id for node in list(self.nodes.values()) if node.op == name]

    def producers(self) -> list[Tensor]:
        """The stored tensors: parameters and constants."""
        leaves = dict.fromkeys(node.leaf for node in list(self.nodes.values()))
        return [leaf for leaf in leaves if leaf is not None and not isinstance(leaf, Placeholder)]

    def parameters(self) -> list[Tensor]:
        """The stored tensors that can be trained now."""
        return [leaf for leaf in self.producers() if leaf.requires_grad]


class View(NodeSet):
    """Some nodes of a graph as they stood when the view was taken, with their stored operands.

    `inputs` are the tensors that enter it, `outputs` are those that are used outside it or not
    at all, and `tensors` are all that its nodes output. Each maps tensor ids to records.
    """

    def __init__(self, graph: Graph, ids: Iterable[int]) -> None:
        self.graph = graph.copy()
        tables = self.graph.tables
        chosen = {tables.node(id).id for id in ids}
        # A layer's weights belong to it, so that the view of a layer can be fine-tuned.
        stored = {
            source
            for id in chosen
            for source in tables.sources(id)
            if tables.nodes[source].op in ("parameter", "constant")
        }
        self._nodes = {id: tables.nodes[id] for id in sorted(chosen | stored)}
        self.edges: Mapping[int, Edge] = {
            edge.id: edge
            for id in self._nodes
            for edge in tables.edges_of(id)
            if edge.sink in self._nodes
        }

        def records(tensors: Iterable[int]) -> Mapping[int, TensorRecord]:
            return MappingProxyType({id: tables.tensors[id] for id in sorted(tensors)})

        made = {tensor for node in self._nodes.values() for tensor in node.outputs}
        used = {id for node in self._nodes.values() for id in node.inputs if id is not None}
        fed = {
            node.outputs[0] for node in self._nodes.values() if isinstance(node.leaf, Placeholder)
        }
        leaving = set(tables.ends.values()) | {
            tables.nodes[id].outputs[edge.source_index]
            for id in chosen
            for edge in tables.edges_of(id)
            if edge.sink not in chosen
        }
        self.tensors = records(made)
        self.inputs = records((used - made) | fed)
        self.outputs = records((made & leaving) | (made - used))

    @property
    def nodes(self) -> Mapping[int, Node]:
        return MappingProxyType(self._nodes)

    def __repr__(self) -> str:
        counts = f"{len(self.nodes)} nodes, {len(self.inputs)} in, {len(self.outputs)} out"
        return f"View({counts})"
