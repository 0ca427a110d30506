"""Checks of the data: the size of the inputs, and test rows that are not new."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from autograd_lab.training.checks.excerpt import Excerpt
from autograd_lab.training.checks.report import DoesNotApply, Finding, Problem
from autograd_lab.training.checks.subject import Subject

LARGE = 20  # the root mean square of one feature
SMALL = 0.02  # the largest of all the numbers

STANDARDISE = (
    "Scale the inputs to a size near 1, as in `(X - mean) / std`, with each feature's mean and "
    "standard deviation in the training set. Divide pixels by 255, once."
)


def check_input_scale(subject: Subject) -> Finding | str:
    """Looks at what reaches the first layers, since the model may scale its inputs itself."""
    structure, largest = subject.structure, dict[str, float]()
    from_inputs = structure.after(node for node in structure.nodes if node.op == "input")
    for layer in (layer for layer in structure.layers if layer.depth == 1):
        for id in from_inputs.intersection(layer.data):
            arrays = [x for run in subject.runs if (x := run.value(id)) is not None and x.size]
            if not arrays or layer.node.op in ("embedding", "index") or arrays[0].dtype == bool:
                continue
            x = np.stack(arrays).astype(float)
            features = np.moveaxis(x, 2 if x.ndim == 5 else -1, 0)  # in images, the channels
            sizes = np.sqrt(np.mean(features.reshape(len(features), -1) ** 2, axis=1))
            largest[layer.name] = max(np.abs(x).max(), largest.get(layer.name, 0))
            if sizes.max() > LARGE:
                evidence = (
                    f"The inputs of {layer.name} run from {x.min():.4g} to {x.max():.4g}. The "
                    f"typical size of feature {sizes.argmax()} is {sizes.max():.4g}."
                )
                return Finding(Problem.UNSCALED_INPUTS, evidence, STANDARDISE)
    if not largest:
        raise DoesNotApply("No layer multiplies the inputs by weights. Tokens need no scaling.")
    name = max(largest, key=largest.__getitem__)
    if largest[name] < SMALL:
        evidence = f"The inputs of {name} are tiny: the largest is {largest[name]:.2g}."
        return Finding(Problem.UNSCALED_INPUTS, evidence, STANDARDISE)
    return f"The largest input of {name} is {largest[name]:.3g}."


def check_test_rows(subject: Subject) -> Finding | str:
    if subject.test is None:
        raise DoesNotApply("No test set was given.")
    if not subject.train.axes:
        raise DoesNotApply("The data is not made of separate samples.")
    train, test = Counter(_fingerprints(subject.train)), _fingerprints(subject.test)
    shared = [row for row, fingerprint in enumerate(test) if fingerprint in train]
    # A new row repeats a training row by chance as often as the training rows repeat each other.
    repeated = sum(copies for copies in train.values() if copies > 1) / train.total()
    chance = 0.0 if _is_rich(subject.train) else repeated
    spread = chance * (1 - chance)
    allowed = chance + 0.01 + 0.2 * spread + 4 * math.sqrt(spread / len(test))
    seen = f"{len(shared):,} of {len(test):,} test rows are also training rows"
    seen += f", where chance would give about {chance * len(test):,.0f}." if chance else "."
    if len(shared) < 3 or len(shared) <= allowed * len(test):
        return seen
    return Finding(
        Problem.TEST_IN_TRAIN,
        f"{seen} So the test score rewards learning by heart.",
        "Split the data once, before you copy or augment any rows, and train on one part only.",
    )


def _fingerprints(data: Excerpt) -> list[int]:
    """A number for each sample, which is the same for equal samples."""
    tables = (data.by_sample(part).values() for part in data.parts)
    return [hash(tuple(x.tobytes() for x in row)) for feeds in tables for row in zip(*feeds)]


def _is_rich(data: Excerpt) -> bool:
    """Whether a sample holds so many measurements that no two are equal by chance."""
    tables = data.by_sample(data.batches[0]).values()
    return any(x.dtype.kind == "f" and x.shape[1] >= 16 and len(np.unique(x)) > 10 for x in tables)
