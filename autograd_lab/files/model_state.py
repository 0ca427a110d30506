"""Names all that a module or a graph stores, and matches it against a file's arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from autograd_lab.core import leaves
from autograd_lab.core.arrays import Array
from autograd_lab.core.leaves import Literal, Variable
from autograd_lab.errors import ShapeError
from autograd_lab.graph.graph import Graph
from autograd_lab.graph.records import Node
from autograd_lab.graph.tables import reach
from autograd_lab.nn.module import Module, Unmatched, match_state, unmatched
from autograd_lab.ops.sparse import SparseLinear
from autograd_lab.ops.sparsity import Pattern


def _in_order_of_use(graph: Graph) -> list[Node]:
    """The nodes in an order that depends on their connections, and not on when each was made."""
    tables = graph.tables
    ends = [tables.tensors[tables.ends[end]].node for end in sorted(tables.ends, key=str)]
    # Walking back from the ends meets the last layer first.
    used = list(reach(ends, tables.sources))[::-1]
    return [tables.nodes[id] for id in dict.fromkeys([*used, *tables.nodes])]


class ModelState:
    def __init__(self, model: Module | Graph, by_creation: bool = False) -> None:
        """`by_creation` numbers a graph's repeated names as files of version 1 do."""
        self.variables: dict[str, Variable] = {}  # a tied one has several names
        self.fixed: set[Variable] = set()  # a file has to agree with these, and cannot set them
        if isinstance(model, Module):
            self.variables = model.stored()
            parts = [part for _, module in model.named_modules() for part in vars(module).values()]
            patterns = [part for part in parts if isinstance(part, Pattern)]
        elif isinstance(model, Graph):
            patterns = self._read_graph(model.copy(), by_creation)
        else:
            raise TypeError(
                f"the model is an nn.Module or an al.Graph, not {type(model).__name__}. "
                "The path comes first, and a program's graph is program.graph."
            )
        self.names = {variable: name for name, variable in reversed(self.variables.items())}
        self.sparse_shapes = {
            self.names[pattern.variable]: list(pattern.shape)
            for pattern in patterns
            if pattern.variable in self.names
        }

    def _read_graph(self, graph: Graph, by_creation: bool) -> list[Pattern]:
        wanted: dict[Variable, str] = {}
        patterns = []
        for node in graph.nodes.values() if by_creation else _in_order_of_use(graph):
            if isinstance(node.leaf, Variable) and node.leaf.is_state:
                wanted.setdefault(node.leaf, node.name or node.op)
            elif isinstance(node.operation, SparseLinear) and node.inputs[1] is not None:
                patterns.append(pattern := node.operation.pattern)
                values = graph.nodes[graph.tensors[node.inputs[1]].node]
                while values.op == "switch" and values.inputs[0] is not None:
                    values = graph.nodes[graph.tensors[values.inputs[0]].node]
                layer = (values.name or "").removesuffix("values")
                wanted.setdefault(pattern.variable, f"{layer}positions")
                if isinstance(values.leaf, Literal):  # new positions would not fit these values
                    copy = leaves.tensor(values.leaf.value)
                    wanted[copy] = f"{layer}values"
                    self.fixed |= {pattern.variable, copy}
        seen: Counter[str] = Counter()
        for variable, name in wanted.items():
            key = name
            while key in self.variables:
                seen[name] += 1
                key = f"{name}#{seen[name] + 1}"
            self.variables[key] = variable
        return patterns

    def notes(self) -> dict[str, Any]:
        ties = {name: self.names[v] for name, v in self.variables.items() if self.names[v] != name}
        return {"ties": ties, "sparse_shapes": self.sparse_shapes}

    def match(
        self, arrays: Mapping[str, Array], notes: Mapping[str, Any], strict: bool
    ) -> tuple[dict[Variable, Array], Unmatched]:
        """Each variable's new array, and the names left over. Raises with what differs."""
        # A file may hold a tied weight under any of its names, and a graph knows only one.
        ties = notes.get("ties", {})
        state = {
            name: a for name, a in arrays.items() if name in self.variables or name not in ties
        }
        found = {v: name for name, v in self.variables.items() if name in state}
        state = {name: state[found[v]] for name, v in self.variables.items() if v in found} | state
        for name, shape in notes.get("sparse_shapes", {}).items():
            if (ours := self.sparse_shapes.get(name, shape)) != shape:
                raise ShapeError(f"{name} is for a weight of {tuple(shape)}, not {tuple(ours)}")

        new: dict[Variable, Array] = {}
        names = (name for name in self.variables if name in state)
        for name, (variable, array) in zip(names, match_state(self.variables, state, strict)):
            if not np.array_equal(new.setdefault(variable, array), array, equal_nan=True):
                raise ShapeError(
                    f"{self.names[variable]} and {name} are one tensor in this model, but differ "
                    "in the file"
                )
            if (np.isinf(array) != np.isinf(state[name])).any():
                raise ShapeError(f"{name} holds numbers that are too large for {array.dtype}")
            if variable in self.fixed and not np.array_equal(variable.value, array, equal_nan=True):
                raise ShapeError(
                    f"{name} differs, and al.sparse_linear fixes its weight at definition. "
                    "Use nn.SparseLinear for a weight that can be loaded."
                )
        return new, unmatched(self.variables, state)
