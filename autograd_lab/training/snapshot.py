"""All that training changes, kept so that it can be put back."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from autograd_lab.core.randomness import restore_others, rewinding, save_others
from autograd_lab.optim import Optimizer
from autograd_lab.runtime.program import Program
from autograd_lab.runtime.snapshot import Snapshot, variables_changed_by
from autograd_lab.tracing.places import undo
from autograd_lab.tracing.reach import Reach
from autograd_lab.training.samples import Feeds


class Start(Snapshot):
    """The weights, the state of the model and of the optimizer, and the random stream.

    Other stored tensors and settings, such as a penalty's rate, are the user's to change between
    runs.
    """

    def __init__(self, program: Program, batch: Feeds) -> None:
        assert program.optimizer is not None
        optimizer = self._optimizer = program.optimizer
        variables, places = program.changed_by_step(batch)
        super().__init__([*variables, *variables_changed_by(optimizer)], places)
        # A student's optimizer may keep its state in Python: in a counter, or a dict of arrays.
        ours = {(id(vars(optimizer)), name) for name in Optimizer.BOOKKEEPING}
        reach = Reach(optimizer, largest=sys.maxsize, skip=ours, everything=True)
        self._python = reach.watch()

    def restore(self) -> None:
        super().restore()
        settings = {
            f"self.{name}" for name in vars(self._optimizer).keys() - self._optimizer.own_state
        }
        changed = self._python.changes()
        undo(p for p in changed if p.name.startswith("self.") and p.name not in settings)


class OtherStreams:
    """The random streams of Python, NumPy and PyTorch, which a loader or a transform may use."""

    def __init__(self) -> None:
        self._states = save_others()
        self._torch = sys.modules.get("torch")  # only if the user has imported it
        self._torch_state = self._torch and self._torch.get_rng_state()

    def restore(self) -> None:
        restore_others(self._states)
        if self._torch:
            self._torch.set_rng_state(self._torch_state)


@contextmanager
def rewinding_every_stream() -> Iterator[None]:
    """For running the user's code just to look: training draws what it would have drawn anyway."""
    others = OtherStreams()
    try:
        with rewinding():
            yield
    finally:
        others.restore()
