"""A graph's tables, kept consistent: every change either happens whole or is undone."""

from __future__ import annotations

import dataclasses
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from autograd_lab.core.context import Line, Setting
from autograd_lab.core.dims import is_same_size
from autograd_lab.core.leaves import Literal, Placeholder
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError, ShapeError
from autograd_lab.graph.records import Edge, Node, TensorRecord
from autograd_lab.graph.replay import apply_node

LOSS = ("loss", None)
ABSENT = object()


class Tables:
    _shares_rows = False  # those of `edges_out`, with a copy, until the first edit
    _latest_order: tuple[object, list[Node]] = None, []  # a program asks for the same many times

    def __init__(self) -> None:
        self.nodes: dict[int, Node] = {}
        self.edges: dict[int, Edge] = {}
        self.tensors: dict[int, TensorRecord] = {}
        self.edges_into: dict[tuple[int, int], int] = {}  # by (sink, sink_index)
        self.edges_out: dict[int, dict[int, None]] = {}  # by source, as ordered sets
        self.placeholders: dict[str, int] = {}  # node ids, by name
        self.ends: dict[tuple[str, str | None], int] = {}  # tensor ids of the outputs and the loss
        self.derivatives: dict[int, int] = {}  # for a node, one that was made by differentiating it
        self.calls: dict[Any, frozenset[int]] = {}  # for each call of a model, the nodes it made
        self.effects: dict[int, Any] = {}  # tensor ids of draws and assignments, with their calls
        self.snapshots: dict[int, Line | None] = {}  # tensor ids, with a line that uses each
        self.counts: Counter[str] = Counter()  # never wound back, so no id is used twice
        self.lock = threading.RLock()
        self.journal: list[tuple[dict[Any, Any], Any, Any]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            tables = {
                key: table.copy() for key, table in vars(self).items() if isinstance(table, dict)
            }
            self._shares_rows = True
            return tables

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.RLock(), journal=None, _shares_rows=True)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.lock:
            if self._shares_rows:
                self.edges_out = {key: out.copy() for key, out in self.edges_out.items()}
                self._shares_rows = False
            journal: list[tuple[dict[Any, Any], Any, Any]] = []
            self.journal = journal
            try:
                yield
                self.check_loss()
            except BaseException:
                self.journal = None
                reordered = {}
                for table, key, value in reversed(journal):
                    if key not in table:
                        reordered[id(table)] = table
                    self.put(table, key, value)
                for table in reordered.values():
                    _restore_order(table)
                raise
            finally:
                self.journal, self._latest_order = None, (None, [])

    def put(self, table: dict[Any, Any], key: Any, value: Any = ABSENT) -> None:
        """Set a row, or delete it if no value is given."""
        if self.journal is not None:
            self.journal.append((table, key, table.get(key, ABSENT)))
        if value is ABSENT:
            table.pop(key, None)
        else:
            table[key] = value

    def new_id(self, kind: str) -> int:
        id = self.counts[kind]
        self.counts[kind] = id + 1
        return id

    def node(self, id: int) -> Node:
        if isinstance(id, Tensor) or id not in self.nodes:
            raise GraphError(f"the graph has no node {id!r}. Ids come from find and add_node.")
        return self.nodes[id]

    def add_node(
        self,
        op: str,
        name: str | None,
        inputs: Iterable[int | None],
        like: Sequence[Tensor] = (),
        **rest: Any,
    ) -> Node:
        """The outputs get the shapes of the tensors that they are `like`, or wait for `infer`."""
        id, leaf = self.new_id("node"), rest.get("leaf")
        if isinstance(leaf, Placeholder) and name is not None:
            if name in self.placeholders:
                raise GraphError(
                    f"two placeholders are named {name!r}. If a cell was run again, run the cells "
                    "that use the old one again too. Otherwise give them different names."
                )
            self.put(self.placeholders, name, id)
        count = 2 if op == "switch" else getattr(rest.get("operation"), "output_count", 1)
        outputs = tuple([self.new_id("tensor") for _ in range(count)])
        like = like if leaf is None else [leaf]
        for position, tensor in enumerate(outputs):
            shape, dtype = (like[position].shape, like[position].dtype) if like else (None, None)
            self.put(self.tensors, tensor, TensorRecord(tensor, id, position, name, shape, dtype))
        node = Node(id, op, name, tuple(inputs), outputs, **rest)
        self.put(self.nodes, id, node)
        self.put(self.edges_out, id, {})
        for position, source in enumerate(node.inputs):
            if source is not None:
                self.add_edge(source, id, position)
        return node

    def remove_node(self, node: Node) -> None:
        for edge in [*self.edges_of(node.id), *self.edges_to(node)]:
            self.disconnect(edge)
        for end in [end for end, tensor in self.ends.items() if tensor in node.outputs]:
            self.put(self.ends, end)
        for tensor in node.outputs:
            self.put(self.tensors, tensor)
        if isinstance(node.leaf, Placeholder):
            self.put(self.placeholders, node.name)
        self.put(self.edges_out, node.id)
        self.put(self.nodes, node.id)

    def add_edge(self, tensor: int, sink: int, sink_index: int) -> int:
        record = self.tensors[tensor]
        edge = Edge(self.new_id("edge"), record.node, record.position, sink, sink_index)
        self.put(self.edges, edge.id, edge)
        self.put(self.edges_into, (sink, sink_index), edge.id)
        self.put(self.edges_out[edge.source], edge.id, None)
        return edge.id

    def connect(self, tensor: int, sink: int, sink_index: int) -> int:
        self.set_input(sink, sink_index, tensor)
        return self.add_edge(tensor, sink, sink_index)

    def disconnect(self, edge: Edge) -> None:
        is_stored = self.nodes[edge.source].op in ("parameter", "constant")
        if self.derivatives.get(edge.sink) in self.nodes and not is_stored:
            raise GraphError(
                f"the graph holds a derivative of {self.nodes[edge.sink].describe()}, which this "
                "edit would leave behind. Edit the model first, and call al.gradients afterwards."
            )
        self.put(self.edges, edge.id)
        self.put(self.edges_into, (edge.sink, edge.sink_index))
        self.put(self.edges_out[edge.source], edge.id)
        self.set_input(edge.sink, edge.sink_index, None)

    def set_input(self, id: int, position: int, tensor: int | None) -> None:
        node = self.nodes[id]
        inputs = [*node.inputs, *[None] * (position + 1 - len(node.inputs))]
        inputs[position] = tensor
        self.put(self.nodes, id, dataclasses.replace(node, inputs=tuple(inputs)))

    def edges_of(self, id: int) -> list[Edge]:
        return [self.edges[edge] for edge in self.edges_out[id]]

    def edges_to(self, node: Node) -> list[Edge]:
        slots = ((node.id, position) for position in range(len(node.inputs)))
        return [self.edges[self.edges_into[slot]] for slot in slots if slot in self.edges_into]

    def users(self, id: int) -> list[int]:
        return [self.edges[edge].sink for edge in self.edges_out[id]]

    def sources(self, id: int) -> list[int]:
        return [self.tensors[tensor].node for tensor in self.nodes[id].inputs if tensor is not None]

    def leads_to(self, start: int, goal: int) -> bool:
        # Searching from both ends in turn stops as soon as the smaller side is exhausted.
        both = zip(reach([start], self.users), reach([goal], self.sources))
        return any(forward == goal or backward == start for forward, backward in both)

    def in_order(self, ids: Iterable[int]) -> list[Node]:
        """These nodes with each after its inputs, and otherwise in order of id."""
        chosen = set(ids)
        order = topological_order(chosen, chosen.__contains__, self.sources, age=int)
        return [self.nodes[id] for id in order]

    def leading_to(self, tensors: Iterable[int]) -> list[Node]:
        ends = frozenset(self.tensors[tensor].node for tensor in tensors)
        with self.lock:
            if self._latest_order[0] != ends:
                order = topological_order(ends, inputs_of=self.sources, age=int)
                self._latest_order = ends, [self.nodes[id] for id in order]
            return list(self._latest_order[1])

    def with_effects(self, tensors: Iterable[int]) -> list[int]:
        """These tensors, and the effects of every call of a model that leads to them."""
        wanted = list(tensors)
        left = {id: call for id, call in self.effects.items() if id in self.tensors}
        while left:
            nodes = set(reach([self.tensors[id].node for id in wanted], self.sources))
            calls = {call for call in set(left.values()) if self.is_among(call, nodes)}
            if not (more := [id for id, call in left.items() if call in calls]):
                break
            wanted += more
            left = {id: call for id, call in left.items() if call not in calls}
        return wanted

    def is_among(self, call: Any, nodes: set[int]) -> bool:
        """Whether a call made any of these nodes. None stands for the call of the whole model."""
        return call is None or not self.calls[call].isdisjoint(nodes)

    def propagate_shapes(self, ids: list[int]) -> None:
        """Infer shapes again at these nodes and, if any has changed, at all that follow."""
        if len(ids) == 1 and not self.infer(self.nodes[ids[0]]):
            return
        for node in self.in_order(reach(ids, self.users)):
            self.infer(node)

    @Setting(in_rule=True)
    def infer(self, node: Node) -> bool:
        """Update the node's output records, and say whether they changed."""
        if node.operation is None:
            return False
        stand_ins = {id: self.stand_in(id) for id in node.inputs if id is not None}
        known = {id: tensor for id, tensor in stand_ins.items() if tensor is not None}
        kinds: list[tuple[Any, Any]] = [(None, None)] * len(node.outputs)
        if not node.loose_ends and len(known) == len(stand_ins):
            try:
                with Setting(lazy=True):
                    kinds = [(tensor.shape, tensor.dtype) for tensor in apply_node(node, known)]
            except ShapeError as error:
                raise ShapeError(f"at {node.describe()}, {error}") from None
        before = [self.tensors[id] for id in node.outputs]
        for record, (shape, dtype) in zip(before, kinds):
            self.put(self.tensors, record.id, record._replace(shape=shape, dtype=dtype))
        return any(record != self.tensors[record.id] for record in before)

    def stand_in(self, id: int) -> Tensor | None:
        record = self.tensors[id]
        leaf = self.nodes[record.node].leaf
        if record.shape is None or record.dtype is None:
            return None
        if isinstance(leaf, Literal):
            return leaf
        return Placeholder(record.name, record.shape, record.dtype, self.nodes[record.node].op)

    def check_loss(self) -> None:
        if LOSS in self.ends:
            shape = self.tensors[self.ends[LOSS]].shape
            if shape is not None and not all(is_same_size(size, 1) for size in shape):
                raise ShapeError(f"a loss is a scalar, not of shape {shape}. Take its mean or sum.")


def _restore_order(table: dict[Any, Any]) -> None:
    """A row that was deleted and put back has moved to the end."""
    if all(isinstance(key, int) for key in table):
        table.update({key: table.pop(key) for key in sorted(table)})


def reach(starts: Iterable[int], neighbours: Callable[[int], list[int]]) -> Iterator[int]:
    found, unvisited = set(), list(starts)
    while unvisited:
        if (id := unvisited.pop()) not in found:
            found.add(id)
            yield id
            unvisited.extend(neighbours(id))
