"""All that training changes, kept so that it can be put back."""

from autograd_lab.compiler.finishing import attributes_of
from autograd_lab.compiler.program import Program
from autograd_lab.compiler.snapshot import Snapshot, variables_changed_by
from autograd_lab.tracing.places import undo
from autograd_lab.training.samples import Feeds


class Start(Snapshot):
    """The weights, the state of the model and of the optimizer, and the random stream.

    Other stored tensors and settings, such as a penalty's rate, are the user's to change between
    runs.
    """

    def __init__(self, program: Program, batch: Feeds) -> None:
        assert program.optimizer is not None
        self._optimizer, self._attributes = program.optimizer, attributes_of(program.optimizer)
        variables, places = program.changed_by_step(batch)
        super().__init__([*variables, *variables_changed_by(program.optimizer)], places)

    def restore(self) -> None:
        super().restore()
        undo(place for name, place in self._attributes.items() if name in self._optimizer.own_state)
