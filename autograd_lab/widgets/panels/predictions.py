"""The Predictions tab. It picks the pictures that suit the data and the loss."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from matplotlib.colors import to_rgb

from autograd_lab.core.arrays import Array
from autograd_lab.core.dims import is_known
from autograd_lab.display import markup
from autograd_lab.display.markup import Html
from autograd_lab.training import Loop
from autograd_lab.training.answers import Answers
from autograd_lab.training.chart import COLOURS, Line, chart
from autograd_lab.training.metrics import BINARY, IGNORED, feeds_behind
from autograd_lab.training.samples import Feeds, Table
from autograd_lab.widgets.panels import pictures
from autograd_lab.widgets.panels.columns import ColumnNames, ImageFeed
from autograd_lab.widgets.panels.examples import (
    against_targets,
    class_colours,
    confusion,
    gallery,
    reconstructions,
)

SAMPLES = 500
GRID = 64  # points along each side of a map
SIZE = (380, 240)
ONLY_A_LOSS = "The model returns only its loss. The Trainer's `sample` can show what it makes."
MADE_UP = (
    "The scores that the loss's first cross-entropy gets, before the sigmoid. Its target is not "
    "from the data, so there is no accuracy."
)


class Predictions:
    def __init__(
        self, loop: Loop, classes: Sequence[str], columns: ColumnNames, images: ImageFeed | None
    ) -> None:
        self.loop, self.classes, self.columns, self.images = loop, classes, columns, images
        self.answers = Answers(loop)
        self.part = "test" if loop.test else "training"
        self.shown = (loop.test or loop.train).spread(SAMPLES)

    def draw(self) -> Html:
        if not (found := self.answers.found()).ends:
            return markup.muted("The graph has no output that the training data can compute.")
        if found.ends["scores"] == found.graph.loss:
            return markup.muted(ONLY_A_LOSS)
        if found.cross_entropy and not self.loop.learner.has_accuracy:
            if not feeds_behind(found.graph, found.ends["target"]):
                scores = self.answers.scores(self.shown)
                return pictures.titled(MADE_UP, pictures.histogram(scores))
        if not feeds_behind(found.graph, found.ends["scores"]):
            histogram = pictures.histogram(self.answers.scores(self.shown))
            return pictures.titled("the output, which does not depend on the data", histogram)
        with np.errstate(all="ignore"):  # weights that diverged are drawn too
            has_classes = self.loop.evaluator.cross_entropy is not None
            parts = self._image_to_image() or (
                self._classification() if has_classes else self._values()
            )
        return pictures.row(*parts, gap=24)

    def _image_to_image(self) -> list[Html]:
        """Images, and what the model makes of them. A target that differs has a row of its own."""
        found = self.answers.found()
        if not self.images or self.images[0] not in feeds_behind(found.graph, found.ends["scores"]):
            return []
        if found.cross_entropy and found.cross_entropy.op != BINARY:
            return []
        images, results = self.shown[self.images[0]], self.answers.paired(self.shown)
        output, target = results["scores"], results.get("target", images)
        if not output.size == target.size == images.size:
            return []
        inputs, targets, outputs = (
            x.reshape(-1, *self.images[1]) for x in (images, target, self._read(output))
        )
        if np.array_equal(targets, inputs):
            title, picture = "images, and the output", reconstructions(inputs, outputs)
        else:
            title = "images, the loss's target, and the output"
            picture = against_targets(inputs, targets, outputs)
        return [pictures.titled(f"{self.part} {title}", picture)]

    @cached_property
    def _plotted(self) -> tuple[str, int]:
        """The one input that varies by sample and its number of columns, or 0 if there is none."""
        needed = self.answers.found().model.needs("predict")
        placeholders = {name: self.loop.program.placeholders[name] for name in needed}
        free = {
            name: x for name, x in placeholders.items() if x.ndim and not isinstance(x.size, int)
        }
        if len(free) == 1:
            ((name, x),) = free.items()
            if x.dtype.kind == "f" and is_known(x.shape[1:]) and x.shape[1:] in ((), (1,), (2,)):
                return name, math.prod(self.shown[name].shape[1:])
        return "", 0

    def _classification(self) -> list[Html]:
        if not self.loop.learner.has_accuracy:
            results = self.answers.paired(self.shown)
            return [self._against_target(self._read(results["scores"]), results["target"])]
        self._leave_out_ignored_samples()
        predicted, true, count = self.loop.evaluator.classify(self.shown)
        names = [*self.classes, *map(str, range(len(self.classes), count))][:count]
        parts = []
        if self.images and true.size == len(images := self.shown[self.images[0]]):
            images = images.reshape(-1, *self.images[1])
            title = f"{self.part} images, mistakes first"
            parts.append(pictures.titled(title, gallery(images, predicted, true, names)))
        elif self._plotted[1] == 2 and true.size == len(self.shown[self._plotted[0]]):
            parts.append(self._boundary(names))
        title = f"{true.size:,} {self.part} answers: true class down, predicted across"
        return [*parts, pictures.titled(title, confusion(predicted, true, names))]

    def _leave_out_ignored_samples(self) -> None:
        true = self.loop.evaluator.classify(self.shown)[1].ravel()
        if IGNORED in true:
            table = Table(self.shown, (self.loop.test or self.loop.train).axes)
            self.shown = table.take(np.flatnonzero(true != IGNORED))

    def _read(self, scores: Array) -> Array:
        """Scores as the loss reads them: a binary cross-entropy holds a sigmoid."""
        return (1 + np.tanh(scores / 2)) / 2 if self.loop.evaluator.cross_entropy else scores

    def _boundary(self, names: list[str]) -> Html:
        evaluator = self.loop.evaluator
        lines, seen, colours = [], [], class_colours(len(names))
        for samples in filter(None, (self.loop.train, self.loop.test)):
            feeds, is_main = samples.spread(SAMPLES), samples is (self.loop.test or self.loop.train)
            points, true = feeds[self._plotted[0]], evaluator.classify(feeds)[1].ravel()
            seen.append(points)
            for k, colour in enumerate(colours):
                dots = points[true == k].tolist()
                lines.append(Line(dots, colour, opacity=1 if is_main else 0.35, dots=True))
        scores, ranges = self._on_grid(np.concatenate(seen))
        palette = np.array([(*to_rgb(colour), 0.22) for colour in colours])
        regions = palette[evaluator.labels(scores).reshape(GRID, GRID)]
        title = "decision boundary" + " (test data is solid)" * bool(self.loop.test)
        parts = (
            self._map(title, lines, regions, ranges),
            pictures.row(*pictures.key(names, colours)),
        )
        return markup.tag("div", *parts, style=f"max-width:{SIZE[0]}px")

    def _on_grid(self, points: Array) -> tuple[Array, list[tuple[float, float]]]:
        """The model's scores over the plane around these points, from the top left."""
        margin = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0) / 12, 1)
        low, high = points.min(0) - margin, points.max(0) + margin
        centres = low + (np.arange(GRID)[:, None] + 0.5) / GRID * (high - low)
        grid = np.stack(np.meshgrid(centres[:, 0], centres[::-1, 1]), axis=-1).reshape(-1, 2)
        return self._scores_at(grid), list(zip(low.tolist(), high.tolist()))

    def _scores_at(self, points: Array) -> Array:
        like = self.shown[name := self._plotted[0]]
        points = points.astype(like.dtype).reshape(-1, *like.shape[1:])
        return self.answers.scores(self.shown | {name: points})

    def _map(
        self, title: str, lines: list[Line], colours: Array, ranges: list[tuple[float, float]]
    ) -> Html:
        name = self._plotted[0]
        names = self.columns.get(name) or [f"{name}[:, 0]", f"{name}[:, 1]"]
        axes = "{} across, {} up".format(*(markup.shorten(name, 24) for name in names))
        picture = pictures.pixels(colours, title, "width:100%;height:100%")
        return chart(lines, title, axes, SIZE, ranges=ranges, background=picture)

    def _values(self) -> list[Html]:
        results = self.answers.paired(self.shown)
        scores, target = results["scores"], results.get("target")
        name, columns = self._plotted
        parts = []
        if columns == 1 and scores.shape[:1] == self.shown[name].shape[:1]:
            parts.append(self._fitted_curve())
        elif columns == 2 and scores.size == len(self.shown[name]):
            surface, ranges = self._on_grid(self.shown[name])
            colours = pictures.two_tone(
                surface.reshape(GRID, GRID) / np.abs(surface).max(), markup.VERMILION, markup.BLUE
            )
            title = f"output, from {surface.min():.3g} to {surface.max():.3g} (blue is negative)"
            parts.append(self._map(title, [], colours, ranges))
        if target is not None:
            parts.append(self._against_target(scores, target))
        return parts or [pictures.titled(f"output {scores.shape}", pictures.histogram(scores))]

    def _fitted_curve(self) -> Html:
        name, lines, inputs = self._plotted[0], [], []
        for part, samples in (("train", self.loop.train), ("test", self.loop.test)):
            if samples:
                feeds: Feeds = samples.spread(SAMPLES)
                inputs.append(feeds[name].ravel())
                if "target" in self.answers.found().ends:
                    targets = _columns(self.answers.paired(feeds)["target"])
                    lines += [
                        Line(_pairs(inputs[-1], y), COLOURS[part], part * (i == 0), 0.7, dots=True)
                        for i, y in enumerate(targets)
                    ]
        across = np.linspace(min(map(np.min, inputs)), max(map(np.max, inputs)), 200)
        for i, outputs in enumerate(_columns(self._scores_at(across))):
            lines.append(Line(_pairs(across, outputs), markup.GREEN, "model" * (i == 0), width=3))
        ranges = [(float(across[0]), float(across[-1]))]
        label = markup.shorten(self.columns.get(name, [name])[0])
        return chart(lines, "fitted curve", label, SIZE, ranges=ranges)

    def _against_target(self, scores: Array, target: Array) -> Html:
        every = 1 + target.size // SAMPLES
        ends = float(target.min()), float(target.max())
        points = _pairs(target.ravel()[::every], scores.ravel()[::every])
        lines = [
            Line([(end, end) for end in ends], markup.GREY, opacity=0.8, width=1, dashed=True),
            Line(points, COLOURS["test" if self.loop.test else "train"], "", 0.7, dots=True),
        ]
        title = f"prediction against target, {self.part} data"
        feeds = self.loop.program.placeholders
        names = [n for feed, ns in self.columns.items() if feeds[feed].role == "target" for n in ns]
        label = markup.shorten(f"target: {', '.join(names)}", 50) if names else "target"
        return chart(lines, title, label, SIZE, ranges=[ends])


def _columns(array: Array) -> Array:
    return array.reshape(len(array), -1).T[:4]


def _pairs(xs: Array, ys: Array) -> list[tuple[float, float]]:
    return list(zip(xs.tolist(), ys.tolist()))
