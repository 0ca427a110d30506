"""Holds the gradient of a whole function against its finite differences."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from autograd_lab.checkers.culprits import (
    measure,
)
from autograd_lab.checkers.differences import SMALL, Differences
from autograd_lab.checkers.report import Report
from autograd_lab.checkers.running import (
    is_float,
    run,
    undisturbed,
)
from autograd_lab.core.arrays import Array
from autograd_lab.core.differentiate import sweep
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError


def compare(
    f: Callable[..., Any],
    arrays: list[Any],
    names: list[str],
    upstream: Array,
    varying: dict[int, Tensor],
    found: dict[Tensor, Tensor],
) -> Report:
    """Finite differences of the whole function against the gradients that were found."""
    notes, measured = [], 0
    for position, leaf in varying.items():
        claimed = found[leaf].value if leaf in found else np.zeros(leaf.shape)
        differences = Differences(f, arrays, position, upstream, _rounding(found))
        if (place := differences.first_wrong(claimed)) is not None:
            evidence = measure(differences, claimed, place)
            return Report.wrong(evidence, evidence.findings(), place, names[position], position)
        measured += differences.measured
        if leaf.size and np.abs(claimed).max() < 1e-12:
            notes.append(f"The gradient of {names[position]} is zero here, which proves little.")
        if leaf.size > SMALL:
            notes.append(f"{names[position]} is large, so it was checked along random directions.")
        elif skipped := leaf.size - differences.measured:
            notes.append(f"{skipped} of {names[position]} lie on the domain's edge, unchecked.")
    if any(leaf.size for leaf in varying.values()):
        if not measured:
            raise GraphError("every small step leaves the function's domain. Check further inside.")
        if not any(leaf in found for leaf in varying.values()) and not _uses(f, arrays):
            raise GraphError(
                "the function does not use its inputs, so there is nothing to check. It is given "
                "copies: compute from its arguments, not from the tensors that they came from."
            )
    return Report(True, input=", ".join(names[position] for position in varying), notes=(*notes,))


def _uses(f: Callable[..., Any], arrays: list[Any]) -> bool:
    output, leaves = run(f, arrays)
    return any(node is leaf for node in topological_order([output]) for leaf in leaves)


def _rounding(found: dict[Tensor, Tensor]) -> float:
    """Each node is rounded, and its gradient says how much of that reaches the result."""
    total = 0.0
    for node, gradient in found.items():
        if node.array is not None and gradient.array is not None:
            effect = np.nan_to_num(node.array * gradient.array, posinf=0, neginf=0)
            total += float(np.finfo(node.dtype).eps) * float(np.linalg.norm(effect))
    return total


def is_right_nearby(
    f: Callable[..., Any], arrays: list[Any], names: list[str], upstream: Array
) -> bool:
    """Kinks can cancel, as in relu(x) - relu(-x) at 0. Then only that very point disagrees."""
    random = np.random.default_rng(1)

    def moved(x: Array, distance: float) -> Array:
        size = np.maximum(np.abs(x), 1) * random.uniform(0.1, 1, x.shape)
        return np.asarray(x + distance * np.copysign(size, x))  # no element changes its sign

    nodes = topological_order([run(f, arrays)[0]], lambda node: node.requires_grad)
    is_coarse = any(node.dtype != np.float64 for node in nodes)  # float32 needs more room
    for distance in (1e-4, 0.05)[: 1 + is_coarse]:
        nearby = [moved(array, distance) if is_float(array) else array for array in arrays]
        with suppress(ValueError):
            output, leaves = run(f, nearby)
            varying = {i: leaves[i] for i, array in enumerate(arrays) if is_float(array)}
            with undisturbed():
                found = sweep(output, list(varying.values()), upstream)
            if compare(f, nearby, names, upstream, varying, found):
                return True
    return False
