"""Moves work out of a loop, where one step on whole sequences replaces many steps on rows."""

from __future__ import annotations

from collections.abc import Sequence

from autograd_lab.compiler.pipeline import rule_pass
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block, Step
from autograd_lab.ir.building import copied
from autograd_lab.ir.rewriting import Rewriter
from autograd_lab.ops.arithmetic import Add
from autograd_lab.ops.linear_algebra import MatMul
from autograd_lab.ops.reductions import Sum
from autograd_lab.transforms.batching import Batch
from autograd_lab.transforms.scan import Scan, loop


@rule_pass(
    "move work out of loops",
    "What does not wait for the carry, or the carry for it, is done for all rows at once.",
    only=Scan,
)
def hoist(step: Step, before: Rewriter) -> Sequence[Tensor] | None:
    op = step.op
    assert isinstance(op, Scan)
    body, (carries, rows, shared) = op.body, op.split(op.body.inputs)
    totals = _totals(op)
    summing = {x for _, parts in totals.values() for x in parts}
    carried = [i for i in range(op.carries) if i not in totals]
    weight_shapes = {x.shape for x in shared if x.ndim > 1}

    # The steps fall into three groups: those before the loop, those in it, and those after it.
    early, others, waiting = [], [], set(carries)
    for each in (s for s in body.steps if s.output not in summing):
        # A weight's gradient would take too much memory if there were one for every row.
        is_large = each.site.phase == "backward" and each.output.shape in weight_shapes
        if _can_move(each) and not is_large and waiting.isdisjoint(each.inputs):
            early.append(each)
        else:
            others.append((each, is_large))
            waiting.update(each.outputs)
    inside, late, needed = [], [], {*(body.outputs[i] for i in carried), *body.effects}
    for each, is_large in reversed(others):
        if _can_move(each) and not is_large and needed.isdisjoint(each.outputs):
            late.insert(0, each)
        else:
            inside.insert(0, each)
            needed.update(each.inputs)
    if op.length < 2 or not (early or late or totals):
        return None

    batch = Batch(op.length, body.inputs[op.carries :], step.inputs[op.carries :], rows)
    batch.run(early)
    terms = [term for found, _ in totals.values() for term in found]
    read_later = [x for s in (*late, *terms) for x in s.inputs] + [*body.outputs[op.carries :]]
    made_inside = {*carries, *(x for s in inside for x in s.outputs)}
    stacked = [x for x in dict.fromkeys(read_later) if x in made_inside]
    outputs = (*(body.outputs[i] for i in carried), *stacked)
    finals = {}
    if outputs or body.effects:
        known = [*batch.tensors]
        inputs = (*(carries[i] for i in carried), *known)
        core = copied(Block(inputs, inside, outputs or body.effects[:1], effects=body.effects))
        pairs = list(
            zip(core.inputs, [*(step.inputs[i] for i in carried), *map(batch.__getitem__, known)])
        )
        outside = list(zip(known, pairs[len(carried) :]))
        sequences = [pair for x, pair in outside if x in batch.batched]
        constant = [pair for x, pair in outside if x not in batch.batched]
        results = loop(
            core, pairs[: len(carried)], sequences, constant, op.length, op.reverse, False
        )
        before.keep_alive(results[:1] if body.effects else ())
        finals = dict(zip(carried, results))
        batch.tensors.update(zip(stacked, results[len(carried) :]))
        batch.batched.update(stacked)
    batch.run(late)
    for i, (found, _) in totals.items():
        finals[i] = sum((_summed(term, batch) for term in found), step.inputs[i])
    return [*(finals[i] for i in range(op.carries)), *map(batch.whole, body.outputs[op.carries :])]


def _can_move(step: Step) -> bool:
    op = step.op
    is_plain = op.pure and op.is_built_in and not op.routes and not isinstance(op, Scan)
    return is_plain and not step.guard


def _totals(op: Scan) -> dict[int, tuple[list[Step], list[Tensor]]]:
    """The carries that only add up products or sums, as a weight's gradient does.

    For each: the steps that make its terms, and all values that serve it alone.
    """
    body = op.body
    uses = body.uses
    made = {step.output: step for step in body.steps if not step.guard}
    totals = {}
    for position, carry in enumerate(body.inputs[: op.carries]):
        terms, parts, unvisited = [], [], [body.outputs[position]]
        while unvisited and (x := unvisited[-1]).shape == carry.shape:
            step = made.get(x)
            if step and _is_term(step):
                terms.append(step)
            elif uses[x] > 1 or not (x is carry or (step and isinstance(step.op, Add))):
                break
            unvisited.pop()
            parts += [x] * (uses[x] == 1)
            unvisited += step.inputs if step and isinstance(step.op, Add) else ()
        if not unvisited and any(x is carry for x in parts):
            totals[position] = terms, parts
    return totals


def _is_term(step: Step) -> bool:
    is_product = isinstance(step.op, MatMul) and all(x.ndim == 2 for x in step.inputs)
    return is_product or isinstance(step.op, Sum)


def _summed(term: Step, batch: Batch) -> Tensor:
    """The sum of a step's results over all rows."""
    if isinstance(term.op, Sum):
        (x,) = term.inputs
        axes = (0, *(axis + 1 for axis in term.op.axes(x)))
        return batch.whole(x).sum(axes).reshape(term.output.shape)
    # A sum of products is one product, with all the factors side by side.
    a, b = map(batch.whole, term.inputs)
    depth = a.shape[0] * a.shape[2]
    return a.swapaxes(1, 2).reshape(depth, a.shape[1]).T @ b.reshape(depth, b.shape[2])
