"""Products of small, thin or sparse float32 matrices, which BLAS takes too long to prepare for.

A piece of the result stays in the processor's registers until it is done. Python has no word for a
register of several numbers, so the innermost loops are written with LLVM's instructions.
"""

import functools
from typing import Any

from llvmlite import ir
from numba import float32, int64, types, void
from numba.core import cgutils
from numba.extending import intrinsic

from autograd_lab.backends.native.scalars import add_in_any_order

HEIGHT, WIDTH = 4, 16  # of a tile
FLOATS = types.CPointer(float32)
SIGNATURE = void(FLOATS, FLOATS, FLOATS, types.CPointer(int64), FLOATS)
SPARSE_SIGNATURE = void(FLOATS, types.CPointer(types.uint32), FLOATS, FLOATS, types.CPointer(int64))
STRIPS = (1, 4, 8, 16, 32)  # the numbers of samples that a sparse product can take at once
SETTINGS = 8  # in a `plan`: m, n, k, the two strides of a and of b, and the size of the stack


@intrinsic
def moved(_: Any, pointer: Any, count: Any) -> Any:
    return pointer(pointer, int64), lambda _, builder, __, args: builder.gep(args[0], [args[1]])


def _zeros(builder: Any, line: Any) -> Any:
    total = cgutils.alloca_once(builder, line)
    builder.store(line([0] * line.count), total)
    return total


def _add_product(builder: Any, total: Any, factor: Any, numbers: Any) -> None:
    """total += factor · numbers, where the first two are pointers and the factor is one number."""
    first = builder.insert_element(numbers.type(None), builder.load(factor), ir.IntType(32)(0))
    lanes = ir.VectorType(ir.IntType(32), numbers.type.count)
    term = builder.fmul(
        builder.shuffle_vector(first, first, lanes(None)), numbers, flags=["contract"]
    )
    builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)


