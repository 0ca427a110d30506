"""Turns an ONNX model into an ordinary graph, by applying our ops node after node."""

from __future__ import annotations

import functools
import inspect
from collections import ChainMap, Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from autograd_lab.core import leaves
from autograd_lab.core.context import Setting, Site
from autograd_lab.core.dims import is_known
from autograd_lab.core.leaves import Variable
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.promotion import cast
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError, ShapeError
from autograd_lab.files import onnx_reader as reader
from autograd_lab.files.atomic import FilePath
from autograd_lab.files.onnx_import_ops import ALLOWED, RULES, SETTINGS, SEVERAL_OUTPUTS
from autograd_lab.files.onnx_values import (
    Unsupported,
    Value,
    array_of,
    cast_sizes,
    computing_now,
    dtype_meant,
    dtype_of,
    fold_sizes,
    has_unknown_sizes,
    setting,
    tensor_of,
)
from autograd_lab.graph.graph import Graph
from autograd_lab.ops.state import After

STANDARD = ("", "ai.onnx")  # the domain of ONNX's own ops
MISUSE = (ValueError, TypeError, IndexError, ArithmeticError, onnx.checker.ValidationError)
KEEP_THEIR_DTYPE = {"Abs", "Add", "Clip", "Gemm", "MatMul", "Mul", "Neg", "Relu", "Sub", "Sum"}
HOLD_GRAPHS = {"If", "Scan"}
# Even with constant inputs, these may read other tensors or draw random numbers.
NEVER_FOLDED = {*HOLD_GRAPHS, "Dropout", "RandomNormalLike", "RandomUniformLike"}
# Inputs that PyTorch's exporters may fill with ones or zeros of their own, which must not train.
FILLED_IN = {"InstanceNormalization": (1, 2), "RNN": (5,), "GRU": (5,), "LSTM": (5, 6)}
Values = ChainMap[str, Value]


def from_onnx(path_or_model: FilePath | onnx.ModelProto) -> Graph:
    """A graph to draw, edit and train. Its parameters have the names of the model's initializers.

    >>> exported = al.to_onnx(al.Graph(al.relu(nn.Linear(4, 2)(al.input("x", (None, 4))))))
    >>> [node.name or node.op for node in al.from_onnx(exported).nodes.values()]
    ['x', 'weight', 'bias', 'gemm', 'relu']
    """
    model = reader.open_model(path_or_model)
    try:
        importer = Importer(model)
        with Setting(
            lazy=True, recording=True, training=None, branches=(), site=Site(), in_rule=True
        ):
            outputs = importer.run()
    except (*MISUSE, KeyError, AttributeError) as error:  # no single node can be blamed
        raise GraphError(f"this ONNX model is damaged ({error})") from error
    if importer.problems:
        lines = [f"{what}: {_some(where)}" for what, where in importer.problems.items()]
        raise GraphError("\n  ".join(["this ONNX model needs what is not supported:", *lines]))
    named = dict(zip((info.name for info in model.graph.output), outputs))
    return Graph(outputs[0] if len(outputs) == 1 else named, name=model.graph.name or None)


def _keeping_sizes(outputs: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
    """If the model reads only an input's shape, a program must still ask for that input."""
    reached = set(topological_order(outputs))
    sizes = {str(size) for x in inputs if x in reached for size in x.shape}
    for x in inputs:
        if missing := {str(size) for size in x.shape if not is_known(size)} - sizes:
            outputs, sizes = [After()(output, x) for output in outputs], sizes | missing
    return outputs


def _some(places: dict[str, None]) -> str:
    more = f" and {len(places) - 3} more" if len(places) > 3 else ""
    return f"at {', '.join(map(repr, list(places)[:3]))}{more}"


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list):
        return tuple(x.decode(errors="replace") if isinstance(x, bytes) else x for x in value)
    return value


def _label(node: onnx.NodeProto) -> str:
    return str(node.name or next(iter(node.output), node.op_type))


