"""Keeps a module's weights and state from getting lost, whatever is assigned to their places."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, NoReturn

import numpy as np

import autograd_lab as al
from autograd_lab.core.backprop import topological_order
from autograd_lab.core.context import context, quote, user_site
from autograd_lab.core.leaves import Variable, changes
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.trees import Path, leaves, rebuilt
from autograd_lab.errors import GraphError
from autograd_lab.ops.shapes import Identity
from autograd_lab.tracing.reach import Reach
from autograd_lab.tracing.tracer import is_parameter


class Stored:
    """The places of a module that have held a stored tensor, each with the last that it held."""

    def __init__(self) -> None:
        self.at: dict[Path, Variable] = {}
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
    """What `module.name = value` puts there. New numbers for a parameter go into the parameter."""
    old = vars(module).get(name)
    if value is old or old is None:
        return value
    if is_parameter(old) and _is_numbers(value):
        if isinstance(value, Tensor) and value.requires_grad:
            raise GraphError(
                f"{name} is a parameter, and a computed tensor in its place would be neither "
                f"trained nor saved. To update it, set `.{name}.value = ...`. To compute with "
                f"another weight, pass that to an op, such as al.linear.{quote(user_site().line)}"
            )
        old.value = value
        return old
    if is_stored(old) and isinstance(value, np.ndarray):
        return al.tensor(value, name=old.name)
    if isinstance(old, (Variable, tuple, list, dict)):
        note_stored(module, name)
    return value


def _is_numbers(value: Any) -> bool:
    kinds = (Tensor, np.ndarray, np.generic, int, float)
    return all(isinstance(x, kinds) and not is_stored(x) for _, x in leaves(value))


def settle(module: Any) -> None:
    """Where a result has taken the place of a stored tensor, store the result."""
    if context.tracer:
        return
    note_stored(module)
    now = dict(leaves(vars(module)))
    for path, old in list(module._stored.at.items()):
        new = now.get(path)
        if not isinstance(new, (Tensor, np.ndarray)):
            del module._stored.at[path]
        elif new is not old and getattr(new, "array", new) is not None:
            if is_parameter(old):  # an item of a list, whose assignment no module sees
                old.value = new
            _put(vars(module), path, old if is_parameter(old) else _as_state(new))
            changes.note_setting()


def _as_state(value: Any) -> Variable:
    state = al.tensor(value.value if isinstance(value, Tensor) else value)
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


def refuse_hidden_parameters(model: Any, found: Collection[Variable]) -> None:
    """Raise if the model uses a parameter that is not among those `found` in its attributes."""
    now = changes.of_settings
    if context.tracer or model._stored.checked_at == now:
        return
    reach = Reach(model, everything=True)
    for variable, name in reach.variables.items():
        if variable.requires_grad and variable.op is None and variable not in found:
            _refuse(name, "Keep it, or its layer, in an attribute of the model or in a list there")
    for name, tensor in _computed_attributes(reach.modules):
        history = topological_order([tensor], lambda node: node.requires_grad)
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
