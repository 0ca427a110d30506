"""Turns a graph into the computation for one kind of call and one set of sizes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from autograd_lab.compiler import passes
from autograd_lab.compiler.computation import (
    EXAMPLES_KEPT,
    Change,
    Computation,
    Stored,
    Uses,
    rewrite,
)
from autograd_lab.compiler.memory import check_size, nbytes
from autograd_lab.compiler.updating import add_updates
from autograd_lab.core.backprop import Term
from autograd_lab.core.chain_rule import on_behalf_of
from autograd_lab.core.context import Setting, Site
from autograd_lab.core.differentiate import nothing_to_differentiate, passes_gradient, sweep
from autograd_lab.core.dims import substitute
from autograd_lab.core.guards import Alive
from autograd_lab.core.leaves import Placeholder, Variable
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.tensor import Tensor
from autograd_lab.graph.records import Node
from autograd_lab.graph.replay import apply_node
from autograd_lab.graph.tables import LOSS
from autograd_lab.ops.creation import zeros_like
from autograd_lab.optim.compiling import can_be_compiled

if TYPE_CHECKING:
    from autograd_lab.graph.graph import Graph
    from autograd_lab.optim import Optimizer

KINDS = ("predict", "loss", "backward", "step")  # and "trace", which keeps everything
STEPS = ("step", "step_with_outputs")
ROLES = {
    "predict": ("output",),
    **dict.fromkeys(("trace", "step_with_outputs"), ("loss", "output")),
}


def ends_of(graph: Graph, kind: str) -> dict[Hashable, int]:
    """The tensors that a kind of call is after: the loss first, and last what the model stores."""
    roles, ends = (*ROLES.get(kind, ("loss",)), "stored"), graph.tables.ends
    return {end: id for role in roles for end, id in ends.items() if end[0] == role}


def nodes_of(graph: Graph, kind: str) -> list[Node]:
    return graph.tables.leading_to(graph.tables.with_effects(ends_of(graph, kind).values()))


def trains(graph: Graph, kind: str) -> bool:
    return kind not in ("predict", "loss") and graph.loss is not None


@Setting(lazy=True, recording=True, branches=(), site=Site(), tracer=None, owner=None)
def lower(
    graph: Graph,
    kind: str,
    sizes: Mapping[str, int],
    optimizer: Optimizer | None,
    fuse: bool,
    optimize: bool,
    overrides_eval: bool,
) -> Computation:
    training = trains(graph, kind)
    with Setting(training=training, overrides_eval=overrides_eval):
        computation = passes.seal_outside_ops(_forward(graph, kind, sizes))
        computation = passes.fold_mode(computation, training)
    computation = passes.read_assigned_values(computation)
    if fuse:
        computation = passes.fuse_softmax_and_cross_entropy(computation)
    if optimize:
        computation = passes.pool_before_relu(computation)
    if training:
        optimizer = None if kind == "backward" else optimizer
        computation, gradients = _backward(computation, kind, optimizer)
        if optimizer is not None and can_be_compiled(optimizer):
            computation = add_updates(computation, gradients, optimizer, flat=optimize)
        elif kind != "trace":  # whoever asked gets the gradients, by their variables
            results = dict(computation.results)
            results.update((source.variables[0], grad) for source, grad in gradients.items())
            computation = replace(computation, results=results)
    computation = passes.seal_outside_ops(_with_stored_sources(computation))
    computation = passes.store_state(computation, commit=graph.changes_state)
    if kind != "trace":
        computation = passes.gather_scatters(computation)
    check_size(max(map(nbytes, computation.order)))
    if optimize:
        computation = passes.optimize(computation)
    return passes.make_copies_explicit(computation)


def _forward(graph: Graph, kind: str, sizes: Mapping[str, int]) -> Computation:
    ends, nodes = ends_of(graph, kind), nodes_of(graph, kind)
    tensors: dict[int, Tensor] = {}
    sources: dict[Tensor, Tensor] = {}
    for node in nodes:
        if node.leaf is None:
            tensors.update(zip(node.outputs, apply_node(node, tensors, sizes)))
            for id in node.outputs:
                tensors[id].name = graph.tensors[id].name
        else:
            if node.leaf not in sources:
                sources[node.leaf] = _source(node, node.leaf, sizes)
            tensors[node.outputs[0]] = sources[node.leaf]
    results = {
        end: Alive()(tensors[id]) if tensors[id].guard else tensors[id] for end, id in ends.items()
    }
    computation = Computation(
        results,
        effects=[tensors[id] for id in graph.tables.effects if id in tensors],
        watched={("value", id): t for id, t in tensors.items()},
    )

    needed = {node.id for node in nodes}
    dead = [node for node in graph.nodes.values() if node.operation and node.id not in needed]
    changes = [Change(node.describe(), "removed") for node in dead[:EXAMPLES_KEPT]]
    reason = "Nothing that this call returns depends on them."
    before = len(computation.steps) + len(dead)
    return computation.after_pass("remove dead steps", reason, before, changes, len(dead))


def _with_stored_sources(computation: Computation) -> Computation:
    """Rules and updates use variables too. Each must be read when the program runs."""
    if not any(isinstance(node, Variable) for node in computation.order):
        return computation
    stored = (x for x in (*computation.order, *computation.updates) if isinstance(x, Stored))
    sources = {x.variables[0]: x for x in stored if len(x.variables) == 1}

    def rule(node: Tensor, uses: Uses) -> Tensor | None:
        if not isinstance(node, Variable):
            return None
        return sources[node] if node in sources else Stored([node], node.name, str(node.role))

    return replace(rewrite(computation, rule, "", ""), passes=computation.passes)


def _source(node: Node, leaf: Tensor, sizes: Mapping[str, int]) -> Tensor:
    if isinstance(leaf, Variable):
        return Stored([leaf], node.name, str(leaf.role))
    if isinstance(leaf, Placeholder):
        return Placeholder(node.name, substitute(leaf.shape, sizes), leaf.dtype, node.op)
    return leaf


def _backward(
    computation: Computation, kind: str, optimizer: Optimizer | None
) -> tuple[Computation, dict[Stored, Tensor]]:
    """Add the backward steps. Also returns the gradient of each variable that is being trained."""
    loss = computation.results[LOSS]
    trained = [
        n for n in computation.order if isinstance(n, Stored) and n.variables[0].requires_grad
    ]
    if optimizer is not None:
        chosen = set(optimizer.parameters)
        trained = [source for source in trained if source.variables[0] in chosen]
    wanted: list[Tensor] = list(trained)
    if kind == "trace":
        wanted = [
            n for n in computation.order if isinstance(n, Placeholder) and n.dtype.kind == "f"
        ]
    terms: list[Term] = []
    found = sweep(loss, wanted, log=terms)
    # As in eager code, a weight that the loss leads back to has a gradient, if only of zeros.
    on_path = set(topological_order([loss], lambda node: node.op is None or passes_gradient(node)))
    for source in [x for x in trained if x in on_path and x not in found]:
        with on_behalf_of(source):
            found[source] = zeros_like(source)
    gradients = {source: found[source] for source in trained if source in found}
    if not gradients and kind != "trace":
        raise nothing_to_differentiate(loss, trained)

    results, watched = dict(computation.results), dict(computation.watched)
    for key, tensor in computation.watched.items():
        if isinstance(key, tuple) and tensor in found:
            watched["gradient", key[1]] = found[tensor]
    watched |= {("gradient of", tensor): gradient for tensor, gradient in found.items()}
    watched |= {node: node for node in computation.order}
    watched |= {part: part for term in terms for part in term[2:]}
    if kind == "trace":
        results |= {("gradient of", tensor): gradient for tensor, gradient in found.items()}
    return replace(computation, results=results, watched=watched, terms=terms), gradients
