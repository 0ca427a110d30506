"""What all optimizers share. An update is written once, in ops, for eager and compiled steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from autograd_lab import ops
from autograd_lab.core import leaves
from autograd_lab.core.hints import OURS, add_hints, refuse_keywords, with_hints
from autograd_lab.core.leaves import Variable, changes
from autograd_lab.core.promotion import cast
from autograd_lab.core.showable import Showable
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError
from autograd_lab.optim.eager import take_step
from autograd_lab.optim.groups import ParameterGroup, checked_setting, trainable

LearningRate = float | Callable[[int], float]
State = dict[str, Tensor]
Parameters = Iterable[Tensor] | Iterable[Mapping[str, Any]]  # the weights, or groups of them


class Optimizer(Showable):
    """Subclass it, name the `slots` of state that each weight needs, and write `update`.

    >>> class SignDescent(optim.Optimizer):
    ...     def update(self, weight, grad, state, lr):
    ...         return weight - al.where(grad > 0, lr, -lr), state
    >>> w = al.parameter(1.0)
    >>> (w * w).backward()
    >>> SignDescent([w], lr=0.25).step()
    >>> float(w)
    0.75
    """

    slots: tuple[str, ...] = ()  # each starts as zeros in the shape of its weight
    elementwise = False  # True lets several weights be updated as one flat array
    passes_on_nan = False  # True if a gradient that is not finite always spoils the new weight
    reports_changes = True  # to `changes`, so that a program need not poll its settings
    BOOKKEEPING = {"_parameters", "_groups", "_group_of"}  # no compiled update has these built in
    BOOKKEEPING |= {"_state", "_steps", "_own_state", "_times_set"}
    update: Callable[..., tuple[Tensor, State]]  # update(weight, grad, state, **coefficients)

    def __new__(cls, *_: Any, **keywords: Any) -> Self:
        refuse_keywords(cls.__init__, keywords)
        return super().__new__(cls)

    def __init_subclass__(cls) -> None:
        # Never inherited: any method of a subclass might use a layer's shape or norm.
        cls.elementwise = vars(cls).get("elementwise", False)
        cls.passes_on_nan = vars(cls).get("passes_on_nan", False)

    def __init__(
        self, parameters: Parameters, lr: LearningRate, max_grad_norm: float | None = None
    ) -> None:
        is_slip = isinstance(parameters, Tensor) or callable(parameters)  # `trainable` names it
        given: Any = parameters if is_slip else [*parameters]
        are_groups = isinstance(given, list) and any(isinstance(x, Mapping) for x in given)
        self._parameters: list[Variable] = []
        self._groups: list[ParameterGroup] = []
        self._group_of: dict[Variable, int] = {}
        for group in given if are_groups else [{"params": trainable(given)}]:
            self.add_param_group(group)
        if not self._parameters:
            raise GraphError("the optimizer got no parameters")
        self._state: dict[Variable, dict[str, Variable]] = {}
        self._steps = leaves.tensor(0)
        self._own_state: set[str] = set()
        self.lr = lr
        self.max_grad_norm = max_grad_norm

    def coefficients(self, lr: float, step: int) -> dict[str, float]:
        """The numbers that may differ between steps. `step` counts a weight's updates from 1."""
        return {"lr": lr}

    @property
    def parameters(self) -> list[Variable]:
        return list(self._parameters)

    @property
    def param_groups(self) -> list[ParameterGroup]:
        """The groups, as dicts. Setting `group["lr"]` changes that group's learning rate."""
        return list(self._groups)

    def add_param_group(self, group: Any) -> None:
        """Train more weights, given as a dict such as {"params": layer.parameters(), "lr": 0.1}."""
        if not isinstance(group, Mapping):
            raise GraphError('give parameters, or dicts such as {"params": [...]}, but not a mix')
        group = ParameterGroup(self, group)
        for twice in filter(self._group_of.__contains__, group["params"]):
            raise GraphError(f"{twice.describe()} is in two parameter groups. Choose one for it.")
        self._group_of = self._group_of | dict.fromkeys(group["params"], len(self._groups))
        self._groups, self._parameters = [*self._groups, group], [*self._group_of]

    def group_of(self, parameter: Variable) -> int:
        """Its position in `param_groups`."""
        return self._group_of.get(parameter, 0)

    def for_group(self, position: int) -> Self:
        """The optimizer as that group's weights see it: with the group's own settings."""
        group = self._groups[position]
        if len(group.data) == 1:
            return self
        rule = object.__new__(type(self))
        times_set = Counter(vars(self)["_times_set"]) | group.times_set
        vars(rule).update(vars(self), _times_set=times_set, **group.own)
        return rule

    @property
    def own_state(self) -> set[str]:
        """The attributes that its steps in a program have changed. A Trainer resets them."""
        return self._own_state

    @property
    def step_counter(self) -> Variable:
        return self._steps

    @property
    def steps(self) -> int:
        """How many steps have been taken. A function given as `lr` is called with this."""
        return int(self._steps)

    def learning_rate(self, steps: int) -> float:
        return checked_setting("lr", self.lr(steps)) if callable(self.lr) else self.lr

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def state(self, parameter: Variable) -> dict[str, Variable]:
        """A parameter's slots, and under "step" the number of updates that it has had."""
        if parameter not in self._state:
            self._state[parameter] = {"step": leaves.tensor(0)}
        state = self._state[parameter]
        for slot in self.for_group(self.group_of(parameter)).slots:
            if slot not in state:
                state[slot] = leaves.tensor(np.zeros(parameter.shape, parameter.dtype))
            elif state[slot].dtype != parameter.dtype:
                state[slot].replace(state[slot].value.astype(parameter.dtype))
        return state

    def age_groups(self) -> list[int]:
        """For each parameter, a number that it shares with those that had as many updates."""
        ages: dict[int, int] = {}
        trained = (p for p in self._parameters if p.requires_grad)
        return [ages.setdefault(int(self.state(p)["step"]), len(ages)) for p in trained]

    def checked_update(
        self,
        weight: Tensor,
        grad: Tensor,
        state: Mapping[str, Tensor],
        coefficients: Mapping[str, Tensor],
    ) -> tuple[Tensor, State]:
        """`update`, with results that fit, and a new weight that is finite only if `grad` is."""
        new, slots = self.update(weight, grad, dict(state), **coefficients)
        new = _fitted(weight, new)
        if not self.passes_on_nan:
            new = new + 0 * grad  # a rule that only compares would hide a NaN
        return new, {slot: _fitted(old, slots.get(slot)) for slot, old in state.items()}

    def clipped(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        """The gradients, scaled down together if their joint length is above `max_grad_norm`."""
        if self.max_grad_norm is None:
            return gradients
        # The squares of an exploding float32 gradient would overflow just when clipping matters.
        first, *others = (ops.square(cast(grad, np.dtype(float))).sum() for grad in gradients)
        scale = ops.minimum(self.max_grad_norm / (ops.sqrt(sum(others, first)) + 1e-6), 1)
        return [grad * cast(scale, grad.dtype) for grad in gradients]

    def step(self) -> None:
        """Update every parameter that has a `.grad` and is not frozen."""
        take_step(self)

    @with_hints
    def zero_grad(self) -> None:
        """Forget the gradients, which `backward` would otherwise add to."""
        for parameter in self._parameters:
            parameter.grad = None

    def __setattr__(self, name: str, value: Any) -> None:
        value = checked_setting(name, value)
        times = vars(self).get("_times_set", {})
        super().__setattr__("_times_set", times | {name: times.get(name, 0) + 1})
        super().__setattr__(name, value)
        changes.note_setting()

    def __repr__(self) -> str:
        shown = {k: "a schedule" if callable(v) else v for k, v in self.settings.items() if v}
        parts = [f"{name}={value}" for name, value in shown.items()]
        if any(group.own for group in self._groups):
            parts.append(f"groups={[group.own for group in self._groups]}")
        return f"{type(self).__name__}({', '.join(parts)})"


add_hints(Optimizer, OURS["optimizer"])


def _fitted(old: Tensor, new: Tensor | None) -> Tensor:
    if not isinstance(new, Tensor) or new.shape != old.shape:
        raise GraphError(f"`update` must return a weight and every slot, each of shape {old.shape}")
    return cast(new, old.dtype)
