"""Points in the plane, small enough to draw a network's whole answer over.

Before noise they lie in the square [-2, 2]², the blobs' tails aside. `n` counts training and test
points together. `noise` is the standard deviation of Gaussian noise, added to the points of a
classification set and to the targets of a regression set. `seed=None` gives new points each call.
"""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autograd_lab.datasets.arguments import whole_number
from autograd_lab.datasets.dataset import Dataset
from autograd_lab.datasets.splitting import TEST_EVERY, split

MAX_POINTS = 1_000_000
MAX_CLASSES = 100
MAX_NOISE = 1000


def moons(n: int = 500, noise: float = 0.1, seed: int | None = 0) -> Dataset:
    """Two interlocking half circles: ±(cos t − 1/2, sin t − 1/4) for t in [0, π].

    >>> moons(n=100).train[0].shape
    (80, 2)
    """
    draw = _Draw(n, noise, seed, classes=2)
    arc = _polar(1, draw.uniform(0, math.pi)) - [0.5, 0.25]
    return draw.classification("moons", np.where(draw.labels[:, None] == 0, arc, -arc))


def circles(n: int = 500, noise: float = 0.1, seed: int | None = 0) -> Dataset:
    """A circle of radius 0.75 (class 1) inside one of radius 1.5 (class 0).

    >>> X, y = circles(noise=0).train
    >>> np.allclose(np.hypot(*X[y == 1].T), 0.75)
    True
    """
    draw = _Draw(n, noise, seed, classes=2)
    radius = np.where(draw.labels == 0, 1.5, 0.75)
    return draw.classification("circles", _polar(radius, draw.uniform(0, math.tau)))


def xor(n: int = 500, noise: float = 0.1, seed: int | None = 0) -> Dataset:
    """Four squares, one per quadrant: the class is 1 where x₁ and x₂ differ in sign.

    >>> X, y = xor(noise=0).train
    >>> np.array_equal(y, X[:, 0] * X[:, 1] < 0)
    True
    """
    draw = _Draw(n, noise, seed, classes=2)
    first_sign = np.copysign(1, draw.uniform(-1, 1))
    second_sign = np.where(draw.labels == 0, first_sign, -first_sign)
    columns = [sign * draw.uniform(0.2, 2) for sign in (first_sign, second_sign)]
    return draw.classification("xor", np.column_stack(columns))


def spiral(n: int = 500, noise: float = 0.1, seed: int | None = 0, classes: int = 2) -> Dataset:
    """One arm per class: class k of K has radius 2t at angle 2π(3t + k) / K, for t in [0.1, 1].

    >>> spiral(classes=3).classes
    ('0', '1', '2')
    """
    draw = _Draw(n, noise, seed, whole_number("classes", classes, 2, MAX_CLASSES))
    t = draw.uniform(0.1, 1)
    # More arms make fewer turns each, which keeps the gap between them the same.
    return draw.classification("spiral", _polar(2 * t, math.tau * (3 * t + draw.labels) / classes))


def blobs(n: int = 500, noise: float = 0.1, seed: int | None = 0, classes: int = 2) -> Dataset:
    """One Gaussian cloud per class, of deviation 0.3, evenly spaced on a circle of radius 1.3.

    >>> np.bincount(blobs(n=150, classes=3).test[1])
    array([10, 10, 10])
    """
    draw = _Draw(n, noise, seed, whole_number("classes", classes, 2, MAX_CLASSES))
    centres = _polar(1.3, math.tau * (1 / 8 + draw.labels / classes))
    return draw.classification("blobs", draw.random.normal(centres, 0.3))


def plane(n: int = 500, noise: float = 0.1, seed: int | None = 0) -> Dataset:
    """Regression on a tilted plane: y = (x₁ + x₂) / 4.

    >>> data = plane(n=100)
    >>> data.train[1].shape, data.classes
    ((80, 1), None)
    """
    draw = _Draw(n, noise, seed)
    x1, x2 = draw.uniform(-2, 2), draw.uniform(-2, 2)
    return draw.regression("plane", np.column_stack([x1, x2]), (x1 + x2) / 4)


def bumps(n: int = 500, noise: float = 0.1, seed: int | None = 0) -> Dataset:
    """Regression on three hills and three hollows: y = cos(3π x₁ / 4) sin(π x₂ / 2).

    >>> X, y = bumps(noise=0).train
    >>> round(float(y.min()), 1), round(float(y.max()), 1)
    (-1.0, 1.0)
    """
    draw = _Draw(n, noise, seed)
    x1, x2 = draw.uniform(-2, 2), draw.uniform(-2, 2)
    height = np.cos(3 * math.pi * x1 / 4) * np.sin(math.pi * x2 / 2)
    return draw.regression("bumps", np.column_stack([x1, x2]), height)


class _Draw:
    """What all the generators share: checked arguments, even classes, noise and the split."""

    def __init__(self, n: int, noise: float, seed: int | None, classes: int = 1) -> None:
        self.classes = classes
        # With fewer points, some class would have no test example.
        self.n = whole_number("n", n, TEST_EVERY * self.classes, MAX_POINTS)
        self.noise = _checked_noise(noise)
        self.labels = np.arange(self.n, dtype=np.int64) % self.classes
        if seed is not None:
            seed = whole_number("seed", seed, 0, 2**32 - 1)
        # NumPy keeps this generator's stream fixed across versions, unlike default_rng's.
        self.random = np.random.RandomState(seed)

    def uniform(self, low: float, high: float) -> NDArray[np.float64]:
        return self.random.uniform(low, high, self.n)

    def classification(self, name: str, points: NDArray[Any]) -> Dataset:
        classes = tuple(str(label) for label in range(self.classes))
        return self._dataset(name, self.random.normal(points, self.noise), self.labels, classes)

    def regression(self, name: str, points: NDArray[Any], targets: NDArray[Any]) -> Dataset:
        y = self.random.normal(targets[:, None], self.noise).astype(np.float32)
        return self._dataset(name, points, y, None)

    def _dataset(
        self, name: str, X: NDArray[Any], y: NDArray[Any], classes: tuple[str, ...] | None
    ) -> Dataset:
        train, test = split(X.astype(np.float32), y)
        credit = f"Generated by autograd_lab, with noise {self.noise:g}."
        return Dataset(name, train, test, classes, credit, feature_names=("x1", "x2"))


def _checked_noise(noise: object) -> float:
    message = f"noise must be a standard deviation from 0 to {MAX_NOISE:,}, not {noise!r}."
    if not isinstance(noise, Real):
        raise TypeError(message)
    if not 0 <= float(noise) <= MAX_NOISE:
        raise ValueError(message)
    return float(noise)


def _polar(radius: float | NDArray[Any], angle: NDArray[Any]) -> NDArray[np.float64]:
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])
