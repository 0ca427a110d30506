"""Adds the backward pass and the optimizer's update to a computation."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from autograd_lab.compiler.computation import (
    Coefficients,
    Computation,
    Pack,
    Provenance,
    Sources,
    Stored,
)
from autograd_lab.compiler.pipeline import PassRecord
from autograd_lab.core.backprop import Term
from autograd_lab.core.chain_rule import on_behalf_of
from autograd_lab.core.context import Setting, Site
from autograd_lab.core.differentiate import sweep
from autograd_lab.core.leaves import Placeholder, Variable
from autograd_lab.core.paths import leads_back_to, nothing_to_differentiate
from autograd_lab.core.primitives import ZerosLike
from autograd_lab.core.several import MultiOp
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.building import Builder, linked
from autograd_lab.optim import Optimizer
from autograd_lab.optim.compiling import can_be_compiled, with_live_settings
from autograd_lab.optim.updating import Group, Update


class CompiledUpdate(Update):
    def __init__(
        self, optimizer: Optimizer, gradients: Mapping[Variable, Tensor], flat: bool
    ) -> None:
        super().__init__(optimizer, gradients)
        self.gradients, self.largest_joined = gradients, math.inf if flat else -1
        self.rules: dict[Any, tuple[Optimizer, Mapping[str, Tensor]]] = {}
        self.coefficients: list[Coefficients] = []

    def gradient(self, group: Group) -> Tensor:
        parts = [self.gradients[weight] for weight in group]
        return Pack(group)(*parts).named("gradients") if group[1:] else parts[0]

    def joined(self, variables: Group, weights: Group, name: str) -> Tensor:
        stored = Stored(variables, name, "parameter" if variables is weights else "state")
        stored.weights = tuple(weights)
        return stored

    def rule(self, weight: Variable, age: int) -> tuple[Optimizer, Mapping[str, Tensor]]:
        group = self.optimizer.group_of(weight)
        if (key := (age, group, weight.dtype)) not in self.rules:
            optimizer = self.optimizer.for_group(group)
            names = optimizer.coefficients(0.0, 1)
            inputs = {name: Placeholder(name, (), weight.dtype, "coefficient") for name in names}
            rule, settings = with_live_settings(optimizer, weight.dtype)
            self.coefficients.append(
                Coefficients(self.states[weight]["step"], group, {**inputs, **settings})
            )
            self.rules[key] = rule, inputs
        return self.rules[key]


def differentiated(
    computation: Computation, kind: str, optimizer: Optimizer | None, flat: bool
) -> Computation:
    """The loss is the first output. A trace gets every gradient, and the others what they train."""
    block, log = computation.block, list[Term]()
    sources = Sources({x.variables[0] if isinstance(x, Stored) else x: x for x in block.inputs})
    tensors, builder = linked(block), Builder(source=sources.__getitem__)
    builder.values = {tensor: value for value, tensor in tensors.items()}
    for step in block.steps if block.has(MultiOp) else ():
        if isinstance(step.op, MultiOp):  # its backward steps name the bundle as their origin
            builder.values[tensors[step.output].inputs[0]] = step.output

    chosen = sources if optimizer is None else set(optimizer.parameters)
    trained: dict[Any, Tensor] = {
        v: x for v, x in sources.items() if v.requires_grad and v in chosen
    }
    wanted = [x for x in block.inputs if x.dtype.kind == "f"] if kind == "trace" else None
    loss = tensors.get(block.outputs[0], block.outputs[0])
    found = _gradients(loss, list(trained.values()), wanted, log)
    gradients = {v: found[x] for v, x in trained.items() if x in found}

    # The updates of running statistics wait until the end, with that of the weights.
    last = [step for step in block.steps if step.site.phase == "update"]
    builder.steps = list(block.steps[: len(block.steps) - len(last)])
    shown = builder.add(g for x, g in found.items() if not x.picked) if kind == "trace" else ()
    values = builder.add(gradients.values())
    builder.steps += last
    reason = "Each forward step's gradient rule adds steps, from the loss back to the weights."
    record = PassRecord("add the backward pass", reason, len(block.steps), len(builder.steps), 1)
    now = {id: block.current(x) for id, x in computation.provenance.tensors.items()}
    computation = replace(
        computation,
        block=(block := replace(block, effects=(*block.effects, *shown))),
        provenance=Provenance(now).with_sweep(found, log, builder.values),
        passes=(*computation.passes, record),
    )
    if kind != "trace" and optimizer is not None and can_be_compiled(optimizer):
        update = CompiledUpdate(optimizer, gradients, flat)
        computation = _updated(computation, update, builder, sources)
    elif kind != "trace":  # whoever asked gets the gradients, by their variables
        block = replace(block, outputs=(*block.outputs, *values))
        computation = replace(computation, block=block, keys=(*computation.keys, *gradients))
    inputs = tuple(dict.fromkeys(sources.values()))
    return replace(
        computation, block=replace(computation.block, inputs=inputs, steps=builder.steps)
    )


def _gradients(
    loss: Tensor, trained: list[Tensor], wanted: list[Tensor] | None, log: list[Term]
) -> dict[Tensor, Tensor]:
    """Those of the `trained` weights, or of other `wanted` inputs, and of all on the way."""
    found = sweep(loss, trained if wanted is None else wanted, log=log)
    if unreached := [x for x in trained if x not in found]:
        # As in eager code, a weight that the loss leads back to has a gradient, if only of zeros.
        for source in filter(leads_back_to(loss).__contains__, unreached):
            with on_behalf_of(source):
                found[source] = ZerosLike()(source)
    if wanted is None and not any(x in found for x in trained):
        raise nothing_to_differentiate(loss, trained)
    return found


@Setting(site=Site(phase="update"))
def _updated(
    computation: Computation, update: CompiledUpdate, builder: Builder, sources: Sources
) -> Computation:
    for weight, state in update.states.items():
        for slot in update.optimizer.for_group(update.optimizer.group_of(weight)).slots:
            name = slot if sources[weight].name is None else f"{sources[weight].name} {slot}"
            sources[state[slot]] = Stored([state[slot]], name, "state")
    before, pairs = len(builder.steps), {old: new for *_, old, new in update.new_values()}
    updates = dict(zip(map(sources.__getitem__, pairs), builder.add(pairs.values())))
    reason = "The optimizer's rule is written in ops too."
    if any(len(x.variables) > 1 for x in updates if isinstance(x, Stored)):
        reason += " The weights lie end to end in one array, so one update serves them all."
    record = PassRecord("add the update", reason, before, len(builder.steps), len(update.states))
    return replace(
        computation,
        block=replace(computation.block, updates={**computation.block.updates, **updates}),
        coefficients=tuple(update.coefficients),
        counters=(update.optimizer.step_counter, *(s["step"] for s in update.states.values())),
        passes=(*computation.passes, record),
    )
