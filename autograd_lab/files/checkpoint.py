"""Saves and loads all that training needs to go on: weights, optimizer and random state."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from autograd_lab.core.arrays import Array
from autograd_lab.core.interrupts import in_full
from autograd_lab.core.leaves import Variable, replace_all
from autograd_lab.core.randomness import generator
from autograd_lab.errors import GraphError, ShapeError
from autograd_lab.files import optimizer_state, tensor_file
from autograd_lab.files.atomic import FilePath
from autograd_lab.files.model_state import ModelState
from autograd_lab.files.optimizer_state import PREFIX
from autograd_lab.graph.graph import Graph
from autograd_lab.nn.module import Module, Unmatched
from autograd_lab.optim import Optimizer
from autograd_lab.runtime.store import LOCK


def save(path: FilePath, model: Module | Graph, optimizer: Optimizer | None = None) -> None:
    """Write a safetensors file. If that fails, a file that was there before stays whole.

    >>> import tempfile
    >>> trained, fresh = nn.Linear(2, 2), nn.Linear(2, 2)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     al.save(f"{folder}/model.safetensors", trained)
    ...     al.load(f"{folder}/model.safetensors", fresh)
    <All keys matched>
    >>> fresh.weight.tolist() == trained.weight.tolist()
    True
    """
    state = ModelState(model)
    if isinstance(model, Module):
        model.parameters()  # raises if any would be left out
    variables, notes = dict(state.variables), state.notes()
    if taken := [name for name in variables if name.startswith((PREFIX, "__metadata__"))]:
        raise GraphError(f"the name {taken[0]!r} is reserved in a checkpoint. Choose another.")
    with LOCK:  # between two steps, if another thread is training
        if optimizer is not None:
            variables |= optimizer_state.variables(optimizer, state)
            notes["optimizer"] = optimizer_state.notes(optimizer, state)
        arrays = {name: variable.value for name, variable in variables.items()}
        notes["random_state"] = generator.bit_generator.state
    tensor_file.write(path, arrays, notes)


def load(
    path: FilePath,
    model: Module | Graph,
    optimizer: Optimizer | None = None,
    *,
    random_state: bool | None = None,
    strict: bool = True,
) -> Unmatched:
    """Set the model from a file of `save`, or from a PyTorch state dict saved as safetensors.

    With an optimizer, training resumes: its state and settings are set too, and so is the random
    state, unless `random_state` says otherwise. If anything does not fit, nothing is set.

    With `strict=False`, weights that only the file or only the model has are skipped, and their
    names are returned.
    """
    ModelState(model)  # a wrong argument is named before the file is looked for
    arrays, notes = tensor_file.read(path)
    state = ModelState(model, by_creation=notes.get("version") == 1)
    of_optimizer = {name: arrays.pop(name) for name in list(arrays) if name.startswith(PREFIX)}
    stream = resume = None
    try:
        new, skipped = state.match(arrays, notes, strict)
        if optimizer is not None:
            saved = notes.get("optimizer")
            resume = optimizer_state.checked_load(optimizer, state, of_optimizer, saved)
            _require_same_dtypes(state.variables, arrays)
        if optimizer is not None if random_state is None else random_state:
            stream = _random_state(notes)
    except (ShapeError, GraphError) as error:
        raise type(error)(f"nothing was loaded from {path}: {error}") from None

    def put_in_place() -> None:
        if resume is not None:
            resume()
        replace_all(new.items())
        if stream is not None:
            generator.bit_generator.state = stream

    with LOCK:
        in_full(put_in_place)
    return skipped


def _require_same_dtypes(variables: Mapping[str, Variable], arrays: Mapping[str, Array]) -> None:
    for name, variable in variables.items():
        if name in arrays and arrays[name].dtype != variable.dtype:
            raise ShapeError(
                f"{name} is {arrays[name].dtype}, not {variable.dtype}, so training would not go "
                "on as it was. Convert the model with astype first."
            )


def _random_state(notes: Mapping[str, Any]) -> Any:
    trial = copy.deepcopy(generator.bit_generator)
    try:
        trial.state = notes["random_state"]
    except (KeyError, TypeError, ValueError, OverflowError):
        raise GraphError("it holds no usable random state") from None
    return trial.state
