"""`switch` and `merge`, and `cond`, which builds a function on each side of a switch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autograd_lab.core.context import Setting, context
from autograd_lab.core.guards import Merge, Switch
from autograd_lab.core.leaves import Literal
from autograd_lab.core.op import Op, public
from autograd_lab.core.promotion import as_tensor, to_tensors
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.trees import Unlike, mapped, paired, unlike
from autograd_lab.errors import GraphError


def as_predicate(predicate: Any, *operands: Tensor) -> Tensor:
    return as_tensor(predicate(*operands) if callable(predicate) else predicate)


@public(Switch)
def switch(data: Any, predicate: Any) -> tuple[Tensor, Tensor]:
    """Route `data` to output 0 if the predicate is false, and to output 1 if it is true.

    The other output is dead. The predicate is a one-element boolean tensor, or a function of
    `data` that builds one.

    >>> if_false, if_true = al.switch([1.0, 2.0], lambda x: x.sum() > 0)
    >>> if_false.dead, if_true.value
    (True, array([1., 2.]))
    """
    data = as_tensor(data)
    predicate = as_predicate(predicate, data)
    return Switch(False)(data, predicate), Switch(True)(data, predicate)


@public(Merge)
def merge(a: Any, b: Any, *more: Any) -> Tensor:
    """Whichever input is alive. Exactly one must be, and it alone gets the gradient.

    >>> if_false, if_true = al.switch(3.0, False)
    >>> float(al.merge(-if_false, 2 * if_true))
    -3.0
    """
    return Merge()(a, b, *more)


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
        is_merge = isinstance(op, Merge)
        varying = [i for i in present if is_merge or not isinstance(operands[i], Literal)]
        chosen = set(varying or present[:1])
        return [self.enter(x) if i in chosen else x for i, x in enumerate(operands)]

    def build(self, function: Callable[..., Any], operands: list[Any]) -> Any:
        with Setting(branches=(*self.outer, self)):
            return function(*mapped(lambda x: x if x is None else self.enter(x), operands))


def cond(
    predicate: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], *operands: Any
) -> Any:
    """true_fn(*operands) if the predicate holds, and false_fn(*operands) otherwise.

    Both branches are built and only one is computed. Parameters that only the other one uses
    get zero gradients. Operands and results may be tuples, lists or dicts of tensors.

    >>> x = al.tensor(-4.0)
    >>> float(al.cond(x > 0, al.sqrt, al.negative, x))
    4.0
    """
    tensors = [mapped(lambda x: x if x is None else as_tensor(x), x, _is_array) for x in operands]
    predicate = as_predicate(predicate, *tensors)
    Switch()(False, predicate)  # a bad predicate is reported before any branch is built
    true, false = Branch(predicate, True), Branch(predicate, False)

    def join(if_true: Any, if_false: Any) -> Tensor | None:
        if isinstance(if_false, (tuple, list, dict)) or (if_true is None) != (if_false is None):
            raise unlike(if_true, if_false)
        if if_true is None:
            return None
        (a, b), _ = to_tensors(Merge(), (if_false, if_true))
        return merge(false.enter(a), true.enter(b))

    results = true.build(true_fn, tensors), false.build(false_fn, tensors)
    try:
        if (joined := paired(join, *results)) is None:
            raise unlike(*results)
    except Unlike as forms:
        rule = "both branches of cond must return tensors in the same arrangement"
        raise GraphError(f"{rule}, but they return {forms}") from None
    return joined


def _is_array(part: Any) -> bool:
    """Whether this is data in plain lists and tuples, which `al.tensor` would take."""
    if type(part) in (list, tuple):
        return all(map(_is_array, part))
    return not isinstance(part, (Tensor, dict, tuple, type(None)))