@functools.cache
def _parameters(kind: str) -> list[str]:
    return list(inspect.signature(RULES[kind]).parameters)


class Blocked(Exception):
    """A value is missing, because of a problem that is already noted."""


class Importer:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.from_pytorch = model.producer_name == "pytorch"
        self.problems: dict[str, dict[str, None]] = {}  # what is not supported, and where
        graphs = list(reader.all_graphs(model.graph))
        self.nodes = [node for graph in graphs for node in graph.node]
        self.uses = Counter(name for node in self.nodes for name in node.input if name)
        self.uses.update(info.name for graph in graphs for info in graph.output)
        versions = [opset.version for opset in model.opset_import if opset.domain in STANDARD]
        self.opset = max(versions, default=onnx.defs.onnx_opset_version())
        self.context = onnx.checker.C.CheckerContext()
        self.context.ir_version = model.ir_version
        self.context.opset_imports = {"": self.opset}

    def note(self, problem: str, place: str) -> None:
        self.problems.setdefault(problem, {})[place] = None

    def run(self) -> list[Tensor]:
        graph, values = self.model.graph, Values()
        for node in self.nodes:  # so that one problem does not hide those that follow it
            for problem in self.unsupported(node):
                self.note(problem, _label(node))
        stored = {proto.name for proto in graph.initializer}
        inputs = [info for info in graph.input if info.name not in stored]
        batch = reader.batch_name(inputs)
        for info in inputs:
            try:
                values[info.name] = reader.placeholder(info, batch)
            except Unsupported as error:
                self.note(f"an input with {error}", info.name)
        try:
            outputs = self.run_graph(graph, values)
        except Blocked:
            return []
        read = [values[i.name] for i in inputs if i.name in values and self.uses[i.name]]
        return _keeping_sizes(outputs, [tensor_of(x) for x in read])

    def unsupported(self, node: onnx.NodeProto) -> list[str]:
        kind = node.op_type if node.domain in STANDARD else f"{node.domain}.{node.op_type}"
        if kind not in RULES:
            return [f"the op {kind}"]
        problems = []
        for attribute in node.attribute:
            if allowed := ALLOWED.get((kind, attribute.name)):
                if not allowed(value := _attribute(attribute)):
                    problems.append(f"{kind} with {attribute.name}={value!r}")
            elif attribute.name not in _parameters(kind):
                problems.append(f"{kind} with the attribute {attribute.name}")
        if kind not in SEVERAL_OUTPUTS and any(self.uses[name] for name in node.output[1:]):
            problems.append(f"{kind} with more than one output")
        return problems

    def run_graph(self, graph: onnx.GraphProto, outer: Values, *fed: Tensor) -> list[Tensor]:
        values = outer.new_child({info.name: x for info, x in zip(graph.input, fed)})
        notes = {i.name: {p.key: p.value for p in i.metadata_props} for i in graph.value_info}
        for sparse in graph.sparse_initializer:
            self.note("a sparse initializer", sparse.values.name)
        for proto in graph.initializer:
            about = notes.get(proto.name, {}) | {p.key: p.value for p in proto.metadata_props}
            try:
                values[proto.name] = reader.stored(proto, about, self.from_pytorch)
            except (Unsupported, ValueError) as error:
                self.note(f"an initializer with {error}", proto.name)
        for node in graph.node:
            try:
                if not self.unsupported(node):
                    values.update(zip(node.output, self.run_node(node, values)))
            except Blocked:
                continue
            except Unsupported as error:
                self.note(f"{node.op_type} with {error}", _label(node))
            except MISUSE as error:
                reason = error.reason if isinstance(error, ShapeError) else error
                self.note(f"{node.op_type} as it is used here ({reason})", _label(node))
        return [tensor_of(self.look_up(info.name, values)) for info in graph.output]

    def look_up(self, name: str, values: Values) -> Value:
        if name not in values:
            if not self.problems:
                self.note("a value that nothing before it computes", name)
            raise Blocked
        return values[name]

    def run_node(self, node: onnx.NodeProto, values: Values) -> Sequence[Value]:
        kind = node.op_type
        if kind not in HOLD_GRAPHS and node.domain == "":  # a graph needs its context to be checked
            onnx.checker.check_node(node, self.context)
        inputs: list[Any] = [self.look_up(name, values) if name else None for name in node.input]
        if kind == "Identity" and self.from_pytorch and isinstance(inputs[0], Variable):
            # PyTorch stores equal weights once, and makes the others from it in this way.
            return [leaves.parameter(inputs[0].value, node.output[0])]
        if kind == "Identity":
            return inputs
        if kind == "Cast" and has_unknown_sizes(inputs[0]):
            to = dtype_of(onnx.helper.get_node_attr_value(node, "to"))
            if (sizes := cast_sizes(inputs[0], to)) is not None:
                return [sizes]
        if kind == "BatchNormalization":
            inputs[3:] = [self.statistic(node, i, inputs[i]) for i in (3, 4)]
        for i, name in enumerate(node.input if self.from_pytorch else ()):
            is_filled_in = i in FILLED_IN.get(kind, ()) and reader.MADE_UP_NAME.fullmatch(name)
            if is_filled_in and isinstance(inputs[i], Variable):
                inputs[i] = inputs[i].value

        run = functools.partial(self.apply, node, values)
        if kind in NEVER_FOLDED or any(isinstance(value, Tensor) for value in inputs):
            results = run(inputs)
        elif any(map(has_unknown_sizes, inputs)):
            is_fmod = any(a.name == "fmod" and a.i for a in node.attribute)  # which is not `%`
            results = (not is_fmod and fold_sizes(kind, inputs, run)) or run(inputs)
        else:
            with computing_now():
                return [np.asarray(x, x.dtype) for x in run(inputs)]
        for name, result in zip(node.output, results):
            if isinstance(result, Tensor) and result.name is None:
                result.name = name
        return results

    def statistic(self, node: onnx.NodeProto, position: int, value: Value | None) -> Value | None:
        """Training moves a running statistic, so each use gets its own, and not a parameter."""
        if not isinstance(value, (Variable, np.ndarray)):
            return value
        name = node.input[position]
        if self.uses[name] > 1:
            name = f"{_label(node)}.running_{'mean' if position == 3 else 'var'}"
        return leaves.tensor(np.asarray(value), name=name)

    def apply(self, node: onnx.NodeProto, values: Values, inputs: Sequence[Any]) -> list[Any]:
        rule, names = RULES[node.op_type], _parameters(node.op_type)
        given = {a.name: _attribute(a) for a in node.attribute if a.name in names}
        for name, value in given.items():
            if isinstance(value, onnx.TensorProto):
                given[name] = array_of(value)
            elif isinstance(value, onnx.GraphProto):
                given[name] = functools.partial(self.run_graph, value, values)
        dtype = dtype_meant(inputs[0]) if inputs and inputs[0] is not None else None
        about_node = {"opset": self.opset, "outputs": len(node.output), "input_dtype": dtype}
        about_node["from_pytorch"] = self.from_pytorch
        given |= {name: fact for name, fact in about_node.items() if name in names}
        if names[0] == "parts":
            result = rule(*(None if x is None else tensor_of(x) for x in inputs), **given)
        else:
            for name, value in zip(names, inputs):
                if value is not None:
                    given[name] = (
                        setting(value, repr(name)) if name in SETTINGS else tensor_of(value)
                    )
            result = rule(**given)
        if isinstance(result, Tensor) and node.op_type in KEEP_THEIR_DTYPE and dtype is not None:
            result = cast(result, dtype)  # ONNX lets a small integer wrap around
        return result if isinstance(result, list) else [result]
