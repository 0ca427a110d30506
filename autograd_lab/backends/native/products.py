"""Chooses the routine for a matrix product, and writes down what that routine needs to know."""

from __future__ import annotations

import math

import numpy as np

from autograd_lab.backends.native import driver, kernels
from autograd_lab.backends.native.compiling import Routine
from autograd_lab.backends.native.layouts import blas_form, strides_of
from autograd_lab.core.arrays import Array, aligned_bytes

SMALL = 2**20  # multiplications
THIN = 16
LONGEST_TILE, SHORTEST_DOT = 4096, 64  # terms in each sum

BY_BLAS = Routine(driver.by_blas, driver.BLAS_SIGNATURE)
BY_TILES, BY_DOTS = (Routine(f, kernels.SIGNATURE) for f in (kernels.by_tiles, kernels.by_dots))


def routine_for(a: Array, b: Array) -> Routine:
    (m, k), n = a.shape[-2:], b.shape[-1]
    if a.dtype != np.float32 or (m * n * k > SMALL and min(m, n, k) > THIN):
        return BY_BLAS
    if k >= SHORTEST_DOT and strides_of(a)[-1] == strides_of(b)[-2] == 1:
        return BY_DOTS
    return BY_TILES if k <= LONGEST_TILE else BY_BLAS


def further_arguments(routine: Routine, a: Array, b: Array, out: Array) -> list[Array]:
    """Those that follow a, b and out."""
    (m, k), n, stack = a.shape[-2:], b.shape[-1], out.shape[:-2]
    places = np.indices(stack).reshape(len(stack), math.prod(stack)).T
    strides = [strides_of(np.broadcast_to(x, stack + x.shape[-2:]))[:-2] for x in (a, b, out)]
    offsets = places @ np.array(strides, np.int64).reshape(3, len(stack)).T
    if routine is not BY_BLAS:
        settings = [m, n, k, *strides_of(a)[-2:], *strides_of(b)[-2:], len(places)]
        lines = kernels.HEIGHT + k * (routine is BY_TILES)
        scratch = aligned_bytes(4 * kernels.WIDTH * lines)
        scratch.fill(0)
        return [np.append(settings, offsets).astype(np.int64), scratch]

    # BLAS takes every setting by its address.
    (flip_a, a_line), (flip_b, b_line), (_, out_line) = map(blas_form, (a, b, out))  # type: ignore[misc]
    letters = np.array([ord("NT"[flip_b]), ord("NT"[flip_a])], np.uint8)
    sizes, factors = (
        np.array([n, m, k, b_line, a_line, out_line], np.int32),
        np.array([1, 0], a.dtype),
    )
    flips, (n, m, k, b_line, a_line, out_line) = _addresses(letters), _addresses(sizes)
    one, zero = _addresses(factors)
    gemm = driver.gemm(a.dtype.char)
    settings = [gemm, *flips, n, m, k, one, b_line, a_line, zero, out_line, len(places)]
    return [np.append(settings, offsets * a.itemsize).astype(np.int64), letters, sizes, factors]


def _addresses(array: Array) -> range:
    return range(array.ctypes.data, array.ctypes.data + array.nbytes, array.itemsize)
