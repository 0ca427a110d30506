"""An optimizer in a checkpoint: its arrays, its settings, and those of its parameter groups."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autograd_lab.core import leaves
from autograd_lab.core.arrays import Array
from autograd_lab.core.leaves import Variable, replace_all
from autograd_lab.errors import GraphError
from autograd_lab.files.model_state import ModelState
from autograd_lab.nn.module import match_state
from autograd_lab.optim import Optimizer
from autograd_lab.optim.groups import checked_setting

PREFIX = "optimizer/"  # starts the names of its arrays. The model's have PyTorch's names.
STEPS = PREFIX + "steps"


def _names(optimizer: Optimizer, state: ModelState) -> dict[Variable, str]:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"the optimizer is one such as optim.SGD(...), not {optimizer!r}")
    for parameter in optimizer.parameters:
        if parameter not in state.names:
            raise GraphError(
                f"the optimizer trains {parameter.describe()}, which is not in this model. Pass a "
                "module or a graph that holds it. If the model's cell was run again, make a new "
                "optimizer for the new model."
            )
    return {parameter: PREFIX + state.names[parameter] for parameter in optimizer.parameters}


def variables(optimizer: Optimizer, state: ModelState) -> dict[str, Variable]:
    slots = {
        f"{name}/{slot}": optimizer.state(parameter)[slot]
        for parameter, name in _names(optimizer, state).items()
        for slot in ("step", *optimizer.for_group(optimizer.group_of(parameter)).slots)
    }
    return {STEPS: optimizer.step_counter} | slots


def notes(optimizer: Optimizer, state: ModelState) -> dict[str, Any]:
    found = {"kind": type(optimizer).__name__, "settings": _plain(optimizer.settings)}
    groups = [
        {
            "params": sorted(state.names[parameter] for parameter in group["params"]),
            "settings": _plain(group.own),
            "functions": sorted(group.own.keys() - _plain(group.own).keys()),
        }
        for group in optimizer.param_groups
    ]
    is_grouped = len(groups) > 1 or optimizer.param_groups[0].own
    return found | {"groups": groups} if is_grouped else found


def _plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are plain data. A function, such as a schedule, is the user's code."""

    def plain(value: Any) -> Any:
        if isinstance(value, (tuple, list)):
            return [plain(part) for part in value]
        return value.item() if isinstance(value, np.generic) else value

    def is_data(value: Any) -> bool:
        if isinstance(value, list):
            return all(map(is_data, value))
        return value is None or isinstance(value, (int, float, str))

    return {name: plain(value) for name, value in settings.items() if is_data(plain(value))}


def _restored(settings: Mapping[str, Any]) -> dict[str, Any]:
    values = {name: tuple(v) if isinstance(v, list) else v for name, v in settings.items()}
    return {name: checked_setting(name, value) for name, value in values.items()}


def _not_code(name: str, was_value: bool) -> GraphError:
    there, here = ("a value", "a function") if was_value else ("a function", "a value")
    return GraphError(
        f"{name} was {there} when it was saved, and is {here} now. A file holds no code: "
        f"make the optimizer as before, and change {name} after loading."
    )


def _group_settings(saved: Mapping[str, Any], ours: Mapping[str, Any]) -> list[dict[str, Any]]:
    """For each of our groups, the settings of its own that are data."""
    alone: list[Any] = [{"params": None, "settings": {}, "functions": []}]
    then, now = saved.get("groups", alone), ours.get("groups", alone)
    if len(then) != len(now):
        raise GraphError(f"its optimizer has {len(then)} parameter group(s), not {len(now)}")
    for number, (old, new) in enumerate(zip(then, now)):
        if len(now) > 1 and old["params"] != new["params"]:
            raise GraphError(f"its parameter group {number} holds other weights: {old['params']}")
        for name in sorted({*old["functions"]} ^ {*new["functions"]}):
            raise _not_code(f"{name} of group {number}", name in new["functions"])
    return [_restored(group["settings"]) for group in then]


def checked_load(
    optimizer: Optimizer, state: ModelState, arrays: Mapping[str, Array], saved: Any
) -> Callable[[], None]:
    """Raises unless all of it fits. Returns the function that then sets it."""
    names = _names(optimizer, state)
    if saved is None:
        raise GraphError("it holds no optimizer. Leave the optimizer out to load the weights.")
    ours = notes(optimizer, state)
    if saved["kind"] != ours["kind"]:
        raise GraphError(f"its optimizer is {saved['kind']}, not {ours['kind']}")
    for name in sorted(saved["settings"].keys() ^ ours["settings"].keys()):
        raise _not_code(name, name in saved["settings"])
    changed = _restored({k: v for k, v in saved["settings"].items() if v != ours["settings"][k]})
    of_groups = _group_settings(saved, ours)

    counter = leaves.tensor(0)
    templates = {STEPS: counter} | {f"{name}/step": counter for name in names.values()}
    for group, own in zip(optimizer.param_groups, of_groups):
        trial = copy.copy(optimizer)  # the settings decide which slots there are
        vars(trial).update(changed | own)
        templates |= {f"{names[p]}/{slot}": p for p in group["params"] for slot in trial.slots}
    match_state(templates, arrays)

    def put_in_place() -> None:
        for name, setting in changed.items():
            setattr(optimizer, name, setting)
        for group, own in zip(optimizer.param_groups, of_groups):
            for name in _plain(group.own).keys() - own.keys():
                del group[name]
            group.update({k: v for k, v in own.items() if k not in group or group[k] != v})
        replace_all(match_state(variables(optimizer, state), arrays))

    return put_in_place
