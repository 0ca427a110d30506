"""A graph that was recorded from a function, kept for as long as new recordings are like it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from autograd_lab.core.leaves import Variable
from autograd_lab.core.op import Composite
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.trees import leaves, mapped
from autograd_lab.graph.graph import Graph
from autograd_lab.runtime.program import Output
from autograd_lab.tracing.carrying import CarryingRecording
from autograd_lab.tracing.comparison import same


def graph_of(result: dict[str, Any], stored: Sequence[Tensor] = ()) -> Graph:
    """From a model's "output" and "loss". In a tuple or a dict, each output goes by its path."""
    tensors = [(path, x) for path, x in leaves(result["output"]) if isinstance(x, Tensor)]
    ends: dict[Any, Tensor] = {".".join(map(str, path)) if path else None: x for path, x in tensors}
    if len(ends) < len(tensors):  # such as the keys 1 and "1"
        ends = {repr(path): x for path, x in tensors}
    ends.update((("stored", i), x) for i, x in enumerate(stored))
    graph = Graph(ends, result.get("loss"))
    for i in range(len(stored)):  # they are results of every call, but no outputs
        graph.tables.ends["stored", str(i)] = graph.tables.ends.pop(("output", ("stored", i)))  # type: ignore[arg-type]
    return graph


class Version:
    def __init__(self, recording: CarryingRecording) -> None:
        self.original = self.latest = recording
        result = recording.first.result
        self.graph = graph_of(result, recording.stored())
        self.graph.tables.effects = dict.fromkeys(self.graph.tables.effects)  # every call has them
        self.graph.tables.calls.clear()
        positions = iter(range(len(self.graph.outputs)))
        self.outputs = mapped(
            lambda x: Output(next(positions)) if isinstance(x, Tensor) else x, result["output"]
        )
        self._variables: dict[Tensor, Variable] = {}  # in place of constants that have changed

    def is_like(self, recording: Any) -> bool:
        return self.original.compare(recording.first).are_alike

    def restless_op(self, recording: CarryingRecording) -> type | None:
        """The kind of composite op whose settings differ in a new recording, if there is one."""
        node = self.original.compare(recording.first).culprit
        op = None if node is None else node.called
        return type(op) if isinstance(op, Composite) else None

    def take_over(self, recording: CarryingRecording) -> bool:
        """Serve for a new recording, if it differs only in its numbers.

        A constant that has changed becomes a variable, so that a rate which is annealed at every
        step is not compiled at every step.
        """
        comparison = self.original.compare(recording.first)
        if not comparison.are_alike:
            return False
        constants = comparison.constants
        fresh = [a for a, b in constants.items() if a not in self._variables and not same(a, b)]
        if fresh:
            self.graph = graph = self.graph.copy()
            for constant in fresh:
                self._variables[constant] = leaf = Variable(constant.shape, constant.dtype, None)
                node = graph.nodes[graph.find(constant)]
                graph.tables.nodes[node.id] = dataclasses.replace(node, leaf=leaf)
        for constant, variable in self._variables.items():
            variable.replace(constants.get(constant, constant).value)
        self.latest = recording
        return True
