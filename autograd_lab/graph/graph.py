"""The graph that users hold: capture it, look things up in it, and compile it."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar

from autograd_lab.core.context import Setting
from autograd_lab.core.interrupts import without_collector
from autograd_lab.core.randomness import rewinding
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError
from autograd_lab.graph.capture import capture
from autograd_lab.graph.editing import Editing
from autograd_lab.graph.records import Edge, Node, TensorRecord
from autograd_lab.graph.replay import apply_node, require_connected
from autograd_lab.graph.tables import LOSS, Tables
from autograd_lab.graph.view import NodeSet, View

if TYPE_CHECKING:
    from autograd_lab.optim import Optimizer
    from autograd_lab.runtime.program import Program


class Graph(Editing, NodeSet):
    """All that leads to an output (or a dict of them) and to a scalar loss.

    >>> x, w = al.input("x", (None, 2)), al.parameter([1.0, -1.0], name="w")
    >>> graph = al.Graph(al.relu(x @ w))
    >>> [node.op for node in graph.nodes.values()]
    ['input', 'parameter', 'matmul', 'relu']
    >>> graph.compile().predict([[3, 1]])
    array([2.])
    """

    compiler: ClassVar[type[Program]]  # set by `runtime`, which is built on graphs

    def __init__(
        self,
        output: Tensor | Mapping[str, Tensor] | None = None,
        loss: Tensor | None = None,
        name: str | None = None,
    ) -> None:
        named: Mapping[Any, Any] = output if isinstance(output, Mapping) else {None: output}
        ends = {
            ("output", key): tensor for key, tensor in named.items() if key or tensor is not None
        }
        if loss is not None:
            ends[LOSS] = loss
        for (role, _), tensor in ends.items():
            if not isinstance(tensor, Tensor):
                raise GraphError(
                    f"a graph's {role} is a tensor, not {type(tensor).__name__}. Call a model on a "
                    "placeholder first, and put several outputs in a dict."
                )
        self.name = name
        self.changes_state = True  # False for a graph that only looks at its model
        self.tables = Tables()
        # The tensors' ids, by their serial numbers.
        self._ids = without_collector(lambda: capture(self.tables, ends.values()))
        self._rebuilt: dict[Any, Any] = {}
        self.tables.ends = {end: self._ids[tensor.serial] for end, tensor in ends.items()}
        self.tables.check_loss()

    @property
    def nodes(self) -> Mapping[int, Node]:
        return MappingProxyType(self.tables.nodes)

    @property
    def edges(self) -> Mapping[int, Edge]:
        return MappingProxyType(self.tables.edges)

    @property
    def tensors(self) -> Mapping[int, TensorRecord]:
        return MappingProxyType(self.tables.tensors)

    @property
    def outputs(self) -> dict[str | None, int]:
        """The outputs' tensor ids, by name. A lone output has the name None."""
        return {name: id for (role, name), id in self.tables.ends.items() if role == "output"}

    @property
    def loss(self) -> int | None:
        """The loss's tensor id."""
        return self.tables.ends.get(LOSS)

    def roles(self) -> dict[int, set[str]]:
        """For each tensor id, which apply of input, target, parameter, constant, output, loss
        and "needs a gradient"."""
        with self.tables.lock:
            roles: dict[int, set[str]] = {id: set() for id in self.tensors}
            for (role, _), id in self.tables.ends.items():
                roles[id].add(role)
            for node in self.tables.in_order(self.nodes):
                if op := node.operation:
                    inputs = [roles[id] for id in node.inputs if id is not None]
                    needed = any("needs a gradient" in operand for operand in inputs)
                    needed &= op.passes_gradient
                else:
                    roles[node.outputs[0]].add(node.op)
                    needed = node.leaf is not None and node.leaf.requires_grad
                for id in node.outputs:
                    dtype = self.tensors[id].dtype
                    if needed and (dtype is None or dtype.kind == "f"):
                        roles[id].add("needs a gradient")
            return roles

    def find_tensor(self, name_or_tensor: str | Tensor) -> int:
        """The id of a tensor that was captured, or that has this name."""
        with self.tables.lock:
            if isinstance(name_or_tensor, Tensor):
                tensor = name_or_tensor
                if (id := self._ids.get(tensor.serial, -1)) in self.tensors:
                    return id
                found = [node.outputs[0] for node in self.nodes.values() if node.leaf is tensor]
                if not found:
                    raise GraphError(f"{tensor.describe()} is not in this graph")
                return found[0]
            name = name_or_tensor
            found = [record.id for record in self.tensors.values() if record.name == name]
            ends = self.tables.ends.items()
            found = found or [id for (role, key), id in ends if (key or role) == name]
            if not found:
                raise GraphError(f"nothing in the graph is named {name!r}. Name it with .named().")
            if len(nodes := sorted({self.tensors[id].node for id in found})) > 1:
                raise GraphError(f"the name {name!r} is ambiguous: nodes {nodes} all have it")
            return found[0]

    def find(self, name_or_tensor: str | Tensor) -> int:
        """The id of the node that has this name, or that outputs this tensor."""
        with self.tables.lock:
            return self.tensors[self.find_tensor(name_or_tensor)].node

    def tensor(self, id: int, index: int | None = None) -> Tensor:
        """A node's output as a tensor to build on, such as a new head. Parameters are shared."""
        with self.tables.lock:
            wanted = self.output_of(id, index)
            nodes = self.tables.leading_to(self.tables.with_effects([wanted]))
            require_connected(nodes)
            call_of = {id: call for call, ids in self.tables.calls.items() for id in ids}
            for node in nodes:
                if node.leaf is not None:
                    self._rebuilt[node.outputs[0]] = node.leaf
                elif (old := self._rebuilt.get(node.outputs[0])) is None or old.array is not None:
                    call = self._twin(call_of.get(node.id))
                    node = dataclasses.replace(node, site=node.site._replace(call=call))
                    with Setting(tracking=False), rewinding():  # looking must change nothing
                        tensors = apply_node(node, self._rebuilt)
                    for output, tensor in zip(node.outputs, tensors):
                        if hasattr(call, "effects") and output in self.tables.effects:
                            call.effects.append(tensor)
                        tensor.name = self.tensors[output].name
                        self._rebuilt[output], self._ids[tensor.serial] = tensor, output
            result: Tensor = self._rebuilt[wanted]
            return result

    def _twin(self, call: Any) -> Any:
        """A call of a model, whose effects are to be those among the rebuilt tensors."""
        if hasattr(call, "effects") and call not in self._rebuilt:
            self._rebuilt[call] = twin = copy.copy(call)
            twin.effects = []
        return self._rebuilt.get(call, call)

    def view(self, ids: Iterable[int]) -> View:
        """Some nodes, together with the parameters and constants that they read."""
        return View(self, ids)

    def compile(
        self, optimizer: Optimizer | None = None, optimize: bool = True, *, backend: str = "numpy"
    ) -> Program:
        """A program for the graph as it stands. `optimize=False` keeps the textbook schedule."""
        return self.compiler(self, optimizer, optimize, backend)

    def copy(self) -> Graph:
        """A graph that can be edited apart from this one. Parameters stay shared."""
        other = Graph(name=self.name)
        with self.tables.lock:
            other.tables, other._ids = copy.copy(self.tables), dict(self._ids)
        other.changes_state = self.changes_state
        return other

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ids": {}, "_rebuilt": {}}  # a copy has other tensors

    def __repr__(self) -> str:
        name = "" if self.name is None else f"{self.name!r}, "
        return f"Graph({name}{len(self.nodes)} nodes, {len(self.edges)} edges)"
