"""The data, the network's answer over the plane, and how well the run is going."""

from __future__ import annotations

import functools

import numpy as np
from matplotlib.colors import to_rgb

from autograd_lab import datasets
from autograd_lab.core.arrays import Array
from autograd_lab.display import markup
from autograd_lab.display.markup import Html, tag
from autograd_lab.training.chart import Line, chart
from autograd_lab.widgets.panels.pictures import key, row
from autograd_lab.widgets.playground.experiment import (
    EDGE,
    SOLVED_ACCURACY,
    SOLVED_LOSS,
    Experiment,
)
from autograd_lab.widgets.playground.network_picture import (
    NEGATIVE,
    POSITIVE,
    frame,
    image,
    svg,
    text,
    unit_colours,
)
from autograd_lab.widgets.playground.settings import DATA, OWN

SIDE, THUMBNAIL = 270, 40
MOST_DOTS = 500
CLASS_COLOURS = (NEGATIVE, POSITIVE, *markup.PALETTE[2:])


def answer(run: Experiment, scores: Array, ink: str = "currentColor") -> Html:
    """The prediction as a heat map under the points. Test points have dark rims."""
    parts = [image(_shading(run, np.nan_to_num(scores)), 1, 1, SIDE - 2, SIDE - 2)]
    for part, rim in [("train", "#fff"), ("test", "#000")][: 1 + run.settings.show_test]:
        parts.append(_dots(*run.scatter(part), run.classes, SIDE, 5, rim))
    return svg(SIDE, SIDE, "prediction", ink, *parts, frame(1, 1, SIDE - 2))


def _shading(run: Experiment, scores: Array) -> Array:
    if run.classes > 2:
        odds = np.exp(scores - scores.max(0))
        second, best = np.sort(odds / odds.sum(0), axis=0)[-2:]
        hues = np.array([to_rgb(colour) for colour in CLASS_COLOURS])[scores.argmax(0)]
        colours = np.dstack(
            [hues, np.ones_like(best) if run.settings.discretize else best - second]
        )
    else:
        values = np.tanh(scores[0] / 2) if run.classes else scores[0].clip(-1, 1)
        colours = unit_colours(
            np.where(values > 0, 1.0, -1.0) if run.settings.discretize else values
        )
    return np.asarray(colours * [1, 1, 1, 0.6])  # lighter than the points


def _dots(points: Array, targets: Array, classes: int, side: int, size: float, rim: str) -> Html:
    pixels = ((points[:MOST_DOTS] * [1, -1] / EDGE + 1) * side / 2).round().astype(int)
    targets = targets[:MOST_DOTS]
    levels = targets if classes else np.rint(4 * targets.clip(-1, 1))
    rims, dots = [], []
    for level in np.unique(levels):
        path = "".join(f"M{x} {y}h0" for x, y in pixels[levels == level].tolist())
        colour = CLASS_COLOURS[int(level)] if classes else _blend(level / 4)
        rims.append(path)
        dots.append(tag("path", d=path, style=f"stroke:{colour};stroke-width:{size}"))
    under = tag("path", d="".join(rims), style=f"stroke:{rim};stroke-width:{size + 2}")
    return tag("g", under if rim else "", *dots, style="stroke-linecap:round")


def _blend(value: float) -> str:
    full = np.array(to_rgb(POSITIVE if value > 0 else NEGATIVE))
    return "#" + bytes((255 * (0.85 + abs(value) * (full - 0.85))).astype(np.uint8)).hex()


def legend(run: Experiment) -> Html:
    """What the axes and the colours of the user's own data stand for."""
    if (own := run.shown_own) is None:
        return Html()
    across, up = (markup.shorten(name) for name in own.columns or ("x₁", "x₂"))
    names = own.classes or [f"{end(own.targets):.4g}" for end in (np.min, np.max)]
    axes = markup.muted(f"→ {across}"), markup.muted(f"↑ {up}")
    return row(*axes, *key(names, CLASS_COLOURS), gap=8)


@functools.cache
def _small_scatter(name: str) -> Html:
    function, classes = DATA[name]
    more = {"classes": classes} if classes > 2 else {}
    X, y = getattr(datasets, function)(n=300, noise=0.02, **more).train
    return _dots(2.5 * X, y.ravel(), classes, THUMBNAIL, 2 if classes else 4, "")


def thumbnail_corner(index: int) -> tuple[int, int]:
    return 2 + index * (THUMBNAIL + 4), 2


def thumbnails(names: list[str], chosen: str) -> Html:
    parts = []
    for index, name in enumerate(names):
        inside = text(OWN, THUMBNAIL / 2, 24) if name == OWN else _small_scatter(name)
        border = frame(0, 0, THUMBNAIL, *((1, 2.5) if name == chosen else (0.3, 1)))
        shift = "translate({} {})".format(*thumbnail_corner(index))
        parts.append(tag("g", inside, border, transform=shift))
    return svg(thumbnail_corner(len(names))[0], THUMBNAIL + 4, "data sets", "currentColor", *parts)


def curves(run: Experiment, ink: str = "currentColor") -> Html:
    now = run.trainer.curves
    lines = [Line(old.points, markup.GREY, "", 0.5, 1, is_earlier=True) for old in run.earlier_runs]
    # Blue and orange mean classes and signs here, so the curves take other colours.
    lines.append(Line(now["train_loss"].points, markup.GREEN, "train"))
    lines.append(Line(now["test_loss"].points, markup.PURPLE, "test"))
    return chart(lines, size=(SIDE, 130), log=True, ink=ink)


def status(run: Experiment, measures: dict[str, float]) -> Html:
    def figure(title: str, value: str) -> Html:
        digits = "font-size:17px;font-variant-numeric:tabular-nums;min-width:66px"
        label = tag("div", title, style="font-size:11px;opacity:0.7")
        return tag("div", label, tag("div", value, style=digits), style="line-height:1.2")

    parts = [figure("epoch", f"{run.trainer.epoch:,}")]
    parts += [figure(f"{p} loss", f"{measures[f'{p}_loss']:.3g}") for p in ("train", "test")]
    if run.classes:
        parts.append(figure("test accuracy", f"{measures['test_accuracy']:.1%}"))
    return row(*parts, gap=10)


def challenge(run: Experiment, measures: dict[str, float]) -> Html:
    """A goal for each data set, and then a reason to try again."""
    count, record = run.parameter_count, run.records.get(run.settings.data)
    if run.solved_at is not None and run.meets_goal(measures[run.goal_measure]):
        beaten = "Can a smaller network do it?" if record == count else f"Your record is {record}."
        solved = markup.badge(f"★ Solved at epoch {run.solved_at:,}", markup.GREEN)
        return markup.join([solved, f" with {count} parameters. {beaten}"])
    goal = f"{SOLVED_ACCURACY:.0%} test accuracy" if run.classes else f"test loss {SOLVED_LOSS}"
    if run.solved_at is not None:
        return markup.muted(
            f"Goal: {goal}. It was reached at epoch {run.solved_at:,}, and lost again."
        )
    best = f" Your record is {record}." if record else ""
    return markup.muted(f"Goal: {goal}, with few parameters. This network has {count}.{best}")
