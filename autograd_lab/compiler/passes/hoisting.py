"""Moves work out of a loop, where one step on whole sequences replaces many steps on rows."""

from __future__ import annotations

from collections.abc import Sequence

from autograd_lab.compiler.memory import nbytes
from autograd_lab.compiler.pipeline import rule_pass
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block, Step
from autograd_lab.ir.building import copied
from autograd_lab.ir.rewriting import Rewriter
from autograd_lab.ops.arithmetic import Add
from autograd_lab.ops.linear_algebra import MatMul
from autograd_lab.ops.reductions import Sum
from autograd_lab.transforms.batching import Batch
from autograd_lab.transforms.loop import Scan, loop

SMALL_STACK = 8 * 1024**2  # bytes that any value may take for all rows together
GROWTH = 4  # beyond that, how much larger it may be than the largest row that is stacked anyway


@rule_pass(
    "move work out of loops",
    "What does not wait for the carry, or the carry for it, is done for all rows at once.",
    only=Scan,
)
def hoist(step: Step, before: Rewriter) -> Sequence[Tensor] | None:
    op = step.op
    assert isinstance(op, Scan)
    body, too_large = op.body, _too_large_to_stack(op)
    totals = {
        i: (terms, parts)
        for i, (terms, parts) in _totals(op).items()
        if all(too_large.isdisjoint(term.inputs) for term in terms)
    }
    carries, rows, _ = op.split(body.inputs)
    carried = [i for i in range(op.carries) if i not in totals]
    summing = {x for _, parts in totals.values() for x in parts}
    early, inside, late = _groups(op, carried, summing, too_large)
    if op.length < 2 or not (early or late or totals):
        return None

    batch = Batch(op.length, body.inputs[op.carries :], step.inputs[op.carries :], rows)
    batch.run(early)

    # The loop now reads what is known before it, and stacks what the steps after it read.
    terms = [term for found, _ in totals.values() for term in found]
    read_later = [x for s in (*late, *terms) for x in s.inputs] + [*body.outputs[op.carries :]]
    made_inside = {*carries, *(x for s in inside for x in s.outputs)}
    stacked = [x for x in dict.fromkeys(read_later) if x in made_inside]
    outputs = (*(body.outputs[i] for i in carried), *stacked) or body.effects[:1]
    inputs = (*(carries[i] for i in carried), *batch.tensors)
    core = copied(Block(inputs, inside, outputs, effects=body.effects))
    own = dict(zip(inputs, core.inputs))
    state = [(own[carries[i]], step.inputs[i]) for i in carried]
    sequences = [(own[x], tensor) for x, tensor in batch.tensors.items() if x in batch.batched]
    shared = [(own[x], tensor) for x, tensor in batch.tensors.items() if x not in batch.batched]
    results = loop(core, state, sequences, shared, op.length, op.reverse, in_pass=True)
    before.keep_alive(results[:1] if body.effects else ())
    batch.tensors.update(zip(stacked, results[len(carried) :]))
    batch.batched.update(stacked)

    batch.run(late)
    finals = dict(zip(carried, results))
    for i, (found, _) in totals.items():
        finals[i] = sum((_summed(term, batch) for term in found), step.inputs[i])
    return [*(finals[i] for i in range(op.carries)), *map(batch.whole, body.outputs[op.carries :])]


def _is_plain(step: Step) -> bool:
    op = step.op
    return op.pure and op.is_built_in and not (step.guard or op.routes or isinstance(op, Scan))


def _per_row(op: Scan) -> set[Tensor]:
    """The values that there would be one of for each row, outside the loop."""
    carries, rows, _ = op.split(op.body.inputs)
    found = {*carries, *rows}
    for step in op.body.steps:
        if not _is_plain(step) or not found.isdisjoint(step.inputs):
            found.update(step.outputs)
    return found


def _too_large_to_stack(op: Scan) -> set[Tensor]:
    """Those that would then take far more memory than the loop does."""
    stacked = (*op.split(op.body.inputs)[1], *op.body.outputs[op.carries :])
    limit = max([SMALL_STACK / max(op.length, 1), *(GROWTH * nbytes(x) for x in stacked)])
    return {x for x in _per_row(op) if nbytes(x) > limit}


def _groups(
    op: Scan, carried: list[int], summing: set[Tensor], too_large: set[Tensor]
) -> tuple[list[Step], ...]:
    """The steps that can run before the loop, those that must run in it, and those after it."""
    body, (carries, _, shared) = op.body, op.split(op.body.inputs)
    weight_shapes = {x.shape for x in shared if x.ndim > 1}
    like_a_weight = {x for x in _per_row(op) if x.shape in weight_shapes}

    def can_move(step: Step) -> bool:
        # A weight's gradient is better added up as the loop goes than kept for every row.
        if step.site.phase == "backward" and step.output in like_a_weight:
            return False
        return _is_plain(step) and too_large.isdisjoint((*step.inputs, *step.outputs))

    early, others, inside, late = (list[Step]() for _ in range(4))
    waiting = set(carries)
    for step in (step for step in body.steps if step.output not in summing):
        if can_move(step) and waiting.isdisjoint(step.inputs):
            early.append(step)
        else:
            others.append(step)
            waiting.update(step.outputs)
    needed = {*(body.outputs[i] for i in carried), *body.effects}
    for step in reversed(others):
        if can_move(step) and needed.isdisjoint(step.outputs):
            late.append(step)
        else:
            inside.append(step)
            needed.update(step.inputs)
    return early, inside[::-1], late[::-1]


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
    if not batch.batched.issuperset(term.inputs):  # a factor that all rows share comes out in front
        a, b = term.inputs
        if b in batch.batched:
            return batch[a] @ batch[b].sum(0)
        return batch.whole(a).sum(0) @ batch[b]
    # A sum of products is one product, with all the factors side by side.
    a, b = map(batch.whole, term.inputs)
    depth = a.shape[0] * a.shape[2]
    return a.swapaxes(1, 2).reshape(depth, a.shape[1]).T @ b.reshape(depth, b.shape[2])
