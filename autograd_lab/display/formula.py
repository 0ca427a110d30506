"""An op's formulas. The backward ones are printed from the graph that its rule builds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.core import leaves
from autograd_lab.core.arrays import Array
from autograd_lab.core.context import Setting, Site
from autograd_lab.core.differentiate import sweep
from autograd_lab.core.leaves import Placeholder
from autograd_lab.core.op import Op
from autograd_lab.core.registry import OPS
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.display import markup, typeset
from autograd_lab.display.latex import (
    Formula,
    adjoint,
    call,
    equation,
    expand,
    literal,
    numbered_parts,
    symbol,
)
from autograd_lab.ops.custom import CustomOp

__all__ = ["OpFormulas", "formulas_html", "op_formulas", "symbol"]

NO_GRADIENT = "Its output moves in jumps, so no gradient passes through it."
ZERO_GRADIENT = "Its gradient is zero on purpose."
NO_INPUT = "It has no input, and so no gradient rule."
CUSTOM = "The gradients come from your own backward function, which works on plain arrays."
ROUTED = "The gradient goes back along the branch that was taken, and the other gets none."
NO_SAMPLE = "To see its backward formulas, give the class `samples` that it accepts."


class OpFormulas(NamedTuple):
    """LaTeX with no delimiters. The output is y, and a bar marks a gradient."""

    name: str
    forward: str
    backward: tuple[str, ...] = ()  # one equation for each input that gets a gradient
    definitions: tuple[str, ...] = ()  # of the parts u₁, u₂, ... that those mention
    remark: str = ""  # plain text: the example's shapes, or why there is no backward formula


def op_formulas(op: Any) -> OpFormulas:
    r"""The formulas of an op, given as an instance, a class, a public function or a name.

    >>> formulas = op_formulas(al.tanh)
    >>> print(formulas.forward, *formulas.backward, sep="\n")
    y = \tanh(x)
    \overline{x} = \overline{y} \odot \left(1 - {y}^2\right)
    """
    op = OPS[op] if isinstance(op, str) else getattr(op, "op", op)
    names = _operand_names(op, 2)
    operands = [Formula(symbol(name)) for name in names]
    plain = OpFormulas(op.name, equation("y", call(op, operands)))
    if not names:
        return plain._replace(remark=NO_INPUT)
    if not op.differentiable or op.blocks_gradient:  # `op` may be a class
        return plain._replace(remark=ZERO_GRADIENT if op.differentiable else NO_GRADIENT)
    if op.routes:
        return plain._replace(remark=ROUTED)
    if isinstance(op, CustomOp):
        gradients = ", ".join(adjoint(operand.latex) for operand in operands)
        arguments = ", ".join([adjoint("y"), "y", *(operand.latex for operand in operands)])
        backward = rf"{gradients} = \operatorname{{backward}}({arguments})"
        return plain._replace(backward=(backward,), remark=CUSTOM)
    guesses = [Sample(*[shape] * len(names)) for shape in ((3, 3), (3,))]
    fullest_first = sorted(op.samples, key=lambda sample: sample.operands.count(None))
    for sample in (*fullest_first, *guesses):
        try:
            instance = op if isinstance(op, Op) else op(**sample.attributes)
            arrays: Sequence[Any] = sample.arrays()
            if op.elementwise:  # the rule itself, without the sums that undo broadcasting
                arrays = np.broadcast_arrays(*arrays)
            return _from_sample(instance, arrays)
        except (ValueError, TypeError):  # this op, or its settings, need other operands
            continue
    return plain._replace(remark=NO_SAMPLE)


def _operand_names(op: Op | type[Op], count: int) -> list[str]:
    names = [f"x{i + 1}" for i in range(count)] if op.operands is None else op.operands
    return ["y0" if name == "y" else name for name in names]  # y is the output


@Setting(lazy=True, recording=True, training=True, branches=(), site=Site())
def _from_sample(op: Op, arrays: Sequence[Array | None]) -> OpFormulas:
    inputs = [None if array is None else leaves.tensor(array) for array in arrays]
    named = {x: name for x, name in zip(inputs, _operand_names(op, len(inputs))) if x is not None}
    output = op(*inputs)
    upstream = Placeholder(None, output.shape, output.dtype, "input")
    wanted = [x for i, x in enumerate(inputs) if x is not None and i not in op.state_operands]
    wanted = [x for x in wanted if x.dtype.kind == "f"]
    found = sweep(output, wanted, upstream) if wanted and output.dtype.kind == "f" else {}
    wanted = [x for x in wanted if x in found]

    symbols: dict[Tensor, str] = {x: symbol(name) for x, name in named.items()}
    symbols |= {output: "y", upstream: adjoint("y")}

    def known(x: Tensor) -> Formula | None:
        if x in symbols:
            return Formula(symbols[x], is_scalar=not x.shape)
        return literal(x) or (Formula("c") if x.op is None else None)

    rules, parts = expand([found[x] for x in wanted], known, numbered_parts())
    forward = call(op, [None if x is None else known(x) for x in inputs])
    backward = tuple(f"{adjoint(symbols[x])} = {rule.latex}" for x, rule in zip(wanted, rules))
    example = [f"{name} of shape {x.shape}" for x, name in named.items() if not op.elementwise]
    example += [f"{key}={value!r}" for key, value in op.attributes.items() if _is_brief(value)]
    remark = f"For {', '.join(example)}." if example else ""
    remark = remark if backward else "No gradient passes through it."
    return OpFormulas(op.name, equation("y", forward), backward, tuple(parts), remark)


def _is_brief(setting: object) -> bool:
    return isinstance(setting, (int, float, str, tuple)) and len(repr(setting)) < 30


def formulas_html(op: Any) -> markup.Html:
    """The formulas as a small table."""
    formulas = op_formulas(op)
    rows = [
        (markup.badge(title, colour), markup.stack(*map(typeset.math_line, lines)))
        for title, colour, lines in (
            ("forward", markup.PHASE_COLOURS["forward"], [formulas.forward]),
            ("backward", markup.PHASE_COLOURS["backward"], formulas.backward),
            ("where", markup.GREY, formulas.definitions),
        )
        if lines
    ]
    bar = typeset.math(rf"{adjoint('y')} = \partial\,\mathrm{{loss}} / \partial y")
    legend = markup.join(["A bar marks a gradient: ", bar, ". "]) if formulas.backward else ""
    return markup.stack(markup.table((), rows), markup.muted(legend, formulas.remark))
