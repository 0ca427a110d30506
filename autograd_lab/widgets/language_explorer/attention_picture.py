"""One head's attention weights, as a triangle of squares with the tokens along its sides."""

from __future__ import annotations

import html

import numpy as np

from autograd_lab.display import markup
from autograd_lab.display.markup import Html
from autograd_lab.widgets.language_explorer.parts import percent, quoted, remark, titled
from autograd_lab.widgets.language_explorer.scene import Scene

MOST_DRAWN = 24
WIDTH, LARGEST_SQUARE, LONGEST_LABEL = 360, 22, 10
LETTER = 6.7  # the width of one, in pixels


def attention(scene: Scene, is_still: bool = False) -> Html:
    weights, tokens = scene.run.weights[scene.layer][scene.head], scene.run.tokens
    is_off = (scene.layer, scene.head) in scene.run.off
    title = f"Attention in layer {scene.layer}, head {scene.head}" + " (off)" * is_off
    caption = "Each row shows how a token shares out its attention among the tokens so far."
    favourite = int(weights[-1].argmax())
    finding = [
        "The last token looks most at ",
        quoted(scene, tokens[favourite]),
        f" ({percent(weights[-1, favourite])}).",
    ]
    if len(tokens) > MOST_DRAWN:
        finding.append(f" The last {MOST_DRAWN} tokens are drawn, and … sums the earlier ones.")
    # A saved picture cannot inherit the theme's colours, so it brings its own.
    colours = (markup.INK, markup.PAPER) if is_still else ("currentColor", "none")
    svg = _triangle(scene, markup.GREY if is_off else markup.GREEN, *colours)
    picture = markup.image(svg, title) if is_still else Html(svg)
    return markup.stack(titled(title, caption, least_height=34), picture, remark(*finding))


def _triangle(scene: Scene, colour: str, ink: str, paper: str) -> str:
    weights = scene.run.weights[scene.layer][scene.head][-MOST_DRAWN:]
    names = (scene.vocabulary.label(token) for token in scene.run.tokens[-MOST_DRAWN:])
    rows = columns = [markup.shorten(name, LONGEST_LABEL) for name in names]
    if hidden := len(scene.run.tokens) - len(rows):
        weights = np.column_stack([weights[:, :hidden].sum(1), weights[:, hidden:]])
        columns = ["…", *rows]
    margin = round(LETTER * max(map(len, rows))) + 8
    side = min((WIDTH - margin) // len(columns), LARGEST_SQUARE)
    bottom, shapes = side * len(rows), []
    for i, looking in enumerate(rows):
        shapes.append(_label(looking, margin - 5, side * i + side // 2))
        for j in range(i + 1 + bool(hidden)):
            tip = html.escape(f"{looking} looks at {columns[j]}: {percent(weights[i, j])}")
            shapes.append(
                f'<rect x="{margin + side * j}" y="{side * i}" width="{side - 1}" '
                f'height="{side - 1}" rx="2" opacity="{0.06 + 0.94 * weights[i, j]:.2f}">'
                f"<title>{tip}</title></rect>"
            )
    slant = -60 if side >= 16 else -90  # in narrow columns, slanted labels would touch
    turn = slant if margin > 24 else 0  # single letters can stand upright
    for j, seen in enumerate(columns):
        shapes.append(
            _label(seen, margin + side * j + side // 2 + 3 * (not turn), bottom + 6, turn)
        )
    height = bottom + round(0.87 * margin) + 6
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}" '
        f'role="img" aria-label="attention weights" fill="{colour}" font-family="monospace" '
        f'font-size="11" text-anchor="end" style="max-width:100%;display:block;color:{ink}">'
        f'<rect width="100%" height="100%" fill="{paper}"/>{"".join(shapes)}</svg>'
    )


def _label(text: str, x: int, y: int, turn: int = 0) -> str:
    place = f'transform="translate({x},{y}) rotate({turn})"'
    return f'<text {place} dy="3.5" fill="currentColor">{html.escape(text)}</text>'
