"""Rebuilds a block step by step, and lets a rule put equal tensors in the place of a step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from autograd_lab.core.context import Site, context
from autograd_lab.core.guards import route
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block, Change, Step, Value
from autograd_lab.ir.building import Builder, without_computing

EXAMPLES_KEPT = 12  # of the changes that a pass made

# A rule gives None to keep the step. Otherwise it gives a tensor for each output, or another step.
Rule = Callable[[Step, "Rewriter"], Tensor | Step | Sequence[Tensor | None] | None]
Kinds = type | tuple[type, ...]


def rewrite(block: Block, rule: Rule, only: Kinds = Op, again: bool = False) -> Block:
    """The rule sees the steps of `only` some ops and, with `again`, the steps that it makes too."""
    return Rewriter(block, rule, only, again).run() if block.has(only) else block


class Rewriter:
    """A rule asks this about the steps that came before."""

    def __init__(self, block: Block, rule: Rule, only: Kinds = Op, again: bool = False) -> None:
        self.block, self.rule, self.only, self.again = block, rule, only, again
        self.steps: list[Step] = []
        self._effects: list[Tensor] = []
        self._new_effects: list[Tensor] = []
        self._builder = Builder()
        self._definitions: dict[Tensor, Step] = {}  # where they differ from the block's
        self._renamed: dict[Tensor, Tensor] = {}
        self._more_uses: Counter[Tensor] = Counter()
        self._changes, self._count = list(block.changes), 0

    def made_by(self, x: Tensor, kind: Kinds = Op) -> Step | None:
        """The step that computes x, if its op is of that kind. Otherwise None."""
        step = Step(x.op, x.inputs, (x,), x.site) if x.op else self._definition(x)
        return step if step is not None and isinstance(step.op, kind) else None

    def uses(self, x: Tensor) -> int:
        """How many steps and results read x."""
        return self.block.uses[x] + self._more_uses[x]

    def keep_alive(self, effects: Iterable[Tensor]) -> None:
        """Compute these along with the rule's result, although nothing may read them."""
        self._new_effects += effects

    def run(self, more_updates: Callable[[], dict[Tensor, Tensor]] = dict) -> Block:
        block, renamed = self.block, self._renamed.keys()
        with without_computing(site=None, in_rule=True):
            for step in block.steps:
                if isinstance(step.op, self.only) or not renamed.isdisjoint(step.inputs):
                    self._visit(step)
                else:
                    self.steps.append(step)
            context.site = Site(phase="update")
            updates, count = more_updates(), len(self.steps)
            self._add(updates.values(), number=block.steps[-1].number if block.steps else 0)
            self._count += len(self.steps) > count
        if not self._count:
            return block
        return replace(
            block,
            steps=self.steps,
            outputs=tuple(map(self.current, block.outputs)),
            updates={old: self.current(new) for old, new in {**block.updates, **updates}.items()},
            effects=tuple(map(self.current, (*block.effects, *self._effects))),
            renamed={**block.renamed, **self._renamed},
            changes=tuple(self._changes),
            change_count=block.change_count + self._count,
        ).without_dead_steps()

    def current(self, x: Tensor) -> Tensor:
        x = self._builder.values.get(x, x)
        while x in self._renamed:
            x = self._renamed[x]
        return x

    def _definition(self, x: Tensor) -> Step | None:
        return self._definitions.get(x) or self.block.definitions.get(x)

    def _visit(self, step: Step, is_new: bool = False) -> None:
        if not self._renamed.keys().isdisjoint(step.inputs):
            self._define(step := self._with_current_inputs(step))
        elif is_new:
            self._define(step)
        if isinstance(step.op, self.only) and (self.again or not is_new):
            context.site = step.site  # whatever the rule builds stands where the old step stood
            if (better := self.rule(step, self)) is not None:
                return self._replace(step, better, is_new)
        self.steps.append(step)

    def _define(self, step: Step) -> None:
        for value in step.outputs:
            self._definitions[value] = step

    def _with_current_inputs(self, step: Step) -> Step:
        step = step._replace(inputs=tuple(map(self.current, step.inputs)))
        if not step.guard or (guard := step.op.infer_guard(*step.inputs)) == step.guard:
            return step
        for old in step.outputs:  # a predicate was replaced, and a value's guard never changes
            self._renamed[old] = new = Value(old.shape, old.dtype)
            new.name, new.guard = old.name, guard
            self._more_uses[new] = self.uses(old)
        return step._replace(outputs=tuple(map(self.current, step.outputs)))

    def _replace(self, step: Step, better: Any, is_new: bool) -> None:
        is_example = not is_new and len(self._changes) < EXAMPLES_KEPT
        before = self._sketch(step) if is_example else ""
        self._count += not is_new
        if isinstance(better, Step):
            self._define(better)
            self.steps.append(better)
        else:
            self._assign(step, (better,) if isinstance(better, Tensor) else better)
        if is_example:
            survivors = [x for x in map(self.current, step.outputs) if self._definition(x)]
            result = next(iter(survivors), self.current(step.output))
            self._changes.append(Change(before, self._sketch(self.made_by(result) or result)))

    def _assign(self, step: Step, results: Sequence[Tensor | None]) -> None:
        """Compute the step's outputs from `results`. Where it can, each stays the same value."""
        pairs = [
            (old, route(x, step.guard)) for old, x in zip(step.outputs, results) if x is not None
        ]
        self._builder.reused = {new: old for old, new in pairs}
        self._more_uses.subtract(step.inputs)
        values = self._add([*(new for _, new in pairs), *self._new_effects], step.number)
        for (old, _), new in zip(pairs, values):
            assert (new.shape, new.dtype) == (old.shape, old.dtype), (step.op, old, new)
            if new is not old:
                self._renamed[old] = new = self.current(new)
                self._more_uses[new] += self.uses(old)

    def _add(self, tensors: Iterable[Tensor], number: int) -> tuple[Tensor, ...]:
        steps: list[Step] = []
        self._builder.steps = steps
        values = self._builder.add(tensors)
        self._effects += self._new_effects
        self._new_effects = []
        for step in steps:
            self._more_uses.update(step.inputs)
            self._visit(step._replace(number=number), is_new=True)
        return values

    def _sketch(self, thing: Step | Tensor, depth: int = 2) -> str:
        """A short expression, to show what a pass changed."""
        if isinstance(thing, Tensor):
            is_number = thing.array is not None and not thing.shape
            return f"{thing.item():.4g}" if is_number else thing.name or str(thing.role)
        if not depth:
            return "·"
        operands = [self._sketch(self.made_by(x) or x, depth - 1) for x in thing.inputs[:4]]
        return f"{thing.op.name}({', '.join(operands + ['…'] * (len(thing.inputs) > 4))})"
