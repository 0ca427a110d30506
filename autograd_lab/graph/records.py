"""The rows of a graph's tables. They never change: an edit puts new ones in their place."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from autograd_lab.core.arrays import DType
from autograd_lab.core.context import Site
from autograd_lab.core.dims import Shape
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor

LEAVES = ("input", "target", "parameter", "constant")


@dataclass(frozen=True, slots=True)
class Node:
    """A call of an op, or a leaf, whose `op` is "input", "target", "parameter" or "constant"."""

    id: int
    op: str
    name: str | None
    inputs: tuple[int | None, ...]  # tensor ids, with None where nothing is connected
    outputs: tuple[int, ...]
    module: str = ""  # the path of the layer that made it, such as "blocks.0"
    operation: Op | None = field(default=None, repr=False)
    leaf: Tensor | None = field(default=None, repr=False, compare=False)
    site: Site = field(default=Site(), repr=False, compare=False)

    @property
    def attributes(self) -> dict[str, Any]:
        return self.operation.attributes if self.operation and self.op != "switch" else {}

    @property
    def loose_ends(self) -> list[int]:
        """The positions of the inputs that are needed and not connected."""
        optional = self.operation.optional if self.operation else ()
        return [i for i, tensor in enumerate(self.inputs) if tensor is None and i not in optional]

    def describe(self) -> str:
        return f"node {self.id} ({self.op}{'' if self.name is None else f' {self.name!r}'})"


class Edge(NamedTuple):
    id: int
    source: int  # a node id
    source_index: int  # which of its outputs
    sink: int
    sink_index: int  # which of its inputs


class TensorRecord(NamedTuple):
    id: int
    node: int  # the node that outputs it
    position: int  # which of that node's outputs it is
    name: str | None
    shape: Shape | None  # None until all that leads here is connected
    dtype: DType | None
