"""Passes over the steps that hold a block: loops and checkpoints."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from autograd_lab.compiler.pipeline import Pass, rule_pass
from autograd_lab.core.arrays import Array
from autograd_lab.core.context import context
from autograd_lab.core.primitives import View
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block, Step
from autograd_lab.ir.building import Replay
from autograd_lab.ir.rewriting import Rewriter, rewrite
from autograd_lab.transforms.checkpoint import Checkpoint, Recompute
from autograd_lab.transforms.loop import Scan, loop
from autograd_lab.transforms.saving import Saving


@rule_pass(
    "save for the backward pass",
    "A loop hands out each value of its body that its gradient may need.",
    only=Saving,
)
def save_for_backward(step: Step, before: Rewriter) -> Sequence[Tensor] | None:
    assert isinstance(step.op, Saving)
    op = step.op.saving()
    return None if op is step.op else op(*step.inputs)


class Recall(View, built_in=True, listed=False):
    """Its input. No pass sees through it, so none merges a recomputation with the first one."""

    name, latex, pure = "recall", "#1", False

    def view(self, x: Array) -> Array:
        return x


@rule_pass(
    "inline checkpoints",
    "The recomputed steps join the backward pass, where they share its buffers.",
    only=Checkpoint,
)
def inline_checkpoints(step: Step, before: Rewriter) -> Sequence[Tensor]:
    assert isinstance(step.op, Checkpoint)
    body, inputs = step.op.body, list(step.inputs)
    context.site = step.site._replace(origin=None)  # each step knows what it differentiates
    for position, (x, inner) in enumerate(zip(inputs, body.inputs)):
        is_stored = x.role in ("parameter", "constant")
        if isinstance(step.op, Recompute) and not is_stored and inner.role != "gradient":
            inputs[position] = Recall()(x)
    replay = Replay(body.inputs, inputs)
    results = replay.results(body)
    before.keep_alive(replay[x] for x in body.effects)
    return results


def _trim(step: Step, before: Rewriter) -> Sequence[Tensor | None] | None:
    op = step.op
    assert isinstance(op, Scan)
    kept = {i for i, x in enumerate(step.outputs) if before.uses(x)}
    while True:  # a carry stays if it is read, by the steps after the loop or by a later iteration
        outputs = tuple(op.body.outputs[i] for i in sorted(kept))
        body = replace(op.body, outputs=outputs).without_dead_steps()
        used = set(body.sources)
        if not (more := {i for i in range(op.carries) if body.inputs[i] in used} - kept):
            break
        kept |= more
    if not kept or (len(kept) == len(step.outputs) and used.issuperset(body.inputs[op.carries :])):
        return None
    body = replace(_trimmed(body), changes=(), change_count=0)
    carries, sequences, shared = op.split(list(zip(body.inputs, step.inputs)))
    carries = [pair for i, pair in enumerate(carries) if i in kept]
    results = iter(loop(body, carries, sequences, shared, op.length, op.reverse, in_pass=True))
    return [next(results) if i in kept else None for i in range(len(step.outputs))]


def _trimmed(block: Block) -> Block:
    """Trimming a backward loop frees outputs of the forward one, so this goes on until it rests."""
    while (trimmed := rewrite(block, _trim, Scan)) is not block:
        block = trimmed
    return block


trim_loops = Pass("trim loops", "A loop stacks only the rows that are read later.", _trimmed, Scan)
