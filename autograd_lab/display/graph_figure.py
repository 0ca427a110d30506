"""Draws a graph or a view: a node for each call, with its role and its shape."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import graphviz

from autograd_lab.display import dot, markup
from autograd_lab.display.bodies import caption, listed
from autograd_lab.display.body_listing import contents, listing
from autograd_lab.display.dot import QUIET, SMALL, label, shape_text, text
from autograd_lab.display.folding import fold_by_module, module_title, summary
from autograd_lab.graph.graph import Graph
from autograd_lab.graph.records import Node
from autograd_lab.graph.view import View
from autograd_lab.ir.block import BlockOp

MOST_NODES = 60  # drawn one by one
MOST_GROUPS = 24
MOST_FEEDS = 6  # kept apart in a folded drawing
MOST_ACROSS = 7  # a deeper graph runs down the page
LOOSE = {"color": markup.VERMILION, "style": "dashed"}


def graph_dot(thing: Graph | View, fold: bool | None = None) -> graphviz.Digraph:
    graph = thing.graph if isinstance(thing, View) else thing
    with graph.tables.lock:
        nodes = graph.tables.in_order(thing.nodes)
        ends = {
            id: key or role if role == "output" else role
            for (role, key), id in graph.tables.ends.items()
        }
        figure = dot.new_graph(nodesep="0.2", ranksep="0.32")
        folds = len(nodes) > MOST_NODES if fold is None else fold
        groups = _folded(nodes) if folds else [("", [node]) for node in nodes]
        home = {node.id: f"n{members[0].id}" for _, members in groups for node in members}
        for title, members in groups:
            if len(members) == 1:
                _add_node(figure, graph, members[0], ends)
            else:
                _add_group(figure, graph, title, members, ends)
        depth = _add_edges(figure, graph, nodes, home)
        if isinstance(thing, View):
            depth += 2
            _add_boundary(figure, thing, home)
    figure.graph_attr["rankdir"] = "LR" if depth <= MOST_ACROSS else "TB"
    if not nodes:
        figure.node("empty", label(text("no nodes yet", QUIET)), shape="plain")
    return figure


def _folded(nodes: Sequence[Node]) -> list[tuple[str, list[Node]]]:
    """Ops by module. A stored leaf goes with the first op that reads it."""
    ops = [node for node in nodes if node.operation]
    groups = [
        (group.title, [ops[i] for i in group.members])
        for group in fold_by_module([node.module for node in ops], MOST_GROUPS)
    ]
    leaves = {node.outputs[0]: node for node in nodes if node.operation is None}
    feeds = [node for node in leaves.values() if node.op in ("input", "target")][:MOST_FEEDS]
    for feed in feeds:
        del leaves[feed.outputs[0]]
    for _, members in groups:
        members += [leaves.pop(id) for node in members for id in node.inputs if id in leaves]
    unused = [("unconnected", list(leaves.values()))] if leaves else []
    return [("", [feed]) for feed in feeds] + groups + unused


def used_outputs(graph: Graph, node: Node) -> list[int]:
    """A node's outputs, without those that a loop or a checkpoint only saves for its gradient."""
    if not isinstance(node.operation, BlockOp):
        return list(node.outputs)
    used = {id for other in graph.nodes.values() for id in other.inputs}
    used.update(graph.tables.ends.values())
    return [id for id in node.outputs if id in used] or [node.outputs[0]]


def _shapes(graph: Graph, node: Node) -> str:
    shapes = (shape_text(graph.tensors[id].shape) for id in used_outputs(graph, node))
    return listed([*dict.fromkeys(shapes)], 3)


def _add_node(figure: graphviz.Digraph, graph: Graph, node: Node, ends: dict[int, str]) -> None:
    shape = _shapes(graph, node)
    if node.leaf is not None:
        role, array = node.op, node.leaf.array if node.op == "constant" else None
        is_number = array is not None and not array.ndim and node.name is None
        title = markup.number(node.leaf.item()) if is_number else node.name or role
        is_frozen = role == "parameter" and not node.leaf.requires_grad
        details = [] if is_number else [shape + " · frozen" * is_frozen]
    else:
        end = [ends[id] for id in node.outputs if id in ends]
        role = "loss" if graph.loss in node.outputs else "output" if end else "op"
        title = node.op
        layer = module_title(node.module)
        names = " · ".join(dict.fromkeys(filter(None, [node.name, *end, layer])))
        details = [names, shape, kernel_choice(node)]
    lines = [text(detail, QUIET, SMALL) for detail in details if detail]
    look = dot.look(role)
    if isinstance(node.operation, BlockOp):
        lines += [text(caption(node.operation), size=SMALL), _body(graph, node, node.operation)]
        look["margin"] = "0.1,0.08"
        if getattr(node.operation, "carries", 0):
            words = label(text(" carry ", size=SMALL))
            figure.edge(f"n{node.id}", f"n{node.id}", words, color=markup.ORANGE, penwidth="2")
    figure.node(f"n{node.id}", label(text(title, bold=True, length=30), *lines), **look)
    for position in node.loose_ends[:MOST_FEEDS]:
        words = text(f"input {position} is loose", markup.VERMILION, 11, bold=True)
        figure.node(name := f"loose{node.id}_{position}", label(words), shape="ellipse", **LOOSE)
        figure.edge(name, f"n{node.id}", **LOOSE)


