"""A block together with what its inputs and outputs mean to the call that it was lowered for."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from autograd_lab.compiler.pipeline import PassRecord
from autograd_lab.core.arrays import Array
from autograd_lab.core.backprop import Term
from autograd_lab.core.dims import Shape
from autograd_lab.core.leaves import Literal, Placeholder, Variable
from autograd_lab.core.op import Op
from autograd_lab.core.several import MultiOp, Pick
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block


class Stored(Placeholder):
    """Stands for a variable, or for several that lie end to end as one flat array."""

    def __init__(self, variables: Sequence[Variable], name: str | None, role: str) -> None:
        shape = (sum(each.size for each in variables),) if variables[1:] else variables[0].shape
        super().__init__(name, shape, variables[0].dtype, role)
        self.variables = tuple(variables)
        self.weights = self.variables  # for an optimizer's state, the weights that it belongs to

    def read(self) -> Array:
        arrays = [variable.value for variable in self.variables]
        return np.concatenate(arrays, None) if arrays[1:] else arrays[0]


class Sources(dict[Tensor, Tensor]):
    """A block's inputs, by their leaves. Rules and updates may bring in variables of their own."""

    def __missing__(self, leaf: Tensor) -> Tensor:
        if isinstance(leaf, Variable):
            self[leaf] = Stored([leaf], leaf.name, str(leaf.role))
        elif not isinstance(leaf, Literal):
            self[leaf] = leaf
        return self.get(leaf, leaf)


def stored_arrays(block: Block) -> dict[Tensor, Array]:
    return {x: x.read() for x in block.sources if isinstance(x, Stored)}


class Pack(Op, built_in=True, listed=False):
    """The gradients of some weights, end to end."""

    name, latex, operands, least_kind = "pack", r"\operatorname{pack}(#*)", None, None

    def __init__(self, weights: Sequence[Variable]) -> None:
        self.weights = list(weights)

    def infer_shape(self, *parts: Tensor) -> Shape:
        return (sum(part.size for part in parts),)

    def kernel(self, *parts: Array, out: Array) -> None:
        np.concatenate(parts, axis=None, out=out)

    def flops(self, output: Tensor, *parts: Tensor) -> int:
        return 0


class Coefficients(NamedTuple):
    """Numbers such as `lr` that the optimizer supplies afresh for each step."""

    counter: Variable  # how many updates the weights that use them have had
    group: int  # their parameter group
    inputs: dict[str, Tensor]  # by their names in `optimizer.coefficients`


class Provenance(NamedTuple):
    """What the values were when they were made. `block.current` tells what became of them."""

    tensors: Mapping[int, Tensor] = {}  # by their ids in the graph
    gradients: Mapping[Tensor, Tensor] = {}
    terms: Sequence[tuple[Op | None, Term]] = ()  # each use of the chain rule, with its step's op

    def with_sweep(
        self, found: Mapping[Tensor, Tensor], log: Iterable[Term], values: Mapping[Tensor, Tensor]
    ) -> Provenance:
        """Adds those results of a reverse sweep that have `values` in a block."""
        gradients = {values[x]: values[g] for x, g in found.items() if g in values and x in values}
        terms = [
            (node.op, Term(values[node], position, values[upstream], values[term], values[total]))
            for node, position, upstream, term, total in log
            if total in values and not isinstance(node.op, (MultiOp, Pick))
        ]
        return self._replace(gradients=gradients, terms=terms)


@dataclass(frozen=True)
class Computation:
    block: Block
    keys: tuple[Hashable, ...]  # for each output: its end of the graph, or whose gradient it is
    provenance: Provenance = field(default_factory=Provenance)
    coefficients: tuple[Coefficients, ...] = ()
    counters: tuple[Variable, ...] = ()  # each goes up by one per step
    passes: tuple[PassRecord, ...] = ()

    @property
    def results(self) -> dict[Hashable, Tensor]:
        return dict(zip(self.keys, self.block.outputs))
