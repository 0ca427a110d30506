"""From tensors to steps, and back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from autograd_lab.core.arrays import FLOAT64
from autograd_lab.core.context import Setting, Site, context
from autograd_lab.core.dims import substitute
from autograd_lab.core.leaves import Placeholder
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.several import MultiOp, Pick, outputs_of
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block, BlockOp, Step, Value


def without_computing(**more: object) -> Setting:
    """Ops only build nodes for a `Builder`, whatever the caller is in the middle of."""
    untraced = {"tracer": None, "traced_from": 0, "effects": None}
    return Setting(lazy=True, recording=True, branches=(), **untraced, **more)


class Builder:
    """Lists the history of tensors as steps.

    It goes back for as long as `is_inside` holds. `source` gives what stands for a tensor beyond.
    """

    def __init__(
        self,
        is_inside: Callable[[Tensor], bool] = lambda node: node.op is not None,
        source: Callable[[Tensor], Tensor] = lambda node: node,
    ) -> None:
        self.is_inside, self.source = is_inside, source
        self.steps: list[Step] = []
        self.values: dict[Tensor, Tensor] = {}  # for each tensor met so far
        self.instead: dict[Tensor, Tensor] = {}  # tensors to compute in the place of others
        self.reused: dict[Tensor, Tensor] = {}  # values to assign to, in place of new ones
        self.bundles: dict[Tensor, tuple[Tensor, ...]] = {}
        self._site = self._new_site = Site()

    def add(self, roots: Iterable[Tensor]) -> tuple[Tensor, ...]:
        """Add the steps that lead to these tensors, and return their values."""
        roots, values, instead = list(roots), self.values, self.instead

        def inputs_of(node: Tensor) -> Sequence[Tensor]:
            if node in instead:
                return (instead[node],)
            return node.inputs if self.is_inside(node) else ()

        for node in topological_order(roots, lambda node: node not in values, inputs_of):
            if node in instead:
                values[node] = values[instead[node]]
            elif not self.is_inside(node):
                values[node] = self.source(node)
            elif type(node.op) is Pick:
                values[node] = value = self.bundles[node.inputs[0]][node.op.position]
                value.name = value.name or node.name
            else:
                values[node] = self._add_step(node)
        return tuple([values[root] for root in roots])

    def _add_step(self, node: Tensor) -> Tensor:
        op, inputs = node.op, tuple(map(self.values.__getitem__, node.inputs))
        assert op is not None
        outputs: tuple[Tensor, ...]
        if isinstance(op, MultiOp):
            outputs = self.bundles[node] = tuple(Value(*kind) for kind in op.infer_outputs(*inputs))
        else:
            outputs = (self.reused[node] if node in self.reused else Value(node.shape, node.dtype),)
            if node.name is not None:
                outputs[0].name = node.name
        if node.guard:
            for value in outputs:
                value.guard = op.infer_guard(*inputs)
        if node.site is not self._site:  # the steps of one gradient rule come together
            self._site = self._new_site = node.site
            # A forward step that stays outside, as that of a backward loop does, keeps its tensor.
            if (origin := node.site.origin) in self.values and origin not in self.instead:
                self._new_site = node.site.differentiating(self.values[origin])
        self.steps.append(Step(op, inputs, outputs, self._new_site))
        return outputs[0]


def linked(block: Block, inputs: Sequence[Tensor] | None = None) -> dict[Tensor, Tensor]:
    """For each value, a tensor that points to its history again, as the reverse sweep needs."""
    tensors = dict(zip(block.inputs, inputs or block.inputs))
    for op, operands, outputs, site, _ in block.steps:
        given = tuple([tensors.get(x, x) for x in operands])
        is_bundle = isinstance(op, MultiOp)
        node = Tensor((), FLOAT64) if is_bundle else Tensor(outputs[0].shape, outputs[0].dtype)
        node.op, node.inputs, node.site = op, given, site
        if outputs[0].guard:
            node.guard = op.infer_guard(*given)
        if is_bundle:
            node.picked = outputs_of(node)
            tensors.update(zip(outputs, node.picked))
        else:
            tensors[outputs[0]] = node
    return tensors


class Replay:
    """Applies steps to other tensors, with values or without."""

    def __init__(self, values: Iterable[Tensor], tensors: Iterable[Tensor]) -> None:
        self.tensors = dict(zip(values, tensors))

    def __getitem__(self, value: Tensor) -> Tensor:
        return self.tensors.get(value, value)  # a literal stands for itself

    def apply(self, step: Step) -> Any:
        return step.op(*map(self.__getitem__, step.inputs))

    def run(self, steps: Iterable[Step]) -> None:
        outer = context.site
        with Setting(site=outer, effects=None, in_rule=True):
            for step in steps:
                site = own = step.site
                if outer is not None:  # the step keeps its line, and takes on the rest
                    site = outer._replace(code=own.code, offset=own.offset)
                has_other_origin = outer is not None and outer.origin is not None
                if own.origin is not None and site.phase == "backward" and not has_other_origin:
                    site = site.differentiating(self[own.origin])
                context.site = site
                results = self.apply(step)
                for value, tensor in zip(step.outputs, _several(results)):
                    self.tensors[value] = tensor
                    if value.name is not None and tensor.op is not None:
                        tensor.name = tensor.name or value.name

    def results(self, block: Block) -> list[Tensor]:
        """Apply a whole block."""
        self.run(block.steps)
        if context.effects is not None:
            context.effects += [self[value] for value in block.effects]
        return [self[value] for value in block.outputs]


def _several(results: Any) -> Sequence[Tensor]:
    return (results,) if isinstance(results, Tensor) else results


def copied(block: Block, sizes: Mapping[str, int] | None = None) -> Block:
    """The block with values of its own and, given `sizes`, with numbers for its unknown sizes."""
    shapes = (substitute(x.shape, sizes) if sizes else x.shape for x in block.inputs)
    pairs = zip(block.inputs, shapes)
    inputs = tuple(Placeholder(x.name, shape, x.dtype, x.role or "argument") for x, shape in pairs)
    steps = []
    for step in block.steps:
        op = step.op.with_sizes(sizes) if sizes else step.op
        if isinstance(op, BlockOp) and not sizes:  # `with_sizes` copies a body by itself
            op = op.with_body(copied(op.body))
        steps.append(step._replace(op=op))
    builder, replay = Builder(), Replay(block.inputs, inputs)
    with without_computing(site=None):
        replay.run(steps)  # which also checks the shapes again
    values = builder.add(replay[x] for x in (*block.outputs, *block.effects))
    count = len(block.outputs)
    return Block(inputs, builder.steps, values[:count], effects=values[count:])
