"""Turns a graph's records back into tensors, by applying each node's op again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from autograd_lab.core.context import Site, context
from autograd_lab.core.guards import Switch
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError
from autograd_lab.graph.records import Node
from autograd_lab.ops.branching import switch


def apply_node(
    node: Node, tensors: Mapping[int, Tensor], sizes: Mapping[str, int] | None = None
) -> tuple[Tensor, ...]:
    """The node's outputs, given its inputs by tensor id."""
    assert node.operation is not None
    inputs = [None if tensor is None else tensors[tensor] for tensor in node.inputs]
    op = node.operation if sizes is None else node.operation.with_sizes(sizes)
    code, offset, modules, phase, origin, _, call = node.site
    outer = context.site, context.recording, context.branches
    try:
        context.site = Site(code, offset, modules, phase, origin, node.id, call)
        context.recording, context.branches = True, ()
        results = switch(*inputs) if isinstance(op, Switch) else op(*inputs)
    finally:
        context.site, context.recording, context.branches = outer
    return (results,) if isinstance(results, Tensor) else results


def require_connected(nodes: Sequence[Node]) -> None:
    loose = [f"input {i} of {node.describe()}" for node in nodes for i in node.loose_ends]
    if loose:
        more = f", and {len(loose) - 10} more" if len(loose) > 10 else ""
        raise GraphError(
            f"the graph has loose ends. Nothing is connected to {', '.join(loose[:10])}{more}. "
            "Use add_connection, or remove_node."
        )
