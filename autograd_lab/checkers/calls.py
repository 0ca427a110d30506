"""One use of an op, lifted out of its graph so that it can be tried on other numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from autograd_lab.checkers.running import is_float, run, undisturbed, widened
from autograd_lab.core.arrays import Array
from autograd_lab.core.backprop import Term
from autograd_lab.core.chain_rule import chain_rule
from autograd_lab.core.context import Setting
from autograd_lab.core.differentiate import gradients_of, sweep
from autograd_lab.core.leaves import tensor
from autograd_lab.core.op import Composite, Op
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.ops.custom import CustomOp


def is_users(op: Op | None) -> bool:
    return op is not None and (isinstance(op, CustomOp) or not op.is_built_in)


def operand_name(op: Op, position: int) -> str:
    names = op.operands or ()
    return names[position] if position < len(names) else f"input {position}"


class Call:
    """An op, the arrays that it was given, and a gradient that arrives at its output."""

    def __init__(
        self, op: Op, inputs: Sequence[Any], upstream: Callable[[tuple[int, ...]], Array]
    ) -> None:
        self.op, self.inputs = op, [widened(array) for array in inputs]
        self.output = run(op, self.inputs)[0].value
        self.upstream = widened(upstream(self.output.shape))

    def rule(
        self,
        position: int,
        upstream: Array | None = None,
        output: Array | None = None,
        inputs: Sequence[Any] | None = None,
    ) -> Array:
        """What the op's rule returns for one input, whatever its shape. Arguments can be forged."""
        upstream = self.upstream if upstream is None else upstream
        output = self.output if output is None else output
        inputs = self.inputs if inputs is None else inputs
        with undisturbed():
            term = self._term(position, upstream, output, inputs)
        return np.zeros(self.inputs[position].shape) if term is None else np.asarray(term, float)

    def _term(self, position: int, upstream: Array, output: Array, inputs: Sequence[Any]) -> Any:
        if isinstance(self.op, Composite):
            result, leaves = run(self.op, inputs)
            return gradients_of(result, [leaves[position]], upstream, unused_is_zero=True)[0].value
        if is_users(self.op):
            run(self.op, self.inputs)  # its forward may leave something behind for its backward
        if isinstance(self.op, CustomOp):
            return self.op.run_backward(upstream, output, *inputs)[position]
        node = tensor(output)
        node.op, node.inputs = self.op, tuple(tensor(array) for array in inputs)
        if is_users(self.op):
            with suppress(ShapeError):  # the engine's own reading, if it accepts the shape
                return self._through_engine(node, position, upstream)
            terms: Any = self.op.backward(tensor(upstream), node, *node.inputs)
            term = terms[position] if isinstance(terms, (tuple, list)) else terms
            return term() if callable(term) else term
        return self._through_engine(node, position, upstream)

    def _through_engine(self, node: Tensor, position: int, upstream: Array) -> Tensor | None:
        with Setting(site=None):
            return dict(chain_rule(node, tensor(upstream), {node.inputs[position]})).get(position)

    def attempt(self, position: int, **forged: Any) -> Array | None:
        """The same, or None where the rule cannot work on the forged arguments."""
        with suppress(Exception):
            return self.rule(position, **forged)
        return None

    def paths(self, position: int) -> list[Array]:
        """The terms that meet at an input which a custom op's forward uses more than once."""
        log: list[Term] = []
        if isinstance(self.op, CustomOp):
            with suppress(Exception):  # most NumPy code also runs on tensors, but not all
                result, leaves = run(self.op._forward, self.inputs)
                sweep(result, [leaves[position]], self.upstream, log)
                return [t.term.value for t in log if t.node.inputs[t.position] is leaves[position]]
        return []

    def overwritten(self) -> tuple[str, str, Array, Array] | None:
        """The function that writes to an argument, that argument, and it before and after."""
        names = [operand_name(self.op, position) for position in range(len(self.inputs))]
        if isinstance(self.op, CustomOp):  # it is given copies, so ask its functions directly
            both = [self.upstream, self.output, *self.inputs]
            trials = [
                ("forward", self.op._forward, names, self.inputs),
                ("backward", self.op._backward, ["grad", "output", *names], both),
            ]
        else:
            trials = [("kernel", self._kernel, names, self.inputs)]
        for title, function, arguments, arrays in trials:
            copies = [np.array(array) for array in arrays]
            with undisturbed(), suppress(Exception):  # a rule that raises is reported elsewhere
                function(*copies)
            for name, before, after in zip(arguments, arrays, copies):
                if not np.array_equal(before, after, equal_nan=is_float(before)):
                    return title, name, before, after
        return None

    def _kernel(self, *arrays: Array) -> None:
        self.op.kernel(*arrays, out=np.empty_like(self.output))
