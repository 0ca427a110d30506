"""Copies the history of some tensors into a graph's tables, with one node per public call."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from autograd_lab.core.tensor import Tensor
from autograd_lab.graph.records import Node
from autograd_lab.graph.tables import Tables
from autograd_lab.ops.control import Switch


def operands_of(tensor: Tensor) -> Sequence[Tensor | None]:
    return tensor.call[1] if tensor.call else tensor.inputs


class ModulePaths:
    """Names layers and parameters as the outermost module being called does."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        roots = {id(root): root for tensor in tensors for root in tensor.site.modules[:1]}
        self.paths: dict[int, str] = {}
        for root in reversed(roots.values()):
            named = [*root.named_modules(), *root.named_variables()]
            self.paths |= {id(part): path for path, part in named}

    def name(self, tensor: Tensor) -> str | None:
        return self.paths.get(id(tensor)) if tensor.name is None else tensor.name

    def module(self, tensor: Tensor) -> str:
        return self.paths.get(id(tensor.site.modules[-1]), "") if tensor.site.modules else ""


def capture(tables: Tables, roots: Iterable[Tensor]) -> dict[int, int]:
    """Add all that leads to `roots`. Returns each tensor's id, by its serial number."""
    found: set[Tensor] = set()
    unvisited: list[Tensor | None] = list(roots)
    while unvisited:
        if (tensor := unvisited.pop()) is not None and tensor not in found:
            found.add(tensor)
            unvisited.extend(operands_of(tensor))
    order = sorted(found, key=lambda tensor: tensor.serial)

    paths = ModulePaths(order)
    ids: dict[int, int] = {}
    switches: dict[tuple[Any, ...], Node] = {}  # the two outputs of a switch share one node
    for tensor in order:
        op, name = tensor.call[0] if tensor.call else tensor.op, paths.name(tensor)
        if op is None:
            ids[tensor.serial] = tables.add_node(str(tensor.role), name, (), leaf=tensor).outputs[0]
            continue
        inputs = tuple(None if x is None else ids[x.serial] for x in operands_of(tensor))
        # The site is kept for its line. Its origin would keep the tensors' values alive.
        site = tensor.site._replace(modules=(), phase="forward", origin=None)
        add = functools.partial(
            tables.add_node, module=paths.module(tensor), operation=op, site=site
        )
        if isinstance(op, Switch):
            if inputs not in switches:
                switches[inputs] = add(op.name, None, inputs)
            outputs, position = switches[inputs].outputs, int(op.side)
        else:
            outputs, position = add(op.name, name, inputs).outputs, 0
        for output in outputs:
            record = tables.tensors[output]._replace(shape=tensor.shape, dtype=tensor.dtype)
            is_this = output == outputs[position] and name is not None
            tables.tensors[output] = record._replace(name=name) if is_this else record
        ids[tensor.serial] = outputs[position]

    # The steps of one call share its site, so that is how a derivative finds the node it is of.
    node_of = {t: tables.tensors[ids[t.serial]].node for t in order if t.op is not None}
    calls = {id(t.site): node for t, node in node_of.items()}
    for tensor, node in node_of.items():
        origin = tensor.site.origin
        if origin is not None and id(origin.site) in calls:
            tables.derivatives[calls[id(origin.site)]] = node
    return ids
