"""Writes a graph as an ONNX model, in evaluation mode and with its unknown sizes left open."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from onnx import ModelProto, helper

from autograd_lab.compiler.lowering import nodes_of
from autograd_lab.core.context import Setting, Site
from autograd_lab.core.guards import Merge, OrElse, Switch
from autograd_lab.core.op import Op
from autograd_lab.core.registry import OPS
from autograd_lab.core.tensor import Guard, Tensor
from autograd_lab.errors import GraphError
from autograd_lab.files.atomic import FilePath, write_atomically
from autograd_lab.files.onnx_export_ops import RULES, as_onnx_layer
from autograd_lab.files.onnx_writer import Writer, describe
from autograd_lab.graph.graph import Graph
from autograd_lab.graph.replay import apply_node
from autograd_lab.graph.tables import LOSS
from autograd_lab.ir.block import BlockOp, Step
from autograd_lab.ir.building import Replay
from autograd_lab.ops.draws import Draw, Keep
from autograd_lab.ops.modes import Mode
from autograd_lab.ops.selection import Mask, Where
from autograd_lab.ops.state import Write
from autograd_lab.runtime.program import Program
from autograd_lab.runtime.store import LOCK
from autograd_lab.transforms.checkpoint import Checkpoint
from autograd_lab.version import __version__

OPSET, IR_VERSION = 20, 9
Plan = tuple[str, Sequence[Tensor], dict[str, object]]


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
        if isinstance(op := node.operation, BlockOp):
            made = Inlining.of(op, made[0].inputs[0].inputs)
        tensors.update(zip(node.outputs, made))

    inputs = {name: leaf for name in needs if (leaf := program.placeholders[name]) is not None}
    named = [str(name) for name in ends if name is not None]
    if both := inputs.keys() & named:
        raise GraphError(f"in ONNX an output cannot have an input's name: rename {min(both)!r}")
    labels = {tensor: graph.tensors[id].name for id, tensor in tensors.items()}
    exporter = Exporter(inputs, named, labels)
    names = [exporter.fresh("output") if name is None else str(name) for name in ends]
    results = [tensors[id] for id in ends.values()]
    exporter.refuse_custom_ops(results)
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


class Inlining(Replay):
    """An exported model is never differentiated, so a checkpoint is just its steps."""

    @classmethod
    def of(cls, op: BlockOp, inputs: Iterable[Tensor]) -> list[Tensor]:
        if not isinstance(op, Checkpoint):
            raise GraphError("al.scan is not exported to ONNX. Write the loop in Python.")
        return cls(op.body.inputs, inputs).results(op.body)

    def apply(self, step: Step) -> Any:
        if isinstance(step.op, BlockOp):
            return self.of(step.op, map(self.__getitem__, step.inputs))
        return super().apply(step)


def _is_built_in(op: Op) -> bool:
    return OPS.get(op.name) is type(op)


def _pinned_mode(flag: Tensor) -> bool | None:
    """What a mode flag is in evaluation, or None if this is some other tensor."""
    while isinstance(flag.op, Switch):
        flag = flag.inputs[0]
    return flag.op.training if isinstance(flag.op, Mode) else None


def _passed_through(tensor: Tensor) -> Tensor | None:
    """The tensor that this one equals in evaluation mode, if it only matters in training."""
    match tensor.op, tensor.inputs:
        case Write(), (result, *_):
            return result
        case Mask(), (x, Tensor(op=Keep(), inputs=(_, flag, _))) if _pinned_mode(flag) is False:
            return x
        case Where(), (flag, a, b) if (training := _pinned_mode(flag)) is not None:
            chosen = a if training else b
            return chosen if chosen.shape == tensor.shape else None
    return None


class Exporter(Writer):
    def __init__(
        self, inputs: dict[str, Tensor], outputs: list[str], labels: dict[Tensor, str | None]
    ) -> None:
        super().__init__(inputs, outputs)
        self.labels = labels  # the graph's names for its tensors
        self.plans: dict[Tensor, Plan] = {}
        self.draws: dict[Tensor, str] = {}

    def plan(self, tensor: Tensor) -> Plan:
        """The ONNX op that gives this tensor ("" to go by its rule), its inputs and attributes."""
        if tensor not in self.plans:
            layer = tensor.call and _is_built_in(tensor.call[0]) and as_onnx_layer(*tensor.call)
            if not layer and (same := _passed_through(tensor)) is not None:
                layer = "Identity", [same], {}
            self.plans[tensor] = layer or ("", tensor.inputs, {})
        return self.plans[tensor]

    def unwritten(self, roots: Sequence[Tensor]) -> list[Tensor]:
        """All that the roots need and this scope does not have, each after its inputs."""
        order, seen = [], set()
        unvisited = [(root, False) for root in roots]
        while unvisited:
            tensor, has_inputs = unvisited.pop()
            if has_inputs:
                order.append(tensor)
            elif tensor not in seen and tensor not in self.known:
                seen.add(tensor)
                unvisited.append((tensor, True))
                unvisited += [(operand, False) for operand in reversed(self.plan(tensor)[1])]
        return order

    def refuse_custom_ops(self, roots: Sequence[Tensor]) -> None:
        ops = [tensor.op for tensor in self.unwritten(roots) if tensor.op is not None]
        if custom := sorted({op.name for op in ops if not _is_built_in(op)}):
            raise GraphError(
                f"ONNX cannot hold the Python code of a custom op: {', '.join(custom)}. "
                "Write it in built-in ops."
            )
        if random := sorted({op.name for op in ops if isinstance(op, Draw)} - RULES.keys()):
            raise GraphError(f"of al.random, only normal and uniform are exported, not {random}")

    def write(self, root: Tensor, facts: Guard) -> str:
        """Write `root` where the predicates are as in `facts`. Deeper branches wait for a merge."""
        for tensor in self.unwritten([root]):
            if tensor.guard <= facts:
                self.known[tensor] = self.write_one(tensor, facts)
        return self.known[root]

    def write_one(self, tensor: Tensor, facts: Guard) -> str:
        if tensor.op is None:
            trainable = tensor.role == "parameter" or tensor.requires_grad
            wish = self.labels.get(tensor) or str(tensor.role)
            return self.store(tensor.value, wish, trainable)
        kind, inputs, attributes = self.plan(tensor)
        if kind == "Identity":
            return self.name(inputs[0])
        if kind:
            return self.add(kind, *inputs, **attributes)
        if isinstance(tensor.op, Merge):
            return self.write_merge(tensor, facts)
        result = RULES[tensor.op.name](self, tensor.op, tensor, *inputs)
        name = self.write(result, facts) if isinstance(result, Tensor) else result
        if isinstance(tensor.op, Draw) and self.draws.setdefault(tensor, name) != name:
            raise GraphError(
                "a random op lies on a branch with several results, and each If would draw its own "
                "numbers. Draw outside the branch. For a dropout, leave `training` unset."
            )
        return name

    def write_merge(self, merge: Tensor, facts: Guard) -> str:
        """Ask one predicate after another, in nested Ifs, until it is certain what is alive."""
        possible = [x for x in merge.inputs if all((p, not s) not in facts for p, s in x.guard)]
        if open_questions := [p for part in possible for p, _ in part.guard - facts]:
            # The oldest cannot itself lie on a branch that is still open.
            predicate = min(open_questions, key=lambda tensor: tensor.serial)
            flag = self.write(predicate, facts)
            true, false = (
                self.branch(merge, functools.partial(self.write_merge, merge, facts | {fact}))
                for fact in [(predicate, True), (predicate, False)]
            )
            name = self.fresh("if")
            node = helper.make_node("If", [flag], [name], name, then_branch=true, else_branch=false)
            self.nodes.append(node)
            return name
        if len(possible) != 1 and not isinstance(merge.op, OrElse):
            raise GraphError(
                f"a merge could have {len(possible)} live inputs, and an If has exactly one. "
                "Merge opposite sides of one predicate tensor."
            )
        return self.write(possible[0], facts)
