"""The mistakes that show in the numbers alone, with no knowledge of the op."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.checkers.mistakes import Mistake
from autograd_lab.core.arrays import Array

Findings = Iterator[tuple[Mistake, str]]  # each with a detail, which may be empty


def alike(a: Any, b: Any) -> bool:
    """Equal but for rounding. Two sets of zeros are no evidence of anything."""
    scale = np.abs(b).max(initial=0)
    return bool(0 < scale < np.inf and (np.abs(a - b) <= 1e-3 * np.abs(b) + 1e-5 * scale).all())


def ratio(claimed: Array, true: Array) -> float | None:
    """The number that turns `true` into `claimed`, if there is one."""
    factor = float(claimed @ true / (true @ true)) if true.any() else 0.0
    return factor if alike(claimed, factor * true) else None


@dataclass
class Evidence:
    """A wrong gradient, and the true one at some places. Each method looks for one mistake."""

    claimed: Array  # whole, in whatever shape it came
    true: Array  # at `places`
    places: Array  # flat indices
    x: Array  # the input that the gradient belongs to
    sizes: Sequence[int] = ()  # of the axes and arrays nearby: likely factors

    def at_places(self, gradient: Array | None) -> Array:
        if gradient is None or gradient.shape != self.x.shape:
            return np.full(self.places.size, np.nan)
        return gradient.ravel()[self.places]

    def is_true(self, gradient: Array | None) -> bool:
        return alike(self.at_places(gradient), self.true)

    @functools.cached_property
    def yours(self) -> Array:
        return self.at_places(self.claimed)

    def findings(self) -> Findings:
        if not np.isfinite(self.claimed).all():
            yield Mistake.NOT_FINITE, ""
            return
        yield from self.scaled()
        yield from self.rearranged()
        yield from self.unmasked()

    def scaled(self) -> Findings:
        if (factor := ratio(self.yours, self.true)) is None:
            return
        size = abs(factor)
        counts = [n for n in (1, 2, *self.x.shape, self.x.size, *self.sizes) if n]
        familiar = [str(n) for n in counts if alike(size, n)]
        familiar += [f"1/{n}" for n in counts if alike(size, 1 / n)]
        # Any one number is a multiple of any other, so a strange factor needs more witnesses.
        witnesses = np.unique((self.true / np.abs(self.true).max()).round(3))
        if not familiar and np.count_nonzero(np.unique(np.abs(witnesses))) < 2:
            return
        if factor < 0:
            yield Mistake.SIGN, ""
        if familiar[:1] != ["1"] or (factor > 0 and np.count_nonzero(witnesses) > 1):
            shown = familiar[0] if familiar and familiar[0] != "1" else f"{size:.5g}"
            yield Mistake.FACTOR, f"{shown} times the true gradient"

    def rearranged(self) -> Findings:
        claimed, shape = self.claimed, self.x.shape
        if claimed.size > self.x.size and self.is_true(summed_to(claimed, shape)):
            yield Mistake.BROADCAST, ""
        if claimed.size != self.x.size:
            return
        if self.is_true(claimed.reshape(shape)):
            yield Mistake.SHAPE, ""
            return
        if any(self.is_true(claimed.transpose(axes)) for axes in _orders(claimed.ndim)):
            yield Mistake.TRANSPOSE, ""
        for axes in _orders(len(shape)):
            unturned = claimed.reshape([shape[axis] for axis in axes])
            if claimed.shape == shape and self.is_true(unturned.transpose(np.argsort(axes))):
                yield Mistake.RESHAPE, ""

    def unmasked(self) -> Findings:
        yours, true = self.yours, self.true
        blocked = np.abs(true) <= 1e-9 * np.abs(true).max()
        if blocked.any() and yours[blocked].any():
            factor = ratio(yours[~blocked], true[~blocked])
            if factor and (alike(factor, 1) or (factor > 0 and (~blocked).sum() > 2)):
                yield Mistake.MASK, "the true gradient is 0 at some elements"
        below = self.x.ravel()[self.places] < 0  # as for leaky_relu and abs
        if below.sum() > 1 and alike(yours[~below], true[~below]):
            factor = ratio(yours[below], true[below])
            if factor and not alike(factor, 1):
                yield Mistake.MASK, "negative inputs have another slope"


def is_part_of_sum(claimed: Array, terms: Sequence[Array]) -> bool:
    """Whether `claimed` is one of the terms, all but one, or those before or after some point."""
    if len(terms) < 2:
        return False
    total = np.sum(terms, axis=0)
    parts = [*terms, *np.cumsum(terms, axis=0)[:-1]]
    return any(alike(claimed, part) or alike(claimed, total - part) for part in parts)


def summed_to(array: Array, shape: tuple[int, ...]) -> Array | None:
    if (extra := array.ndim - len(shape)) < 0:
        return None
    stretched = tuple(axis for axis, size in enumerate(shape) if size == 1)
    return np.asarray(array.sum(tuple(range(extra))).sum(stretched, keepdims=True))


def _orders(ndim: int) -> Iterator[tuple[int, ...]]:
    return itertools.islice(itertools.permutations(range(ndim)), 1, 24)
