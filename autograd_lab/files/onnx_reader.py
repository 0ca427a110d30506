"""Opens an ONNX model, and turns its inputs and initializers into our leaves."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from autograd_lab.core import leaves
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError
from autograd_lab.files.atomic import FilePath
from autograd_lab.files.onnx_values import Unsupported, Value, array_of, dtype_of

MADE_UP_NAME = re.compile(r"val_\d+|onnx::.*|scalar_tensor.*")  # by PyTorch's exporters
MASKING = 1e30  # no weight is this large, but the entries of an attention mask are


def open_model(source: FilePath | onnx.ModelProto) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        return source
    if not isinstance(source, (str, os.PathLike)):
        raise TypeError(
            f"from_onnx takes a path or an onnx.ModelProto, not {type(source).__name__}"
        )
    path = Path(source).expanduser()
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        raise GraphError(f"{source} is damaged or truncated, or not an ONNX model")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError, TypeError) as error:
        raise GraphError(
            f"{source} keeps its weights in an external data file, which is missing or damaged. "
            f"Copy it into the model's folder. ({error})"
        ) from None
    return model


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """A graph, and the branches within it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                yield from all_graphs(attribute.g)


def batch_name(inputs: list[onnx.ValueInfoProto]) -> str:
    """The model's name for the batch size. Ours is "batch", so that a target of (None,) fits."""
    shapes = [info.type.tensor_type.shape.dim for info in inputs]
    if any(size.dim_param == "batch" for shape in shapes for size in shape):
        return "batch"
    return next((shape[0].dim_param for shape in shapes if shape and shape[0].dim_param), "batch")


def placeholder(info: onnx.ValueInfoProto, batch: str) -> Tensor:
    if not info.type.HasField("tensor_type"):
        raise Unsupported(f"a {info.type.WhichOneof('value')}")
    if not info.type.tensor_type.HasField("shape"):
        raise Unsupported("an unknown number of axes")
    shape: list[Any] = []
    for axis, size in enumerate(info.type.tensor_type.shape.dim):
        if size.HasField("dim_value") and size.dim_value >= 0:
            shape.append(size.dim_value)
        else:
            name = size.dim_param or (f"axis_{axis}" if axis else batch)
            shape.append("batch" if name == batch else name)
    return leaves.input(info.name, shape, dtype_of(info.type.tensor_type.elem_type))


def stored(proto: onnx.TensorProto, notes: dict[str, str], from_pytorch: bool) -> Value:
    """An initializer: a parameter, unless it is plainly a constant of the computation."""
    array = array_of(proto)
    if array.dtype.kind != "f" or not (np.abs(array.astype(float)) < MASKING).all():
        return array
    if notes.get("pkg.torch.export.graph_signature.InputSpec.kind", "PARAMETER") != "PARAMETER":
        return array
    made_up = MADE_UP_NAME.fullmatch(proto.name) or "pkg.onnxscript.optimizer.folded_from" in notes
    if from_pytorch and made_up and array.shape in [(), (1,)]:  # such as attention's 1/√d
        return array
    return leaves.parameter(array, proto.name)
