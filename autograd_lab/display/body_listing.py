"""A body as a few lines of text, for a graph or a tensor, where no schedule names its values."""

from __future__ import annotations

from collections.abc import Sequence

from autograd_lab.core.tensor import Tensor
from autograd_lab.display import markup
from autograd_lab.display.bodies import listed, settings
from autograd_lab.display.folding import summary
from autograd_lab.ir.block import BlockOp
from autograd_lab.transforms.loop import Scan

MOST_LINES = 16


def listing(op: BlockOp, outside: Sequence[str | None], outputs: Sequence[int]) -> list[str]:
    """`outside` has the user's name, if any, for each input. `outputs` are the ones to show."""
    body = op.body
    if len(body.steps) > MOST_LINES:
        return [contents(op)]
    names = dict(zip(body.inputs, _input_names(op, outside)))

    def name(x: Tensor) -> str:
        if x in names:
            return markup.shorten(names[x], 24)
        return x.name or ("constant" if x.array is None or x.shape else markup.number(x.item()))

    lines = []
    for number, step in enumerate(body.steps, 1):
        names |= {x: f"u{number}[{i}]" for i, x in enumerate(step.outputs)}
        if len(step.outputs) == 1:
            names[step.output] = step.output.name or f"u{number}"
        result = name(step.output) if len(step.outputs) == 1 else f"u{number}"
        operands = filter(None, [listed([*map(name, step.inputs)], 4), *settings(step.op)])
        lines.append(f"{result} = {markup.shorten(step.op.name)}({', '.join(operands)})")
        if isinstance(step.op, BlockOp):
            lines.append(f"    {contents(step.op)}")
    carries = op.carries if isinstance(op, Scan) else 0
    if results := [name(body.outputs[i]) for i in outputs if i >= carries]:
        lines.append(f"{'output[t]' if isinstance(op, Scan) else 'output'} = {listed(results, 4)}")
    if carries:
        lines.append(f"next carry = {listed([*map(name, body.outputs[:carries])], 4)}")
    return lines


def contents(op: BlockOp) -> str:
    steps = [*op.body.all_steps()]
    ops = summary(step.op.name for step in steps)
    return markup.count(len(steps), "step") + (f": {ops}" if ops else "")


def _input_names(op: BlockOp, outside: Sequence[str | None]) -> list[str]:
    if not isinstance(op, Scan):
        return _filled(outside, "input")
    carries, sequences, shared = op.split(outside)
    rows = [f"{name}[t]" for name in _filled(sequences, "xs")]
    return [*_filled([None] * len(carries), "carry"), *rows, *_filled(shared, "shared")]


def _filled(names: Sequence[str | None], stem: str) -> list[str]:
    is_alone = names.count(None) == 1
    return [name or (stem if is_alone else f"{stem}{i}") for i, name in enumerate(names, 1)]
