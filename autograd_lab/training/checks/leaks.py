"""Checks that an answer depends only on what it should: change an input, and see what moves."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.training.checks.report import DoesNotApply, Finding, Problem
from autograd_lab.training.checks.scoring import by_answer
from autograd_lab.training.checks.subject import Subject
from autograd_lab.training.samples import Feeds

ROUNDING = 1e-4  # a smaller change, relative to the largest number, is no change


def check_samples_are_separate(subject: Subject) -> Finding | str:
    """Replace half of the samples, and then the other half. No answer may move both times."""
    subject.require_finite()
    batch, rows = subject.batch, np.arange(subject.train.count(subject.batch))
    if len(rows) < 4:
        raise DoesNotApply("It needs a batch of four or more separate samples.")
    for node in subject.evaluated.nodes:
        if node.op == "batch_norm" and (node.inputs[1] is None or node.attributes["training"]):
            raise DoesNotApply("A batch norm mixes the samples on purpose, even in evaluation.")
        if node.op == "switch":
            raise DoesNotApply("The model chooses one branch for the whole batch.")
    before = _first_answers(subject)

    def moved_by(replaced: Array) -> Array:
        after = subject.answers(subject.train.take(batch, np.where(replaced, rows - 1, rows)))
        moved = _moved(before["scores"], after["scores"])
        if loss := subject.evaluated.comparison:  # an answer belongs to the sample of its target
            other_target = by_answer(loss, before["target"] != after["target"], moved).any(-1)
            return np.asarray(by_answer(loss, moved, moved).any(-1) | other_target)
        return moved

    for half in (rows % 2 == 0, rows < len(rows) // 2):
        if (both := moved_by(half) & moved_by(~half)).any():
            return Finding(
                Problem.SAMPLES_LEAK,
                f"At least {both.sum():,} of {both.size:,} answers changed when only other "
                f"samples of the batch were replaced.{_suspect(subject)}",
                "Keep the samples on an axis of their own. Swap axes with `transpose`, never with "
                "`reshape`, and check the `axis` of each softmax, mean and sum.",
            )
    return "No answer changed when other samples of the batch were replaced."


def _suspect(subject: Subject) -> str:
    """Names the first op that moves or removes the leading axis of the samples."""
    graph, from_feeds = subject.evaluated.graph, subject.evaluated.from_feeds
    for node in subject.evaluated.nodes:
        if node.inputs and (id := node.inputs[0]) is not None and id in from_feeds:
            old, new = graph.tensors[id].shape, graph.tensors[node.outputs[0]].shape or ()
            is_reshaped = node.op == "reshape" and old and str(old[0]) not in str(new[:1])
            if is_reshaped or node.attributes.get("axis") in (0, (0,)):
                line = node.site.line and node.site.line.text
                return f" Look at the {node.op} from {old} to {new}" + (
                    f", in `{line}`." if line else "."
                )
    return ""


def check_target_is_hidden(subject: Subject) -> Finding | str:
    """Find the target among the inputs, change it there, and see whether its own answer moves."""
    subject.require_finite()
    batch, count = subject.batch, subject.train.count(subject.batch)
    loss, trained = subject.evaluated.comparison, subject.structure.comparison
    if loss is None or trained is None or count < 4 or set(subject.train.axes.values()) != {0}:
        raise DoesNotApply("It needs a cross-entropy or a squared error, and a row per sample.")
    before = _first_answers(subject)
    target = by_answer(loss, before["target"], before["scores"])
    counted = subject.runs[0].compared(trained)[2]
    if target.shape[-1] != 1 or target.size != counted.size or target.size % count:
        raise DoesNotApply("The target is not a sequence of labels or numbers.")
    target, counted = target.reshape(count, -1), counted.reshape(count, -1)
    inputs = [node.name for node in subject.evaluated.nodes if node.op == "input"]
    tables = {name: x for name, x in subject.train.by_sample(batch).items() if name in inputs}
    has_labels = before["target"].ndim < before["scores"].ndim
    copies = [
        (shift, name)
        for name, table in tables.items()
        for shift in _shifts(target, counted, table)
        if shift or has_labels  # an autoencoder's target is its input on purpose
    ]
    if not copies:
        raise DoesNotApply("The target is not part of an input sequence.")
    shift, name = max(copies)  # a decoder's shifted input, rather than its encoder's
    table = tables[name]
    last = min(target.shape[1], table.shape[1] - shift) - 1
    for position in np.unique(np.linspace(0, last, 6).astype(int)):
        changed = table.copy()
        changed[:, position + shift] = np.roll(table[:, position + shift], 1)
        after = subject.answers(batch | {name: changed.reshape(batch[name].shape)})
        moved = _moved(before["scores"], after["scores"])
        if by_answer(loss, moved, moved).any(-1).reshape(count, -1)[:, position].any():
            evidence = (
                f"The target at position {position} is the input {name!r} at position "
                f"{position + shift}. Changing that input changed the answer for that target."
            )
            is_shifted = shift and target.shape[1] > 1
            return Finding(Problem.SEES_TARGET, evidence, MASK if is_shifted else SHIFT)
    return f"The targets are in the input {name!r}, but no answer depends on its own target."


MASK = (
    "Let each position see only itself and earlier ones: give attention a causal mask, run a "
    "recurrent layer forwards only, and pad a convolution on the left only."
)
SHIFT = "Take the target from one step after the input, as in `tokens[:, :-1], tokens[:, 1:]`."


def _shifts(target: Array, counted: Array, table: Array) -> Iterator[int]:
    """Each s for which the target at t is the input at t + s."""
    length, width = target.shape[1], table.shape[1]
    # A single target that repeats an early input is a test of memory, and no mistake.
    for shift in [width - 1] if length == 1 else range(min(width // 2 + 1, 64)):
        overlap = min(length, width - shift)
        wanted, where = target[:, :overlap], counted[:, :overlap]
        agrees = wanted == table[:, shift : shift + overlap]
        excused = 1 if shift and overlap >= 4 else 0  # a padded input lacks the last target
        is_copy = (where & ~agrees).sum(1).max() <= excused
        if width > 1 and is_copy and len(np.unique(wanted[where & agrees])) > 1:
            yield shift


def _first_answers(subject: Subject) -> Feeds:
    count, answers = subject.train.count(subject.batch), subject.answers(subject.batch)
    others = subject.answers(subject.train.take(subject.batch, np.arange(count) - 1))
    if not _moved(answers["scores"], others["scores"]).any():
        raise DoesNotApply("The model gives every sample the same answer so far.")
    return answers


def _moved(before: Array, after: Array) -> Array:
    return np.asarray(np.abs(after - before) > ROUNDING * np.abs(before[np.isfinite(before)]).max())
