"""Draws a memory plan: a row for each buffer, and in it a bar for each value while it is needed."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.debug.records import Lifetime, MemoryPlan
from autograd_lab.display import dot, markup
from autograd_lab.display.canvas import Canvas, Place
from autograd_lab.display.dot import QUIET, SMALL, label, text
from autograd_lab.display.drawing import Drawing
from autograd_lab.display.folding import chunks

MOST_BUFFERS = 32  # the largest are drawn
MOST_BARS = 400
MOST_COLUMNS = 80  # of the bytes in use
LEFT, WIDTH, ROW, TOP = 130, 720, 17, 62


def memory_html(plan: MemoryPlan) -> markup.Html:
    buffers = len(plan.buffer_sizes)
    heading = markup.heading(
        "Memory plan",
        f"{markup.count(len(plan.lifetimes), 'value')} in {markup.count(buffers, 'buffer')}",
        f"peak {markup.byte_size(plan.peak_bytes)}",
    )
    if not plan.lifetimes:
        return heading
    return markup.stack(
        heading,
        Drawing(_chart(plan).figure, "the lifetimes of values in their buffers").html(),
        markup.more(buffers - MOST_BUFFERS, "smaller buffer"),
        markup.muted(
            "A bar runs from the step that writes a value to the last that reads it. The peak is "
            "all buffers together. Feeds and weights are not counted. A name that is in no step, "
            "such as t8_2, is a helper array of the generated source."
        ),
    )


def bytes_in_use(plan: MemoryPlan) -> Array:
    """At each step from the first, the size of the buffers that hold something still needed."""
    changes = np.zeros(max(life.last for life in plan.lifetimes) + 1, np.int64)
    busy_until: dict[int, int] = {}
    for life in sorted(plan.lifetimes, key=lambda life: life.first):
        first = max(life.first, busy_until.get(life.buffer, 0) + 1)
        if first <= life.last:
            changes[first - 1] += plan.buffer_sizes[life.buffer]
            changes[life.last] -= plan.buffer_sizes[life.buffer]
            busy_until[life.buffer] = life.last
    return changes.cumsum()[:-1]


def bar_spans(lives: list[Lifetime]) -> list[tuple[float, float]]:
    """Where the bars of one buffer start and end, in steps, so that none hides another."""
    starts: list[float] = []
    for first, group in itertools.groupby(life.first for life in lives):
        count = len(list(group))  # values that start together share the step's width
        starts += [first - 0.5 + (i + 1) / (count + 1) for i in range(count)]
    # Packed gradients share a buffer, so there a bar is cut off by the next.
    limits = [*starts[1:], math.inf]
    return [
        (start, min(max(life.last, start + 0.5), limit))
        for life, start, limit in zip(lives, starts, limits)
    ]


def _chart(plan: MemoryPlan) -> Canvas:
    canvas, used = Canvas(), bytes_in_use(plan)
    unit = WIDTH / len(used)
    for steps in chunks(len(used), MOST_COLUMNS):
        height = 1 + 40 * used[steps.start : steps.stop].max() / max(used.max(), 1)
        left = LEFT + steps.start * unit
        place = Place(f"used{steps.start}", left, TOP - 8 - height / 2, len(steps) * unit, height)
        colour = markup.ORANGE if used.argmax() in steps else dot.FADED
        canvas.node(place, "", shape="box", style="filled", color=markup.PAPER, fillcolor=colour)
    canvas.write(text("in use, at most", QUIET, 11), 0, TOP - 34, LEFT)
    busiest = f"{markup.byte_size(used.max())} at step {used.argmax() + 1}"
    canvas.write(text(busiest, size=11, bold=True), 0, TOP - 20, LEFT)

    by_buffer = defaultdict(list)
    for life in sorted(plan.lifetimes, key=lambda life: life.first):
        by_buffer[life.buffer].append(life)
    shown = sorted(sorted(by_buffer, key=lambda b: -plan.buffer_sizes[b])[:MOST_BUFFERS])
    for row, buffer in enumerate(shown):
        y, lives = TOP + (row + 0.5) * ROW, by_buffer[buffer]
        canvas.shade(LEFT, y - ROW / 2 + 2, WIDTH, ROW - 4)
        size = text(f"  {markup.byte_size(plan.buffer_sizes[buffer])}", QUIET, SMALL)
        canvas.write(text(f"buffer {buffer}", size=11) + size, 0, y, LEFT)
        most = len(lives) if len(plan.lifetimes) <= MOST_BARS else MOST_BARS // len(shown)
        spans = bar_spans(lives)
        for part in chunks(len(lives), most):
            start, end = spans[part.start][0], spans[part.stop - 1][1]
            left, width = LEFT + (start - 0.5) * unit, max((end - start) * unit, 1)
            place = Place(f"bar_{lives[part.start].value.name}", left, y, width, ROW - 4)
            _add_bar(canvas, lives[part.start : part.stop], place)
    y = TOP + len(shown) * ROW + 10
    canvas.write(text("step", QUIET, 11), 0, y, LEFT)
    stride = next(n * 10**k for k in range(9) for n in (1, 2, 5) if n * 10**k * unit > 45)
    for step in range(stride, len(used), stride):
        tick = Place(f"tick{step}", LEFT + (step - 0.5) * unit - 20, y, 40, 12)
        canvas.node(tick, label(text(str(step), QUIET, SMALL)), shape="none")
    return canvas


def _add_bar(canvas: Canvas, lives: list[Lifetime], place: Place) -> None:
    value = lives[0].value
    name = value.name if len(lives) == 1 else f"{len(lives):,} values"
    words = label(text(name, size=9)) if dot.text_width(name, 9) < place.width else ""
    colour = markup.PHASE_COLOURS[value.tensor.site.phase]
    fill = dot.pale(colour, 0.25)
    canvas.node(place, words, shape="box", style="filled", color=colour, fillcolor=fill)
