"""A line to plot that takes the same memory and drawing time however long training runs."""

from collections.abc import Sequence


class Curve:
    """Keeps at most `limit` points. When it is full, neighbours merge into their mean.

    >>> curve = Curve(limit=4)
    >>> for x in range(6):
    ...     curve.add(x, 10 * x)
    >>> curve.points
    [(0.5, 5.0), (2.5, 25.0), (4.5, 45.0)]
    """

    def __init__(self, limit: int = 256) -> None:
        self._limit = limit - limit % 2
        self._width = 1  # how many values a full point stands for
        self._full: list[tuple[float, float]] = []
        self._x = self._y = 0.0  # the sums of the point that is still filling
        self._count = 0

    @property
    def points(self) -> list[tuple[float, float]]:
        filling = [(self._x / self._count, self._y / self._count)] if self._count else []
        return self._full + filling

    def add(self, x: float, y: float) -> None:
        self.extend(x, 0, [y])

    def extend(self, x: float, spacing: float, ys: Sequence[float]) -> None:
        """Add values at x, x + spacing, x + 2 spacing and so on."""
        done = 0
        while part := ys[done : done + self._width - self._count]:
            n = len(part)
            self._x += n * (x + spacing * (done + (n - 1) / 2))
            self._y += sum(part)
            self._count += n
            done += n
            if self._count == self._width:
                self._close_point()

    def stretch(self, across: float, up: float) -> None:
        """Multiply every x by one factor, and every y by another."""
        self._full = [(x * across, y * up) for x, y in self._full]
        self._x, self._y = self._x * across, self._y * up

    def _close_point(self) -> None:
        self._full.append((self._x / self._count, self._y / self._count))
        self._x, self._y, self._count = 0.0, 0.0, 0
        if len(self._full) == self._limit:
            pairs = zip(self._full[::2], self._full[1::2])
            self._full = [((x1 + x2) / 2, (y1 + y2) / 2) for (x1, y1), (x2, y2) in pairs]
            self._width *= 2
