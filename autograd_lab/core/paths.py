"""Where a gradient can get to, and the errors that say why it gets no further."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from autograd_lab.core.context import quote
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.several import gradient_inputs
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError


def leads_back_to(y: Tensor) -> set[Tensor]:
    """All that gets a gradient from `y`, if only one of zeros."""
    return set(topological_order([y], inputs_of=gradient_inputs))


def blockers(y: Tensor) -> dict[Tensor, Tensor]:
    """For each tensor, a node with no gradient between it and `y`, if that is no stop_gradient."""

    def followed(node: Tensor) -> Sequence[Tensor]:
        return () if node.op and node.op.blocks_gradient else node.inputs

    found: dict[Tensor, Tensor] = {}
    for node in reversed(topological_order([y], inputs_of=followed)):
        if (blocker := found.get(node) if node.passes_gradient else node) is not None:
            found.update(dict.fromkeys(followed(node), blocker))
    return found


def _blocker(y: Tensor, sources: set[Tensor]) -> Tensor | None:
    """What keeps the gradient from all of the sources."""
    found = blockers(y) if sources.isdisjoint(leads_back_to(y)) else {}
    return next((blocker for x, blocker in found.items() if x in sources), None)


def check_zero_is_meant(y: Tensor, x: Tensor, unused_is_zero: bool) -> None:
    order = topological_order([y])
    if any(node.site.phase == "backward" for node in order):
        return  # the derivative of a constant or of a step is zero, as that of 3x or relu shows
    if x in set(order):
        if (blocker := _blocker(y, {x})) is not None:
            raise no_gradient_through(blocker)
    elif not unused_is_zero:
        raise GraphError(
            f"{y.describe()} does not depend on {x.describe()}. "
            "Was it computed under no_grad, from .value, or from another tensor of that name?"
        )


def no_gradient_through(node: Tensor) -> GraphError:
    assert node.op is not None
    return GraphError(
        f"no gradient passes through {node.op.name}: its output, {node.describe()}, moves in "
        "jumps. Use a smooth op in its place, such as softmax for argmax or sigmoid for `>`."
    )


def nothing_to_differentiate(output: Tensor, sources: Collection[Tensor] = ()) -> GraphError:
    order = topological_order([output])
    trainable = {node for node in order if node._requires_grad}
    if (blocker := _blocker(output, trainable | set(sources))) is not None:
        return no_gradient_through(blocker)
    if trainable or sources:
        stops = [node for node in order if node.op and node.op.name == "stop_gradient"]
        reason = "it does not change when they do, like the slope of a straight line"
        if stops:
            reason = "every path to them passes through stop_gradient, detach or no_grad"
        return GraphError(
            f"the gradient of {output.describe()} is identically zero for all of its parameters: "
            f"{reason}.{quote(stops[-1].site.line if stops else output.site.line)}"
        )
    return GraphError(
        f"nothing that {output.describe()} depends on needs a gradient. Make the leaves with "
        "al.parameter or requires_grad=True, and compute outside no_grad and stop_gradient."
    )
