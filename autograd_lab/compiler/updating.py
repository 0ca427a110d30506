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
from autograd_lab.core.op import Op
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.tensor import Tensor
from autograd_lab.ops.linear_algebra import MatMul
from autograd_lab.ops.shapes import Transpose
from autograd_lab.optim.compiling import with_live_settings

if TYPE_CHECKING:
    from autograd_lab.optim import Optimizer


LARGE_WEIGHT = 4096  # elements


def _first_layer_weights(
    computation: Computation, gradients: Mapping[Stored, Tensor]
) -> set[Tensor]:
    """Large weights that are used only as x·Wᵀ, for an x that needs no gradient.

    BLAS is faster when the right factor lies row by row, so these are better stored transposed.
    """
    users = defaultdict(list)
    for node in topological_order([*computation.roots, *gradients.values()]):
        for operand in node.inputs:
            users[operand].append(node)

    def sole_use(x: Tensor) -> Op | None:
        return users[x][0].op if len(users[x]) == 1 else None

    large = (w for w in gradients if w.ndim == 2 and w.size >= LARGE_WEIGHT)
    flipped = (w for w in large if isinstance(op := sole_use(w), Transpose) and op.axes is None)
    return {w for w in flipped if isinstance(sole_use(users[w][0]), MatMul)}


@Setting(site=Site(phase="update"))
def add_updates(
    computation: Computation, gradients: Mapping[Stored, Tensor], optimizer: Optimizer, flat: bool
) -> Computation:
    # Weights that share a dtype and an age also share their coefficients.
    cohorts: dict[Any, list[Stored]] = defaultdict(list)
    for source in gradients:
        cohorts[source.dtype, int(optimizer.state(source.variables[0])["step"])].append(source)
    flat = flat and optimizer.elementwise

    jobs: list[tuple[Stored, Tensor, dict[str, Tensor], Optimizer]] = []  # weight, gradient, ...
    coefficients, results = [], dict(computation.results)
    only_multiplied = _first_layer_weights(computation, gradients) if flat else set()
    for sources in cohorts.values():
        variables = [source.variables[0] for source in sources]
        inputs: dict[str, Tensor] = {
            name: Placeholder(name, (), sources[0].dtype, "coefficient")
            for name in optimizer.coefficients(0.0, 1)
        }
        rule, settings = with_live_settings(optimizer, sources[0].dtype)
        coefficients.append(Coefficients(optimizer.state(variables[0])["step"], inputs | settings))
        if flat and len(sources) > 1:
            weights = Stored(variables, "weights", "parameter", flat=True)
            for source in filter(only_multiplied.__contains__, sources):
                source.turned.update(source.variables)
                weights.turned.update(source.variables)
                results["gradient of", source] = gradients[source]  # a view, kept for traces
            # A turned weight's gradient is a transpose, so take what it is the transpose of.
            parts = [gradients[s].inputs[0] if s.turned else gradients[s] for s in sources]
            jobs.append((weights, Pack()(*parts).named("gradients"), inputs, rule))
        else:
            jobs += [(source, gradients[source], inputs, rule) for source in sources]

    updates = dict(computation.updates)
    clipped = jobs[0][3].clipped([job[1] for job in jobs]) if jobs else []
    for (weight, _, inputs, rule), grad in zip(jobs, clipped):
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
        for slot, old in state.items():
            old.turned.update(optimizer.state(variable)[slot] for variable in weight.turned)
        # A rule may look a weight up by its identity, so it gets what an eager step gives it.
        given = {slot: old if is_flat else old.variables[0] for slot, old in state.items()}
        own = weight if is_flat else weight.variables[0]
        updates[weight], new_state = rule.checked_update(own, grad, given, inputs)
        updates |= {old: new_state[slot] for slot, old in state.items()}

    counters = [optimizer.state(source.variables[0])["step"] for source in gradients]
    result = replace(
        computation,
        results=results,
        updates=updates,
        coefficients=tuple(coefficients),
        counters=(optimizer.step_counter, *counters),
    )
    if len(jobs) == len(gradients):
        return result
    reason = "All weights lie end to end in one array, so one update serves them all."
    change = Change(f"{len(gradients)} updates", f"{len(jobs)} on flat arrays")
    before = len(add_updates(computation, gradients, optimizer, flat=False).steps)
    return result.after_pass("flatten the update", reason, before, [change], len(gradients))
