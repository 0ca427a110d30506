"""Prints names, numbers and pieces of a graph as LaTeX."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autograd_lab.core.arrays import Array
from autograd_lab.core.leaves import Literal
from autograd_lab.core.op import Op
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.tensor import Tensor
from autograd_lab.display import markup
from autograd_lab.ops.shapes import Transpose

ATOM, POWER, PRODUCT, SUM, COMPARISON = range(5)  # how loosely a formula binds
MOST_OPERANDS = 6
WRITTEN_WHOLE = ("diagonal_numbers", "eye", "flip", "inv", "product_of_others", "tril", "triu")
LONGEST = 220  # characters of LaTeX, past which a part gets a name and a line of its own
SPECIAL = {c: rf"\{c}" for c in "$&%#_{} "} | {"\\": r"{\backslash}", "^": "{˄}", "~": r"{\sim}"}
PLACE = r"(?<!\\)#"  # an operand's, as against an escaped # in a name
NEIGHBOURS = (
    (PRODUCT, r"\\,|\\odot|\\cdot|\\star|\\lnot"),
    (SUM, r"[-+]"),
    (COMPARISON, r"[<>=]|\\(le|ge|ne|land|lor)\b"),
)


class Formula(NamedTuple):
    latex: str
    precedence: int = ATOM
    is_scalar: bool = False


def upright(text: str) -> str:
    """Any text, with no character left that LaTeX would act on."""
    letters = (
        SPECIAL.get(c) or (c if c.isalnum() else rf"\text{{{c}}}") for c in markup.shorten(text)
    )
    return rf"\mathrm{{{''.join(letters)}}}"


def symbol(name: str) -> str:
    r"""A name as mathematics.

    >>> print(symbol("x"), symbol("t12"), symbol("50%"))
    x t_{12} \mathrm{50\%}
    """
    if match := re.fullmatch(r"([^\W\d_])([0-9]{0,9})", name):
        return f"{match[1]}_{{{match[2]}}}" if match[2] else name
    return upright(name)


def adjoint(latex: str) -> str:
    """The gradient of the loss with respect to a symbol."""
    return rf"\overline{{{latex}}}"


def number(value: float, digits: int = 4) -> str:
    if not math.isfinite(value):
        return r"\mathrm{NaN}" if math.isnan(value) else r"\infty" if value > 0 else r"-\infty"
    if isinstance(value, bool):
        return rf"\mathrm{{{value}}}"
    return re.sub(r"e\+?(-?)0*(\d+)", r"{\\times}10^{\1\2}", markup.number(value, digits))


def numbers(array: Array, digits: int = 4) -> Formula:
    r"""A number, a vector or a matrix.

    >>> print(numbers(np.array([1.5, -2e-7])).latex)
    \left[\begin{array}{rr}1.5 & -2{\times}10^{-7}\end{array}\right]
    """
    if not array.ndim:
        text = number(array.item(), digits)
        return Formula(text, SUM if text[0] == "-" else PRODUCT if "^" in text else ATOM, True)
    rows = array.reshape(-1, array.shape[-1]).tolist()
    body = r" \\ ".join(" & ".join(number(x, digits) for x in row) for row in rows)
    return Formula(rf"\left[\begin{{array}}{{{'r' * len(rows[0])}}}{body}\end{{array}}\right]")


def call(op: Op | type[Op], operands: Sequence[Formula | None]) -> Formula:
    r"""An op's formula with its operands put in, bracketed only where they need it.

    >>> print(call(al.subtract.op, [Formula("a"), Formula("b + c", SUM)]).latex)
    a - \left(b + c\right)
    """
    template = _template(op)
    given = [operand for operand in operands if operand is not None]
    for place in re.findall(rf"{PLACE}(\d)", template):
        if int(place) > len(operands) or operands[int(place) - 1] is None:
            template = re.sub(rf"\s*[+,;]?\s*{PLACE}{place}", "", template)
    if any(operand.is_scalar for operand in given):
        template = template.replace(r"\odot", r"\cdot")

    def operand(match: re.Match[str]) -> str:
        if match[1] == "*":
            more = [r"\ldots"] * (len(given) > MOST_OPERANDS)
            return ", ".join([part.latex for part in given[:MOST_OPERANDS]] + more)
        part = operands[int(match[1]) - 1]
        assert part is not None
        before, after = template[: match.start()].rstrip(), template[match.end() :].lstrip()
        return rf"\left({part.latex}\right)" if _needs_brackets(part, before, after) else part.latex

    if template == "#1":
        return given[0]
    return Formula(re.sub(rf"{PLACE}(\d|\*)", operand, template), precedence(op))


def precedence(op: Op | type[Op]) -> int:
    """That of the loosest sign in the op's formula, outside all brackets."""
    outside, count = op.latex, 1
    while count:
        outside, count = re.subn(r"\{[^{}]*\}|\([^()]*\)|\[[^\[\]]*\]", " ", outside)
    levels = [(POWER, r"\^"), *((level, f"({signs})[ #]") for level, signs in NEIGHBOURS[:2])]
    levels.append((COMPARISON, rf"#\d ({NEIGHBOURS[2][1]})"))
    return max((level for level, signs in levels if re.search(signs, outside)), default=ATOM)


