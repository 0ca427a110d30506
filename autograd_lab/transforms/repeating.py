"""`scan` and `vmap` let one run of a function stand for many, so every run must do the same."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from autograd_lab.core.context import tracing_error
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.trees import leaves
from autograd_lab.tracing.comparison import same
from autograd_lab.tracing.places import Place, undo
from autograd_lab.tracing.reach import Reach

if TYPE_CHECKING:
    from autograd_lab.transforms.bodies import Traced

LARGEST = 64  # items of a container that is looked into. Eager code pays for this in every call.


def run_for_many(once: Callable[[], Traced], function: Any, transform: str) -> Traced:
    """Trace the function, and raise if a second trace differs or changes anything in Python."""
    if not (reach := Reach(function, largest=LARGEST)).lines:  # no code but ours
        return once()

    def refusal(what: str, cure: str) -> Exception:
        why = f"{transform} runs its Python only to record the ops"
        return tracing_error(f"the function {what}, but {why}. {cure}")

    for name in reach.iterators if "next" in reach.lines else ():
        raise refusal(f"takes items from {name}", "Pass them in as an array.")
    start = reach.watch()
    try:
        first = once()
        # A first run may fill a cache, so only what the second one changes is a mistake.
        watch = (reach := Reach(function, largest=LARGEST)).watch() if start.changes() else start
        streams, second = reach.streams(), once()
        for stream in (each for each in streams if not same(each.read(), each.value)):
            cure = "Make layers outside it." if stream.name == "nn.init" else "Use al.random."
            raise refusal(f"draws from {stream.name}", cure)
        for place in (each for each in watch.changes() if not same(each.read(), each.value)):
            raise refusal(f"changes {place.name}", "Return it, or hand it on in a scan's carry.")
        if not (same(first.block, second.block) and same(first.shared, second.shared)):
            cure = "Draw with al.random, and pass other changing numbers in as arguments."
            raise refusal("computes something else each time that it runs", cure)
    except BaseException:
        undo(filter(_holds_traced_tensor, start.changes()))  # other changes may be another thread's
        raise
    return first


def _holds_traced_tensor(place: Place) -> bool:
    return any(isinstance(x, Tensor) and x.array is None for _, x in leaves(place.read()))
