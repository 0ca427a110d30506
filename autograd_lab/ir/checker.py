"""Checks that a block is well formed. The tests run this after every pass."""

from __future__ import annotations

from autograd_lab.core.context import Setting, Site
from autograd_lab.core.leaves import Literal
from autograd_lab.core.several import MultiOp
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError
from autograd_lab.ir.block import Block, BlockOp, Step, Value


@Setting(site=Site(), in_rule=True)
def check(block: Block) -> None:
    """Raise unless each value is assigned once, before it is read, and has the type of its op."""
    assigned = set(block.inputs)

    def require(is_true: bool, problem: str) -> None:
        if not is_true:
            raise GraphError(f"the block is not well formed: {problem}\n{block!r}")

    def is_ready(x: Tensor) -> bool:
        return x in assigned or isinstance(x, Literal)

    for position, step in enumerate(block.steps, 1):
        where = f"step {position} ({step.op.name})"
        require(all(map(is_ready, step.inputs)), f"{where} reads a value before it is assigned")
        require(assigned.isdisjoint(step.outputs), f"{where} assigns a value again")
        require(all(type(x) is Value for x in step.outputs), f"{where} assigns to a source")
        found = [(x.shape, x.dtype) for x in step.outputs]
        require(found == _inferred(step), f"{where} gives {_inferred(step)}, and not {found}")
        guard = step.op.infer_guard(*step.inputs)
        require(all(x.guard == guard for x in step.outputs), f"{where} lies on the wrong branch")
        assigned.update(step.outputs)
        if isinstance(step.op, BlockOp):
            check(step.op.body)
    require(all(map(is_ready, block.roots)), "a result is never assigned")
    for old, new in block.updates.items():
        fits = (old.shape, old.dtype) == (new.shape, new.dtype) and not new.guard
        require(fits, f"the update of {old.describe()} does not fit it")


def _inferred(step: Step) -> list[tuple[object, object]]:
    if isinstance(step.op, MultiOp):
        return [*step.op.infer_outputs(*step.inputs)]
    return [(step.op.infer_shape(*step.inputs), step.op.infer_dtype(*step.inputs))]
