"""The Predictions tab. It picks the pictures that suit the data and the loss."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from matplotlib.colors import to_rgb

from autograd_lab.compiler.program import Program
from autograd_lab.core.arrays import Array
from autograd_lab.display import markup
from autograd_lab.display.markup import Html
from autograd_lab.training import Loop
from autograd_lab.training.chart import COLOURS, Line, chart
from autograd_lab.training.metrics import always_computed, operands, watching
from autograd_lab.training.samples import Feeds
from autograd_lab.widgets.panels import pictures
from autograd_lab.widgets.panels.examples import class_colour, confusion, gallery, reconstructions

SAMPLES = 500
GRID = 64  # points along each side of a map
SIZE = (400, 320)


class Predictions:
    def __init__(self, loop: Loop, classes: Sequence[str] = ()) -> None:
        self.loop, self.classes = loop, classes
        self.part = "test" if loop.test else "training"
        self.shown = (loop.test or loop.train).spread(SAMPLES)
        self.images = pictures.image_feed(loop)

    def draw(self) -> Html:
        with np.errstate(all="ignore"):  # weights that diverged are drawn too
            parts = self._classification() if self.loop.evaluator.cross_entropy else self._values()
        return pictures.row(*parts, gap=32)

    @cached_property
    def _ends(self) -> dict[str, int]:
        """The tensor ids of the model's "scores" and, if there is one, of their "target"."""
        graph, program = self.loop.program.graph, self.loop.program
        if node := self.loop.evaluator.cross_entropy:
            return operands(node)
        errors = [node for node in always_computed(graph) if node.op == "mse_loss"]
        if len(errors) == 1 and (id := errors[0].inputs[1]) is not None:
            is_fed = graph.nodes[graph.tensors[id].node].op in ("input", "target")
            if is_fed or not graph.outputs:
                return operands(errors[0])
        if not graph.outputs or not set(program.needs("predict")) <= set(self.shown):
            return {}
        scores = next(iter(graph.outputs.values()))
        targets = [graph.nodes[id].outputs[0] for id in graph.nodes_of_type("target")]
        alike = [id for id in targets if graph.tensors[id].shape == graph.tensors[scores].shape]
        return dict(zip(("scores", "target"), [scores, *alike]))

    @cached_property
    def _paired(self) -> Program:
        return watching(self.loop.program.graph, self._ends).compile()

    @cached_property
    def _model(self) -> Program:
        return watching(self.loop.program.graph, {"scores": self._ends["scores"]}).compile()

    @cached_property
    def _plotted(self) -> tuple[str, int]:
        """The one input that varies by sample and its number of columns, or 0 if there is none."""
        placeholders = {
            name: self._model.placeholders[name] for name in self._model.needs("predict")
        }
        free = {
            name: x for name, x in placeholders.items() if x.ndim and not isinstance(x.size, int)
        }
        if len(free) == 1:
            ((name, x),) = free.items()
            if x.dtype.kind == "f" and x.shape[1:] in ((), (1,), (2,)):
                return name, math.prod(self.shown[name].shape[1:])
        return "", 0

    def _classification(self) -> list[Html]:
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

    def _boundary(self, names: list[str]) -> Html:
        evaluator = self.loop.evaluator
        lines, seen = [], []
        for samples in filter(None, (self.loop.train, self.loop.test)):
            feeds, is_main = samples.spread(SAMPLES), samples is (self.loop.test or self.loop.train)
            points, true = feeds[self._plotted[0]], evaluator.classify(feeds)[1].ravel()
            seen.append(points)
            for k, name in enumerate(names):
                label = markup.shorten(name, 10) if is_main and len(names) <= 4 else ""
                dots = points[true == k].tolist()
                lines.append(Line(dots, class_colour(k), label, 1 if is_main else 0.35, dots=True))
        scores, ranges = self._on_grid(np.concatenate(seen))
        palette = np.array([(*to_rgb(class_colour(k)), 0.22) for k in range(len(names))])
        regions = palette[evaluator.labels(scores).reshape(GRID, GRID)]
        title = "decision boundary" + " (test data is solid)" * bool(self.loop.test)
        return self._map(title, lines, regions, ranges)

    def _on_grid(self, points: Array) -> tuple[Array, list[tuple[float, float]]]:
        """The model's scores over the plane around these points, from the top left."""
        margin = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0) / 12, 1)
        low, high = points.min(0) - margin, points.max(0) + margin
        centres = low + (np.arange(GRID)[:, None] + 0.5) / GRID * (high - low)
        grid = np.stack(np.meshgrid(centres[:, 0], centres[::-1, 1]), axis=-1).reshape(-1, 2)
        return self._scores_at(grid), list(zip(low.tolist(), high.tolist()))

    def _scores_at(self, points: Array) -> Array:
        scores: Array = self._model.predict(self.shown | {self._plotted[0]: points})["scores"]
        return scores

    def _map(
        self, title: str, lines: list[Line], colours: Array, ranges: list[tuple[float, float]]
    ) -> Html:
        name = markup.shorten(self._plotted[0], 16)
        axes = f"{name}[:, 0] across, {name}[:, 1] up"
        picture = pictures.pixels(colours, title, "width:100%;height:100%")
        return chart(lines, title, axes, SIZE, ranges=ranges, background=picture)

    def _values(self) -> list[Html]:
        if not self._ends:
            return [markup.muted("The graph has no output that the training data can compute.")]
        results = self._paired.predict(self.shown)
        scores, target = results["scores"], results.get("target")
        name, columns = self._plotted
        if self.images and scores.shape == self.shown[self.images[0]].shape:
            pair = (x.reshape(-1, *self.images[1]) for x in (self.shown[self.images[0]], scores))
            return [pictures.titled(f"{self.part} images, and the output", reconstructions(*pair))]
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
                if "target" in self._ends:
                    targets = _columns(self._paired.predict(feeds)["target"])
                    lines += [
                        Line(_pairs(inputs[-1], y), COLOURS[part], part * (i == 0), 0.7, dots=True)
                        for i, y in enumerate(targets)
                    ]
        across = np.linspace(min(map(np.min, inputs)), max(map(np.max, inputs)), 200)
        for i, outputs in enumerate(_columns(self._scores_at(across))):
            lines.append(Line(_pairs(across, outputs), markup.GREEN, "model" * (i == 0), width=3))
        ranges = [(float(across[0]), float(across[-1]))]
        return chart(lines, "fitted curve", markup.shorten(name), SIZE, ranges=ranges)

    def _against_target(self, scores: Array, target: Array) -> Html:
        every = 1 + target.size // SAMPLES
        ends = float(target.min()), float(target.max())
        points = _pairs(target.ravel()[::every], scores.ravel()[::every])
        lines = [
            Line([(end, end) for end in ends], markup.GREY, opacity=0.8, width=1, dashed=True),
            Line(points, COLOURS["test" if self.loop.test else "train"], "", 0.7, dots=True),
        ]
        title = f"prediction against target, {self.part} data"
        return chart(lines, title, "target", SIZE, ranges=[ends])


def _columns(array: Array) -> Array:
    return array.reshape(len(array), -1).T[:4]


def _pairs(xs: Array, ys: Array) -> list[tuple[float, float]]:
    return list(zip(xs.tolist(), ys.tolist()))
