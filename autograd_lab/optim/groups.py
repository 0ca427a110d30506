"""Parameter groups: sets of weights with settings of their own, such as a lower learning rate."""

from __future__ import annotations

import inspect
import math
from collections import Counter, UserDict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from autograd_lab.core.leaves import Variable, changes
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError

if TYPE_CHECKING:
    from autograd_lab.optim.optimizer import Optimizer

NON_NEGATIVE = ("lr", "max_grad_norm", "momentum", "weight_decay", "eps", "alpha")
LABELS = ("params", "name")  # the keys that are no settings


class ParameterGroup(UserDict[str, Any]):
    """It holds "params" and its own settings. Reading any other setting gives the optimizer's."""

    def __init__(self, optimizer: Optimizer, given: Mapping[str, Any]) -> None:
        if "params" not in given:
            raise GraphError('a parameter group needs the key "params"')
        weights = given["params"]
        self.optimizer, self.times_set = optimizer, Counter[str]()
        self.data = {"params": trainable([weights] if isinstance(weights, Tensor) else weights)}
        for name in (name for name in given if name != "params"):
            self._set(name, given[name])

    @property
    def own(self) -> dict[str, Any]:
        return {name: value for name, value in self.data.items() if name not in LABELS}

    def __missing__(self, name: str) -> Any:
        return self.optimizer.settings[name]

    def __setitem__(self, name: str, value: Any) -> None:
        is_alone = len(self.optimizer.param_groups) == 1
        if is_alone and name not in self.data and name in self.optimizer.settings:
            setattr(self.optimizer, name, value)  # so that both ways to read it agree
        else:
            self._set(name, value)

    def __delitem__(self, name: str) -> None:
        self._require_setting(name)
        del self.data[name]
        changes.note_setting()

    def _set(self, name: str, value: Any) -> None:
        self._require_setting(name)
        self.data[name] = checked_setting(name, value)
        self.times_set[name] += 1
        changes.note_setting()

    def _require_setting(self, name: str) -> None:
        if name == "params":
            raise GraphError("a group's parameters are fixed. For more, use add_param_group.")
        if name == "max_grad_norm":
            raise GraphError("max_grad_norm clips all groups together, so give it to the optimizer")
        # While the optimizer is being made, its attributes are not all there yet.
        _, *arguments = inspect.signature(type(self.optimizer)).parameters or [""]
        known = [*dict.fromkeys([*self.optimizer.settings, *arguments, "lr"])]
        if name != "name" and name not in known:
            kind = type(self.optimizer).__name__
            raise GraphError(f"{kind} has no setting {name!r}. Its settings are {known}.")

    def copy(self) -> dict[str, Any]:  # type: ignore[override]
        return dict(self.data)

    def __repr__(self) -> str:
        return repr(self.data | {"params": f"{len(self.data['params'])} tensors"})


def trainable(parameters: Any) -> tuple[Variable, ...]:
    """Each of them once."""
    if isinstance(parameters, Tensor) or callable(parameters):
        raise GraphError("an optimizer takes a list of parameters, such as model.parameters()")
    given = list(parameters)
    for x in given:
        if not isinstance(x, Variable) or x.dtype.kind != "f":
            what = x.describe() if isinstance(x, Tensor) else type(x).__name__
            raise GraphError(f"only leaves such as al.parameter(...) can be trained, not {what}")
    return tuple(dict.fromkeys(given))


def checked_setting(name: str, value: Any) -> Any:
    if name == "betas":
        if len(value) != 2 or not all(0 <= beta < 1 for beta in value):
            raise ValueError(f"betas are two numbers from 0 up to but not including 1, not {value}")
        return tuple(value)
    is_exempt = (name == "lr" and callable(value)) or (name == "max_grad_norm" and value is None)
    if name not in NON_NEGATIVE or is_exempt:
        return value
    is_number = not isinstance(value, str) and hasattr(value, "__float__")
    if not is_number or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number, and not negative, but is {value!r}")
    return float(value)