@intrinsic
def tile(_: Any, rows: Any, a_step: Any, b: Any, b_step: Any, depth: Any, targets: Any) -> Any:
    """targets[i][:WIDTH] = Σₖ rows[i][k · a_step] · b[k · b_step :][:WIDTH], for each row i."""

    def write(context: Any, builder: Any, _: Any, args: Any) -> None:
        rows, targets = (cgutils.unpack_tuple(builder, args[i]) for i in (0, 5))
        a_step, b, b_step, depth = args[1:5]
        line = ir.VectorType(ir.FloatType(), WIDTH)
        totals = [_zeros(builder, line) for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            place = builder.gep(b, [builder.mul(loop.index, b_step)])
            numbers = builder.load(builder.bitcast(place, line.as_pointer()), align=4)
            for row, total in zip(rows, totals):
                factor = builder.gep(row, [builder.mul(loop.index, a_step)])
                _add_product(builder, total, factor, numbers)
        for target, total in zip(targets, totals):
            builder.store(builder.load(total), builder.bitcast(target, line.as_pointer()), align=4)

    return void(rows, int64, FLOATS, int64, int64, targets), write


def by_tiles(a: Any, b: Any, out: Any, plan: Any, scratch: Any) -> None:
    """`scratch` has room for a tile, and then for WIDTH columns of b."""
    m, n, k = plan[0], plan[1], plan[2]
    a_down, a_across, b_down, b_across = plan[3], plan[4], plan[5], plan[6]
    spare = scratch, moved(scratch, WIDTH), moved(scratch, 2 * WIDTH), moved(scratch, 3 * WIDTH)
    for place in range(SETTINGS, SETTINGS + 3 * plan[7], 3):
        x, y, z = moved(a, plan[place]), moved(b, plan[place + 1]), moved(out, plan[place + 2])
        for j in range(0, n, WIDTH):
            width, panel, step = min(WIDTH, n - j), moved(y, j * b_across), b_down
            if width < WIDTH or b_across != 1:  # a tile needs whole lines of numbers side by side
                lines = moved(scratch, HEIGHT * WIDTH)
                for column in range(width):
                    for line in range(k):
                        lines[line * WIDTH + column] = panel[line * b_down + column * b_across]
                panel, step = lines, WIDTH
            for i in range(0, m, HEIGHT):
                i1, i2, i3 = min(i + 1, m - 1), min(i + 2, m - 1), min(i + 3, m - 1)
                rows = (
                    moved(x, i * a_down),
                    moved(x, i1 * a_down),
                    moved(x, i2 * a_down),
                    moved(x, i3 * a_down),
                )
                to = (
                    moved(z, i * n + j),
                    moved(z, i1 * n + j),
                    moved(z, i2 * n + j),
                    moved(z, i3 * n + j),
                )
                # A narrow tile may spill into the next row if that is written later.
                fits = width == WIDTH or (n < WIDTH and i3 * n + WIDTH <= m * n)
                tile(rows, a_across, panel, step, k, to if fits else spare)
                for row in range(0 if fits else min(HEIGHT, m - i)):
                    for column in range(width):
                        z[(i + row) * n + j + column] = scratch[row * WIDTH + column]


def by_dots(a: Any, b: Any, out: Any, plan: Any, _: Any) -> None:
    """For long rows of a and long columns of b that both lie side by side. Nine sums at once."""
    m, n, k, a_down, b_across = plan[0], plan[1], plan[2], plan[3], plan[6]
    for place in range(SETTINGS, SETTINGS + 3 * plan[7], 3):
        x, y, z = moved(a, plan[place]), moved(b, plan[place + 1]), moved(out, plan[place + 2])
        for i0 in range(0, m, 3):
            i1, i2 = min(i0 + 1, m - 1), min(i0 + 2, m - 1)
            a0, a1, a2 = moved(x, i0 * a_down), moved(x, i1 * a_down), moved(x, i2 * a_down)
            for j0 in range(0, n, 3):
                j1, j2 = min(j0 + 1, n - 1), min(j0 + 2, n - 1)
                b0, b1, b2 = (
                    moved(y, j0 * b_across),
                    moved(y, j1 * b_across),
                    moved(y, j2 * b_across),
                )
                s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = float32(0)
                for t in range(k):
                    s00 = add_in_any_order(s00, a0[t] * b0[t])
                    s01 = add_in_any_order(s01, a0[t] * b1[t])
                    s02 = add_in_any_order(s02, a0[t] * b2[t])
                    s10 = add_in_any_order(s10, a1[t] * b0[t])
                    s11 = add_in_any_order(s11, a1[t] * b1[t])
                    s12 = add_in_any_order(s12, a1[t] * b2[t])
                    s20 = add_in_any_order(s20, a2[t] * b0[t])
                    s21 = add_in_any_order(s21, a2[t] * b1[t])
                    s22 = add_in_any_order(s22, a2[t] * b2[t])
                z[i0 * n + j0], z[i0 * n + j1], z[i0 * n + j2] = s00, s01, s02
                z[i1 * n + j0], z[i1 * n + j1], z[i1 * n + j2] = s10, s11, s12
                z[i2 * n + j0], z[i2 * n + j1], z[i2 * n + j2] = s20, s21, s22


@intrinsic(prefer_literal=True)
def weighted_sum(
    _: Any, weights: Any, columns: Any, count: Any, lines: Any, target: Any, width: Any
) -> Any:
    """target[:width] = Σₖ weights[k] · lines[columns[k] · width :][:width]."""

    def write(context: Any, builder: Any, _: Any, args: Any) -> None:
        weights, columns, count, lines, target = args[:5]
        line = ir.VectorType(ir.FloatType(), width.literal_value)
        # With several totals, no addition has to wait for the one before.
        totals = [_zeros(builder, line) for _ in range(min(64 // line.count, 4))]
        ways, lines = count.type(len(totals)), builder.bitcast(lines, line.as_pointer())

        def add(total: Any, k: Any) -> None:
            column = builder.zext(builder.load(builder.gep(columns, [k])), count.type)
            numbers = builder.load(builder.gep(lines, [column]), align=4)
            _add_product(builder, total, builder.gep(weights, [k]), numbers)

        even = builder.sub(count, builder.urem(count, ways))
        with cgutils.for_range_slice(builder, count.type(0), even, ways) as (k, _):
            for way, total in enumerate(totals):
                add(total, builder.add(k, count.type(way)))
        with cgutils.for_range(builder, count, start=even) as loop:
            add(totals[0], loop.index)
        result = functools.reduce(builder.fadd, map(builder.load, totals))
        builder.store(result, builder.bitcast(target, line.as_pointer()), align=4)

    return void(FLOATS, columns, int64, FLOATS, FLOATS, width), write


def by_stored_weights(values: Any, index: Any, strips: Any, out: Any, sizes: Any) -> None:
    count, features, width, rows = sizes[0], sizes[1], sizes[2], sizes[3]
    for strip in range(count):
        lines = moved(strips, strip * features * width)
        for row in range(sizes[4], sizes[5]):
            first, stored = int64(index[row]), int64(index[row + 1]) - int64(index[row])
            weights, columns = moved(values, first), moved(index, rows + 1 + first)
            target = moved(out, (strip * rows + row) * width)
            if width == 1:
                weighted_sum(weights, columns, stored, lines, target, 1)
            elif width == 4:
                weighted_sum(weights, columns, stored, lines, target, 4)
            elif width == 8:
                weighted_sum(weights, columns, stored, lines, target, 8)
            elif width == 16:
                weighted_sum(weights, columns, stored, lines, target, 16)
            else:
                weighted_sum(weights, columns, stored, lines, target, 32)
