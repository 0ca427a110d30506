"""What the passes work on: tensors with shapes and no values, and what is wanted of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from autograd_lab.core.backprop import Term
from autograd_lab.core.context import context
from autograd_lab.core.guards import route
from autograd_lab.core.leaves import Placeholder, Variable
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.tensor import Tensor

EXAMPLES_KEPT = 12  # of the changes that a pass made


class Stored(Placeholder):
    """Stands for a variable, or for several that lie end to end as one flat array."""

    def __init__(
        self, variables: Sequence[Variable], name: str | None, role: str, flat: bool = False
    ) -> None:
        shape = (sum(variable.size for variable in variables),) if flat else variables[0].shape
        super().__init__(name, shape, variables[0].dtype, role)
        self.variables = tuple(variables)
        self.turned: set[Variable] = set()  # matrices that lie in memory column by column


class Coefficients(NamedTuple):
    """Numbers such as `lr` that the optimizer supplies afresh for each step."""

    counter: Variable  # how many updates the weights that use them have had
    inputs: dict[str, Tensor]  # by their names in `optimizer.numbers`


class Change(NamedTuple):
    before: str
    after: str


class PassRecord(NamedTuple):
    """What one pass did."""

    name: str
    reason: str
    steps_before: int
    steps_after: int
    changed: int
    examples: tuple[Change, ...]


@dataclass(frozen=True)
class Computation:
    results: Mapping[Hashable, Tensor]  # handed to the caller
    updates: Mapping[Stored, Tensor] = field(default_factory=dict)  # new values for variables
    effects: Sequence[Tensor] = ()  # steps that run although nothing may read them, such as draws
    # Tensors to find again afterwards, if they survive: ("value", id), ("gradient", id), ...
    watched: Mapping[Hashable, Tensor] = field(default_factory=dict)
    terms: Sequence[Term] = ()
    coefficients: tuple[Coefficients, ...] = ()
    counters: tuple[Variable, ...] = ()  # each goes up by one per step
    passes: tuple[PassRecord, ...] = ()

    @cached_property
    def roots(self) -> list[Tensor]:
        return [*self.results.values(), *self.updates.values()]

    @cached_property
    def order(self) -> list[Tensor]:
        return topological_order([*self.roots, *self.effects])

    @cached_property
    def steps(self) -> list[Tensor]:
        return [node for node in self.order if node.op is not None]

    @cached_property
    def gradient_of(self) -> dict[Tensor, Tensor]:
        """For each finished gradient, whose it is. One that serves several goes by the first."""
        owners: dict[Tensor, Tensor] = {}
        for key, gradient in self.watched.items():
            if type(key) is tuple and key[0] == "gradient of" and key[1] in self.watched:
                if gradient.site.phase == "backward":
                    owners.setdefault(gradient, self.watched[key[1]])
        return owners

    def after_pass(
        self, name: str, reason: str, before: int, changes: Sequence[Change], count: int
    ) -> Computation:
        record = PassRecord(name, reason, before, len(self.steps), count, tuple(changes))
        result = replace(self, passes=(*self.passes, record))
        vars(result)["order"] = self.order
        return result


Uses = Counter[Tensor]  # how many steps and results read each tensor
Rule = Callable[[Tensor, Uses], Tensor | None]


def rewrite(computation: Computation, rule: Rule, name: str, reason: str) -> Computation:
    """Rebuild every node in order, and let `rule` put an equal tensor in its place."""
    before = Counter(operand for node in computation.order for operand in node.inputs)
    before.update(computation.roots)
    uses: Uses = Counter()
    new: dict[Tensor, Tensor] = {}
    changes: list[Change] = []
    count, outer_site, is_untouched = 0, context.site, True
    try:
        for old in computation.order:
            node = old if is_untouched else with_inputs(old, tuple([new[x] for x in old.inputs]))
            uses[node] = before[old]
            context.site = old.site  # whatever the rule builds stands where the old node stood
            better = rule(node, uses)
            if better is not None and better is not node:
                assert (better.shape, better.dtype) == (node.shape, node.dtype), (name, node)
                better = route(better, node.guard)
                uses[better] += before[old] - any(better is x for x in node.inputs)
                count += node.op is not None
                if node.op is not None and len(changes) < EXAMPLES_KEPT:
                    changes.append(Change(sketch(node), sketch(better)))
                node, is_untouched = better, False
            new[old] = node
    finally:
        context.site = outer_site
    result = replace(
        computation,
        results={key: new[tensor] for key, tensor in computation.results.items()},
        updates={target: new[tensor] for target, tensor in computation.updates.items()},
        effects=[new[tensor] for tensor in computation.effects],
        watched={key: new[tensor] for key, tensor in computation.watched.items() if tensor in new},
    )
    if is_untouched:
        vars(result)["order"] = computation.order
    return result.after_pass(name, reason, len(computation.steps), changes, count)


def with_inputs(old: Tensor, inputs: tuple[Tensor, ...]) -> Tensor:
    if old.op is None:
        return old
    # After a change, even the other nodes are made anew, to keep their order of creation.
    node = Tensor(old.shape, old.dtype)
    node.op, node.inputs, node.site, node.name = old.op, inputs, old.site, old.name
    if old.guard:
        node.guard = old.op.infer_guard(*inputs)
    return node


def sketch(node: Tensor, depth: int = 2) -> str:
    """A short expression for a node, to show what a pass changed."""
    if node.op is None:
        is_number = node.array is not None and not node.shape
        return f"{node.item():.4g}" if is_number else node.name or str(node.role)
    if not depth:
        return "·"
    operands = [sketch(operand, depth - 1) for operand in node.inputs[:4]]
    return f"{node.op.name}({', '.join(operands + ['…'] * (len(node.inputs) > 4))})"
