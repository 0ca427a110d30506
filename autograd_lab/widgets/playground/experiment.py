"""The Playground without its widgets: a run, and a record of all that was done to it."""

from __future__ import annotations

import dataclasses
import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from autograd_lab.core.arrays import Array, as_array
from autograd_lab.core.context import Setting
from autograd_lab.core.randomness import generator, rewinding
from autograd_lab.errors import NumericalError, ShapeError
from autograd_lab.graph.graph import Graph
from autograd_lab.training import Curve
from autograd_lab.training.loop import whole_number
from autograd_lab.widgets.playground.own_data import OwnData, own_data
from autograd_lab.widgets.playground.script import class_count, script
from autograd_lab.widgets.playground.settings import LIVE, LOOKS, NAMES, OWN, Settings

if TYPE_CHECKING:
    from autograd_lab.widgets.trainer import Trainer

EDGE = 6  # the pictures show the square from -EDGE to EDGE
GRID = 60  # points along each side of it
SOLVED_ACCURACY, SOLVED_LOSS = 0.98, 0.03
OVERFLOWED = (
    "the numbers grew too large at step {:,}, so training stopped on the last weights that were "
    "finite. Lower the learning rate, then Reset."
)


class Experiment:
    """A run that can be changed as it goes, and written out as a script that repeats it."""

    def __init__(self, data: Any = "circle", **settings: Any) -> None:
        self.settings = Settings()
        self.own: OwnData | None = None
        self.earlier_runs: deque[Curve] = deque(maxlen=3)  # test losses, on today's data
        self.records: dict[str, int] = {}  # the fewest parameters that solved each set
        self.names: dict[str, Any] = {}  # the script's variables
        self.set(data=data, **settings)

    def changed(self) -> None:
        """Called after each change that code makes, so that a view can follow."""

    def set(self, **changes: Any) -> None:
        """Change settings. The rates, the batch size and the looks leave the run going."""
        if unknown := [name for name in changes if name not in NAMES]:
            raise TypeError(f"there is no setting {unknown[0]!r}. There are: {', '.join(NAMES)}")
        own = self.own
        if not isinstance(changes.get("data", ""), str):
            own, changes["data"] = own_data(changes["data"]), OWN
        new = dataclasses.replace(self.settings, **changes)
        if new.data == OWN and own is None:
            raise ValueError("pass your own points as data=(X, y)")
        differing = {name for name in NAMES if getattr(new, name) != getattr(self.settings, name)}
        if own is not self.own or not self.names or differing - {*LIVE, *LOOKS}:
            self._start(new, own)
        else:
            self.settings = new
            for name in (name for name in LIVE if name in differing):
                if name != "regularization_rate" or "rate" in self.names:
                    self._do(name, LIVE[name].format(getattr(new, name)))
        self.changed()

    def reset(self) -> None:
        """Start again from the same first weights, with today's settings."""
        self._start(self.settings, self.own)
        self.changed()

    def _start(self, settings: Settings, own: OwnData | None) -> None:
        shown = own if settings.data == OWN else None
        source = script(settings, shown)
        names: dict[str, Any] = {}
        with rewinding(), Setting(recording=True):
            exec(source, names)
            self._stream = generator.bit_generator.state
            tensors = [names["x"]]
            for module in names["model"]:
                tensors.append(module(tensors[-1]))
            units = {str(i): tensor for i, tensor in enumerate([*tensors[2::2], tensors[-1]])}
            self._units = Graph(units).compile()
        if self.names and self.trainer.epoch:
            self.earlier_runs.append(self.trainer.curves["test_loss"])
        if not np.array_equal(names["points"], self.names.get("points", ())):
            self.earlier_runs.clear()
        if own is not self.own:
            self.records.pop(OWN, None)
        self.settings, self.own, self.names, self._source = settings, own, names, source
        self.trainer: Trainer = names["trainer"]
        self.model, self.program, self.layers = names["model"], names["program"], names["layers"]
        self.shown_own = shown  # `own` is also kept while another set is chosen
        self.classes = class_count(settings, shown)
        self.solved_at: int | None = None
        self._events: dict[tuple[int, object], str] = {}
        self._grid = self.features(plane() * names.get("unit", 1) + names.get("centre", 0))

    def _do(self, target: object, statement: str) -> None:
        exec(statement, self.names)
        self._events[self.trainer.steps, target] = statement  # of a slider's moves, the last counts

    @contextmanager
    def _own_stream(self) -> Iterator[None]:
        """Other cells then neither disturb the shuffling nor are disturbed by it."""
        with rewinding():
            generator.bit_generator.state = self._stream
            try:
                yield
            finally:
                self._stream = generator.bit_generator.state

    def advance(self, **limits: float) -> None:
        """Train within the limits of `Loop.advance`."""
        before = self.trainer.epoch
        with self._own_stream():
            try:
                self.trainer.advance(**limits)
            except NumericalError as error:  # its own words cite a script that nobody wrote
                words = OVERFLOWED.format(self.trainer.steps + 1)
                raise NumericalError(words, error.finding) from None
        history, name = self.trainer.history, self.settings.data
        if self.solved_at is None:
            scores = history[self.goal_measure][before:]
            for epoch, score in enumerate(scores, before + 1):
                if self.meets_goal(score):
                    count = self.parameter_count
                    self.solved_at = epoch
                    self.records[name] = min(self.records.get(name, count), count)
                    break

    @property
    def goal_measure(self) -> str:
        return "test_accuracy" if self.classes else "test_loss"

    def meets_goal(self, score: float) -> bool:
        return score >= SOLVED_ACCURACY if self.classes else score <= SOLVED_LOSS

    def train(self, epochs: int) -> Self:
        """Train on, without the widget."""
        try:
            self.advance(epochs=whole_number("epochs", epochs, least=0))
        finally:
            self.changed()
        return self

    def set_weight(self, layer: int, unit: int, source: int | None, value: float) -> None:
        """Set the weight into a unit of a layer, or with source=None its bias. All count from 0."""
        places = [whole_number("an index", i, 0) for i in (layer, unit, source) if i is not None]
        if not abs(value) < 1e30:
            raise ValueError(f"a weight is a finite number, not {value!r}")
        parameter = f"layers[{places[0]}].{'bias' if source is None else 'weight'}"
        element = f"values{places[1:]} = {float(value)!r}"
        statement = f"values = {parameter}.value.copy()\n{element}\n{parameter}.value = values"
        try:
            self._do((layer, unit, source), statement)
        except IndexError:
            raise IndexError(f"a network of sizes {self.sizes} has no weight {places}") from None
        self.changed()

    def code(self) -> str:
        """A script that repeats this run exactly, with every change at the step it was made."""
        lines, done = [self._source], 0
        events = [(step, statement) for (step, _), statement in self._events.items()]
        for step, statement in [*events, (self.trainer.steps, "print(trainer.history)")]:
            lines += [f"trainer.advance(steps={step - done})"] * (step > done)
            lines.append(statement)
            done = step
        return "\n".join(lines) + "\n"

    @property
    def sizes(self) -> list[int]:
        return [len(self.settings.features), *(layer.out_features for layer in self.layers)]

    @property
    def parameter_count(self) -> int:
        return sum(parameter.size for parameter in self.model.parameters())

    def features(self, points: Any) -> Array:
        """What the model takes for these points."""
        array = as_array(self.shown_own.in_order(points) if self.shown_own else points)
        if array.ndim != 2 or array.shape[1] != 2:
            raise ShapeError(f"points are rows of two numbers, not of shape {array.shape}")
        return np.asarray(self.names["features"](array), np.float32)

    def predict(self, points: Any) -> Array:
        """For each point its label as y gave it, or the fitted value in the units of y."""
        scores = self.program.predict(self.features(points))
        if self.classes:
            numbers = self.trainer.evaluator.labels(scores).ravel()
            return self.shown_own.labels[numbers] if self.shown_own else numbers
        return np.ravel(scores * self.names.get("reach", 1) + self.names.get("middle", 0))

    def measures(self) -> dict[str, float]:
        """The loss, penalty included, and the accuracy of the weights as they are now."""
        parts = {"train": self.trainer.train, "test": self.trainer.test}
        return {
            f"{part}_{name}": value
            for part, samples in parts.items()
            if samples
            for name, value in self.trainer.evaluator.measure(samples).items()
        }

    def maps(self) -> list[Array]:
        """For each layer, what its units answer over the plane: (units, rows, columns)."""
        return [out.T.reshape(-1, GRID, GRID) for out in self._units.predict(self._grid).values()]

    def gradients(self) -> list[Array]:
        """The gradient of the training loss for each layer's weights. `.grad` is left alone."""
        kept = {parameter: parameter.grad for parameter in self.model.parameters()}
        self.model.zero_grad()
        try:
            self.program.backward(self.trainer.train.feeds)
            return [layer.weight.grad for layer in self.layers]
        except NumericalError:
            return [np.full(layer.weight.shape, math.nan) for layer in self.layers]
        finally:
            for parameter, grad in kept.items():
                parameter.grad = grad

    def scatter(self, part: str) -> tuple[Array, Array]:
        """The "train" or "test" points where they are drawn, and their targets."""
        names, rows = self.names, self.names[part]
        placed = (names["points"][rows] - names.get("centre", 0)) / names.get("unit", 1)
        return placed, names["targets"][rows].ravel()


def plane() -> Array:
    """The centres of the pictures' pixels, row by row from the top."""
    along = (np.arange(GRID) + 0.5) * 2 * EDGE / GRID - EDGE
    return np.stack(np.meshgrid(along, -along), axis=-1).reshape(-1, 2)