def _body(graph: Graph, node: Node, op: BlockOp) -> str:
    outside = [None if id is None else graph.tensors[id].name for id in node.inputs]
    outputs = [graph.tensors[id].position for id in used_outputs(graph, node)]
    return dot.panel([text(line, size=11, length=80) for line in listing(op, outside, outputs)])


def kernel_choice(node: Node) -> str:
    """For a sparse layer, which kernel it gets."""
    if node.op != "sparse_linear":
        return ""
    pattern = node.attributes["pattern"]
    kernel = "densify, then dense product"
    if pattern.uses_csr(one_row=False):
        kernel = "CSR kernel" if pattern.uses_csr(one_row=True) else "CSR kernel from 2 rows"
    return f"{1 - pattern.density:.0%} zeros: {kernel}"


def _add_group(
    figure: graphviz.Digraph, graph: Graph, title: str, nodes: list[Node], ends: dict[int, str]
) -> None:
    ops = [node for node in nodes if node.operation] or nodes
    weights = sum(n.leaf.size for n in nodes if n.leaf is not None and n.op == "parameter")
    details = [ends[id] for node in nodes for id in node.outputs if id in ends][:2]
    details += [_shapes(graph, ops[-1])]
    details += [markup.count(weights, "parameter")] * bool(weights)
    choices = [*dict.fromkeys(filter(None, map(kernel_choice, ops)))]
    holders = (node.operation for node in ops if isinstance(node.operation, BlockOp))
    choices += dict.fromkeys(f"{op.name} of {contents(op)}" for op in holders)
    loose = sum(len(node.loose_ends) for node in ops)
    lines = [
        text(module_title(title), bold=True) if title else "",
        text(summary(node.op for node in ops)),
        text(" · ".join(details), QUIET, SMALL),
        *(text(choice, QUIET, SMALL) for choice in choices[:2]),
        text(markup.count(loose, "loose end"), markup.VERMILION, bold=True) if loose else "",
    ]
    figure.node(f"n{nodes[0].id}", label(*lines), **dot.look("folded"))


def _add_edges(
    figure: graphviz.Digraph, graph: Graph, nodes: Sequence[Node], home: dict[int, str]
) -> int:
    """Returns how many nodes the longest path has."""
    depths: Counter[str] = Counter()
    drawn = set()
    for node in nodes:
        for position, id in enumerate(node.inputs):
            source = None if id is None else graph.tensors[id]
            if source is None or source.node not in home or home[source.node] == home[node.id]:
                continue
            tail, head, words = home[source.node], home[node.id], ""
            if graph.nodes[source.node].op == "switch":
                words = ("false", "true")[source.position]
            elif node.op == "switch" and position == 1:
                words = "predicate"
            if (tail, head, words) not in drawn:
                drawn.add((tail, head, words))
                figure.edge(tail, head, label(text(f" {words} ", QUIET, SMALL)) if words else None)
                depths[head] = max(depths[head], depths[tail] + 1)
    return 1 + max(depths.values(), default=0)


def _add_boundary(figure: graphviz.Digraph, view: View, home: dict[int, str]) -> None:
    entering = [record for record in view.inputs.values() if record.node not in home]
    for way, records in (("in", entering), ("out", list(view.outputs.values()))):
        for record in records[:MOST_GROUPS]:
            words = f"{way}: {record.name or view.graph.nodes[record.node].op}"
            lines = label(text(words, bold=True), text(shape_text(record.shape), QUIET, SMALL))
            figure.node(
                name := f"{way}{record.id}", lines, shape="box", style="dashed", color=QUIET
            )
            if way == "out":
                figure.edge(home[record.node], name, style="dashed")
                continue
            readers = (home[node.id] for node in view.nodes.values() if record.id in node.inputs)
            for reader in dict.fromkeys(readers):
                figure.edge(name, reader, style="dashed")
