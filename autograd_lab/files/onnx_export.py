"""Writes a graph as an ONNX model, in evaluation mode and with its unknown sizes left open."""

from __future__ import annotations

from onnx import ModelProto, helper

from autograd_lab.compiler.lowering import nodes_of
from autograd_lab.core.context import Setting, Site
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError
from autograd_lab.files.atomic import FilePath, write_atomically
from autograd_lab.files.onnx_export_walk import Exporter, Inlining
from autograd_lab.files.onnx_writer import describe
from autograd_lab.graph.graph import Graph
from autograd_lab.graph.replay import apply_node
from autograd_lab.graph.tables import LOSS
from autograd_lab.runtime.program import Program
from autograd_lab.runtime.store import LOCK
from autograd_lab.transforms.checkpoint import Checkpoint
from autograd_lab.version import __version__

OPSET, IR_VERSION = 20, 9


def to_onnx(graph: Graph | Program, path: FilePath | None = None) -> ModelProto:
    """What `predict` computes, as an ONNX model, which is also written to `path` if one is given.

    A graph with no output exports its loss.

    >>> graph = al.Graph(al.relu(nn.Linear(4, 2)(al.input("x", (None, 4)))))
    >>> [node.op_type for node in al.to_onnx(graph).graph.node]
    ['Gemm', 'Relu', 'Identity']
    """
    if isinstance(graph, Program):
        graph = graph.graph_for("predict" if graph.graph.outputs else "loss")
    if not isinstance(graph, Graph):
        raise TypeError(
            f"to_onnx takes a program or an al.Graph, not {type(graph).__name__}. For a module, "
            'write al.Graph(model(al.input("x", shape))).'
        )
    with (
        LOCK,
        Setting(lazy=True, recording=True, training=False, branches=(), site=Site(), in_rule=True),
    ):
        model = _model(graph.compile())
    if path is not None:
        write_atomically(path, model.SerializeToString())
    return model


def _model(program: Program) -> ModelProto:
    kind = "predict" if program.graph.outputs else "loss"
    graph, needs = program.graph_for(kind), program.needs(kind)
    ends = graph.outputs or {"loss": graph.tables.ends[LOSS]}
    if any(node.op == "assign" for node in nodes_of(graph, kind)):
        raise GraphError(
            "this model assigns to its stored tensors, and an ONNX model cannot change itself. "
            "Pass the state in as an input, and return the new state."
        )
    tensors: dict[int, Tensor] = {}
    for node in graph.tables.leading_to(ends.values()):
        made = apply_node(node, tensors) if node.leaf is None else [node.leaf]
        if isinstance(op := node.operation, Checkpoint):
            made = Inlining(op.body.inputs, made[0].inputs[0].inputs).results(op.body)
        tensors.update(zip(node.outputs, made))

    inputs = {name: leaf for name in needs if (leaf := program.placeholders[name]) is not None}
    named = [str(name) for name in ends if name is not None]
    if both := inputs.keys() & named:
        raise GraphError(f"in ONNX an output cannot have an input's name: rename {min(both)!r}")
    labels = {tensor: graph.tensors[id].name for id, tensor in tensors.items()}
    exporter = Exporter(inputs, named, labels)
    names = [exporter.fresh("output") if name is None else str(name) for name in ends]
    results = [tensors[id] for id in ends.values()]
    exporter.survey(results)
    outputs = []
    for name, result in zip(names, results):
        if result.guard:
            raise GraphError(f"{name} lies on one side of a switch. Join both with al.merge.")
        value = exporter.write(result, frozenset())
        exporter.nodes.append(helper.make_node("Identity", [value], [name]))
        outputs.append(describe(name, result))
    fed = [describe(name, tensor) for name, tensor in inputs.items()]
    nodes = exporter.constants + exporter.nodes
    return helper.make_model(
        helper.make_graph(nodes, graph.name or "graph", fed, outputs, exporter.initializers),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="autograd_lab",
        producer_version=__version__,
    )
