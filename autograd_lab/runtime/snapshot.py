"""What a call or a run may change, kept so that it can be put back."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from autograd_lab.core.interrupts import in_full
from autograd_lab.core.leaves import Variable
from autograd_lab.core.randomness import Bookmark
from autograd_lab.tracing.places import Place, undo

if TYPE_CHECKING:
    from autograd_lab.optim import Optimizer


class Snapshot:
    """Some variables, some places in Python, and the random stream."""

    def __init__(self, variables: Iterable[Variable], places: Iterable[Place] = ()) -> None:
        self._arrays = {variable: variable.value for variable in variables}
        self._places = list(places)
        self._stream = Bookmark()

    def restore(self) -> None:
        in_full(self._put_back)

    def _put_back(self) -> None:
        for variable, array in self._arrays.items():
            variable.replace(array.astype(variable.dtype, copy=False))
        undo(self._places)
        self._stream.rewind()


def variables_changed_by(optimizer: Optimizer) -> list[Variable]:
    weights = optimizer.parameters
    slots = (slot for weight in weights for slot in optimizer.state(weight).values())
    return [optimizer.step_counter, *weights, *slots]
