"""Turns a graph into the computation for one kind of call and one set of sizes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace

from autograd_lab.compiler import passes
from autograd_lab.compiler.computation import Computation, Provenance, Sources, Stored
from autograd_lab.compiler.memory import check_size, nbytes
from autograd_lab.compiler.pipeline import PassRecord, run_passes
from autograd_lab.compiler.training import differentiated
from autograd_lab.core.context import Setting, Site
from autograd_lab.core.dims import are_known, substitute
from autograd_lab.core.guards import Alive
from autograd_lab.core.leaves import Placeholder, Variable
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError
from autograd_lab.graph.graph import Graph
from autograd_lab.graph.records import Node
from autograd_lab.graph.replay import apply_node, require_connected
from autograd_lab.ir.block import Block, BlockOp, Change, Step
from autograd_lab.ir.building import Builder, copied, without_computing
from autograd_lab.ir.rewriting import EXAMPLES_KEPT
from autograd_lab.ops.indexing import COMPUTED_MASK, TruePositions
from autograd_lab.ops.losses import TAKE_LOGITS, refuse_probabilities
from autograd_lab.optim import Optimizer

KINDS = ("predict", "loss", "backward", "step")  # and "trace", which keeps everything
STEPS = ("step", "step_with_outputs")
BOTH = ("loss", "output")
ROLES = {"predict": ("output",), "trace": BOTH, "step_with_outputs": BOTH}


def ends_of(graph: Graph, kind: str) -> dict[Hashable, int]:
    """The tensors that a kind of call is after: the loss first, and last what the model stores."""
    roles, ends = (*ROLES.get(kind, ("loss",)), "stored"), graph.tables.ends
    return {end: id for role in roles for end, id in ends.items() if end[0] == role}


def nodes_of(graph: Graph, kind: str) -> list[Node]:
    return graph.tables.leading_to(graph.tables.with_effects(ends_of(graph, kind).values()))


def trains(graph: Graph, kind: str) -> bool:
    return kind not in ("predict", "loss") and graph.loss is not None


def require_complete(graph: Graph, nodes: list[Node]) -> None:
    """Raise for what no call could lower."""
    require_connected(nodes or list(graph.nodes.values()))
    if not nodes:
        raise GraphError("the graph has no output and no loss. Call set_output or set_loss.")
    for node in nodes:
        if isinstance(node.operation, TruePositions):
            raise GraphError(COMPUTED_MASK)
        # An edit may have added a softmax.
        if node.op in TAKE_LOGITS and node.inputs[0] is not None:
            refuse_probabilities(graph.nodes[graph.tensors[node.inputs[0]].node].op, node.op)


@without_computing(site=Site(), owner=None, in_rule=True)
def lower(
    graph: Graph,
    kind: str,
    sizes: Mapping[str, int],
    optimizer: Optimizer | None,
    fuse: bool,
    optimize: bool,
    overrides_eval: bool,
) -> Computation:
    chosen = [
        each
        for each in passes.PASSES
        if optimize or each.is_required or each is passes.DIFFERENTIATE
        or (fuse and each is passes.fuse_softmax_and_cross_entropy)
        if kind != "trace" or each.run is not passes.gather_scatters.run  # it shows every term
    ]  # fmt: skip
    middle, training = chosen.index(passes.DIFFERENTIATE), trains(graph, kind)
    with Setting(training=training, overrides_eval=overrides_eval):
        computation = _forward(graph, kind, sizes)
        block, records = run_passes(computation.block, chosen[:middle])
    if not graph.changes_state:
        block = replace(block, updates={}).without_dead_steps()
    computation = replace(computation, block=block, passes=computation.passes + records)
    if training:
        optimizer = None if kind == "backward" else optimizer
        computation = differentiated(computation, kind, optimizer, flat=optimize)
    if are_known(sizes.values()):
        check_size(max((nbytes(step.outputs[0]) for step in computation.block.steps), default=0))
    block, records = run_passes(computation.block, chosen[middle + 1 :])
    return replace(computation, block=numbered(block), passes=computation.passes + records)


def numbered(block: Block) -> Block:
    """Also gives each body values of its own, since two steps may have held the same one."""
    steps = []
    for number, (op, inputs, outputs, site, _) in enumerate(block.steps, 1):
        if isinstance(op, BlockOp):
            op = op.with_body(copied(op.body))
        steps.append(Step(op, inputs, outputs, site, number))
    return replace(block, steps=steps)


def _forward(graph: Graph, kind: str, sizes: Mapping[str, int]) -> Computation:
    """Apply each node's op again, now to placeholders with these sizes, and list the steps."""
    ends, nodes = ends_of(graph, kind), nodes_of(graph, kind)
    tensors: dict[int, Tensor] = {}
    sources = Sources()
    for node in nodes:
        if (leaf := node.leaf) is None:
            for id, tensor in zip(node.outputs, apply_node(node, tensors, sizes)):
                tensors[id], tensor.name = tensor, graph.tensors[id].name
            continue
        if isinstance(leaf, Variable):
            sources.setdefault(leaf, Stored([leaf], node.name, str(leaf.role)))
        elif isinstance(leaf, Placeholder):
            shape = substitute(leaf.shape, sizes)
            sources.setdefault(leaf, Placeholder(node.name, shape, leaf.dtype, node.op))
        tensors[node.outputs[0]] = sources[leaf]
    results = [Alive()(tensors[id]) if tensors[id].guard else tensors[id] for id in ends.values()]
    effects = [tensors[id] for id in graph.tables.effects if id in tensors]
    builder = Builder(source=lambda leaf: sources[leaf] if isinstance(leaf, Variable) else leaf)
    values = builder.add([*results, *effects])
    inputs = tuple(sources.values())
    block = Block(inputs, builder.steps, values[: len(ends)], effects=values[len(ends) :])
    by_id = {id: builder.values[x] for id, x in tensors.items() if x in builder.values}

    needed = {node.id for node in nodes}
    dead = [node for node in graph.nodes.values() if node.operation and node.id not in needed]
    changes = tuple(Change(node.describe(), "removed") for node in dead[:EXAMPLES_KEPT])
    reason, count = "Nothing that this call returns depends on them.", len(block.steps)
    record = PassRecord("remove dead steps", reason, count + len(dead), count, len(dead), changes)
    return Computation(block, tuple(ends), Provenance(by_id), passes=(record,))
