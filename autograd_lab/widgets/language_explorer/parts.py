"""The small things that several pictures are made of."""

from __future__ import annotations

from autograd_lab.display import markup
from autograd_lab.display.markup import Html, tag
from autograd_lab.widgets.language_explorer.scene import Scene

TARGET = markup.ORANGE
RED = "#DC2F36"  # a pale vermilion would pass for the target's orange
RING = f"border:2px solid {TARGET}"
NO_RING = "border:2px solid transparent"
ONE_LINE = "white-space:nowrap;overflow:hidden;text-overflow:ellipsis"


def cell(*children: object, width: str, style: str = "", **attributes: object) -> Html:
    """A box in a row. A notebook that is not trusted keeps these styles, but not a grid's."""
    box = f"display:inline-block;vertical-align:top;box-sizing:border-box;width:{width}"
    return tag("span", *children, style=f"{box};{ONE_LINE};{style}", **attributes)


def row(*cells: object, height: int, style: str = "", **attributes: object) -> Html:
    box = f"height:{height}px;line-height:{height}px;white-space:nowrap"
    return tag("div", *cells, style=f"{box};{style}", **attributes)


def fill(colour: str, strength: float) -> str:
    """A background for a strength from 0 to 1, on which text can be read in either theme."""
    return f"background-color:{markup.tint(colour, round(0.06 + 0.64 * float(strength), 2))}"


def token_text(scene: Scene, token: int) -> Html:
    """The sign for a space is faint, since most of GPT-2's tokens start with one."""
    label = markup.shorten(scene.vocabulary.label(token), 24)
    space = tag("span", "␣", style="opacity:0.45") if label.strip("␣") else "␣"
    return tag("span", markup.join(label.split("␣"), space), style=markup.MONOSPACE)


def quoted(scene: Scene, token: int, colour: str = markup.GREY) -> Html:
    """A token inside a sentence."""
    style = f"{fill(colour, 0.4)};border-radius:4px;padding:0 3px;white-space:nowrap"
    return tag("span", token_text(scene, token), style=style)


def target_text(scene: Scene) -> Html:
    return quoted(scene, scene.target, TARGET)


def percent(probability: float) -> str:
    """A probability in at most six characters.

    >>> percent(0.7132), percent(0.0004), percent(1e-9), percent(0), percent(1)
    ('71.3%', '0.04%', '<0.01%', '0%', '100%')
    """
    if probability in (0, 1):
        return f"{probability:.0%}"
    if probability < 1e-4:
        return "<0.01%"
    if probability > 0.999:
        return ">99.9%"
    return f"{probability:.2%}" if probability < 0.01 else f"{probability:.1%}"


def titled(title: str, *caption: object, least_height: int = 0) -> Html:
    """A view's name, and the sentence that says how to read it."""
    style = f"font-size:12px;line-height:17px;min-height:{least_height}px;margin:1px 0 5px"
    return markup.stack(
        tag("b", title, style="font-size:14px;line-height:20px"),
        tag("div", *caption, style=f"{style};opacity:0.85"),
    )


def remark(*children: object, least_height: int = 0) -> Html:
    style = f"font-size:12px;line-height:17px;margin-top:5px;min-height:{least_height}px"
    return tag("div", *children, style=style)
