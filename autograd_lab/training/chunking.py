"""Splits a loss into totals over the samples, and a formula that combines those totals.

The totals of a large set can be gathered a chunk at a time. That is exact for a weighted mean or
the root of a mean too, where averaging the chunks' losses is not.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from autograd_lab.core import leaves
from autograd_lab.core.arrays import Array
from autograd_lab.core.context import Setting
from autograd_lab.core.dims import Dim, normalize_axes
from autograd_lab.core.leaves import Placeholder
from autograd_lab.core.tensor import Tensor
from autograd_lab.graph.graph import Graph
from autograd_lab.graph.records import Node
from autograd_lab.graph.replay import apply_node
from autograd_lab.graph.tables import reach
from autograd_lab.ir.block import BlockOp
from autograd_lab.ops.custom import CustomOp

Totals = dict[int, str]  # for each tensor id, "sum" or "mean"


def totals_of(graph: Graph, batch: str) -> Totals | None:
    """The loss's totals, or None unless each sample goes its own way until it reaches one."""
    assert graph.loss is not None
    totals: Totals = {}
    of_all: set[int] = set()  # tensors that depend on all samples together

    def axes(id: int) -> list[int]:
        shape = graph.tensors[id].shape or ()
        return [i for i, size in enumerate(shape) if isinstance(size, Dim) and batch in str(size)]

    for node in graph.tables.leading_to([graph.loss]):
        inputs, output = [id for id in node.inputs if id is not None], node.outputs[0]
        per_sample = [id for id in inputs if axes(id)]
        if len(node.outputs) > 1 or isinstance(node.operation, BlockOp) or len(axes(output)) > 1:
            return None
        if axes(output):
            size = (graph.tensors[output].shape or ())[axes(output)[0]]
            if not size.is_product or not of_all.isdisjoint(inputs):
                return None
            if per_sample and _mixes(node, graph.tensors[per_sample[0]].shape, axes(per_sample[0])):
                return None
        elif node.op in ("ones_like", "zeros_like"):
            continue
        elif per_sample:
            how = node.attributes.get("reduction", node.op)
            if how not in ("sum", "mean") or not of_all.isdisjoint(inputs):
                return None
            totals[output] = how
            of_all.add(output)
        elif node.op == "size" or not of_all.isdisjoint(inputs):
            of_all.add(output)
    return totals or None


def _mixes(node: Node, shape: Any, batch_axes: list[int]) -> bool:
    """Whether an op that keeps the batch axis may let one sample's result depend on another."""
    op, settings = node.operation, node.attributes
    if op is None or isinstance(op, CustomOp) or not op.is_built_in:
        return not (op and op.elementwise)
    if node.op == "batch_norm":
        return node.inputs[1] is None or bool(settings["training"])
    if node.op in ("index", "scatter"):  # such as x[::-1] or x[order]
        return batch_axes != [0] or settings["key"][0] not in (slice(None), ...)
    if node.op in ("softmax", "log_softmax", "concatenate"):
        return batch_axes[0] in normalize_axes(settings["axis"], len(shape))
    return node.op == "permutation"


def loss_from(graph: Graph, totals: Mapping[int, Array], feeds: Mapping[str, Array]) -> float:
    """The loss of the whole set of `feeds`, given its totals."""
    assert graph.loss is not None
    tables, sizes = graph.tables, dict[str, int]()
    for node in graph.nodes.values():
        if isinstance(node.leaf, Placeholder) and node.name in feeds:
            sizes |= {str(dim): n for dim, n in zip(node.leaf.shape, feeds[str(node.name)].shape)}

    def sources(id: int) -> list[int]:
        return [] if tables.nodes[id].outputs[0] in totals else tables.sources(id)

    tensors: dict[int, Tensor] = {id: leaves.tensor(array) for id, array in totals.items()}
    with Setting(training=False, tracking=False):
        for node in tables.in_order(reach([tables.tensors[graph.loss].node], sources)):
            if isinstance(node.leaf, Placeholder):
                tensors[node.outputs[0]] = leaves.tensor(feeds[str(node.name)])
            elif node.outputs[0] not in totals:
                made = apply_node(node, tensors, sizes) if node.leaf is None else [node.leaf]
                tensors.update(zip(node.outputs, made))
    return float(tensors[graph.loss].item())
