"""Finite differences that know their own error, so that they raise no false alarm."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.checkers.running import replaced, run
from autograd_lab.core.arrays import Array
from autograd_lab.core.ordering import topological_order

TOLERANCE = 1e-4  # relative
SMALL = 128  # an input of up to this many elements is checked element by element
SPOT_CHECKS = 8  # of a larger one, beside the directions that move all of its elements at once


class Slope(NamedTuple):
    """The derivative of Σ upstream · f along one direction."""

    value: float
    bend: float  # half the gap between the slopes on either side: wide at a kink
    noise: float  # what rounding may have added
    outputs: Array  # the derivative of each element of f, flat
    step: float

    @property
    def doubt(self) -> float:
        return self.bend + self.noise


class Differences:
    """Measures how f responds to one of its inputs."""

    def __init__(
        self,
        f: Callable[..., Any],
        arrays: Sequence[Any],
        position: int,
        upstream: Array,
        rounding: float = 0.0,  # the error in Σ upstream · f that arises inside f
    ) -> None:
        self.f, self.arrays, self.position, self.rounding = f, arrays, position, rounding
        self.x: Array = arrays[position]
        self.centre = self.at(self.x)
        self.finite = np.isfinite(self.centre)  # a deliberate -inf has no slope to check
        self.upstream = np.where(self.finite, upstream.ravel(), 0)
        output, _ = run(f, arrays)
        nodes = topological_order([output], lambda node: node.requires_grad)
        self.epsilon = max((float(np.finfo(node.dtype).eps) for node in nodes), default=2.0**-52)
        self.measured = 0

    def at(self, x: Array) -> Array:
        output, _ = run(self.f, replaced(self.arrays, self.position, np.asarray(x)))
        return output.value.astype(np.float64).ravel()

    def slope(self, direction: Array, step: float) -> Slope | None:
        """None if the step leaves the domain of f."""
        try:
            above, below = (self.at(self.x + side * step * direction) for side in (1, -1))
            right = np.where(self.finite, above - self.centre, 0) / step
            left = np.where(self.finite, self.centre - below, 0) / step
        except (ValueError, ArithmeticError):  # such as probabilities that no longer sum to 1
            return None
        if not (np.isfinite(right).all() and np.isfinite(left).all()):
            return None
        moved = (right != 0) | (left != 0)
        affected = moved if moved.any() else self.finite
        epsilon = self.epsilon
        if moved.any() and (above[moved].astype(np.float32) == above[moved]).all():
            epsilon = max(epsilon, 2.0**-23)  # the user's own code works in float32
        outputs = (right + left) / 2
        size = np.linalg.norm(self.upstream[affected] * self.centre[affected])
        return Slope(
            value=float(self.upstream @ outputs),
            bend=float(np.abs(self.upstream) @ np.abs(right - left)) / 2,
            noise=float(2 * epsilon * size + self.rounding) / step,
            outputs=outputs,
            step=step,
        )

    def only(self, place: int) -> Array:
        direction = np.zeros(self.x.shape)
        direction.flat[place] = 1
        return direction

    def element(self, place: int, claimed: float = np.nan, floor: float = 0.0) -> Slope | None:
        """The least doubtful slope of several step sizes, or the first to confirm `claimed`."""
        direction, best = self.only(place), None
        for step in _steps(abs(float(self.x.flat[place]))):
            if (slope := self.slope(direction, step)) is None:
                continue
            if best is None:
                self.measured += 1
            tolerance = TOLERANCE * abs(slope.value) + floor
            if abs(slope.value - claimed) <= tolerance:
                return slope
            if best is None or slope.doubt < best.doubt:
                best = slope
            if np.isnan(claimed) and slope.doubt < tolerance / 10:
                break
        return best

    def first_wrong(self, claimed: Array) -> int | None:
        """The flat index of an element of the claimed gradient that is wrong beyond doubt."""
        flat = claimed.ravel()
        floor = 1e-6 * float(np.abs(flat[np.isfinite(flat)]).max(initial=0))
        for place in self.suspects(flat):
            slope = self.element(place, flat[place], floor)
            if slope is None or (excess := _excess(slope, flat[place])) <= floor:
                continue
            # Kinks inside a step can cancel in `bend`, but then other steps give other slopes.
            others = (self.slope(self.only(place), slope.step * k) for k in (0.1, 0.3, 2))
            drift = max((abs(s.value - slope.value) - s.noise / 2 for s in others if s), default=0)
            if not excess <= 3 * drift:
                return place
        return None

    def suspects(self, claimed: Array) -> Iterator[int]:
        if claimed.size <= SMALL:
            yield from range(claimed.size)
            return
        random = np.random.default_rng(0)
        yield from np.flatnonzero(~np.isfinite(claimed))[:SPOT_CHECKS].tolist()
        yield from random.choice(claimed.size, SPOT_CHECKS, replace=False).tolist()
        # An element that sits exactly on a kink, usually at 0, would blur all that move with it.
        for moving in (self.x.ravel() != 0, self.x.ravel() == 0, self.x.ravel() != 0):
            direction = random.uniform(0.5, 1, claimed.size) * random.choice([-1, 1], claimed.size)
            yield from self.bisect(np.nan_to_num(claimed), direction, np.flatnonzero(moving))

    def bisect(self, claimed: Array, direction: Array, places: Array) -> Iterator[int]:
        """Move all the places at once. If that shows an error, halve them until one is left."""
        step = 1e-7 if self.epsilon < 1e-10 else 1e-3

        def excess(part: Array) -> float:
            along = np.zeros(claimed.size)
            along[part] = direction[part]
            slope = self.slope(along.reshape(self.x.shape), step)
            if slope is None:  # some element may not move, but the others can still tell
                return 0.0
            return abs(slope.value - float(claimed @ along)) - slope.doubt

        if places.size and excess(places) >= 0:
            while places.size > 1:
                places = max(np.array_split(places, 2), key=excess)
            yield int(places[0])


def _excess(slope: Slope, claimed: float) -> float:
    return abs(slope.value - claimed) - slope.doubt - TOLERANCE * abs(slope.value)


def _steps(size: float) -> list[float]:
    """Small steps suit float64 and sharp bends. Large ones suit float32 and large values."""
    large = max(size, 1.0)
    steps = [1e-6 * large, 1e-4 * large, 5e-3 * large, 1e-8 * large]
    if size > 100:
        steps += [1e-5, 5e-3]
    if 0 < size < 0.01:
        steps += [1e-5 * size, 5e-3 * size]
    return steps


def window(shape: tuple[int, ...], place: int, work: int) -> Array:
    """Flat indices to show, as a table: all of a small input, or those around one place.

    `work` is the size of the arrays that each measurement has to compute.
    """
    width = shape[-1] if shape else 1
    height = int(np.prod(shape)) // width
    if height * width <= SMALL and work <= 20_000:
        rows, columns = height, width
    else:
        count = 48 if work <= 100_000 else 12
        rows = min(height, max(count // width, int(count**0.5)))
        columns = min(width, count // rows)
    top = min(max(place // width - rows // 2, 0), height - rows)
    left = min(max(place % width - columns // 2, 0), width - columns)
    return np.add.outer(np.arange(top, top + rows) * width, np.arange(left, left + columns))
