"""Where the run stands: a line of numbers, and the curves."""

from __future__ import annotations

from autograd_lab.display import markup
from autograd_lab.display.markup import Html, tag
from autograd_lab.training import Curve, Loop
from autograd_lab.training.chart import COLOURS, HALF_PAGE, Line, measure_charts
from autograd_lab.widgets.panels.pictures import bar, row

ACROSS = 3  # charts in a row
RUN_COLOURS = (markup.GREEN, markup.PURPLE, markup.VERMILION, markup.SKY, markup.GREY)


def status(loop: Loop, speed: float | None) -> Html:
    numbers = {"epoch": f"{loop.epoch:,}", "step": f"{loop.steps:,}", **loop.history.latest()}
    if speed is not None:
        numbers["steps/s"] = f"{speed:,.0f}" if speed >= 10 else f"{speed:.2g}"
    # Least widths keep the line still while its numbers change.
    style = "display:inline-block;min-width:6ch;font-variant-numeric:tabular-nums"
    cells = [
        tag("span", markup.muted(name), " ", tag("b", value, style=style))
        for name, value in numbers.items()
    ]
    line = row(bar(loop.progress or 0, COLOURS["train"]), *cells, gap=10)
    return tag("div", line, style="font-size:12px")


def curves(loop: Loop) -> Html:
    behind: dict[str, list[Line]] = {name.partition("_")[2]: [] for name in loop.history}
    part, legend = "test" if loop.test else "train", []
    in_steps = loop.progress is None  # until a loader's first epoch ends, its length is unknown
    for run, colour in zip(loop.earlier_runs, RUN_COLOURS):
        for measure, lines in behind.items():
            points = run.curves.get(f"{part}_{measure}", Curve()).points
            lines.append(Line(points, colour, opacity=0.6, width=1.5, dashed=True, is_earlier=True))
        legend.append(tag("span", tag("b", "╍ ", style=f"color:{colour}"), run.settings))
    for learner in loop.learners:
        points = loop.curves[learner.key("batch")].points
        behind[learner.key("")].append(Line(points, COLOURS["train"], "", 0.3, 1))
    present = {name: loop.curves[name] for name in loop.history}
    charts = measure_charts(present, behind, x_label="step" if in_steps else "epoch")
    # In a narrow window the charts shrink. One under the other, they would push the tabs away.
    cells = [tag("div", svg, style="min-width:0;line-height:0") for svg in charts]
    columns = f"repeat({min(len(cells), ACROSS)},minmax(0,{HALF_PAGE[0]}px))"
    grid = tag("div", *cells, style=f"display:grid;grid-template-columns:{columns}")
    earlier = row(markup.muted(f"earlier runs ({part}):"), *legend) if legend else ""
    return markup.stack(grid, earlier)
