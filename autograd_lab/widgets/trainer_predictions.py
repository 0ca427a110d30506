"""The Predictions tab for models that make things, which have no classes to get right."""

from __future__ import annotations

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.display import markup
from autograd_lab.display.markup import Html, tag
from autograd_lab.training.metrics import BINARY, IGNORED, feeds_behind
from autograd_lab.training.samples import Table
from autograd_lab.widgets.panels import pictures
from autograd_lab.widgets.panels.predictions import Predictions
from autograd_lab.widgets.trainer_samples import thumbnails

COLUMNS = 7
ONLY_A_LOSS = "The model returns only its loss. The Trainer's `sample` can show what it makes."
MADE_UP = (
    "The scores that the loss's first cross-entropy gets, before the sigmoid. Its target is not "
    "from the data, so there is no accuracy."
)


class AnyPredictions(Predictions):
    def draw(self) -> Html:
        found = self.answers.found()
        if found.ends and found.ends["scores"] == found.graph.loss:
            return markup.muted(ONLY_A_LOSS)
        if found.cross_entropy and not self.loop.learner.has_accuracy:
            if not feeds_behind(found.graph, found.ends["target"]):
                scores = self.answers.scores(self.shown)
                return pictures.titled(MADE_UP, pictures.histogram(scores))
        if found.ends and not feeds_behind(found.graph, found.ends["scores"]):
            histogram = pictures.histogram(self.answers.scores(self.shown))
            return pictures.titled("the output, which does not depend on the data", histogram)
        return super().draw()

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
        if np.array_equal(target.ravel(), images.ravel()):
            return super()._image_to_image()
        inputs, targets, outputs = (
            x.reshape(-1, *self.images[1])[:COLUMNS] for x in (images, target, self._read(output))
        )
        compared = thumbnails(np.concatenate([targets, outputs.clip(targets.min(), targets.max())]))
        rows = {
            "input": thumbnails(inputs),
            "target": compared[: len(inputs)],
            "output": compared[len(inputs) :],
        }
        cells = [cell for name, row in rows.items() for cell in (markup.muted(name), *row)]
        style = f"display:grid;grid-template-columns:repeat({1 + len(inputs)},auto);gap:8px"
        grid = tag("div", *cells, style=f"{style};justify-content:start;align-items:center")
        return [pictures.titled(f"{self.part} images, the loss's target, and the output", grid)]

    def _classification(self) -> list[Html]:
        if self.loop.learner.has_accuracy:
            self._leave_out_ignored_samples()
            return super()._classification()
        results = self.answers.paired(self.shown)
        return [self._against_target(self._read(results["scores"]), results["target"])]

    def _leave_out_ignored_samples(self) -> None:
        true = self.loop.evaluator.classify(self.shown)[1].ravel()
        if IGNORED in true:
            table = Table(self.shown, (self.loop.test or self.loop.train).axes)
            self.shown = table.take(np.flatnonzero(true != IGNORED))

    def _read(self, scores: Array) -> Array:
        """Scores as the loss reads them: a binary cross-entropy holds a sigmoid."""
        return (1 + np.tanh(scores / 2)) / 2 if self.loop.evaluator.cross_entropy else scores
