"""Functions of single numbers that the generated loops call.

A call to the C library's exp would keep a loop from working on eight numbers at once. So float32's
exp is a polynomial here, and tanh and the normal distribution function are made from it.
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
