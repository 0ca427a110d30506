"""One step for many weights, eager or compiled. Weights that are alike share one flat update."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from autograd_lab.core.leaves import Variable
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError

if TYPE_CHECKING:
    from autograd_lab.optim.optimizer import Optimizer

Group = Sequence[Variable]


class Update:
    """A subclass says where the numbers come from: arrays, or placeholders."""

    largest_joined: float  # elements of a weight that may be laid end to end with others

    def __init__(self, optimizer: Optimizer, weights: Iterable[Variable]) -> None:
        self.optimizer = optimizer
        self.states = {weight: optimizer.state(weight) for weight in weights}

    def gradient(self, group: Group) -> Tensor:
        raise NotImplementedError

    def joined(self, variables: Group, weights: Group, name: str) -> Tensor:
        """Several weights, or one slot of their state, as a flat array."""
        raise NotImplementedError

    def rule(self, weight: Variable, age: int) -> tuple[Optimizer, Mapping[str, Tensor]]:
        """The optimizer to apply, and its coefficients, for weights that have had `age` updates."""
        raise NotImplementedError

    def new_values(self) -> Iterator[tuple[Group, Group, Tensor, Tensor]]:
        """Some weights, the variables that change with them, and their old and new values."""
        groups: dict[Any, list[Variable]] = defaultdict(list)
        for weight, state in self.states.items():
            is_alone = not self.optimizer.elementwise or weight.size > self.largest_joined
            age, settings = state["step"].item(), self.optimizer.group_of(weight)
            groups[age, settings, weight.dtype, is_alone and id(weight)].append(weight)
        rules = [self.rule(group[0], key[0]) for key, group in groups.items()]
        gradients = rules[0][0].clipped([self.gradient(group) for group in groups.values()])
        for group, (rule, coefficients), grad in zip(groups.values(), rules, gradients):
            slots = {slot: [self.states[weight][slot] for weight in group] for slot in rule.slots}
            # A rule may look a lone weight up by its identity, so it gets the variable itself.
            old = {k: self.joined(v, group, k) if v[1:] else v[0] for k, v in slots.items()}
            weights = self.joined(group, group, "weights") if group[1:] else group[0]
            before = None if rule is self.optimizer else vars(rule)["_times_set"]
            new_weights, new = rule.checked_update(weights, grad, old, coefficients)
            if before is not None and vars(rule)["_times_set"] is not before:
                raise GraphError(
                    "with parameter groups, `update` cannot set the optimizer's attributes, since "
                    "each group has its own copy of them. Keep that state in a slot."
                )
            yield group, group, weights, new_weights
            for slot, variables in slots.items():
                yield group, variables, old[slot], new[slot]
