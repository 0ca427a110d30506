"""Shows LaTeX as MathML, which browsers typeset themselves, in the colour of the text around it.

latex2mathml does the translation. The rest of this file makes up for what Chromium leaves out of
MathML, and for machines that have no math font.
"""

from __future__ import annotations

import html
import itertools
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

from autograd_lab.display import markup
from autograd_lab.display.markup import Html, tag

SIZE = "font-size:15px"
FONTS = "font-family:Cambria Math,STIX Two Math,Latin Modern Math,DejaVu Math TeX Gyre,math"
BAR = "border-top:1px solid;padding-top:0.12em"
BRACKETS = (  # a frame without the middle of its top and bottom
    "margin:0 2px;border-collapse:separate;border:1px solid;border-image:linear-gradient(90deg,"
    "currentColor 5px,transparent 0 calc(100% - 5px),currentColor 0) 1"
)
ENTRY = "padding:0.2em 0.5em;text-align:right;text-align:-webkit-right"
TOKENS = {"mi", "mn", "mo", "mtext"}  # the elements that hold text


def math(latex: str) -> Html:
    """A formula. Put users' names into it with `latex.symbol`."""
    try:
        formula = _written(convert_to_element(latex)[0])
    except Exception:  # the `latex` of a user's op may be anything, and the errors share no base
        return markup.code(latex)
    # In an untrusted notebook, JupyterLab removes the MathML tags and keeps what is inside them.
    # The loose symbols then have size 0, and its MathJax finds the LaTeX in the annotation.
    source = tag("span", Html(rf"$\displaystyle {html.escape(latex)}$"), style=SIZE)
    both = tag("semantics", formula, tag("annotation-xml", source, encoding="text/html"))
    whole = tag("math", both, displaystyle="true", style=f"{SIZE};{FONTS}")
    return tag(
        "span", whole, style="font-size:0;line-height:normal;display:inline-block;padding:3px 0"
    )


def math_line(latex: str) -> Html:
    return tag("div", math(latex), style="margin:4px 0")


def _written(node: Element) -> Html:
    """latex2mathml's own writer does not escape text, so a name could become markup."""
    parts, text = list(node), html.unescape("".join(node.itertext()))
    if node.tag == "mo" and (text.isalpha() or text in ("∂", "/", "|")):  # these want no space
        return tag("mi", text, mathvariant="normal")
    if node.tag in TOKENS:
        return tag(node.tag, text, **node.attrib)
    if node.tag == "mrow" and len(parts) == 1:
        return _written(parts[0])
    if node.tag == "mrow" and parts and all(part.get("mathvariant") == "normal" for part in parts):
        return tag("mi", text, mathvariant="normal")  # one word, and not an element a letter
    if node.tag == "mrow" and _is_matrix(parts):
        return tag("mtable", *map(_written, parts[1]), style=BRACKETS)
    if node.tag == "mover" and text.endswith("―"):
        return tag("mrow", _written(parts[0]), style=BAR)
    if node.get("columnalign") == "right":
        node.attrib = {"style": ENTRY}
    for before, part in itertools.pairwise(parts):
        if _text(part) == "−" and before.tag == "mo" and _text(before) not in ")]|":
            part.set("form", "prefix")  # a sign, and not a subtraction
    return tag(node.tag, *map(_written, parts), **node.attrib)


def _is_matrix(parts: list[Element]) -> bool:
    return [_text(part) or part.tag for part in parts] == ["[", "mtable", "]"]


def _text(node: Element) -> str:
    return html.unescape(node.text or "")
