"""Copies the history of some tensors into a graph's tables, with one node per public call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

from autograd_lab.core.context import Site
from autograd_lab.core.guards import Switch
from autograd_lab.core.leaves import Variable
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.several import Pick, is_bundle, outputs_of
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError
from autograd_lab.graph.records import LEAVES, Node
from autograd_lab.graph.tables import Tables
from autograd_lab.ir.block import BlockOp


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
    roots, opened = list(roots), set[Tensor]()
    found = _history(roots, opened)
    # A derivative may use a draw from inside a composite op, which must then not draw again.
    if any(tensor.site.phase == "backward" for tensor in found):
        while sharing := {tensor for tensor in found - opened if _shares_a_draw(tensor, found)}:
            opened |= sharing
            found = _history(roots, opened)
    order = sorted(found, key=attrgetter("serial"))

    paths = ModulePaths(order)
    ids: dict[int, int] = {}
    switches: dict[tuple[Any, ...], Node] = {}  # the two outputs of a switch share one node
    for tensor in order:
        op, name = tensor.op if tensor in opened else tensor.called, paths.name(tensor)
        if isinstance(op, Pick):
            made = tables.nodes[tables.tensors[ids[tensor.inputs[0].serial]].node].outputs
            ids[tensor.serial] = output = made[op.position]
            tables.tensors[output] = tables.tensors[output]._replace(name=name)
            continue
        if op is None:
            if tensor.role not in LEAVES:
                raise GraphError(
                    "a tensor from inside scan, checkpoint or vmap is used outside of it. Return "
                    "it from the function, and do not keep it in an attribute or a list."
                )
            ids[tensor.serial] = tables.add_node(str(tensor.role), name, (), leaf=tensor).outputs[0]
            continue
        operands = tensor.inputs if tensor in opened else tensor.operands
        inputs = tuple([None if x is None else ids[x.serial] for x in operands])
        is_switch = isinstance(op, Switch)
        if not is_switch or (node := switches.get(inputs)) is None:
            node = tables.add_node(
                op.name,
                None if is_switch else name,
                inputs,
                outputs_of(tensor) if is_bundle(tensor) else (tensor, tensor),
                module=paths.module(tensor),
                operation=op,
                site=Site(*tensor.site[:2]),  # only its line: the rest would keep values alive
            )
        if isinstance(op, Switch):
            switches[inputs] = node
            ids[tensor.serial] = output = node.outputs[op.side]
            tables.tensors[output] = tables.tensors[output]._replace(name=name)
        else:
            ids[tensor.serial] = node.outputs[0]

    # The steps of one call share its site, so that is how a derivative finds the node it is of.
    node_of = {t: tables.tensors[ids[t.serial]].node for t in order if t.op is not None}
    calls = {id(t.site): node for t, node in node_of.items()}
    for tensor, derivative in node_of.items():
        origin = tensor.site.origin
        if origin is not None and id(origin.site) in calls:
            tables.derivatives[calls[id(origin.site)]] = derivative
    _note_model_calls(tables, node_of, ids)
    return ids


def _history(roots: Sequence[Tensor], opened: set[Tensor]) -> set[Tensor]:
    """All that leads to the roots, with the effects of every call of a model on the way."""
    found: set[Tensor] = set()
    calls = set()
    unvisited: list[Tensor | None] = list(roots)
    while unvisited:
        if (tensor := unvisited.pop()) is not None and tensor not in found:
            found.add(tensor)
            unvisited.extend(tensor.inputs if tensor in opened else tensor.operands)
            if (call := tensor.site.call) not in calls:
                calls.add(call)
                unvisited.extend(getattr(call, "effects", ()))
    return found


def _shares_a_draw(tensor: Tensor, found: set[Tensor]) -> bool:
    if not tensor.call:
        return False
    last = max((x.serial for x in tensor.operands if x is not None), default=-1)
    inside = topological_order(tensor.inputs, lambda node: node.serial > last)
    draws = any(x.op and not x.op.pure and not x.op.state_operands for x in inside)
    return draws and any(x.op and x in found for x in inside)


def _note_model_calls(tables: Tables, node_of: dict[Tensor, int], ids: dict[int, int]) -> None:
    nodes: dict[Any, set[int]] = defaultdict(set)
    for tensor, node in node_of.items():
        nodes[call := tensor.site.call].add(node)
        for step in tensor.op.body.all_steps() if isinstance(tensor.op, BlockOp) else ():
            nodes[step.site.call].add(node)
        for x in tensor.operands:
            # Inside a traced model, a snapshot from before can only be meant as a constant.
            if isinstance(x, Variable) and not (x.is_state or x in getattr(call, "constants", ())):
                tables.snapshots[ids.get(x.serial, -1)] = tensor.site.line
    for call, made in nodes.items():
        if call is not None:
            tables.calls[call] = frozenset(made)
            # A loop that was copied out of another graph names its call, but came without these.
            effects = (x for x in getattr(call, "effects", ()) if x.serial in ids)
            tables.effects |= {ids[x.serial]: call for x in effects}
