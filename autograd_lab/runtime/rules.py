"""Watches the code that lowering runs once: the rules of students' ops, and the optimizer's."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from autograd_lab.core.context import quote
from autograd_lab.core.op import Op
from autograd_lab.errors import GraphError
from autograd_lab.graph.records import Node
from autograd_lab.ir.block import ops_within
from autograd_lab.optim import compiling
from autograd_lab.runtime.plan import variables_of
from autograd_lab.tracing.comparison import same
from autograd_lab.tracing.places import Watch, attribute, undo, verdict
from autograd_lab.tracing.reach import Reach

if TYPE_CHECKING:
    from autograd_lab.optim import Optimizer

RULES = ("expand", "infer_shape", "infer_dtype", "backward")


class OpRules:
    """What the rules of the ops that are not built in can read."""

    def __init__(self, ops: Iterable[Op | None]) -> None:
        own = dict.fromkeys(op for each in ops for op in ops_within(each) if not op.is_built_in)
        self.reach = Reach(
            *(getattr(op, rule) for op in own for rule in RULES if hasattr(op, rule))
        )
        self.streams = self.reach.streams() if own else []
        # A rule may have turned a variable into a plain number.
        values = [attribute(x, "array", name) for x, name in self.reach.variables.items()]
        self.watch = Watch([*self.reach.places, *values], self.reach.wholes)

    def refuse_changes(self) -> None:
        """Raise if running the rules has drawn random numbers, or changed what they read."""
        drawn = [place for place in self.streams if not same(place.read(), place.value)]
        changed = [place for place in self.watch.changes() if not same(place.read(), place.value)]
        undo([*drawn, *changed])
        for place in (*drawn, *changed):
            raise GraphError(
                f"a rule of one of your ops changes {place.name}, but a program runs the rule only "
                "once. Write it in ops and al.random, or use al.custom_op, whose functions run in "
                f"every call.{quote(self.reach.line_of(place.name))}"
            )

    def refuse_handover(self) -> None:
        """Raise if a kernel has left something for a rule, which has long since run."""
        for place in self.reach.watch().changes():
            raise GraphError(
                f"the kernel of one of your ops changes {place.name}, which its backward reads, "
                "but a program runs backward only once, before any kernel. Compute it in backward, "
                f"from the inputs and the output.{quote(self.reach.line_of(place.name))}"
            )


def watch_rules(nodes: Sequence[Node], ops: OpRules, optimizer: Optimizer | None) -> Watch:
    """Holds for as long as lowering these nodes again would give the same schedule."""
    variables: list[Any] = variables_of(nodes)
    kinds = [attribute(v, key, "", True) for v in variables for key in ("dtype", "_requires_grad")]
    watches = [Watch(kinds), ops.watch]
    if optimizer is not None:
        settings = verdict(functools.partial(compiling.built_in_settings, optimizer), "", True)
        watches += [compiling.reach_of(optimizer).watch(), Watch(wholes=[settings])]
    return Watch.joined(watches)
