"""The views of a scene, each with the sentence that explains it."""

from __future__ import annotations

import math

import numpy as np

from autograd_lab.display import markup
from autograd_lab.display.markup import BLUE, GREY, Html, tag
from autograd_lab.widgets.language_explorer.attention_picture import attention
from autograd_lab.widgets.language_explorer.parts import (
    NO_RING,
    RED,
    RING,
    TARGET,
    cell,
    fill,
    percent,
    remark,
    row,
    target_text,
    titled,
    token_text,
)
from autograd_lab.widgets.language_explorer.scene import Scene, largest

# The view lays buttons over the rows of two pictures, and needs their sizes in pixels.
CANDIDATE_ROW, HEAD_ROW, HEAD_MARGIN = 24, 27, 44
CAPTION = 51  # three lines, so that nothing jumps when the target's text changes
GUESSES = 3
MOST_NUMBERED_HEADS = 12
SMALL = "font-size:10.5px;opacity:0.7"
RIGHT, CENTRE = "text-align:right", "text-align:center"


def tokens(scene: Scene) -> Html:
    read, norms = scene.run.tokens, scene.gradients.tokens
    steepest, chips = float(norms.max()) or 1, []
    decimals = 1 - math.floor(math.log10(steepest))  # two digits for the largest
    for token, norm in zip(read, norms.tolist()):
        rounded = markup.number(round(norm, decimals))
        number = tag("div", rounded, style="font-size:10px;line-height:13px")
        box = "display:inline-block;border-radius:5px;padding:2px 5px;margin:0 3px 3px 0"
        style = f"{box};line-height:19px;{CENTRE};{fill(RED, norm / steepest)}"
        chips.append(
            tag("div", token_text(scene, token), number, style=style, title=f"token {token}")
        )
    remarks = []
    if scene.unread:
        total = len(read) + scene.unread
        remarks.append(f"The prompt has {total:,} tokens, and only the last {len(read)} are read.")
    if any(map(scene.vocabulary.is_fragment, [*read, *scene.candidates])):
        remarks.append("A number in ⟨ ⟩ is a token that holds only part of a character.")
    caption = (
        "The redder a token, the larger its gradient: a nudge to its vector matters more to ",
        target_text(scene),
        ".",
    )
    note = remark(" ".join(remarks)) if remarks else ""
    return markup.stack(titled("Tokens", *caption), markup.join(chips), note)


def candidates(scene: Scene) -> Html:
    """The heading, and a bar for each candidate. The rows come last, for the view's buttons."""
    now, whole = (run.probabilities(scene.temperature) for run in (scene.run, scene.whole))
    off, rows = len(scene.run.off), []
    for token in scene.candidates:
        is_target = token == scene.target
        bars = [_bar(now[token], TARGET if is_target else BLUE, 10 if off else 14)]
        bars += [_bar(whole[token], GREY, 4)] if off else []
        cells = [
            cell(token_text(scene, token), width="29%", style="padding-left:4px"),
            cell(*bars, width="39%" if off else "55%", style="padding-top:4px"),
            cell(percent(now[token]), width="16%", style=f"{RIGHT};padding-right:4px"),
            cell(percent(whole[token]), width="16%", style=f"{RIGHT};opacity:0.7") if off else "",
        ]
        marked = f"{fill(TARGET, 0.15)};border-radius:4px" if is_target else ""
        rows.append(row(*cells, height=CANDIDATE_ROW, style=marked))
    caption = (
        "These tokens are the likeliest to come next; click one to make it the orange target, "
        "which the other views explain."
    )
    header = [cell("probability", width="100%", style=RIGHT)]
    if off:
        header = [
            cell(f"{markup.count(off, 'head')} off", width="83%", style=RIGHT),
            cell("all on", width="17%", style=RIGHT),
        ]
    heading = titled("Next token", caption, least_height=CAPTION)
    return markup.stack(heading, row(*header, height=16, style=SMALL), *rows)


def _bar(probability: float, colour: str, height: int) -> Html:
    size = f"width:{probability:.1%};min-width:1px;height:{height}px;margin-top:1px"
    return tag("span", style=f"display:block;{size};border-radius:2px;background-color:{colour}")


