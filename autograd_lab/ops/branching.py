"""`cond`: two functions, each built on its own side of a switch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autograd_lab.core.context import Setting, context
from autograd_lab.core.leaves import Literal
from autograd_lab.core.op import Op
from autograd_lab.core.promotion import as_tensor, to_tensors
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError
from autograd_lab.ops.control import Merge, Switch, as_predicate, merge


class Branch:
    """One side of a `cond`. It switches every outside tensor that an op inside it uses."""

    def __init__(self, predicate: Tensor, side: bool) -> None:
        self.outer: tuple[Branch, ...] = context.branches
        self.predicate = self.outer[-1].enter(predicate) if self.outer else predicate
        self.side = side
        self.entered: dict[Tensor, Tensor] = {}

    def enter(self, tensor: Tensor) -> Tensor:
        if (self.predicate, self.side) in tensor.guard:
            return tensor
        if tensor not in self.entered:
            with Setting(branches=self.outer):
                self.entered[tensor] = Switch(self.side)(tensor, self.predicate)
        return self.entered[tensor]

    def admit(self, op: Op, operands: list[Any]) -> list[Any]:
        present = [
            position
            for position, operand in enumerate(operands)
            if operand is not None and position not in op.state_operands
        ]
        # One switched input is enough to guard most ops, so their literals can stay as they are.
        varying = [i for i in present if op.tolerates_dead or not isinstance(operands[i], Literal)]
        chosen = set(varying or present[:1])
        return [self.enter(x) if i in chosen else x for i, x in enumerate(operands)]

    def build(self, function: Callable[..., Any], operands: list[Tensor]) -> Any:
        with Setting(branches=(*self.outer, self)):
            return function(*map(self.enter, operands))


def cond(
    predicate: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], *operands: Any
) -> Any:
    """true_fn(*operands) if the predicate holds, and false_fn(*operands) otherwise.

    Both branches are built and only one is computed. Parameters that only the other one uses
    get zero gradients. The branches may return tuples, lists or dicts of matching tensors.

    >>> x = al.tensor(-4.0)
    >>> float(al.cond(x > 0, al.sqrt, al.negative, x))
    4.0
    """
    tensors = [as_tensor(operand) for operand in operands]
    predicate = as_predicate(predicate, *tensors)
    Switch()(False, predicate)  # a bad predicate is reported before any branch is built
    true, false = Branch(predicate, True), Branch(predicate, False)

    def join(if_true: Any, if_false: Any) -> Any:
        if _structure(if_true) != _structure(if_false) or if_true is None:
            raise GraphError(
                "both branches of cond must return tensors in the same arrangement, "
                f"but they return {_structure(if_true)} and {_structure(if_false)}"
            )
        if isinstance(if_true, dict):
            return {key: join(if_true[key], if_false[key]) for key in if_true}
        if isinstance(if_true, (tuple, list)):
            return type(if_true)(map(join, if_true, if_false))
        (a, b), _ = to_tensors(Merge(), (if_false, if_true))
        return merge(false.enter(a), true.enter(b))

    return join(true.build(true_fn, tensors), false.build(false_fn, tensors))


def _structure(result: Any) -> str:
    if isinstance(result, dict):
        return f"a dict of {sorted(result, key=str)}"
    if isinstance(result, (tuple, list)):
        return f"a sequence of {len(result)}"
    return "nothing" if result is None else "one tensor"
