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
