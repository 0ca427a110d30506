"""Saves and loads all that training needs to go on: weights, optimizer and random state."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from autograd_lab.core import leaves
from autograd_lab.core.arrays import Array
from autograd_lab.core.interrupts import in_full
from autograd_lab.core.leaves import Variable, replace_all
from autograd_lab.core.randomness import generator
from autograd_lab.errors import GraphError, ShapeError
from autograd_lab.files import tensor_file
from autograd_lab.files.atomic import FilePath
from autograd_lab.files.model_state import ModelState
from autograd_lab.graph.graph import Graph
from autograd_lab.nn.module import Module, match_state
from autograd_lab.optim import Optimizer
from autograd_lab.runtime.store import LOCK

OPTIMIZER = "optimizer/"  # starts the names of its arrays. The model's have PyTorch's names.
STEPS = OPTIMIZER + "steps"


def save(path: FilePath, model: Module | Graph, optimizer: Optimizer | None = None) -> None:
    """Write a safetensors file. If that fails, a file that was there before stays whole.

    >>> import tempfile
    >>> trained, fresh = nn.Linear(2, 2), nn.Linear(2, 2)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     al.save(f"{folder}/model.safetensors", trained)
    ...     al.load(f"{folder}/model.safetensors", fresh)
    >>> fresh.weight.tolist() == trained.weight.tolist()
    True
    """
    state = ModelState(model)
    if isinstance(model, Module):
        model.parameters()  # raises if any would be left out
    variables, notes = dict(state.variables), state.notes()
    if taken := [name for name in variables if name.startswith((OPTIMIZER, "__metadata__"))]:
        raise GraphError(f"the name {taken[0]!r} is reserved in a checkpoint. Choose another.")
    with LOCK:  # between two steps, if another thread is training
        if optimizer is not None:
            variables |= _optimizer_variables(optimizer, state)
            notes["optimizer"] = {
                "kind": type(optimizer).__name__,
                "settings": _settings(optimizer),
            }
        arrays = {name: variable.value for name, variable in variables.items()}
        notes["random_state"] = generator.bit_generator.state
    tensor_file.write(path, arrays, notes)


def load(
    path: FilePath,
    model: Module | Graph,
    optimizer: Optimizer | None = None,
    *,
    random_state: bool | None = None,
) -> None:
    """Set the model from a file of `save`, or from a PyTorch state dict saved as safetensors.

    With an optimizer, training resumes: its state and settings are set too, and so is the random
    state, unless `random_state` says otherwise. If anything does not fit, nothing is set.
    """
    ModelState(model)  # a wrong argument is named before the file is looked for
    arrays, notes = tensor_file.read(path)
    state = ModelState(model, by_creation=notes.get("version") == 1)
    of_optimizer = {name: arrays.pop(name) for name in list(arrays) if name.startswith(OPTIMIZER)}
    settings: dict[str, Any] = {}
    stream = None
    try:
        new = state.match(arrays, notes)
        if optimizer is not None:
            settings = _changed_settings(optimizer, notes)
            _require_same_dtypes(state.variables, arrays)
            _check_optimizer_state(optimizer, settings, state, of_optimizer)
        if optimizer is not None if random_state is None else random_state:
            stream = _random_state(notes)
    except (ShapeError, GraphError) as error:
        raise type(error)(f"nothing was loaded from {path}: {error}") from None

    def put_in_place() -> None:
        if optimizer is not None:
            for name, setting in settings.items():
                setattr(optimizer, name, setting)
            replace_all(match_state(_optimizer_variables(optimizer, state), of_optimizer))
        replace_all(new.items())
        if stream is not None:
            generator.bit_generator.state = stream

    with LOCK:
        in_full(put_in_place)


def _parameter_names(optimizer: Optimizer, state: ModelState) -> dict[Variable, str]:
    for parameter in optimizer.parameters:
        if parameter not in state.names:
            raise GraphError(
                f"the optimizer trains {parameter.describe()}, which is not in this model. Pass a "
                "module or a graph that holds it. If the model's cell was run again, make a new "
                "optimizer for the new model."
            )
    return {parameter: OPTIMIZER + state.names[parameter] for parameter in optimizer.parameters}


def _optimizer_variables(optimizer: Optimizer, state: ModelState) -> dict[str, Variable]:
    _require_optimizer(optimizer)
    return {STEPS: optimizer.step_counter} | {
        f"{name}/{slot}": optimizer.state(parameter)[slot]
        for parameter, name in _parameter_names(optimizer, state).items()
        for slot in ("step", *optimizer.slots)
    }


def _require_optimizer(optimizer: object) -> None:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"the optimizer is one such as optim.SGD(...), not {optimizer!r}")


def _settings(optimizer: Optimizer) -> dict[str, Any]:
    """The settings that are plain data. A function, such as a schedule, is the user's code."""

    def plain(value: Any) -> Any:
        if isinstance(value, (tuple, list)):
            return [plain(part) for part in value]
        return value.item() if isinstance(value, np.generic) else value

    def is_data(value: Any) -> bool:
        if isinstance(value, list):
            return all(map(is_data, value))
        return value is None or isinstance(value, (int, float, str))

    settings = {name: plain(value) for name, value in optimizer.settings.items()}
    return {name: value for name, value in settings.items() if is_data(value)}


def _changed_settings(optimizer: Optimizer, notes: Mapping[str, Any]) -> dict[str, Any]:
    _require_optimizer(optimizer)
    if "optimizer" not in notes:
        raise GraphError("it holds no optimizer. Leave the optimizer out to load the weights.")
    kind, saved = notes["optimizer"]["kind"], notes["optimizer"]["settings"]
    if kind != type(optimizer).__name__:
        raise GraphError(f"its optimizer is {kind}, not {type(optimizer).__name__}")
    ours = _settings(optimizer)
    for name in sorted(saved.keys() ^ ours.keys()):
        there, here = ("a value", "a function") if name in saved else ("a function", "a value")
        raise GraphError(
            f"{name} was {there} when it was saved, and is {here} now. A file holds no code: "
            f"make the optimizer as before, and change {name} after loading."
        )
    changed = {name: value for name, value in saved.items() if value != ours[name]}
    return {name: tuple(v) if isinstance(v, list) else v for name, v in changed.items()}


def _require_same_dtypes(variables: Mapping[str, Variable], arrays: Mapping[str, Array]) -> None:
    for name, variable in variables.items():
        if name in arrays and arrays[name].dtype != variable.dtype:
            raise ShapeError(
                f"{name} is {arrays[name].dtype}, not {variable.dtype}, so training would not go "
                "on as it was. Convert the model with astype first."
            )


def _check_optimizer_state(
    optimizer: Optimizer,
    settings: Mapping[str, Any],
    state: ModelState,
    arrays: Mapping[str, Array],
) -> None:
    trial = copy.copy(optimizer)  # the settings decide which slots there are
    for name, setting in settings.items():
        setattr(trial, name, setting)
    counter = leaves.tensor(0)
    templates = {STEPS: counter}
    for parameter, name in _parameter_names(optimizer, state).items():
        templates |= {f"{name}/{slot}": parameter for slot in trial.slots}
        templates[f"{name}/step"] = counter
    match_state(templates, arrays)


def _random_state(notes: Mapping[str, Any]) -> Any:
    trial = copy.deepcopy(generator.bit_generator)
    try:
        trial.state = notes["random_state"]
    except (KeyError, TypeError, ValueError, OverflowError):
        raise GraphError("it holds no usable random state") from None
    return trial.state
