"""Edits to a graph. One that is refused leaves the graph as it was."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from autograd_lab.core import leaves
from autograd_lab.core.context import user_site
from autograd_lab.core.leaves import Variable
from autograd_lab.core.op import make_op
from autograd_lab.core.several import MultiOp
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError
from autograd_lab.graph.records import LEAVES, Node
from autograd_lab.graph.tables import LOSS, Tables

MAX_INPUTS = 10_000  # of a node that takes any number, so that a slip cannot eat the memory


class Editing:
    tables: Tables
    _rebuilt: dict[Any, Any]

    @contextmanager
    def _edit(self) -> Iterator[Tables]:
        with self.tables.transaction():
            yield self.tables
            self._rebuilt = {}

    def output_of(self, id: int, index: int | None = None) -> int:
        """The tensor id of a node's first output or, for a loop, of the only one that is used."""
        node = self.tables.node(id)
        if index is None:
            index = self._only_output(node) if isinstance(node.operation, MultiOp) else 0
        if index not in range(len(node.outputs)):
            raise GraphError(f"{node.describe()} has {len(node.outputs)} output(s), not {index!r}")
        return node.outputs[index]

    def _only_output(self, node: Node) -> int:
        ends = set(self.tables.ends.values())
        used = {edge.source_index for edge in self.tables.edges_of(node.id)}
        used.update(i for i, tensor in enumerate(node.outputs) if tensor in ends)
        if len(node.outputs) > 1 and len(used) != 1:
            raise GraphError(
                f"{node.describe()} has several outputs, so say which one output you mean: "
                "give its index, or use add_connection."
            )
        return max(used, default=0)

    def add_node(self, op: Any, name: str | None = None, **attributes: Any) -> int:
        """Add an unconnected node, and return its id.

        `op` is an op's name or function, with its settings as keywords. Leaves are "input" and
        "target" (`shape=`, `dtype=`), and "parameter" and "constant" (`value=`).

        >>> graph = al.Graph(name="tiny")
        >>> x, relu = graph.add_node("input", "x", shape=(None, 3)), graph.add_node("relu")
        >>> edge = graph.add_connection(x, 0, relu, 0)
        >>> graph.tensors[graph.nodes[relu].outputs[0]].shape
        (batch, 3)
        """
        with self._edit() as tables:
            node = self._new_node(op, name, attributes)
            tables.propagate_shapes([node.id])
            return node.id

    def add_connection(self, source: int, source_index: int, sink: int, sink_index: int) -> int:
        """Feed an output of `source` into a free input of `sink`, and return the edge's id."""
        with self._edit() as tables:
            tensor, node = self.output_of(source, source_index), tables.node(sink)
            any_number = node.operation is not None and node.operation.operands is None
            if sink_index not in range(MAX_INPUTS if any_number else len(node.inputs)):
                raise GraphError(f"{node.describe()} has no input {sink_index!r}")
            if (taken := tables.edges_into.get((sink, sink_index))) is not None:
                raise GraphError(
                    f"input {sink_index} of {node.describe()} already has a producer, "
                    f"{tables.node(tables.edges[taken].source).describe()}. "
                    f"Call remove_connection({taken}) first."
                )
            if tables.leads_to(sink, source):
                raise GraphError(
                    f"that would make a cycle: {node.describe()} already leads to "
                    f"{tables.node(source).describe()}"
                )
            edge = tables.connect(tensor, int(sink), int(sink_index))
            tables.propagate_shapes([sink])
            return edge

    def remove_node(self, id: int) -> bool:
        """Remove a node with its edges, and say whether there was one."""
        with self._edit() as tables:
            if id not in tables.nodes:
                return False
            users = tables.users(id)
            tables.remove_node(tables.nodes[id])
            tables.propagate_shapes(users)
            return True

    def remove_connection(self, id: int) -> bool:
        """Remove an edge, and say whether there was one."""
        with self._edit() as tables:
            if (edge := tables.edges.get(id)) is None:
                return False
            tables.disconnect(edge)
            tables.propagate_shapes([edge.sink])
            return True

    def replace_node(self, id: int, op: Any, **attributes: Any) -> int:
        """Put another op in a node's place, with the same name and connections."""
        with self._edit() as tables:
            old = tables.node(id)
            if old.op in ("input", "target"):
                tables.put(tables.placeholders, old.name)  # the new node may take its name
            name = attributes.pop("name", old.name)
            new = self._new_node(op, name, attributes, old.inputs, old.module)
            self._hand_over(old, new)
            tables.remove_node(old)
            if new.op in ("input", "target"):
                tables.put(tables.placeholders, name, new.id)
            return new.id

    def insert_after(self, id: int, op: Any, **attributes: Any) -> int:
        """Put a new node between a node and all that uses it, outputs and loss included."""
        with self._edit() as tables:
            old = tables.node(id)
            if op in LEAVES:
                raise GraphError("insert_after puts an op after a node, and a leaf is no op")
            name, index = attributes.pop("name", None), self._only_output(old)
            new = self._new_node(op, name, attributes, [old.outputs[index]], old.module)
            self._hand_over(old, new, first=index)
            return new.id

    def set_output(self, id: int, name: str | None = None, index: int | None = None) -> None:
        """Make a node the only output or, given a name, one of a dict of outputs."""
        with self._edit() as tables:
            tensor = self.output_of(id, index)
            for role, other in list(tables.ends):
                if role == "output" and None in (name, other):
                    tables.put(tables.ends, (role, other))
            tables.put(tables.ends, ("output", name), tensor)

    def set_loss(self, id: int, index: int | None = None) -> None:
        """Make a scalar node the loss."""
        with self._edit() as tables:
            tables.put(tables.ends, LOSS, self.output_of(id, index))

    def _new_node(
        self,
        op: Any,
        name: str | None,
        attributes: dict[str, Any],
        inputs: Sequence[int | None] = (),
        module: str = "",
    ) -> Node:
        if not isinstance(name, str | None):
            raise GraphError(f"a node's name is a string, not {name!r}")
        if isinstance(op, str) and op in LEAVES:
            leaf = _new_leaf(op, name, attributes)
            return self.tables.add_node(op, name or leaf.name, (), leaf=leaf)
        operation = make_op(op, attributes)
        count = max(len(inputs), 1) if operation.operands is None else len(operation.operands)
        if any(tensor is not None for tensor in inputs[count:]):
            raise GraphError(f"{operation.name} takes {count} input(s), not {len(inputs)}")
        inputs = [*inputs, *[None] * count][:count]
        return self.tables.add_node(
            operation.name, name, inputs, module=module, operation=operation, site=user_site()
        )

    def _hand_over(self, old: Node, new: Node, first: int = 0) -> None:
        """Make all that used the old node's outputs, from the `first` on, use the new one's."""
        tables = self.tables
        for edge in tables.edges_of(old.id):
            if edge.sink != new.id:
                tables.disconnect(edge)
                tensor = self.output_of(new.id, edge.source_index - first)
                tables.connect(tensor, edge.sink, edge.sink_index)
        for end, tensor in list(tables.ends.items()):
            if tensor in old.outputs:
                index = old.outputs.index(tensor) - first
                tables.put(tables.ends, end, self.output_of(new.id, index))
        tables.propagate_shapes([new.id, *tables.users(new.id)])


def _new_leaf(role: str, name: Any, attributes: dict[str, Any]) -> Tensor:
    if role in ("input", "target"):
        if "shape" not in attributes or attributes.keys() - {"shape", "dtype"}:
            raise GraphError(f"an {role} node takes shape= and dtype=, not {list(attributes)}")
        declare = leaves.input if role == "input" else leaves.target
        return declare(name, attributes["shape"], attributes.get("dtype", np.float32))
    if list(attributes) != ["value"]:
        raise GraphError(f"a {role} node takes value=, not {list(attributes)}")
    value = attributes["value"]
    if isinstance(value, Variable):
        return value  # shared, as a captured one would be
    return leaves.parameter(value, name) if role == "parameter" else leaves.tensor(value, name=name)
