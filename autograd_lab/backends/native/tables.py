"""Lays a block's calls out in tables for the driver, with the addresses of their arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from autograd_lab.backends.native import compiling, driver, sparse, team
from autograd_lab.backends.native.calls import (
    Argument,
    Call,
    fill,
    for_each,
    loop_call,
    product_call,
    sparse_call,
)
from autograd_lab.backends.native.fusion import Fused
from autograd_lab.backends.native.loops import Loop, copying
from autograd_lab.backends.native.primitives import Joined, is_product
from autograd_lab.compiler.memory import nbytes
from autograd_lab.core.arrays import Array
from autograd_lab.core.guards import outermost_first
from autograd_lab.core.several import MultiOp
from autograd_lab.core.tensor import Guard, Tensor
from autograd_lab.ir.block import Block, Step
from autograd_lab.transforms.loop import Scan

SMALLEST_SHARED_TABLE, SMALLEST_PART = 4e6, 2e5  # arithmetic operations
WORTH_A_TEAM = 400_000  # elements in loops. With fewer, BLAS's own threads do better.
STRETCH = 4e9  # arithmetic operations, after which Python gets the chance to answer Ctrl-C


class Stage(NamedTuple):
    """What Python calls: the driver, or a NumPy kernel."""

    run: Callable[[], object]
    conditions: list[tuple[Array, bool]]  # it runs only if each array holds this
    number: int


class Table:
    """Calls that run one after the other. The larger ones are shared among the `threads`."""

    def __init__(self, calls: Sequence[Call], threads: int) -> None:
        rounds = [each for call in calls for each in _rounds(call, threads) if each]
        self.calls = [call for each in rounds for call in each]  # they keep the arrays alive
        self.ends = np.cumsum([len(each) for each in rounds], dtype=np.int64)
        self.threads = max(map(len, rounds), default=1)
        self.rows = np.zeros((len(self.calls), driver.WIDTH), np.int64)
        for row, (_, arguments, _, _) in zip(self.rows, self.calls):
            row[1 : 1 + len(arguments)] = [array.ctypes.data for array, _ in arguments]
            row[1 + driver.ARGUMENTS :][: len(arguments)] = [move for _, move in arguments]

    def runner(self, iterations: range = range(1)) -> Callable[[], object]:
        span = iterations.start, iterations.stop, iterations.step
        run = functools.partial(driver.run_table, self.rows.ctypes.data, len(self.rows), *span)
        if self.threads > 1:
            run = functools.partial(team.run, self.rows, self.ends, span, self.threads)
        vars(run)["table"] = self
        return run


def _rounds(call: Call, threads: int) -> list[list[Call]]:
    parts = min(threads, int(call.work / SMALLEST_PART))
    return call.cut(parts) if call.cut and parts > 1 else [[call]]


class Loader:
    """`arrays` holds the sources and all that is written. The views are added to it."""

    def __init__(
        self, arrays: dict[Tensor, Array], loops: Mapping[Tensor, Loop], flag: Array
    ) -> None:
        self.arrays, self.loops, self.flag = arrays, loops, flag
        self.moves: dict[Tensor, int] = {}
        self.tables: list[Table] = []

    def stages(
        self, block: Block, fixed: Iterable[Tensor], packed: Iterable[Tensor], stretch: float
    ) -> list[Stage]:
        """A `fixed` value is computed now. A `packed` one was written part by part.

        The driver comes back to Python after each `stretch` of work.
        """
        self.threads = team.size() if _elements(block) >= WORTH_A_TEAM else 1
        stages: list[Stage] = []
        waiting: list[Call] = []
        guard, work, number, fixed, packed = Guard(), 0.0, 0, set(fixed), set(packed)

        def add(run: Callable[[], object], guard: Guard, number: int) -> None:
            stages.append(Stage(run, self._conditions(guard), number))

        def flush() -> None:
            nonlocal work
            if waiting:
                add(self._table([*waiting]).runner(), guard, number)
            waiting[:], work = [], 0

        for step in block.steps:
            if self._is_free(step) or step.output in packed:
                continue
            if step.output in fixed:
                self._in_numpy(step)()
                continue
            if step.guard != guard or work > stretch:
                flush()
            guard, number = step.guard, step.number
            if calls := [*self._calls(step)]:
                waiting += calls
                work += sum(call.work for call in calls)
            elif isinstance(step.op, Scan):
                waiting += self._first_carries(step, step.op)
                flush()
                for run in self._iterations(step, step.op):
                    add(run, guard, number)
            else:
                flush()
                add(self._in_numpy(step), guard, number)
        flush()
        addresses = compiling.addresses(call.function for t in self.tables for call in t.calls)
        for table in self.tables:
            table.rows[:, 0] = [addresses[call.function] for call in table.calls]
        return stages

    def _table(self, calls: Sequence[Call], repeats: int = 1) -> Table:
        is_long = repeats * sum(call.work for call in calls) >= SMALLEST_SHARED_TABLE
        self.tables.append(Table(calls, self.threads if is_long else 1))
        return self.tables[-1]

    def _is_free(self, step: Step) -> bool:
        if step.op.is_view:
            self.arrays[step.output] = step.op.view(*map(self.arrays.__getitem__, step.inputs))
            self.moves[step.output] = self.moves.get(step.inputs[0], 0)
        return step.op.is_view or isinstance(step.op, Joined)

    def _conditions(self, guard: Guard) -> list[tuple[Array, bool]]:
        return [(self.arrays[predicate], side) for predicate, side in outermost_first(guard)]

    def _in_numpy(self, step: Step) -> Callable[[], object]:
        op, inputs = step.op, [self.arrays[x] for x in step.inputs]
        outputs = tuple(self.arrays[x] for x in step.outputs)
        kernel = functools.partial(
            op.kernel, out=outputs if isinstance(op, MultiOp) else outputs[0]
        )
        if not op.routes:
            return functools.partial(kernel, *inputs)
        pairs = [(x, self._conditions(y.guard - step.guard)) for x, y in zip(inputs, step.inputs)]
        return lambda: kernel(*[x if all_hold(conditions) else None for x, conditions in pairs])

    def _at(self, x: Tensor) -> Argument:
        return Argument(self.arrays[x], self.moves.get(x, 0))

    def _calls(self, step: Step) -> Iterator[Call]:
        if is_product(step):
            yield product_call(*map(self._at, (*step.inputs, step.output)))
        elif isinstance(step.op, sparse.SparseProduct):
            yield sparse_call(*map(self._at, (*step.inputs, step.output)))
        elif loop := self.loops.get(step.output):
            yield from (fill(self._at(x), start) for x, start in loop.starts.items())
            arguments = [
                Argument(self.flag)
                if x is None
                else Argument(part(self.arrays[x]), self._at(x).move)
                for x, part in loop.operands
            ]
            yield loop_call(loop, arguments, math.prod(step.op.space))  # type: ignore[attr-defined]

    def _first_carries(self, step: Step, op: Scan) -> list[Call]:
        """A carry lives in the array of its final value."""
        pairs = zip(step.inputs[: op.carries], step.outputs)
        return [for_each(copying, self._at(first), self._at(final)) for first, final in pairs]

    def _iterations(self, step: Step, op: Scan) -> Iterator[Callable[[], object]]:
        body, arrays, count = op.body, self.arrays, op.carries
        _, sequences, shared = op.split([*zip(body.inputs, step.inputs)])
        for inner, outer in (*zip(body.inputs[:count], step.outputs), *shared):
            arrays[inner] = arrays[outer]
        for inner, outer in (*sequences, *zip(body.outputs[count:], step.outputs[count:])):
            made = body.definitions.get(inner)
            writes = made.inputs if made and isinstance(made.op, Joined) else ()
            for x in (inner, *writes):
                arrays[x], self.moves[x] = arrays[outer][0, ...], nbytes(inner)
        calls = [
            call for each in body.steps if not self._is_free(each) for call in self._calls(each)
        ]
        pairs = zip(body.outputs[:count], step.outputs)
        calls += [for_each(copying, self._at(new), self._at(carry)) for new, carry in pairs]
        table, order = self._table(calls, op.length), range(op.length)[:: -1 if op.reverse else 1]
        stretch = max(int(STRETCH / (1 + sum(call.work for call in calls))), 1)
        return (table.runner(order[i : i + stretch]) for i in range(0, op.length, stretch))


def _elements(block: Block) -> int:
    """How many the loops go through, which BLAS cannot help with."""
    total = 0
    for step in block.steps:
        match step.op:
            case Fused() as op:
                total += math.prod(op.space)
            case Scan() as op:
                total += op.length * _elements(op.body)
            case sparse.SparseProduct():
                total += step.inputs[0].size * step.output.shape[0] * step.output.shape[2] // 8
    return total


def all_hold(conditions: list[tuple[Array, bool]]) -> bool:
    return all(bool(array) == side for array, side in conditions)
