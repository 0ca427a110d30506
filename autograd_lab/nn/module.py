"""A module is a function with parameters, which it finds among its attributes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from autograd_lab.core.arrays import Array, as_dtype
from autograd_lab.core.context import context
from autograd_lab.core.hints import OURS, add_hints, refuse_keywords, with_hints, without_hints
from autograd_lab.core.interrupts import in_full
from autograd_lab.core.leaves import Variable, changes, replace_all
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.showable import Showable
from autograd_lab.core.tensor import Tensor, serials
from autograd_lab.errors import ShapeError
from autograd_lab.nn import calling, storage
from autograd_lab.nn.storage import Stored
from autograd_lab.ops.creation import CastLike
from autograd_lab.ops.modes import Flag
from autograd_lab.tracing.tracer import is_parameter


class Module(Showable):
    """Subclass it and write `forward`. Parameters may sit in attributes, lists and dicts.

    >>> class Scale(nn.Module):
    ...     def __init__(self):
    ...         self.factor = al.parameter(2.0)
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> [name for name, _ in Scale().named_parameters()], float(Scale()(3.0))
    (['factor'], 6.0)
    """

    forward: Callable[..., Any]
    reports_changes = True  # to `changes`, so that a program need not poll its attributes
    _unwatched = ("_flag", "_stored")  # our own notes, which a program follows in other ways
    _flag: Flag
    _stored: Stored | None

    def __new__(cls, *_: Any, **keywords: Any) -> Self:
        refuse_keywords(cls.__init__, keywords)
        module = super().__new__(cls)  # so that a subclass need not call `super().__init__()`
        vars(module).update(_flag=Flag.of_new_module(), _stored=None)
        return module

    def __init_subclass__(cls) -> None:
        members = {name: x for base in cls.__mro__[::-1] for name, x in vars(base).items()}
        for name, method in members.items():
            if inspect.isfunction(method) and not hasattr(method, "is_module_method"):
                is_special = name.startswith("__") and name != "__call__"
                if not is_special and method is not vars(Module).get(name):
                    setattr(cls, name, calling.as_module_method(method))

    @property
    def training(self) -> Any:
        """Whether it is in training mode. A program's `predict` and `loss` always evaluate."""
        return context.tracer.mode_of(self._flag) if context.tracer else self._flag.training

    @training.setter
    def training(self, mode: bool) -> None:
        self._flag.training = bool(mode)
        if context.traced_from:
            self._flag.set_at = next(serials)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return calling.call(self, args, kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "requires_grad":
            raise AttributeError(
                "a module has no requires_grad. To freeze it, write `layer.requires_grad_(False)`."
            )
        if context.transform and calling.has_placeholder([value]):
            raise calling.cannot_assign(name)
        old, new = vars(self).get(name), storage.assigned(self, name, value)
        super().__setattr__(name, new)
        is_result = isinstance(new, Tensor) and not storage.is_stored(new)
        if old is not None and new is not old and not is_result and not context.tracer:
            self._flag.edits += 1
        changes.note_setting()

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        changes.note_setting()

    __dir__ = without_hints

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        twin.training = self.training
        vars(twin).update(vars(self) | vars(twin))
        return twin

    def _settle(self) -> bool:
        return storage.settle(self)

    def parts(self) -> Iterator[tuple[str, Any]]:
        """What this module holds directly, by name."""
        return iter(vars(self).items())

    def _walk(self) -> Iterator[tuple[str, Any]]:
        """Every module and variable below this one, under every path that leads to it."""
        unvisited: list[tuple[str, Any, tuple[int, ...]]] = [("", self, ())]
        while unvisited:
            path, thing, above = unvisited.pop()
            if id(thing) in above:  # a child that points back to its parent
                continue
            if isinstance(thing, (Module, Variable)):
                yield path, thing
            children: Any = ()
            if isinstance(thing, Module):
                storage.settle(thing)
                children = type(thing).parts(thing)  # an attribute may have that name too
            elif isinstance(thing, (list, tuple, dict)):
                children = thing.items() if isinstance(thing, dict) else enumerate(thing)
            unvisited.extend(
                (f"{path}.{key}" if path else str(key), child, (*above, id(thing)))
                for key, child in reversed(list(children))
                if isinstance(child, (Module, Variable, list, tuple, dict))
            )

    def _distinct(self, kind: type | tuple[type, ...]) -> list[tuple[str, Any]]:
        found: dict[int, tuple[str, Any]] = {}
        for path, thing in self._walk():
            if isinstance(thing, kind):
                found.setdefault(id(thing), (path, thing))
        return list(found.values())

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, under the name "", and all below it."""
        return self._distinct(Module)

    def named_variables(self) -> list[tuple[str, Variable]]:
        """The parameters, and other stored tensors such as running statistics."""
        return [(path, leaf) for path, leaf in self._distinct(Variable) if leaf.is_state]

    def named_parameters(self) -> list[tuple[str, Variable]]:
        """Each parameter once, frozen or not, under the first path that leads to it."""
        found = self._distinct((Module, Variable))
        named = [(path, leaf) for path, leaf in found if is_parameter(leaf)]
        modules = [module for _, module in found if isinstance(module, Module)]
        storage.refuse_lost_parameters(modules, {parameter for _, parameter in named})
        return named

    def parameters(self) -> list[Variable]:
        return [parameter for _, parameter in self.named_parameters()]

    @with_hints
    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze all its parameters, or with True let them train again."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def train(self, mode: bool = True) -> Self:
        for _, module in self.named_modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def astype(self, dtype: Any) -> Self:
        """Change the dtype of every stored float, in place."""
        dtype = as_dtype(dtype)
        if dtype.kind != "f":
            raise ShapeError(f"a module's weights are floats, not {dtype}")
        floats = [variable for _, variable in self.named_variables() if variable.dtype.kind == "f"]
        replace_all((variable, variable.value.astype(dtype)) for variable in floats)
        for variable in floats:
            variable.grad = variable.grad
        return self

    def stored(self) -> dict[str, Variable]:
        """The variables under their state names. As in PyTorch, a shared one has several."""
        return {p: leaf for p, leaf in self._walk() if isinstance(leaf, Variable) and leaf.is_state}

    def state_dict(self) -> dict[str, Array]:
        """A snapshot of every stored array, by name."""
        self.parameters()  # raises if any would be left out
        return {path: variable.value for path, variable in self.stored().items()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> Unmatched:
        """Set every stored array. If anything does not fit, nothing is set.

        With `strict=False`, names that only one side has are skipped, and returned.
        """
        stored = self.stored()
        replace_all(match_state(stored, state, strict))
        return unmatched(stored, state)

    def settings(self) -> str:
        """What the repr shows between the brackets."""
        named = [(k, v) for k, v in vars(self).items() if not k.startswith("_") and _is_setting(v)]
        return ", ".join(f"{name}={value!r}" for name, value in named)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__}({self.settings()})"]
        for path, module in self.named_modules()[1:]:
            indent = "  " * (path.count(".") + 1)
            lines.append(f"{indent}{path}: {type(module).__name__}({module.settings()})")
        return "\n".join(lines)


add_hints(Module, OURS["module"])


def _is_setting(value: Any) -> bool:
    parts = value if isinstance(value, tuple) else (value,)
    return all(isinstance(part, (int, float, str)) for part in parts)


class Unmatched(NamedTuple):
    """The names that a load skipped."""

    missing_keys: list[str]  # in the model, but not in the state
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        lists = f"missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys}"
        return f"Unmatched({lists})" if any(self) else "<All keys matched>"


def unmatched(variables: Collection[str], state: Collection[str]) -> Unmatched:
    return Unmatched(
        [name for name in variables if name not in state],
        [name for name in state if name not in variables],
    )


def match_state(
    variables: Mapping[str, Variable], state: Mapping[str, Any], strict: bool = True
) -> list[tuple[Variable, Array]]:
    """Pair each variable with a copy of its array in `state`, or say all that differs."""
    missing, unexpected = unmatched(variables, state) if strict else ([], [])
    problems = [f"{name} is missing" for name in missing]
    problems += [f"{name} is unexpected" for name in unexpected]
    problems += [
        f"{name} has shape {tuple(np.shape(state[name]))}, not {variable.shape}"
        for name, variable in variables.items()
        if name in state and tuple(np.shape(state[name])) != variable.shape
    ]
    if problems:
        more = f"; and {len(problems) - 10} more" if len(problems) > 10 else ""
        raise ShapeError(f"the state does not fit this model: {'; '.join(problems[:10])}{more}")
    return [
        (variable, variable.checked(state[name]))
        for name, variable in variables.items()
        if name in state
    ]


@contextmanager
def evaluating(model: Module) -> Iterator[None]:
    """Evaluation mode for a while. Each layer then goes back to the mode that it had."""
    training = [module for _, module in model.named_modules() if module.training]

    def restore() -> None:
        for module in training:
            module.training = True

    try:
        for module in training:
            module.training = False
        yield
    finally:
        in_full(restore)


def like(x: Any, weight: Tensor | None) -> Tensor:
    """A layer's input, in the layer's own dtype."""
    x = as_tensor(x)
    return x if weight is None or x.dtype == weight.dtype else CastLike()(x, weight)


def check_sizes(**sizes: Any) -> None:
    for name, size in sizes.items():
        if not isinstance(size, (int, np.integer)) or size < 1:
            raise ShapeError(f"{name} must be a whole number above 0, not {size!r}")
