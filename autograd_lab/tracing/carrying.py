"""A recording for `al.compile`. What the model stores is an extra result, and is fed back in."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any

from autograd_lab.core.arrays import Array
from autograd_lab.core.leaves import Placeholder, Variable
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.trees import leaves, mapped
from autograd_lab.errors import GraphError
from autograd_lab.tracing.comparison import same
from autograd_lab.tracing.places import Place, Watch, undo
from autograd_lab.tracing.recording import Recording, flag_places
from autograd_lab.tracing.tracer import Call, Tracer, is_parameter, python_state_error


def is_carried(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.array is not None and not is_parameter(leaf)


def _form(tree: Any) -> Any:
    return mapped(lambda x: f"{x.shape} {x.dtype}" if is_carried(x) else x, tree)


class CarryingRecording(Recording):
    """`is_familiar` may spare the second run, if the first is like one that passed before."""

    def __init__(
        self,
        call: Call,
        mode: bool | None,
        is_familiar: Callable[[Recording], bool],
        opened: Collection[type],
    ) -> None:
        super().__init__(call, mode)
        self.opened = opened  # kinds of composite op that are recorded as their parts
        self.first = probe = self.run()
        # Only a run shows which places the model writes. Placeholders then stand in for those.
        places = (write.place for write in probe.writes)
        self.carried = [p for p in places if any(is_carried(x) for _, x in leaves(p.value))]
        self.forms = [_form(place.value) for place in self.carried]
        self.names: list[str] = []
        try:
            self._record(probe, is_familiar)
            undo(self.carried)
        except BaseException:
            probe.undo()
            raise
        self.effects = self.first.effects
        self.start_watching(self.first, {place.key for place in self.carried})
        if mode is not False:
            self.watch = Watch.joined([self.watch, Watch(flag_places(self.flags))])

    def _record(self, probe: Tracer, is_familiar: Callable[[Recording], bool]) -> None:
        for write in probe.writes:
            if isinstance(write.place.key, int):  # the key of a whole list, which has grown
                raise python_state_error(write.place.name, probe.reach)
        if self.carried:
            probe.undo()
            for place in self.carried:
                place.write(mapped(functools.partial(self._stand_in, name=place.name), place.value))
            self.first = self.run()
        first = self.first
        if first.draws or first.python_changes or first.strays or not is_familiar(self):
            self.check_second_run()
        self._refuse_other_placeholders()

    def _stand_in(self, leaf: Any, name: str) -> Any:
        if not is_carried(leaf):
            return leaf
        self.names.append(name if name not in self.names else f"{name} {len(self.names)}")
        return Placeholder(self.names[-1], leaf.shape, leaf.dtype, "input")

    def _refuse_other_placeholders(self) -> None:
        for tensor in self.first.variables:
            if tensor.array is None and not tensor.dead and tensor.name not in self.names:
                raise GraphError(
                    f"the model uses {tensor.describe()}, which has no value: it belongs to a "
                    "graph that was built by hand. Make it a parameter of the function."
                )

    def holds(self) -> bool:
        """Whether running the function now would record the same."""
        if not self.watch.holds():
            return False
        return all(same(_form(p.read()), form) for p, form in zip(self.carried, self.forms))

    def feeds(self) -> dict[str, Array]:
        present = (x for place in self.carried for _, x in leaves(place.read()) if is_carried(x))
        return {name: x.value for name, x in zip(self.names, present)}

    def stored(self) -> list[Tensor]:
        """The tensors that the model puts in its places."""
        every = (x for write in self.first.writes for _, x in leaves(write.new))
        return [x for x in every if isinstance(x, Tensor) and x.array is None]

    def store(self, arrays: Iterable[Array]) -> None:
        """Put their values there, as the model's own assignments would have."""
        remaining = iter(arrays)

        def filled(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor) or leaf.array is not None:
                return leaf
            return Variable(leaf.shape, leaf.dtype, next(remaining).copy())

        for write in self.first.writes:
            write.place.write(mapped(filled, write.new))

    def written_places(self) -> list[Place]:
        """Those places, each with what it holds now."""
        return [w.place._replace(value=w.place.read()) for w in self.first.writes]
