"""Lets `pickle` and `copy.deepcopy` take a tensor with its whole history, without recursion."""

from __future__ import annotations

from typing import Any

from autograd_lab.core.leaves import Variable
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.registry import registered
from autograd_lab.core.tensor import Tensor, serials

LEFT_BEHIND = ("serial", "keeper", "_sweeps")  # they belong to this process
LINKS = ("inputs", "call", "guard")


@registered
def pickled(tensor: Tensor) -> tuple[Any, ...]:
    if tensor.op is None:
        return _rebuild, (type(tensor), _state(tensor) | {"guard": tensor.guard})
    # Leaves are pickled as objects, so that they stay shared with the model they belong to.
    order = topological_order([tensor])
    row_of = {node: row for row, node in enumerate(order)}
    table: list[Any] = []
    for node in order:
        if node.op is None:
            table.append(node)
            continue
        inputs = [row_of[operand] for operand in node.inputs]
        guard = [(row_of[predicate], side) for predicate, side in node.guard]
        call = None
        if node.call and all(x is None or x in row_of for x in node.call[1]):
            call = node.call[0], [None if x is None else row_of[x] for x in node.call[1]]
        table.append((type(node), _state(node), inputs, guard, call))
    return _rebuild_history, (table,)


def _state(tensor: Tensor) -> dict[str, Any]:
    latest = {"_array": tensor.array} if isinstance(tensor, Variable) else {}
    return {key: v for key, v in vars(tensor).items() if key not in LEFT_BEHIND + LINKS} | latest


def _rebuild(kind: type[Tensor], state: dict[str, Any]) -> Tensor:
    tensor = kind.__new__(kind)
    vars(tensor).update(state, serial=next(serials))
    return tensor


def _rebuild_history(table: list[Any]) -> Tensor:
    nodes: list[Tensor] = []
    for row in table:
        if isinstance(row, Tensor):
            nodes.append(row)
            continue
        kind, state, inputs, guard, call = row
        node = _rebuild(kind, state)
        node.inputs = tuple(nodes[i] for i in inputs)
        node.guard = frozenset((nodes[i], side) for i, side in guard)
        if call:
            node.call = call[0], tuple(None if i is None else nodes[i] for i in call[1])
        nodes.append(node)
    return nodes[-1]
