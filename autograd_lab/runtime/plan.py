"""What one call of a program is to run, and what that takes for granted."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from autograd_lab.core.context import Setting, quote
from autograd_lab.core.leaves import Variable
from autograd_lab.errors import GraphError
from autograd_lab.graph.records import Node
from autograd_lab.graph.tables import reach
from autograd_lab.ops.modes import Flag, FollowsMode
from autograd_lab.tracing.by_hand import HandRecording, of_eager_call
from autograd_lab.tracing.places import Watch
from autograd_lab.tracing.recording import flag_places
from autograd_lab.tracing.tracer import is_parameter

if TYPE_CHECKING:
    from autograd_lab.graph.graph import Graph
    from autograd_lab.optim import Optimizer
    from autograd_lab.tracing.carrying import CarryingRecording


class Plan(NamedTuple):
    graph: Graph
    sizes: Mapping[str, int]
    watch: Watch  # the plan is right for as long as this holds
    outputs: Any  # a tree of their keys among the schedule's results
    overrides_eval: bool = False
    modes: Hashable = ()  # those of the modules, where the graph follows them
    carrying: CarryingRecording | None = None  # if the model stores tensors as it runs


def overrides_eval(flags: Iterable[Flag], graph: Graph, optimizer: Optimizer | None) -> bool:
    """Whether a model is in eval() throughout, and yet trained throughout.

    That is the mark of an `eval()` left over from testing. A part in eval() is meant that way.
    """
    modes = [flag.training for flag in flags]
    if not modes or any(modes) or graph.loss is None:
        return False
    tables = graph.tables

    def gradient_sources(id: int) -> list[int]:
        op = tables.nodes[id].operation
        return tables.sources(id) if op is not None and op.passes_gradient else []

    reached = set(reach([tables.tensors[graph.loss].node], gradient_sources))
    weights = [node for node in tables.leading_to([graph.loss]) if is_parameter(node.leaf)]
    chosen = {node.leaf for node in weights} if optimizer is None else set(optimizer.parameters)
    return all(n.id in reached and n.leaf in chosen and n.leaf.requires_grad for n in weights)  # type: ignore[union-attr]


class Assumptions:
    """All that the calls of modules in a hand-built graph took for granted."""

    def __init__(self, graph: Graph, nodes: list[Node]) -> None:
        tables, needed = graph.tables, {node.id for node in nodes}
        self.graph = graph
        for id, line in tables.snapshots.items():
            if id in tables.tensors and tables.tensors[id].node in needed:
                raise GraphError(
                    "the graph holds a snapshot from detach or no_grad, which could be meant in "
                    "two ways. For the value at each step, use al.stop_gradient, or al.compile. "
                    f"For a constant, use al.tensor(snapshot).{quote(line)}"
                )
        for call in [call for call in tables.calls if tables.is_among(call, needed)]:
            if not isinstance(call, HandRecording):
                tables.calls[of_eager_call(call)] = tables.calls.pop(call)
        self.recordings = self._among(needed)
        for recording in self.recordings:
            if recording.refusal and graph.changes_state:
                raise recording.refusal
        followed = (n.operation._flag for n in nodes if isinstance(n.operation, FollowsMode))
        flags = [*followed, *(flag for each in self.recordings for flag in each.flags)]
        self.flags = [flag for flag in dict.fromkeys(flags) if flag.module is not None]
        self._watch: Watch | None = None
        self.watch()

    def _among(self, nodes: set[int]) -> list[HandRecording]:
        return [call for call in self.graph.tables.calls if self.graph.tables.is_among(call, nodes)]

    def watch(self) -> Watch:
        """Raises if the model no longer agrees with the graph."""
        if self._watch is None or not self._watch.holds():
            for recording in self.recordings:
                recording.verify()
            modes = Watch(flag_places(self.flags))
            self._watch = Watch.joined([modes, *(each.watch for each in self.recordings)])
        return self._watch

    def require_modes(self, nodes: list[Node], training: bool, overrides: bool) -> None:
        with Setting(training=training, overrides_eval=overrides):
            for recording in self._among({node.id for node in nodes}):
                recording.require_modes()


def variables_of(nodes: Iterable[Node]) -> list[Variable]:
    return [node.leaf for node in nodes if isinstance(node.leaf, Variable)]
