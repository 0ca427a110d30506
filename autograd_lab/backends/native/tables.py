"""Lays a block's calls out in tables for the driver, with the addresses of their arrays."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.backends.native import compiling, driver
from autograd_lab.backends.native.layouts import blas_form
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
    function: Function | int  # a loop, or an address
    arguments: list[tuple[Array, int]]  # each with the bytes that it moves in an iteration
    work: float


class Table:
    def __init__(self, calls: Sequence[Call], addresses: Mapping[Any, int]) -> None:
        self.calls = calls  # they keep the arrays alive
        self.rows = np.zeros((len(calls), driver.WIDTH), np.int64)
        for row, (function, arguments, _) in zip(self.rows, calls):
            row[0] = addresses.get(function, function)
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
        self,
        arrays: dict[Tensor, Array],
        loops: Mapping[Tensor, Loop],
        addresses: Mapping[Any, int],
        flag: Array,
    ) -> None:
        self.arrays, self.loops, self.addresses, self.flag = arrays, loops, addresses, flag
        self.moves: dict[Tensor, int] = {}

    def stages(
        self, block: Block, fixed: Iterable[Tensor], packed: Iterable[Tensor]
    ) -> list[Stage]:
        """A `fixed` value is computed now. A `packed` one was written part by part."""
        stages: list[Stage] = []
        waiting: list[Call] = []
        guard, work, fixed, packed = Guard(), 0.0, set(fixed), set(packed)

        def add(run: Callable[[], object], guard: Guard, number: int = 0) -> None:
            stages.append(Stage(run, self._conditions(guard), number))

        def flush() -> None:
            nonlocal work
            if waiting:
                add(Table([*waiting], self.addresses).runner(), guard)
            waiting[:], work = [], 0

        for step in block.steps:
            if step.output in packed or self._is_free(step):
                continue
            if step.output in fixed:
                self._in_numpy(step)()
                continue
            if step.guard != guard or work > STRETCH:
                flush()
                guard = step.guard
            if calls := [*self._calls(step)]:
                waiting += calls
                work += sum(call.work for call in calls)
            elif isinstance(step.op, Scan):
                waiting += self._first_carries(step, step.op)
                flush()
                for run in self._iterations(step, step.op):
                    add(run, guard)
            else:
                flush()
                add(self._in_numpy(step), guard, step.number)
        flush()
        return stages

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
            plan = _product_plan(*(self.arrays[x] for x in (*step.inputs, step.output)))
            arguments = [*map(self._at, (*step.inputs, step.output)), *((x, 0) for x in plan)]
            yield Call(driver.products.address, arguments, step.op.flops(step.output, *step.inputs))
        elif loop := self.loops.get(step.output):
            for x, start in loop.starts.items():
                yield self._simple(filling, (np.array(start, x.dtype), 0), x)
            arguments = [
                (self.flag, 0) if x is None else (part(self.arrays[x]), self.moves.get(x, 0))
                for x, part in loop.operands
            ]
            work = 10 * math.prod(step.op.space)  # type: ignore[attr-defined]
            yield Call(loop.function, [*arguments, (np.array(loop.sizes, np.int64), 0)], work)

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
        table, order = Table(calls, self.addresses), range(op.length)[:: -1 if op.reverse else 1]
        stretch = max(int(STRETCH / (1 + sum(call.work for call in calls))), 1)
        return (table.runner(order[i : i + stretch]) for i in range(0, op.length, stretch))


def all_hold(conditions: list[tuple[Array, bool]]) -> bool:
    return all(bool(array) == side for array, side in conditions)


def addresses_for(block: Block, loops: Mapping[Tensor, Loop]) -> dict[Function, int]:
    """Of every function that the block's tables call."""
    filled = (x for loop in loops.values() for x in loop.starts)
    scans = (step for step in block.steps if isinstance(step.op, Scan))
    carried = (x for step in scans for x in step.outputs[: step.op.carries])  # type: ignore[attr-defined]
    return compiling.addresses(
        itertools.chain(
            (loop.function for loop in loops.values()),
            (filling(type_name(x.dtype)) for x in filled),
            (copying(type_name(x.dtype)) for x in carried),
        )
    )


def _product_plan(a: Array, b: Array, out: Array) -> list[Array]:
    """The `plan` of `driver.products`, and then the arrays that it points into."""
    (flip_a, a_line), (flip_b, b_line) = blas_form(a), blas_form(b)  # type: ignore[misc]
    (m, k), n, stack = a.shape[-2:], b.shape[-1], out.shape[:-2]
    letters = np.array([ord("NT"[flip_b]), ord("NT"[flip_a])], np.uint8)
    sizes, factors = np.array([n, m, k, b_line, a_line], np.int32), np.array([1, 0], a.dtype)
    flips, (n, m, k, b_line, a_line), (one, zero) = (
        range(x.ctypes.data, x.ctypes.data + x.nbytes, x.itemsize)
        for x in (letters, sizes, factors)
    )
    places = np.indices(stack).reshape(len(stack), math.prod(stack)).T
    strides = [np.broadcast_to(x, stack + x.shape[-2:]).strides[:-2] for x in (a, b, out)]
    offsets = places @ np.array(strides, np.int64).reshape(3, len(stack)).T
    settings = [
        driver.GEMM[a.dtype.char],
        *flips,
        n,
        m,
        k,
        one,
        b_line,
        a_line,
        zero,
        n,
        len(places),
    ]
    return [np.append(settings, offsets).astype(np.int64), letters, sizes, factors]
