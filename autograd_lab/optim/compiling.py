"""What a program needs to know before it makes an optimizer's update part of its schedule."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from autograd_lab.core.arrays import DType
from autograd_lab.core.leaves import Placeholder
from autograd_lab.core.tensor import Tensor
from autograd_lab.optim.optimizer import Optimizer
from autograd_lab.tracing.reach import Reach
from autograd_lab.tracing.recording import Recording
from autograd_lab.tracing.tracer import Call


def _is_number(value: Any) -> bool:
    parts = value if isinstance(value, tuple) else (value,)
    return all(isinstance(part, (int, float)) and not isinstance(part, bool) for part in parts)


def live_names(optimizer: Optimizer) -> list[str]:
    """The settings that a program reads at every step: `lr`, and numbers that keep changing."""
    own = vars(optimizer)
    restless = [name for name, times in own.get("_times_set", {}).items() if times > 2]
    return [name for name in dict.fromkeys(["lr", *restless]) if _is_number(own.get(name))]


def live_settings(optimizer: Optimizer) -> dict[str, float]:
    """Their values, with an entry for each part of a tuple such as `betas`."""
    numbers: dict[str, float] = {}
    for name in live_names(optimizer):
        value = getattr(optimizer, name)
        parts = {f"[{i}]": x for i, x in enumerate(value)} if type(value) is tuple else {"": value}
        numbers |= {f"self.{name}{index}": part for index, part in parts.items()}
    return numbers


class LiveSetting(Placeholder):
    """Stands for such a number. Python may ask whether it is zero, as in `if self.momentum:`."""

    def __init__(self, name: str, dtype: DType, value: float) -> None:
        super().__init__(name.removeprefix("self."), (), dtype, "coefficient")
        self.is_nonzero = bool(value)

    def __bool__(self) -> bool:
        return self.is_nonzero


def with_live_settings(optimizer: Optimizer, dtype: DType) -> tuple[Optimizer, dict[str, Tensor]]:
    """A copy of the optimizer with placeholders for those settings, and the placeholders."""
    inputs: dict[str, Tensor] = {
        key: LiveSetting(key, dtype, value) for key, value in live_settings(optimizer).items()
    }
    rule = copy.copy(optimizer)
    for name in live_names(optimizer):
        parts = tuple(x for key, x in inputs.items() if key.startswith(f"self.{name}["))
        vars(rule)[name] = inputs.get(f"self.{name}", parts)
    return rule, inputs


def built_in_settings(optimizer: Optimizer) -> list[Any]:
    """What a compiled update has built in: which live settings are zero, and the groups' others."""
    found: list[Any] = []
    for position, group in enumerate(optimizer.param_groups):
        rule = optimizer.for_group(position)
        live = live_names(rule)
        found.append([(key, bool(value)) for key, value in live_settings(rule).items()])
        found.append({name: value for name, value in group.own.items() if name not in live})
    return found


def _code(optimizer: Optimizer) -> list[Callable[..., Any]]:
    return [optimizer.checked_update, optimizer.clipped, optimizer.state]


def reach_of(optimizer: Optimizer) -> Reach:
    """All else that it has built in."""
    unread = (*live_names(optimizer), *optimizer.BOOKKEEPING)
    return Reach(*_code(optimizer), skip={(id(vars(optimizer)), name) for name in unread})


def overrides(optimizer: Optimizer, method: str) -> bool:
    return getattr(getattr(optimizer, method), "__func__", None) is not vars(Optimizer)[method]


def can_be_compiled(optimizer: Optimizer) -> bool:
    """Whether every step does the same. If not, a program calls `optimizer.step()` itself."""
    if overrides(optimizer, "step") or overrides(optimizer, "zero_grad"):
        return False
    if not (names := Reach(*_code(optimizer), optimizer.coefficients).lines):  # no code but ours
        return True
    if "isinstance" in names or "type" in names:  # they could tell a placeholder from a number
        return False
    weights = [weight for weight in optimizer.parameters if weight.requires_grad]
    states = [optimizer.state(weight) for weight in weights]
    groups, dtype = range(len(optimizer.param_groups)), optimizer.parameters[0].dtype
    rules = [with_live_settings(optimizer.for_group(group), dtype)[0] for group in groups]

    def trial(grads: Sequence[Tensor]) -> Any:
        numbers = optimizer.coefficients(0.0, 1)
        results = []
        for weight, state, grad in zip(weights, states, rules[0].clipped(grads)):
            rule = rules[optimizer.group_of(weight)]
            inputs = {name: Placeholder(name, (), weight.dtype, "coefficient") for name in numbers}
            slots = {slot: state[slot] for slot in rule.slots}
            results.append(rule.checked_update(weight, grad, slots, inputs))
        return results

    grads = [Placeholder("gradient", weight.shape, weight.dtype, "input") for weight in weights]
    roots = (trial, *(code for rule in rules for code in _code(rule)), optimizer.coefficients)
    recording = Recording(Call(lambda *_: trial(grads), roots))
    try:
        recording.first = first = recording.run()
        first.undo()
        if first.python_changes or first.writes or first.effects or first.values_read:
            return False
        recording.check_second_run()
    except Exception:  # an eager step will raise it again, if it is not the tracing's fault
        return False
    return True
