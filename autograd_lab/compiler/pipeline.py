"""What a pass is, and how a list of them is run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from autograd_lab.core.op import Op
from autograd_lab.ir.block import Block, BlockOp, Change
from autograd_lab.ir.checker import check
from autograd_lab.ir.rewriting import EXAMPLES_KEPT, Kinds, Rule, rewrite

checking = False  # the tests set this, to check the block after every pass


class Pass(NamedTuple):
    """A function from a block to one with the same results."""

    name: str
    reason: str
    run: Callable[[Block], Block]
    only: Kinds = Op  # it is left out for a block with none of these ops
    is_required: bool = False  # it also runs with `optimize=False`
    tidies_up: bool = False  # it is left out unless the pass before it changed something


class PassRecord(NamedTuple):
    """What one pass did."""

    name: str
    reason: str
    steps_before: int
    steps_after: int
    changed: int
    examples: tuple[Change, ...] = ()
    back_end: str = ""  # its name, for a pass that runs after the schedule is numbered


def block_pass(name: str, reason: str, only: Kinds = Op) -> Callable[[Callable[..., Block]], Pass]:
    return lambda function: Pass(name, reason, function, only)


def rule_pass(
    name: str, reason: str, only: Kinds = Op, again: bool = False
) -> Callable[[Rule], Pass]:
    """A pass from a rule for single steps. See `ir.rewriting`."""
    return lambda rule: Pass(name, reason, lambda block: rewrite(block, rule, only, again), only)


def required(each: Pass) -> Pass:
    return each._replace(is_required=True)


def tidying(each: Pass) -> Pass:
    return each._replace(tidies_up=True)


def run_passes(block: Block, passes: Iterable[Pass]) -> tuple[Block, tuple[PassRecord, ...]]:
    records, count = [], 0
    for each in passes:
        if each.tidies_up and not count:
            continue
        new = _inside_out(each, block)
        count, examples = new.change_count, new.changes
        if count or each.only is Op:
            sizes = len(block.steps), len(new.steps)
            records.append(PassRecord(each.name, each.reason, *sizes, count, examples))
        block = replace(new, changes=(), change_count=0) if count else block
        if checking and count:
            check(block)
    return block, tuple(records)


def _inside_out(each: Pass, block: Block) -> Block:
    """Run a pass on the blocks that steps hold, and then on the block itself."""
    for position, step in enumerate(block.steps if block.has(BlockOp) else ()):
        if isinstance(step.op, BlockOp) and (body := _inside_out(each, step.op.body)).change_count:
            steps = list(block.steps)
            cleared = replace(body, changes=(), change_count=0)
            steps[position] = step._replace(op=step.op.with_body(cleared))
            changes = (*block.changes, *body.changes)[:EXAMPLES_KEPT]
            count = block.change_count + body.change_count
            block = replace(block, steps=steps, changes=changes, change_count=count)
    return each.run(block) if each.only is Op or block.has(each.only) else block
