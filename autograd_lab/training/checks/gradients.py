"""Checks that every parameter gets a useful gradient, and that the optimizer applies it."""

from __future__ import annotations

import numpy as np

from autograd_lab.core.leaves import Variable
from autograd_lab.core.showable import count
from autograd_lab.graph.tables import reach
from autograd_lab.training.checks.report import DoesNotApply, Finding, Problem, listed
from autograd_lab.training.checks.structure import Structure, read_by
from autograd_lab.training.checks.subject import Run, Subject

VANISHED, EXPLODED = 1e-4, 1e3  # the first layer's gradient, over the last layer's
FREEZE = "To leave a parameter untrained on purpose, set its `requires_grad = False`."


def check_optimizer(subject: Subject) -> Finding | str:
    held = set(subject.optimizer.parameters)
    lacking = [weight for weight in _connected(subject.structure) if weight not in held]
    if not lacking:
        return "The optimizer has every parameter that gets a gradient."
    if subject.structure.is_adversarial and held.intersection(subject.trainable):
        raise DoesNotApply("It looks like part of a GAN, which trains one network at a time.")
    if held.intersection(subject.trainable) and _looks_trained(max(lacking, key=lambda w: w.size)):
        names = _names(subject, lacking)
        raise DoesNotApply(f"It lacks {names}. They look trained, so that is probably meant.")
    return Finding(
        Problem.NOT_IN_OPTIMIZER,
        f"No step changes {_names(subject, lacking)}, although the loss has a gradient there.",
        "Make the optimizer from `model.parameters()` once the model is complete, and again "
        f"whenever you make the model again. {FREEZE}",
    )


def check_paths(subject: Subject) -> Finding | str:
    wanted = [weight for weight in subject.optimizer.parameters if weight.requires_grad]
    connected = set(_connected(subject.structure))
    if not wanted:
        cure = "Set `requires_grad = True` on the parameters that should learn."
        return Finding(Problem.NO_GRADIENT, "All of the optimizer's parameters are frozen.", cure)
    if connected and connected.isdisjoint(wanted):
        raise DoesNotApply("The optimizer trains none of the model's parameters.")
    if not (lost := [weight for weight in wanted if weight not in connected]):
        return f"A gradient can reach {count(len(wanted), 'parameter')}."
    cut = [weight for weight in lost if weight in subject.structure.weights]
    unused = [weight for weight in lost if weight not in subject.structure.weights]
    evidence = [f"The loss depends on {_names(subject, cut)}, but no gradient gets back."] * bool(
        cut
    )
    evidence += [f"The loss does not use {_names(subject, unused)}."] * bool(unused)
    return Finding(
        Problem.NO_GRADIENT,
        " ".join(evidence),
        "Look for a `detach`, `no_grad`, `argmax` or comparison on the way to the loss, and for a "
        f"layer that `forward` never calls or whose result it drops. {FREEZE}",
    )


def check_zeros(subject: Subject) -> Finding | str:
    """Finds weights that have a path to the loss, along which only zeros come back."""
    if "switch" in subject.structure.ops:
        raise DoesNotApply("A branch that is not taken rightly gets no gradient.")
    subject.require_finite()
    # A bias can have no effect and do no harm, as before a batch norm.
    weights = [weight for weight in _connected(subject.structure) if weight.ndim > 1]
    stuck = _with_zero_gradient(weights, subject.runs, subject.structure)
    if stuck and len(stuck) == len(weights) and subject.has_learnt:
        raise DoesNotApply("The model has nothing left to learn from these samples.")
    if stuck:  # a last layer that starts at 0 blocks only the first step
        trials = subject.trials()
        with trials.undone():
            trials.train(subject.train.batches[:5])
            run = subject.run(subject.batch)
        if stuck := _with_zero_gradient(stuck, [run], Structure(run.graph)):
            return Finding(
                Problem.NO_GRADIENT,
                f"The gradient of {_names(subject, stuck)} is exactly 0, even after a few steps.",
                "Start the weights from random numbers, not from zeros. Look for a product with "
                "0, a rounding, or a `clip` that every value is outside of.",
            )
    return "No weight is held still by a gradient of 0."


def check_depth(subject: Subject) -> Finding | str:
    subject.require_finite()
    sized = []
    for layer in subject.structure.layers:
        arrays = (run.gradient(id) for run in subject.runs for id in layer.node.outputs)
        if size := max(
            (np.linalg.norm(x.astype(float)) for x in arrays if x is not None), default=0
        ):
            sized.append((layer.depth, size, layer.name))
    if len({depth for depth, _, _ in sized}) < 3:
        joined = " A loop or a checkpoint counts as one."
        has_body = not subject.structure.ops.isdisjoint(("scan", "checkpoint"))
        raise DoesNotApply("Fewer than three layers in a row get a gradient." + joined * has_body)
    # Of several layers at one depth, the one with the largest gradient speaks for all.
    depth, last, last_name = max(sized)
    _, first, first_name = max(each for each in sized if each[0] == min(sized)[0])
    seen = (
        f"Going back through {depth} layers, the gradient's length goes from {last:.2g} at "
        f"{last_name} to {first:.2g} at {first_name}."
    )
    if subject.has_learnt or VANISHED < first / last < EXPLODED:
        return seen
    return Finding(
        Problem.VANISHING_GRADIENTS if first < last else Problem.EXPLODING_GRADIENTS,
        seen,
        "Start the weights with `nn.init.kaiming_normal`, and prefer ReLU to sigmoid. In a deep "
        "network, add normalisation layers or residual connections.",
    )


def _looks_trained(weight: Variable) -> bool:
    """Training gives a matrix some strong directions, which random numbers do not have."""
    if weight.ndim < 2 or not np.isfinite(weight.value).all():
        return False
    matrix = weight.value.reshape(weight.shape[0], -1)[:512, :512].astype(float)
    # The largest singular value of a random m by n matrix is close to σ(√m + √n).
    if_random = matrix.std() * np.sqrt(matrix.shape).sum()
    return bool(np.linalg.norm(matrix - matrix.mean(), 2) > 1.2 * if_random)


def _connected(structure: Structure) -> list[Variable]:
    """The weights that are not frozen, and to which a gradient has a path."""
    tables = structure.graph.tables

    def sources(id: int) -> list[int]:
        node = tables.nodes[id]
        passes = node.operation is not None and node.operation.passes_gradient
        return [tables.tensors[x].node for x in read_by(node)] if passes else []

    reached = set(reach([structure.nodes[-1].id], sources))
    return [w for w, node in structure.weights.items() if w.requires_grad and node.id in reached]


def _with_zero_gradient(
    weights: list[Variable], runs: list[Run], structure: Structure
) -> list[Variable]:
    return [
        weight
        for weight in weights
        if not any(np.any(run.gradient(structure.weights[weight].outputs[0])) for run in runs)
    ]


def _names(subject: Subject, weights: list[Variable]) -> str:
    return listed([subject.name_of(weight) for weight in weights])
