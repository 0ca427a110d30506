"""Applies steps that were recorded for one sample to a whole batch, which lies along axis 0."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from autograd_lab.core.guards import Merge, Switch, outermost_first, route
from autograd_lab.core.primitives import StopGradient
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.tensor import Guard, Tensor
from autograd_lab.errors import GraphError
from autograd_lab.ir.block import Step
from autograd_lab.ir.building import Replay
from autograd_lab.ops.draws import Draw
from autograd_lab.ops.modes import Mode
from autograd_lab.ops.running import cumsum
from autograd_lab.ops.selection import where
from autograd_lab.ops.state import After, Track, Write
from autograd_lab.transforms import batching_rules
from autograd_lab.transforms.batching_rules import moved
from autograd_lab.transforms.bodies import Body, trace
from autograd_lab.transforms.checkpoint import Checkpoint
from autograd_lab.transforms.loop import Scan, loop
from autograd_lab.transforms.saving import Saving, everywhere
from autograd_lab.transforms.scan import scan


class Batch(Replay):
    """A value in `batched` has a tensor with one more axis. All samples share the others."""

    def __init__(
        self,
        size: Any,
        values: Iterable[Tensor],
        tensors: Iterable[Tensor],
        batched: Iterable[Tensor],
    ) -> None:
        super().__init__(values, tensors)
        self.size, self.batched = size, set(batched)
        self._joint: dict[tuple[Tensor, bool], Tensor] = {}  # what `_runs` has given

    def whole(self, value: Tensor) -> Tensor:
        """With the batch axis, even if all samples share it."""
        x = self[value]
        return x if value in self.batched else x.broadcast_to((self.size, *value.shape))

    def padded(self, value: Tensor, rank: int) -> Tensor:
        """Ready to broadcast against samples of this rank."""
        if value not in self.batched or value.ndim >= rank:
            return self[value]
        return self[value].reshape(self.size, *[1] * (rank - value.ndim), *value.shape)

    def apply(self, step: Step) -> Any:
        op = step.op
        # Each sample gets a draw of its own.
        draws = isinstance(op, (Draw, Saving)) and not op.pure
        is_routed = any(predicate in self.batched for x in step.inputs for predicate, _ in x.guard)
        if isinstance(op, Track) and _never_trains(self[step.inputs[1]]):
            self.batched.update([step.output] * (step.inputs[0] in self.batched))
            return self[step.inputs[0]]
        if isinstance(op, Write) and is_routed:
            raise GraphError("under vmap, a branch that differs by sample cannot change any state")
        if isinstance(op, Switch):
            return self._switch(step, op.side)
        picks = isinstance(op, Merge) and is_routed
        if not draws and not picks and self.batched.isdisjoint(step.inputs):
            return super().apply(step)
        if isinstance(op, Saving):
            return self._through_body(step, op)
        result: Tensor | None
        if isinstance(op, Merge):
            result = self._merge(step)
        elif isinstance(op, Track):
            result = self._track(step)
        elif (result := batching_rules.batched(step, self)) is None:
            result = self._one_by_one(step)
        self.batched.add(step.output)
        return result

    def _switch(self, step: Step, side: bool) -> Tensor:
        """A side runs on the whole batch if any sample takes it, and a merge picks for each."""
        value, predicate = step.inputs
        switch, runs = Switch(side), self._runs(predicate, side)
        data = switch(self[value], runs)
        if value not in self.batched:
            return data
        self.batched.add(step.output)
        if predicate not in self.batched:
            return data
        # The other samples borrow the numbers of the first one that belongs here. Their own could
        # give an error or a NaN, which would reach the gradient of a weight that they all share.
        takes = switch(self._takes(predicate, side, value.ndim), runs)
        first = (cumsum(takes) == 0).sum()
        return where(takes, data, StopGradient()(data[first]))

    def _runs(self, predicate: Tensor, side: bool) -> Tensor:
        """One predicate for the whole batch, which equals `side` if any sample's does."""
        if predicate not in self.batched:
            return self[predicate]
        if (predicate, side) not in self._joint:
            self._joint[predicate, side] = self[predicate].any() if side else self[predicate].all()
        return self._joint[predicate, side]

    def _takes(self, predicate: Tensor, side: bool, rank: int) -> Tensor:
        x = self.whole(predicate).reshape(self.size, *[1] * rank)
        return x if side else ~x

    def _merge(self, step: Step) -> Tensor:
        own = [x.guard - step.guard for x in step.inputs]
        parts = [self.whole(x) for x in step.inputs]
        if not any(predicate in self.batched for guard in own for predicate, _ in guard):
            return step.op(*parts)

        def lives(guard: Guard) -> Tensor:
            sides = (self._takes(*pair, step.output.ndim) for pair in outermost_first(guard))
            return functools.reduce(operator.and_, [*map(everywhere, sides)] or [as_tensor(True)])

        result = everywhere(parts[-1])
        for part, guard in reversed(list(zip(parts, own))[:-1]):
            result = where(lives(guard), everywhere(part), result)
        result = route(result, frozenset((self._runs(*pair), pair[1]) for pair in step.guard))
        opposite = {(predicate, not side) for predicate, side in own[0]}
        if type(step.op) is not Merge or (len(opposite) == 1 and own[1:] == [opposite]):
            return result  # as in `cond`, where exactly one side lives
        return _with_one_live(result, [lives(guard).astype(int) for guard in own])

    def _track(self, step: Step) -> Tensor:
        """In training, the samples move the running statistics one after the other."""
        result, training, *others = step.inputs
        moved_all = self._one_by_one(step._replace(inputs=(training, training, *others)))
        return After()(self.whole(result), moved_all)

    def _one_by_one(self, step: Step) -> Tensor:
        """An op with no rule for batches, such as a student's, runs in a scan over the samples."""
        varying = [x for x in step.inputs if x in self.batched]

        def sample(_: None, rows: tuple[Tensor, ...]) -> tuple[None, Tensor]:
            given = dict(zip(varying, rows))
            return None, step.op(*(given.get(x, self[x]) for x in step.inputs))

        result: Tensor = scan(sample, None, tuple(map(self.whole, varying)), length=self.size)[1]
        return result

    def _through_body(self, step: Step, op: Saving) -> Sequence[Tensor]:
        """The same op, on a body that takes batches. A scan's rows keep their axis in front."""
        is_scan = isinstance(op, Scan)
        carries, rows = (op.carries, op.sequences) if isinstance(op, Scan) else (0, 0)
        inner = op.body.inputs
        batched = {x for i, x in enumerate(inner) if i < carries or step.inputs[i] in self.batched}
        given = [self.whole(x) if i < carries else self[x] for i, x in enumerate(step.inputs)]
        for i in range(carries, carries + rows):
            given[i] = moved(given[i], 0, 1) if inner[i] in batched else given[i]

        def run(body: Body) -> list[Tensor]:
            shapes = ((self.size, *x.shape) if x in batched else x.shape for x in inner)
            inputs = [body.input(shape, x.dtype, str(x.role)) for shape, x in zip(shapes, inner)]
            batch = Batch(self.size, inner, inputs, batched)
            results = batch.results(op.body)
            batched.update(batch.batched)
            return [*map(batch.whole, op.body.outputs[:carries]), *results[carries:]]

        block, shared, _ = trace("vmap", run)
        pairs = list(zip(block.inputs, [*given, *shared]))
        if isinstance(op, Scan):
            carried, sequences, others = op.split(pairs)
            outputs = list(loop(block, carried, sequences, others, op.length, op.reverse))
        else:
            assert isinstance(op, Checkpoint)
            outputs = list(op.with_body(block).apply(*given, *shared))
        for i, (value, result) in enumerate(zip(step.outputs, op.body.outputs)):
            if i < carries or result in batched:
                self.batched.add(value)
                outputs[i] = moved(outputs[i], 1, 0) if is_scan and i >= carries else outputs[i]
        return outputs


def _never_trains(training: Tensor) -> bool:
    while isinstance(training.op, Switch):
        training = training.inputs[0]
    if training.array is not None:
        return not training.array
    return isinstance(training.op, Mode) and training.op.is_always_off


def _with_one_live(result: Tensor, lives: Sequence[Tensor]) -> Tensor:
    """The result, behind a real merge that fails if a sample has no live input, or several."""
    count = functools.reduce(operator.add, lives)
    none, several = (count == 0).any(), (count > 1).any()
    return Merge()(Switch(False)(result, none), Switch(True)(result, several & ~none))
