"""Lays a block's calls out in tables for the driver, with the addresses of their arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from autograd_lab.backends.native import compiling, driver, products, sparse
from autograd_lab.backends.native.compiling import Routine
from autograd_lab.backends.native.loops import Function, Loop, copying, filling
from autograd_lab.backends.native.primitives import Joined, is_product, type_name
from autograd_lab.compiler.memory import nbytes
from autograd_lab.core.arrays import Array
from autograd_lab.core.guards import outermost_first
from autograd_lab.core.several import MultiOp
from autograd_lab.core.tensor import Guard, Tensor
from autograd_lab.ir.block import Block, Step
from autograd_lab.transforms.scan import Scan

STRETCH = 1e9  # arithmetic operations, after which Python gets the chance to answer Ctrl-C


class Stage(NamedTuple):
    """What Python calls: the driver, or a NumPy kernel."""

    run: Callable[[], object]
    conditions: list[tuple[Array, bool]]  # it runs only if each array holds this
    number: int


class Call(NamedTuple):
    function: Function | Routine
    arguments: list[tuple[Array, int]]  # each with the bytes that it moves in an iteration
    work: float


class Table:
    def __init__(self, calls: Sequence[Call]) -> None:
        self.calls = calls  # they keep the arrays alive
        self.rows = np.zeros((len(calls), driver.WIDTH), np.int64)
        for row, (_, arguments, _) in zip(self.rows, calls):
            row[1 : 1 + len(arguments)] = [array.ctypes.data for array, _ in arguments]
            row[1 + driver.ARGUMENTS :][: len(arguments)] = [move for _, move in arguments]

    def runner(self, iterations: range = range(1)) -> Callable[[], object]:
        span = iterations.start, iterations.stop, iterations.step
        run = functools.partial(driver.run_table, self.rows.ctypes.data, len(self.rows), *span)
        vars(run)["table"] = self
        return run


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
        stages: list[Stage] = []
        waiting: list[Call] = []
        guard, work, fixed, packed = Guard(), 0.0, set(fixed), set(packed)

        number = 0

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

    def _table(self, calls: Sequence[Call]) -> Table:
        self.tables.append(Table(calls))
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

    def _at(self, x: Tensor) -> tuple[Array, int]:
        return self.arrays[x], self.moves.get(x, 0)

    def _calls(self, step: Step) -> Iterator[Call]:
        if is_product(step):
            a, b, out = (self.arrays[x] for x in (*step.inputs, step.output))
            routine = products.routine_for(a, b)
            yield self._routine(routine, step, products.further_arguments(routine, a, b, out))
        elif isinstance(step.op, sparse.SparseProduct):
            sizes = np.array([*step.inputs[2].shape, step.op.rows], np.int64)
            yield self._routine(sparse.ROUTINE, step, [sizes])
        elif loop := self.loops.get(step.output):
            for x, start in loop.starts.items():
                yield self._simple(filling, (np.array(start, x.dtype), 0), x)
            arguments = [
                (self.flag, 0) if x is None else (part(self.arrays[x]), self.moves.get(x, 0))
                for x, part in loop.operands
            ]
            work = 10 * math.prod(step.op.space)  # type: ignore[attr-defined]
            yield Call(loop.function, [*arguments, (np.array(loop.sizes, np.int64), 0)], work)

    def _routine(self, routine: Routine, step: Step, others: list[Array]) -> Call:
        arguments = [*map(self._at, (*step.inputs, step.output)), *((x, 0) for x in others)]
        return Call(routine, arguments, step.op.flops(step.output, *step.inputs))

    def _simple(
        self, kind: Callable[[str], Function], source: tuple[Array, int], x: Tensor
    ) -> Call:
        arguments = [source, self._at(x), (np.array([x.size], np.int64), 0)]
        return Call(kind(type_name(x.dtype)), arguments, x.size)

    def _first_carries(self, step: Step, op: Scan) -> list[Call]:
        """A carry lives in the array of its final value."""
        pairs = zip(step.inputs[: op.carries], step.outputs)
        return [self._simple(copying, self._at(first), final) for first, final in pairs]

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
        calls += [self._simple(copying, self._at(new), carry) for new, carry in pairs]
        table, order = self._table(calls), range(op.length)[:: -1 if op.reverse else 1]
        stretch = max(int(STRETCH / (1 + sum(call.work for call in calls))), 1)
        return (table.runner(order[i : i + stretch]) for i in range(0, op.length, stretch))


def all_hold(conditions: list[tuple[Array, bool]]) -> bool:
    return all(bool(array) == side for array, side in conditions)