def _template(op: Op | type[Op]) -> str:
    """The op's LaTeX, with the settings that change its meaning."""
    template = op.latex or rf"{upright(op.name)}(#*)"
    if op.name == "transpose" and getattr(op, "axes", None) not in (None, (1, 0)):
        template = r"\operatorname{permute}(#1)"
    if op.name == "switch" and isinstance(op, Op):
        template = template.replace("(", f"_{{{upright(str(op.attributes['side']))}}}(")
    if getattr(op, "transposed", False):
        template = template.replace("(#1)", r"(#1)^\top")
    if (axis := getattr(op, "axis", None)) != getattr(type(op), "axis", axis):
        axes = ",".join(map(str, axis)) if isinstance(axis, tuple) else axis
        below = r"\mathrm{all}" if axis is None else rf"\mathrm{{axis}}\,{{{axes}}}"
        template = re.sub(r"^(\\\w+(\{[^{}]*\})?)\(", lambda m: f"{m[1]}_{{{below}}}(", template)
    return template


def equation(left: str, right: Formula) -> str:
    return f"{left} = {f'[{right.latex}]' if right.precedence == COMPARISON else right.latex}"


def _needs_brackets(part: Formula, before: str, after: str) -> bool:
    if re.match(r"\}?[\^\[]", after):
        return part.precedence > ATOM or part.latex.startswith(r"\frac")
    for level, signs in NEIGHBOURS:
        if re.search(f"({signs})$", before):
            regroups = before.endswith(("+", r"\cdot")) and not part.latex.startswith("-")
            if part.precedence > level or (part.precedence == level and not regroups):
                return True
        if re.match(signs, after) and part.precedence > min(level, SUM):
            return part.precedence > SUM or not re.fullmatch(r"-[\d.]+", part.latex)
    return False


def literal(tensor: Tensor) -> Formula | None:
    """A single number that was written into the code."""
    if isinstance(tensor, Literal) and tensor.name is None and not tensor.shape:
        return numbers(tensor.value, digits=6)
    return None


def expand(
    roots: Sequence[Tensor],
    known: Callable[[Tensor], Formula | None],
    name: Callable[[Tensor], str] | None,
) -> tuple[list[Formula], list[str]]:
    """Each root as one expression in the tensors that are `known`, which must cover the leaves.

    A part that is long, or is used twice, gets a `name`. The second list defines those.
    """

    def parts(node: Tensor) -> Sequence[Any]:
        return node.operands if _is_written_whole(node) else node.inputs

    order = topological_order(roots, lambda node: known(node) is None, parts)
    uses = Counter(operand for node in order for operand in parts(node))
    written: dict[Tensor, Formula] = {}
    definitions, ends = [], set(roots)

    def formula(node: Tensor) -> Formula:
        return known(node) or written[node]

    for node in order:
        op = node.called if _is_written_whole(node) else node.op
        assert op is not None
        result = call(op, [formula(operand) for operand in parts(node)])
        if _is_flip(node) and _is_flip(inner := node.inputs[0]) and inner in written:
            result = formula(inner.inputs[0])
        is_long = len(result.latex) > (LONGEST if uses[node] < 2 else LONGEST // 4)
        if name and is_long and node not in ends:
            definitions.append(equation(short := name(node), result))
            result = Formula(short)
        written[node] = result._replace(is_scalar=not node.shape)
    return [formula(root) for root in roots], definitions


def numbered_parts() -> Callable[[Tensor], str]:
    """Names for `expand` to hand out: u₁, u₂, ..."""
    counter = itertools.count(1)
    return lambda _: f"u_{{{next(counter)}}}"


def _is_written_whole(node: Tensor) -> bool:
    """These composites say more by their names than by the indexing that they are made of."""
    return node.called is not None and node.called.name in WRITTEN_WHOLE


def _is_flip(node: Tensor) -> bool:
    return isinstance(node.op, Transpose) and node.op.axes is None