def heads(scene: Scene) -> Html:
    """The heading, and a square for each head. The rows come last, for the view's buttons."""
    slopes = scene.gradients.heads
    working = (place for place in np.ndindex(slopes.shape) if place not in scene.run.off)
    steepest = max((abs(slopes.item(place)) for place in working), default=0) or 1
    width = f"{100 / slopes.shape[1]:.3f}%"
    has_numbers = slopes.shape[1] <= MOST_NUMBERED_HEADS

    def square(layer: int, head: int) -> Html:
        slope = float(slopes[layer, head])
        text = _short(slope) if has_numbers else "\xa0"
        colour = fill(RED if slope > 0 else BLUE, abs(slope) / steepest)
        if (layer, head) in scene.run.off:
            text, colour = "off", f"{fill(GREY, 0.6)};font-weight:bold"
        style = f"margin:1px;line-height:{HEAD_ROW - 2}px;border-radius:4px;{colour}"
        return cell(tag("div", text, style=style), width=width)

    def line(name: object, cells: list[Html], height: int) -> Html:
        label = cell(name, width=f"{HEAD_MARGIN}px", style=f"float:left;text-align:left;{SMALL}")
        rest = tag("div", *cells, style=f"margin-left:{HEAD_MARGIN}px;font-size:10px")
        return row(label, rest, height=height, style=CENTRE)

    numbers = [cell(head, width=width, style="opacity:0.7") for head in range(slopes.shape[1])]
    rows = [
        line(f"layer {layer}", [square(layer, head) for head in range(slopes.shape[1])], HEAD_ROW)
        for layer in range(len(slopes))
    ]
    caption = (
        "By the gradient, more of a red head's output makes ",
        target_text(scene),
        " likelier, and more of a blue one's makes it less likely; click a head to look inside.",
    )
    heading = titled("Heads", *caption, least_height=CAPTION)
    return markup.stack(heading, line("head", numbers, 16), *rows)


def _short(slope: float) -> str:
    """A number that fits a head's square.

    >>> _short(0.256), _short(-0.001), _short(-1.26), _short(31.2)
    ('.26', '0', '-1.3', '31')
    """
    size = round(abs(slope), 2)
    text = f"{size:.2f}"[1:] if size < 1 else f"{size:.1f}" if size < 10 else f"{size:.0f}"
    return "-" * (slope < 0) + text if size else "0"


def forecast(scene: Scene) -> Html:
    """What the whole model's gradients expect of switching heads off, and what really happened."""
    slopes, off = scene.whole.gradients(scene.target).heads, scene.run.off
    which = f"layer {scene.layer}, head {scene.head}"
    estimate, outcome = -slopes[scene.layer, scene.head], ""
    if off:
        now, whole = (run.log_probabilities[scene.target] for run in (scene.run, scene.whole))
        which = markup.count(len(off), "head")
        estimate = -sum(slopes[head] for head in sorted(off))
        outcome = f" It really changed by {_signed(now - whole)}."
    words = (
        f"The gradient estimates that switching {which} off changes the target's log-probability "
        f"by {_signed(estimate)}.{outcome}"
    )
    return remark(words, least_height=51)


def _signed(number: float) -> str:
    return ("−" if number < 0 else "+") + markup.number(abs(float(number)), 2)


def lens(scene: Scene) -> Html:
    def guess(token: int, probability: float) -> Html:
        ring = RING if token == scene.target else NO_RING
        style = f"{fill(BLUE, probability)};{ring};border-radius:5px;margin:1px;padding:0 2px"
        chip = cell(token_text(scene, token), width="98%", style=f"{style};line-height:21px")
        tip = f"{scene.vocabulary.label(token)}: {percent(probability)}"
        return cell(chip, width="19%", style="font-size:12px;text-overflow:clip", title=tip)

    rows = []
    for depth, chances in enumerate(scene.run.lens):
        chance = chances[scene.target]
        rank = 1 + int((chances > chance).sum())
        guesses = [guess(token, chances[token]) for token in largest(chances, GUESSES)]
        cells = [
            cell(f"layer {depth - 1}" if depth else "input", width="13%", style=SMALL),
            *guesses,
            cell(width=f"{19 * (GUESSES - len(guesses))}%"),
            cell(percent(chance), width="17%", style=f"{RIGHT};font-size:12px"),
            cell(f"{rank:,}", width="13%", style=f"{RIGHT};{SMALL}"),
        ]
        rows.append(row(*cells, height=HEAD_ROW))
    header = [
        cell("after", width="13%"),
        cell("its best guesses", width="40%", style="padding-left:4px"),
        cell(target_text(scene), width="34%", style=RIGHT),
        cell("rank", width="13%", style=RIGHT),
    ]
    caption = "If the model stopped after each layer, it would predict these (the logit lens)."
    heading = titled("Layer by layer", caption, least_height=34)
    return markup.stack(heading, row(*header, height=18, style=SMALL), *rows)


def still(scene: Scene) -> Html:
    """Every view, for a notebook that is read without its kernel."""
    views = candidates(scene), heads(scene), lens(scene), attention(scene, is_still=True)
    boxes = (tag("div", view, style="width:350px;max-width:100%;margin-top:8px") for view in views)
    return tag("div", tokens(scene), markup.beside(*boxes), style="font-size:13px;max-width:860px")
