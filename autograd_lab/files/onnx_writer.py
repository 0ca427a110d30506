"""Collects ONNX nodes: unique names, constants, unknown sizes and the scopes of If and Scan."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from autograd_lab.core.arrays import FLOAT64, INT64, Array, DType
from autograd_lab.core.dims import Dim, Formula, Shape, is_known
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError

MAX_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the nodes
FLOAT32 = np.dtype(np.float32)
END = 2**63 - 1  # a slice that stops here runs to the end of any axis
# The functions in a size's formula, by the names that they have in Python and in NumPy.
# fmt: off
ARITHMETIC = {
    "add": "Add", "sub": "Sub", "subtract": "Sub", "mul": "Mul", "divide": "Div", "pow": "Pow",
    "power": "Pow", "floor": "Floor", "ceil": "Ceil", "sqrt": "Sqrt", "log": "Log",
    "maximum": "Max", "minimum": "Min",
}
# fmt: on


def element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def describe(name: str, like: Tensor) -> ValueInfoProto:
    shape = [size if is_known(size) else str(size) for size in like.shape]
    return helper.make_tensor_value_info(name, element_type(like.dtype), shape)


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise GraphError(f"the weights take {size / 2**30:.1f} GiB, and an ONNX file holds 2 GiB")


class Writer:
    def __init__(self, inputs: dict[str, Tensor], reserved: Iterable[str]) -> None:
        self.inputs = inputs
        self.initializers: list[TensorProto] = []
        self.constants: list[NodeProto] = []
        self.nodes: list[NodeProto] = []  # of the innermost scope
        # What has been written, by tensor or by what it computes. A branch sees its surroundings.
        self.known: ChainMap[Any, str] = ChainMap({tensor: name for name, tensor in inputs.items()})
        self.taken, self.counts, self.bytes = {*inputs, *reserved}, Counter[str](), 0

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self.taken:
            self.counts[wish] += 1
            name = f"{wish}_{self.counts[wish]}"
        self.taken.add(name)
        return name

    def store(self, array: Array, wish: str, trainable: bool = False) -> str:
        """Only what trains is an initializer, so that an import can tell which is which."""
        self.bytes += array.nbytes
        check_bytes(self.bytes)
        proto = numpy_helper.from_array(array, name := self.fresh(wish))
        if trainable:
            self.initializers.append(proto)
        else:
            self.constants.append(helper.make_node("Constant", [], [name], value=proto))
        return name

    def name(self, operand: Any) -> str:
        """The ONNX name of a tensor that is written already, of a constant, or of sizes."""
        if isinstance(operand, Tensor):
            return self.known[operand]
        if isinstance(operand, str):
            return operand
        if not is_known(operand):
            return self.number(operand) if isinstance(operand, Dim) else self.shape(operand)
        array = np.asarray(operand, None if hasattr(operand, "dtype") else INT64)
        key, outermost = (array.dtype, array.shape, array.tobytes()), self.known.maps[-1]
        if key not in outermost:
            outermost[key] = self.store(array, "constant")
        return outermost[key]

    def add(self, kind: str, *operands: Any, **attributes: Any) -> str:
        """A node's first output. An equal node that this scope already has is used again."""
        inputs = [self.name(operand) for operand in operands]
        key = (kind, *inputs, repr(attributes))
        if key not in self.known:
            count = 2 if kind == "TopK" else 1  # its indices cannot be left out
            self.known[key] = self.add_several(kind, count, *inputs, **attributes)[0]
        return self.known[key]

    def add_several(self, kind: str, count: int, *operands: Any, **attributes: Any) -> list[str]:
        inputs = [self.name(operand) for operand in operands]
        names = [self.fresh(kind.lower()) for _ in range(count)]
        self.nodes.append(helper.make_node(kind, inputs, names, names[0], **attributes))
        return names

    def cast(self, operand: Any, dtype: DType) -> str:
        if isinstance(operand, Tensor) and operand.dtype == dtype:
            return self.name(operand)
        return self.add("Cast", operand, to=element_type(dtype))

    def subgraph(
        self,
        wish: str,
        inputs: Sequence[Tensor],
        results: Sequence[Tensor],
        write: Callable[[Tensor], str],
    ) -> Any:
        """One side of an If, or the body of a Scan. `write` gives each of its results."""
        nodes, self.nodes, self.known = self.nodes, [], self.known.new_child()
        self.known.update({x: self.fresh(f"{wish}_input") for x in inputs})
        fed, outputs = [describe(self.known[x], x) for x in inputs], []
        for result in results:
            value, name = write(result), self.fresh(f"{wish}_output")
            self.nodes.append(helper.make_node("Identity", [value], [name]))
            outputs.append(describe(name, result))
        graph = helper.make_graph(self.nodes, self.fresh(wish), fed, outputs)
        self.nodes, self.known = nodes, self.known.parents
        return graph

    def number(self, size: Any, dtype: DType = INT64) -> str:
        """A scalar for a size, computed from the inputs' shapes if it is unknown."""
        if not isinstance(size, Dim):
            return self.name(np.array(size, dtype))
        # A formula may hold a fraction, and float64 is exact for whole numbers of this size.
        working = INT64 if size.is_product else FLOAT64
        parts = [self._factor(factor, working) for factor in size.factors]
        result, *others = parts + [self.number(size.multiple, working)] * (size.multiple != 1)
        for other in others:
            result = self.add("Mul", result, other)
        return result if dtype == working else self.cast(result, dtype)

    def _factor(self, factor: str | Formula, dtype: DType) -> str:
        if isinstance(factor, str):
            whole = self._fed_size(factor)
        elif factor.function.__name__ == "_slice_length":
            part, size = factor.operands
            whole = self.add("Size", self.slice(self.arange(size), 0, part))
        else:
            return self._formula(factor)
        return whole if dtype == INT64 else self.cast(whole, dtype)

    def _formula(self, formula: Formula) -> str:
        function = formula.function.__name__
        if function == "_spacing":
            return self._spacing(*formula.operands)
        operands = [self.number(n, FLOAT64) for n in formula.operands]
        match function, operands:
            case _ if function in ARITHMETIC:
                return self.add(ARITHMETIC[function], *operands)
            case "floordiv" | "floor_divide", [a, b]:
                return self.add("Floor", self.add("Div", a, b))
            case "mod" | "remainder", [a, b]:
                quotient = self.add("Floor", self.add("Div", a, b))
                return self.add("Sub", a, self.add("Mul", quotient, b))
            case "trunc" | "in_float32", [a]:  # an imported Cast
                return self.cast(self.cast(a, INT64 if function == "trunc" else FLOAT32), FLOAT64)
        raise GraphError(f"the size {formula} cannot be written in ONNX")

    def _spacing(self, old: Any, new: Any, factor: float | None, nearest_2d: bool) -> str:
        """The function of this name in `ops/resampling.py`."""
        ratio = self.add("Div", self.number(old, FLOAT64), self.number(new, FLOAT64))
        if factor is None:
            return ratio
        is_even = self.add("Equal", self.number(new), self.number(old))
        if nearest_2d:
            is_even = self.add(
                "Or", is_even, self.add("Equal", self.number(new), self.number(2 * old))
            )
        return self.add("Where", is_even, ratio, self.number(1 / factor, FLOAT64))

    def _fed_size(self, size: str) -> str:
        for name, tensor in self.inputs.items():
            if size in (sizes := [str(n) for n in tensor.shape]):
                return self.add("Gather", self.add("Shape", name), sizes.index(size))
        raise GraphError(f"the size {size!r} is set by no input that the output uses")

    def shape(self, sizes: Shape) -> str:
        if is_known(tuple(sizes)):
            return self.name(list(sizes))
        parts = [[n] if is_known(n) else self.add("Unsqueeze", self.number(n), [0]) for n in sizes]
        return self.add("Concat", *parts, axis=0)

    def reshape(self, operand: Any, sizes: Shape) -> str:
        if sum(not is_known(size) for size in sizes) == 1 and 0 not in sizes:
            sizes = tuple(size if is_known(size) else -1 for size in sizes)
        zeros = {"allowzero": 1} if 0 in sizes or not is_known(sizes) else {}
        return self.add("Reshape", operand, self.shape(sizes), **zeros)

    def full(self, sizes: Shape, value: float, dtype: DType) -> str:
        fill = numpy_helper.from_array(np.array([value], dtype))
        return self.add("ConstantOfShape", self.shape(sizes), value=fill)

    def arange(self, size: Any) -> str:
        return self.add("Range", 0, self.number(size), 1)

    def slice(self, operand: Any, axis: int, part: Any) -> str:
        start, stop, step = part.start, part.stop, 1 if part.step is None else part.step
        if (step.multiple if isinstance(step, Dim) else step) < 0:
            # ONNX clamps the start of a backward slice unlike NumPy, so reverse and go forward.
            operand = self.add("Slice", operand, [-1], [-END], [axis], [-1])
            start, stop = (None if end is None else -1 - end for end in (start, stop))
            step = -step
        if start is None and stop is None and step == 1:
            return self.name(operand)
        bounds = (0 if start is None else start, END if stop is None else stop, axis, step)
        return self.add("Slice", operand, *(self.shape((bound,)) for bound in bounds))
