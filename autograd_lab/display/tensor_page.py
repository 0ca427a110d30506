"""How a tensor shows itself."""

from __future__ import annotations

from autograd_lab.core.several import Pick
from autograd_lab.core.tensor import Tensor
from autograd_lab.display import markup
from autograd_lab.display.arrays import array_html
from autograd_lab.display.bodies import caption
from autograd_lab.display.body_listing import listing
from autograd_lab.display.dot import shape_text
from autograd_lab.display.markup import PHASE_COLOURS, Html
from autograd_lab.ir.block import BlockOp

MOST_OPERANDS = 4


def tensor_text(tensor: Tensor) -> str:
    # NumPy prints six entries along every axis, which for many axes is far too much.
    if tensor.array is not None and tensor.ndim > 4 and tensor.size > 1000:
        return f"tensor({tensor.describe()}, dtype={tensor.dtype})"
    return repr(tensor)


def tensor_html(tensor: Tensor) -> Html:
    role = tensor.role if tensor.op is None and tensor.role != "constant" else ""
    needs = "needs a gradient" if tensor.requires_grad else "frozen" * (role == "parameter")
    title = markup.shorten(tensor.name or "tensor", 80)
    shape = f"shape {tensor.shape}" if tensor.shape else "scalar"
    heading = markup.heading(title, shape, str(tensor.dtype), role, needs)
    if tensor.dead:
        body = markup.note("Dead: it lies on the branch that was not taken.")
    elif tensor.array is None:
        body = markup.muted("It has no value until a program is fed.")
    elif tensor.grad is None:
        body = array_html(tensor.value)
    else:
        body = markup.beside(
            _titled(markup.badge("value", PHASE_COLOURS["forward"]), array_html(tensor.value)),
            _titled(markup.badge("gradient", PHASE_COLOURS["backward"]), array_html(tensor.grad)),
        )
    return markup.stack(heading, body, _maker(tensor))


def _titled(title: Html, body: Html) -> Html:
    return markup.stack(title, markup.tag("div", body, style="margin-top:6px"))


def _maker(tensor: Tensor) -> Html | None:
    position = 0
    if isinstance(tensor.op, Pick) and tensor.inputs:  # one of several outputs
        position, tensor = tensor.op.position, tensor.inputs[0]
    op = tensor.call[0] if tensor.call else tensor.op
    if op is None:
        return None
    operands = [_mention(x) for x in tensor.operands[: MOST_OPERANDS + 1] if x is not None]
    operands[MOST_OPERANDS:] = ["…"] * (len(operands) > MOST_OPERANDS)
    call = markup.code(f"{markup.shorten(op.name)}({', '.join(operands)})")
    made = [markup.muted("made by "), call]
    if isinstance(op, BlockOp):
        lines = listing(op, [x.name for x in tensor.inputs], [position])
        made += [markup.muted(" · ", caption(op)), markup.note(markup.code("\n".join(lines)))]
    return markup.tag("div", *made, style="margin-top:6px")


def _mention(x: Tensor) -> str:
    if x.name is not None:
        return markup.shorten(x.name)
    if op := x.call[0] if x.call else x.op:
        return f"{markup.shorten(op.name)}(…)"
    if x.array is not None and not x.shape:
        return markup.number(x.item())
    return f"{shape_text(x.shape)} {x.role}"
