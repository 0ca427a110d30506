"""Adds the optimizer's update to a computation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from autograd_lab.compiler.computation import Change, Coefficients, Computation, Stored
from autograd_lab.compiler.fast_ops import Pack
from autograd_lab.core.context import Setting, Site
from autograd_lab.core.leaves import Placeholder
from autograd_lab.core.tensor import Tensor
from autograd_lab.optim.optimizer import checked_update

if TYPE_CHECKING:
    from autograd_lab.optim import Optimizer


@Setting(site=Site(phase="update"))
def add_updates(
    computation: Computation, gradients: Mapping[Stored, Tensor], optimizer: Optimizer, flat: bool
) -> Computation:
    # Weights that share a dtype and an age also share their coefficients.
    cohorts: dict[Any, list[Stored]] = defaultdict(list)
    for source in gradients:
        cohorts[source.dtype, int(optimizer.state(source.variables[0])["step"])].append(source)
    flat = flat and optimizer.elementwise

    jobs: list[tuple[Stored, Tensor, dict[str, Tensor]]] = []  # weight, gradient, coefficients
    coefficients = []
    for sources in cohorts.values():
        variables = [source.variables[0] for source in sources]
        inputs: dict[str, Tensor] = {
            name: Placeholder(name, (), sources[0].dtype, "coefficient")
            for name in optimizer.coefficients(0.0, 1)
        }
        coefficients.append(
            Coefficients(optimizer.state(variables[0])["step"], tuple(inputs.values()))
        )
        if flat and len(sources) > 1:
            packed = Pack()(*(gradients[source] for source in sources)).named("gradients")
            jobs.append((Stored(variables, "weights", "parameter", flat=True), packed, inputs))
        else:
            jobs += [(source, gradients[source], inputs) for source in sources]

    updates = dict(computation.updates)
    for (weight, _, inputs), grad in zip(jobs, optimizer.clipped([job[1] for job in jobs])):
        is_flat = len(weight.variables) > 1
        state = {
            slot: Stored(
                [optimizer.state(variable)[slot] for variable in weight.variables],
                slot if is_flat or weight.name is None else f"{weight.name} {slot}",
                "state",
                is_flat,
            )
            for slot in optimizer.slots
        }
        new_weight, new_state = optimizer.update(weight, grad, dict(state), **inputs)
        updates[weight] = checked_update(weight, new_weight)
        updates |= {old: checked_update(old, new_state[slot]) for slot, old in state.items()}

    counters = [optimizer.state(source.variables[0])["step"] for source in gradients]
    result = replace(
        computation,
        updates=updates,
        coefficients=tuple(coefficients),
        counters=(optimizer.step_counter, *counters),
    )
    if len(jobs) == len(gradients):
        return result
    reason = "All weights lie end to end in one array, so one update serves them all."
    change = Change(f"{len(gradients)} updates", f"{len(jobs)} on flat arrays")
    before = len(result.steps)
    return result.after_pass("flatten the update", reason, before, [change], len(gradients))
