"""Calls compiled loops and BLAS one after the other, with no Python between them.

A table has a row for each call: the function's address, its arguments, which are all pointers, and
how far each of those moves from one iteration of a scan to the next.
"""

from typing import Any

from llvmlite import ir
from numba import int64, njit, types, void
from numba.extending import get_cython_function_address, intrinsic

ARGUMENTS = 22  # a function that takes fewer does not see the rest
WIDTH = 1 + 2 * ARGUMENTS
BLAS_SIGNATURE = void(int64, int64, int64, types.CPointer(int64))
WORD = ir.IntType(64)
CLAIMS, PATIENCE = 16, 20_000


def _call(builder: Any, address: Any, arguments: list[Any]) -> None:
    kind = ir.FunctionType(ir.VoidType(), [WORD] * len(arguments))
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


@intrinsic
def call_row(_: Any, row: Any, iteration: Any) -> Any:
    def write(context: Any, builder: Any, _: Any, args: Any) -> None:
        start = builder.inttoptr(args[0], WORD.as_pointer())
        address, *words = (builder.load(builder.gep(start, [WORD(i)])) for i in range(WIDTH))
        pairs = zip(words[:ARGUMENTS], words[ARGUMENTS:])
        _call(builder, address, [builder.add(x, builder.mul(args[1], move)) for x, move in pairs])

    return void(int64, int64), write


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    def write(context: Any, builder: Any, _: Any, args: Any) -> None:
        _call(builder, args[0], [builder.extract_value(args[1], i) for i in range(len(arguments))])

    return void(int64, arguments), write


@njit(nogil=True, cache=True)
def run_table(table: int, rows: int, first: int, stop: int, direction: int) -> None:
    for iteration in range(first, stop, direction):
        for row in range(rows):
            call_row(table + 8 * WIDTH * row, iteration)


@intrinsic(prefer_literal=True)
def atomic(_: Any, operation: Any, numbers: Any, place: Any, x: Any) -> Any:
    """Combines x into numbers[place], which no other thread can disturb. Returns the old one."""

    def write(context: Any, builder: Any, _: Any, args: Any) -> Any:
        target = builder.gep(builder.inttoptr(args[1], WORD.as_pointer()), [args[2]])
        if operation.literal_value == "read":
            return builder.load_atomic(target, "acquire", 8)
        return builder.atomic_rmw(operation.literal_value, target, args[3], "acq_rel")

    return int64(operation, int64, int64, int64), write


@njit(nogil=True, cache=True)
def run_shared(
    table: int, ends: Any, span: tuple[int, int, int], pause: int, state: Any, thread: int
) -> None:
    """Several threads run this at once. The rows up to each of `ends` may run side by side.

    A thread takes its own row of such a round first, and then any that nobody has begun, so it
    never waits for a thread that is late. `state` counts the calls that are done, and from CLAIMS
    on, how often each row was begun.
    """
    counts = state.ctypes.data
    for turn, iteration in enumerate(range(span[0], span[1], span[2])):
        start = 0
        for end in ends:
            for k in range(end - start):
                row = start + (thread + k) % (end - start)
                if atomic("max", counts, CLAIMS + row, turn + 1) <= turn:
                    call_row(table + 8 * WIDTH * row, iteration)
                    atomic("add", counts, 0, 1)
            start, waited = end, 0
            while atomic("read", counts, 0, 0) < turn * ends[-1] + end:
                if (waited := waited + 1) > PATIENCE:  # the other thread may need this core
                    call(pause, (0,))


def gemm(char: str) -> int:
    name = {"f": "sgemm", "d": "dgemm"}[char]
    return int(get_cython_function_address("scipy.linalg.cython_blas", name))


def by_blas(a: int, b: int, out: int, plan: Any) -> None:
    """A stack of matrix products. BLAS goes by columns, so it is asked for Bᵀ·Aᵀ.

    `plan` holds gemm's address, ten pointers to settings, the count, and three offsets for each.
    """
    gemm, flip_b, flip_a, n, m, k = plan[0], plan[1], plan[2], plan[3], plan[4], plan[5]
    one, b_line, a_line, zero, out_line = plan[6], plan[7], plan[8], plan[9], plan[10]
    for i in range(12, 12 + 3 * plan[11], 3):
        x, y, z = a + plan[i], b + plan[i + 1], out + plan[i + 2]
        call(gemm, (flip_b, flip_a, n, m, k, one, y, b_line, x, a_line, zero, z, out_line))
