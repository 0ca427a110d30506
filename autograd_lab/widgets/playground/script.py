"""Writes a set-up as Python. The Playground runs this very text, so the export cannot differ."""

from __future__ import annotations

import textwrap
from itertools import pairwise

from autograd_lab.widgets.playground import settings as choices
from autograd_lab.widgets.playground.own_data import OwnData
from autograd_lab.widgets.playground.settings import Settings

SCRIPT = """\
import numpy as np

import autograd_lab as al
from autograd_lab import nn, optim

{data}
order = np.random.RandomState({s.data_seed}).permutation(len(points))
train, test = np.split(order, [{train_count}])


def features(points):
    x1, x2 = np.transpose({placed})
    return np.column_stack([{features}])


al.seed({s.seed})
model = nn.Sequential(
{modules}
)
layers = [module for module in model if isinstance(module, nn.Linear)]
for layer in layers:
    {init}
    nn.init.zeros(layer.bias)

x, y = al.input("x", (None, {inputs})), al.target("y", {target})
output = model(x)
loss = al.{loss}(output, y)
{penalty}optimizer = {optimizer}
program = al.Graph(output, loss=loss).compile(optimizer)

X = features(points)
trainer = al.Trainer(
    program, (X[train], targets[train]), (X[test], targets[test]), batch_size={s.batch_size}
)
"""
GENERATED = """\
data = al.datasets.{function}(n={count}, noise={s.noise!r}, seed={s.data_seed}{classes})
points, targets = map(np.concatenate, zip(data.train, data.test))
points = 2.5 * points"""
OWN = """\
points = np.reshape([
{points}
], (-1, 2))
targets = np.array([
{targets}
])
centre = (points.max(0) + points.min(0)) / 2
unit = np.where(np.ptp(points, axis=0), np.ptp(points, axis=0) / 10, 1)  # they then span ±5"""
RESCALED = """
middle, reach = (targets.max() + targets.min()) / 2, np.ptp(targets) / 2
targets = (targets - middle) / reach"""
PENALTY = """\
rate = al.tensor({rate!r}, dtype=np.float32)
loss = loss + rate * sum({term}.sum() for layer in layers)
"""
GENERATED_POINTS = 500


def class_count(settings: Settings, own: OwnData | None) -> int:
    """0 for a regression."""
    return len(own.classes) if own else choices.DATA[settings.data][1]


def script(settings: Settings, own: OwnData | None = None) -> str:
    """Code that builds the data, the model and the trainer.

    >>> "nn.Linear(2, 4), nn.Tanh()," in script(Settings())
    True
    """
    classes = class_count(settings, own)
    sizes = [len(settings.features), *settings.layers]
    activation = choices.ACTIVATIONS[settings.activation]
    modules = [f"nn.Linear({a}, {b}), {activation}," for a, b in pairwise(sizes)]
    modules.append(f"nn.Linear({sizes[-1]}, {classes if classes > 2 else 1}),")
    losses = {0: "mse_loss", 2: "binary_cross_entropy_with_logits"}
    term = choices.PENALTIES[settings.regularization]
    count = len(own.points) if own else GENERATED_POINTS
    return SCRIPT.format(
        s=settings,
        data=_own(own) if own else _generated(settings, classes),
        train_count=min(max(round(settings.train_share * count), 1), count - 1),
        placed="(points - centre) / unit" if own else "points",
        features=", ".join(choices.FEATURES[name][1] for name in settings.features),
        modules=textwrap.indent("\n".join(modules), "    "),
        init=choices.INITIALISATIONS[settings.init],
        inputs=sizes[0],
        target="(None,), dtype=int" if classes > 2 else "(None, 1)",
        loss=losses.get(classes, "softmax_cross_entropy"),
        penalty=term and PENALTY.format(rate=settings.regularization_rate, term=term),
        optimizer=choices.OPTIMIZERS[settings.optimizer].format(settings.learning_rate),
    )


def _generated(settings: Settings, classes: int) -> str:
    function, more = choices.DATA[settings.data][0], f", classes={classes}" * (classes > 2)
    return GENERATED.format(s=settings, function=function, count=GENERATED_POINTS, classes=more)


def _own(own: OwnData) -> str:
    def listed(numbers: list[float]) -> str:
        rows = (numbers[start : start + 4] for start in range(0, len(numbers), 4))
        return "\n".join(f"    {', '.join(map(repr, row))}," for row in rows)

    points, targets = listed(own.points.ravel().tolist()), listed(own.targets.tolist())
    return OWN.format(points=points, targets=targets) + RESCALED * (not own.classes)
