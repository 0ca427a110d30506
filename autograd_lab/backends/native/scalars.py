"""Functions of single numbers that the generated loops call.

A call to the C library's exp would keep a loop from working on eight numbers at once. So float32's
exp and log are polynomials here, and tanh and the others are made from them.
"""

import math
from typing import Any

from llvmlite import ir
from numba import float32, njit
from numba.extending import intrinsic

from autograd_lab.ops.activations import NormalCdf

# Other fast-math flags would let the compiler assume that no number is NaN or infinite.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "cache": True}
scalar = njit(no_cpython_wrapper=True, **OPTIONS)

ONE, HALF, LOG2_E = float32(1), float32(0.5), float32(1 / math.log(2))
LN2_HIGH = float32(355 / 512)  # it has so few digits that its whole multiples are exact
LN2_LOW = float32(math.log(2) - 355 / 512)
ROUNDER = float32(1.5 * 2**23)  # adding it leaves no digits after the point
C2, C3, C4, C5, C6, C7 = (float32(1 / math.factorial(n)) for n in range(2, 8))
L3, L5, L7, L9 = (float32(2 / n) for n in (3, 5, 7, 9))
ROOT_OF_TWO, SHIFT, INFINITY = float32(math.sqrt(2)), float32(24), float32(math.inf)
P6, P5, P4, P3, P2, P1, P0 = map(float32, NormalCdf.P)


@intrinsic
def select(_: Any, condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b`, with no jump."""
    return a(condition, a, a), lambda _, builder, __, args: builder.select(*args)


@intrinsic
def add_in_any_order(_: Any, total: Any, x: Any) -> Any:
    """total + x, with leave to keep several running totals side by side."""
    flags = ("reassoc", "nsz", "contract")
    return total(total, total), lambda _, builder, __, args: builder.fadd(*args, flags=flags)


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    """The larger of two floats, or NaN if one is."""

    def write(_: Any, builder: Any, __: Any, args: Any) -> Any:
        kind = args[0].type
        signature = ir.FunctionType(kind, [kind, kind])
        return builder.call(
            builder.module.declare_intrinsic("llvm.maximum", [kind], signature), args
        )

    return a(a, a), write


@intrinsic
def power_of_two(_: Any, rounded: Any) -> Any:
    """2ⁿ from ROUNDER + n, whose last bits are n. They move to the place of a float's exponent."""

    def write(_: Any, builder: Any, __: Any, args: Any) -> Any:
        whole = ir.IntType(32)
        exponent = builder.add(builder.bitcast(args[0], whole), whole(127))
        return builder.bitcast(builder.shl(exponent, whole(23)), ir.FloatType())

    return float32(float32), write


@intrinsic
def exponent_of(_: Any, x: Any) -> Any:
    """The whole number n with 2ⁿ ≤ x < 2ⁿ⁺¹, read from the bits of x."""

    def write(_: Any, builder: Any, __: Any, args: Any) -> Any:
        whole = ir.IntType(32)
        exponent = builder.lshr(builder.bitcast(args[0], whole), whole(23))
        return builder.sitofp(builder.sub(exponent, whole(127)), ir.FloatType())

    return float32(float32), write


@scalar
def _expm1_of_rest(x: Any) -> Any:
    """eʳ - 1 by its series, where r is x less the nearest whole multiple of ln 2."""
    n = (x * LOG2_E + ROUNDER) - ROUNDER
    r = (x - n * LN2_HIGH) - n * LN2_LOW
    s = r * r  # in pairs, so that few products have to wait for another
    return r + s * ((C2 + r * C3) + s * ((C4 + r * C5) + s * (C6 + r * C7)))


@scalar
def exp(x: Any) -> Any:
    x = select(x < float32(-104), float32(-104), select(x > float32(89), float32(89), x))
    rounded = x * LOG2_E + ROUNDER
    half = (rounded - ROUNDER) * HALF + ROUNDER  # at both ends, 2ⁿ in one piece would be no float
    return (ONE + _expm1_of_rest(x)) * power_of_two(half) * power_of_two(rounded - half + ROUNDER)


@scalar
def expm1(x: Any) -> Any:
    return select(abs(x) < float32(1 / 3), _expm1_of_rest(x), exp(x) - ONE)


@scalar
def log(x: Any) -> Any:
    """For x = 2ⁿ (1 + f) with a small f, it is n ln 2 + 2 atanh(s), where s = f / (2 + f)."""
    shift = select(x < ONE, SHIFT, -SHIFT)  # away from both ends of the floats
    moved = x * power_of_two(ROUNDER + shift)
    n = exponent_of(moved * ROOT_OF_TWO)
    f = moved * power_of_two(ROUNDER - n) - ONE
    s = f / (float32(2) + f)
    z, n = s * s, n - shift
    y = n * LN2_HIGH + (n * LN2_LOW + (f - s * (f - z * (L3 + z * (L5 + z * (L7 + z * L9))))))
    edge = select(x == 0, -INFINITY, select(x < 0, float32(math.nan), x))
    return select((x > 0) & (x < INFINITY), y, edge)


@scalar
def log1p(x: Any) -> Any:
    u = ONE + x
    lost = (x - (u - ONE)) / u  # what the rounding of u has taken from the logarithm
    return log(u) + select(lost == lost, lost, float32(0))


@scalar
def tanh(x: Any) -> Any:
    x = x + x
    x = select(x < float32(-20), float32(-20), select(x > float32(20), float32(20), x))
    scale = power_of_two(x * LOG2_E + ROUNDER)
    less_one = scale * _expm1_of_rest(x) + (scale - ONE)  # e²ˣ - 1 keeps its digits near 0
    return less_one / (less_one + float32(2))


@scalar
def normal_cdf(x: Any) -> Any:
    s = x * x
    return ONE / (
        ONE + exp(x * (P0 + s * (P1 + s * (P2 + s * (P3 + s * (P4 + s * (P5 + s * P6)))))))
    )


@scalar
def multiply_no_nan(a: Any, b: Any) -> Any:
    product = a * b
    return select((product != product) & ((a == a) & (b == b)), type(a)(0), product)
