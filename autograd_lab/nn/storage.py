"""Keeps a module's weights and state from getting lost, whatever is assigned to their places."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, NoReturn

import numpy as np

from autograd_lab.core.context import context, quote, user_site
from autograd_lab.core.leaves import Variable, changes, tensor
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.primitives import Identity
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.trees import Path, leaves, rebuilt
from autograd_lab.errors import GraphError
from autograd_lab.tracing.reach import Reach
from autograd_lab.tracing.tracer import is_parameter


class Stored:
    """The places of a module that have held a stored tensor, each with the last that it held."""

    def __init__(self) -> None:
        self.at: dict[Path, Variable] = {}
        self.borrowed: set[str] = set()  # attributes that the module's own methods filled first
        self.checked_at = -1


def is_stored(thing: Any) -> bool:
    return isinstance(thing, Variable) and thing.is_state


def note_stored(module: Any, name: str | None = None) -> None:
    """Note where the stored tensors are, in all attributes or in one."""
    own = vars(module)
    if own["_stored"] is None:
        own["_stored"], name = Stored(), None
    found = leaves(own) if name is None else leaves(own.get(name), (name,))
    own["_stored"].at.update((path, leaf) for path, leaf in found if is_stored(leaf))


def assigned(module: Any, name: str, value: Any) -> Any:
    """What `module.name = value` puts there."""
    old = vars(module).get(name)
    if old is None and context.owner is module:
        if all(path[0] != name for path in module._stored.at):
            module._stored.borrowed.add(name)
    if value is old or not isinstance(old, (Variable, tuple, list, dict)):
        return value
    if module._stored is not None and name in module._stored.borrowed:
        return value
    if is_parameter(old) and _is_numbers(value) and _is_only_place(module, (name,), old):
        raise GraphError(
            f"{name} is a parameter, and what you assign would not be trained. To change its "
            f"numbers, set `.{name}.value = ...`. To replace it, assign an al.parameter. To "
            "compute with another weight, pass that to an op, such as al.linear."
            f"{quote(user_site().line)}"
        )
    note_stored(module, name)
    is_state = is_stored(old) and not is_parameter(old)
    return tensor(value) if is_state and isinstance(value, np.ndarray) else value


def _is_numbers(value: Any) -> bool:
    kinds = (Tensor, np.ndarray, np.generic, int, float)
    return all(isinstance(x, kinds) and not is_parameter(x) for _, x in leaves(value))


def _is_only_place(module: Any, path: Path, parameter: object) -> bool:
    """False for a second name, as after `self.h = self.h0`, which is free to hold other things."""
    return all(leaf is not parameter or other == path for other, leaf in leaves(vars(module)))


def settle(module: Any) -> bool:
    """Make state of each result that has taken a state tensor's place. Says if there was one."""
    if context.tracer:
        return False
    note_stored(module)
    now, stored, has_changed = dict(leaves(vars(module))), module._stored, False
    for path, old in list(stored.at.items()):
        if (new := now.get(path)) is old:
            continue
        is_result = isinstance(new, (Tensor, np.ndarray))
        if is_parameter(old) and is_result and path[0] not in stored.borrowed:
            if _is_only_place(module, path, old):
                continue  # it is lost, which `refuse_lost_parameters` reports
        if not is_result or is_parameter(old):
            del stored.at[path]
        elif getattr(new, "array", new) is not None:
            _put(vars(module), path, _as_state(new))
            changes.note_setting()
            has_changed = True
    return has_changed


def _as_state(value: Any) -> Variable:
    state = tensor(value.value if isinstance(value, Tensor) else value)
    if isinstance(value, Tensor) and value.requires_grad:  # its gradient must still get through
        state.op, state.inputs, state._requires_grad = Identity(), (value,), True
    return state


def _put(container: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    part = _put(container[path[0]], path[1:], value)
    if isinstance(container, tuple):
        return rebuilt(container, [*container[: path[0]], part, *container[path[0] + 1 :]])
    container[path[0]] = part
    return container


def refuse_lost_parameters(modules: list[Any], found: Collection[Variable]) -> None:
    """Raise if a model uses a parameter that is not among those `found` in its attributes."""
    if context.tracer:
        return
    model = modules[0]  # the others lie below it
    for module in modules:
        for path, old in module._stored.at.items():
            if is_parameter(old) and old not in found:  # an item of a list, which no module guards
                raise GraphError(
                    f"{'.'.join(map(str, path))} was a parameter, and what has taken its place "
                    "would be neither trained nor saved. Put al.parameter(t.value) there. To "
                    "update a parameter, set its .value."
                )
    if model._stored.checked_at == (now := changes.of_settings):
        return
    reach = Reach(model, everything=True)
    for variable, name in reach.variables.items():
        if variable.requires_grad and variable.op is None and variable not in found:
            _refuse(name, "Keep it, or its layer, in an attribute of the model or in a list there")
    for name, result in _computed_attributes(reach.modules):
        history = topological_order([result], lambda node: node.requires_grad)
        if not any(node.site.modules for node in history):  # then it is no activation
            if any(node.role == "parameter" and node not in found for node in history):
                _refuse(name, "Put the whole formula inside, as in al.parameter(0.01 * array)")
    model._stored.checked_at = now


def _computed_attributes(modules: list[Any]) -> Iterator[tuple[str, Tensor]]:
    for module in modules:
        for name, value in vars(module).items():
            if isinstance(value, Tensor) and value.op is not None and value.array is not None:
                yield f"the parameter behind self.{name}", value


def _refuse(name: str, cure: str) -> NoReturn:
    raise GraphError(
        f"the model uses {name}, which is not among its parameters, so it would be neither trained "
        f"nor saved. {cure}. If it is not meant to train, set its requires_grad to False."
    )
