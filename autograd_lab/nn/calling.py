"""What happens around every call of a module's method."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from autograd_lab.core.context import context, tracing_error
from autograd_lab.core.leaves import Placeholder
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError
from autograd_lab.nn.storage import note_stored
from autograd_lab.tracing.by_hand import HandRecording
from autograd_lab.tracing.reach import is_module
from autograd_lab.tracing.tracer import Call, present_surroundings


def as_module_method(method: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `model.encode(x)` and `model.forward(x)` as safe to build on as `model(x)`."""

    @functools.wraps(method)
    def wrapped(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not is_module(module):  # a plain function that is kept on the class
            return method(module, *args, **kwargs)
        return run(module, method.__get__(module), *args, **kwargs)

    vars(wrapped)["is_module_method"] = True
    return wrapped


def call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    forward, outer_modules, outer_call = module.forward, context.modules, context.call
    if not hasattr(forward, "is_module_method"):  # it was set after the class was made
        forward = functools.partial(run, module, forward)
    try:
        context.modules = (*outer_modules, module)
        if outer_call is None:  # in case the results end up in a graph
            context.call = Call(forward, args, kwargs)
        return forward(*args, **kwargs)
    finally:
        context.modules, context.call = outer_modules, outer_call


def run(module: Any, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if module._stored is None:
        note_stored(module)
    if context.tracer:
        context.tracer.meet(module)
    elif has_placeholder(args) or (kwargs and has_placeholder(kwargs.values())):
        # Unless the engine is expanding an op, or one of our layers scans its own method:
        is_ours = context.owner is module and type(module).__module__.startswith(__package__)
        if context.site is None and not is_ours:
            again = functools.partial(run, module, method)
            recording = HandRecording(Call(again, args, kwargs, present_surroundings()))
            for place in recording.state if context.transform else ():  # an item of a list
                raise cannot_assign(place.name)
            if context.effects is not None:  # they belong to the body of a scan or a relative
                context.effects += recording.effects
                recording.effects = []
            return recording.first.result
    outer = context.owner
    try:
        context.owner = module
        return method(*args, **kwargs)
    finally:
        context.owner = outer


def cannot_assign(name: str) -> GraphError:
    return tracing_error(
        f"{name} cannot be assigned here, since {context.transform} runs this Python only to "
        "record the ops. Return the tensor, or put it in the carry, and assign it afterwards."
    )


def has_placeholder(things: Any) -> bool:
    for thing in things:
        if type(thing) is Tensor or type(thing) is Placeholder:
            if thing.array is None and not thing.dead:
                return True
        elif isinstance(thing, dict):
            if has_placeholder(thing.values()):
                return True
        elif isinstance(thing, (list, tuple)) and thing and not isinstance(thing[0], (int, float)):
            if has_placeholder(thing):
                return True
    return False
