"""Names a mistake by making it on purpose, or undoing it, and seeing whether the numbers match."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.checkers.calls import Call
from autograd_lab.checkers.differences import Differences
from autograd_lab.checkers.mistakes import Mistake
from autograd_lab.checkers.patterns import Evidence, Findings, alike, is_part_of_sum, summed_to
from autograd_lab.checkers.running import is_float, replaced
from autograd_lab.core.arrays import Array


@dataclass
class OpEvidence:
    """A wrong gradient, with the op that it came through.

    Its rule is either the suspect, which we try to repair, or right, and we try to break it.
    """

    numbers: Evidence
    call: Call
    position: int
    rule_is_suspect: bool

    def __post_init__(self) -> None:
        call = self.call
        self.differences = Differences(call.op, call.inputs, self.position, call.upstream)
        self.upstream = self.differences.upstream

    @functools.cached_property
    def columns(self) -> list[tuple[Array, Array]]:
        """For each place, the outputs that it moves and their derivatives: the Jacobian."""
        columns = []
        for place in self.numbers.places:
            slope = self.differences.element(place)
            column = np.zeros(0) if slope is None else slope.outputs
            rows = np.flatnonzero(np.abs(column) > 1e-8 * np.abs(column).max(initial=0))
            columns.append((rows, column[rows]))
        return columns

    def predicts(self, values: Any) -> bool:
        return alike(self.numbers.yours, np.array(values))

    def explained_by(self, position: int | None = None, **forged: Any) -> bool:
        result = self.call.attempt(self.position if position is None else position, **forged)
        if self.rule_is_suspect:
            return self.numbers.is_true(result)
        claimed = self.numbers.claimed
        return result is not None and result.shape == claimed.shape and alike(claimed, result)

    def findings(self) -> Findings:
        yield from (found := list(self.common_mistakes()))
        # Last, since a sum over the wrong axis, for one, also fits a transposed upstream gradient.
        upstream = self.call.upstream
        if not found and upstream.ndim > 1 and self.explained_by(upstream=upstream.mT):
            yield Mistake.TRANSPOSE, "of the upstream gradient"

    def common_mistakes(self) -> Findings:
        upstream = list(self.misused_upstream())
        yield from upstream
        if not (upstream and self.rule_is_suspect):  # that is certain, and mimics the others
            yield from self.forged_arguments()
            yield from self.broadcasts()
            yield from self.overwrites()
            yield from self.diagonal()
            yield from self.numbers.findings()
            passed_on = self.numbers.at_places(self.call.upstream)
            if not self.numbers.true.any() and self.predicts(passed_on):
                yield Mistake.MASK, "the true gradient is 0 here"

    def misused_upstream(self) -> Findings:
        for mistake, power in ((Mistake.UPSTREAM_IGNORED, 0), (Mistake.UPSTREAM_TWICE, 2)):
            if self.rule_is_suspect:  # a right rule is linear in the upstream gradient
                tripled = self.call.attempt(self.position, upstream=3 * self.call.upstream)
                fits = tripled is not None and alike(tripled, 3**power * self.numbers.claimed)
            else:
                fits = self.explained_by(upstream=np.asarray(self.call.upstream**power))
            if fits:
                yield mistake, ""

    def forged_arguments(self) -> Findings:
        inputs, output = self.call.inputs, self.call.output
        floats = [i for i, array in enumerate(inputs) if is_float(array)]
        if any(self.explained_by(other) for other in floats if other != self.position):
            yield Mistake.SWAPPED, ""
        # Handing a suspect rule the output as its input undoes what, to a right rule, it does.
        names = [Mistake.INPUT_FOR_OUTPUT, Mistake.OUTPUT_FOR_INPUT]
        given_output, given_input = names if self.rule_is_suspect else reversed(names)
        for i in (i for i in floats if inputs[i].shape == output.shape):
            if self.explained_by(inputs=replaced(inputs, i, output)):
                yield given_output, ""
                if not self.rule_is_suspect:
                    yield Mistake.IN_PLACE, "overwritten by the op's output"
            if self.explained_by(output=inputs[i]):
                yield given_input, ""
        matrices = [i for i in floats if inputs[i].ndim > 1][:3]
        for chosen in (*((i,) for i in matrices), *itertools.combinations(matrices, 2)):
            for mistake, turn in _TURNS:
                turned = [turn(a) if i in chosen else a for i, a in enumerate(inputs)]
                if len(floats) > 1 and self.explained_by(inputs=turned):
                    yield mistake, ""

    def broadcasts(self) -> Findings:
        x, claimed, shape = self.numbers.x, self.numbers.claimed, self.call.output.shape
        slope = self.differences.slope(np.ones(x.shape), 1e-6)
        if slope is None or self.call.output.size <= x.size:
            return
        unsummed = (self.upstream * slope.outputs).reshape(shape)
        if not self.numbers.is_true(summed_to(unsummed, x.shape)):
            return
        if self.predicts([self.upstream[r[:1]] @ d[:1] for r, d in self.columns]):
            yield Mistake.BROADCAST, "only the first copy counts"
        if self.numbers.is_true(summed_to(claimed, x.shape)):
            return  # the axes that were summed are right, and others are still to do
        for count in range(1, len(shape) + 1):
            for axes in itertools.combinations(range(len(shape)), count):
                total = unsummed.sum(axes).ravel()
                if total.size in (1, claimed.size) and alike(claimed.ravel(), total):
                    yield Mistake.AXIS, f"axis {', '.join(map(str, axes))} was summed"

    def overwrites(self) -> Findings:
        if any(rows.size > 1 for rows, _ in self.columns):
            for one in (slice(-1, None), slice(1)):
                if self.predicts([self.upstream[r[one]] @ d[one] for r, d in self.columns]):
                    yield Mistake.OVERWRITE, "of an element's several uses, one counts"
        ndim = self.call.output.ndim
        if ndim > 2 and not self.call.op.elementwise:
            # A window slides along one axis of the output, or along two that are neighbours.
            slides = [*((axis,) for axis in range(ndim)), *itertools.pairwise(range(ndim))]
            if any(map(self.keeps_one_window, slides)):
                yield (
                    Mistake.OVERWRITE,
                    "of the windows or time steps that use an element, one counts",
                )
        paths = [self.numbers.at_places(path) for path in self.call.paths(self.position)]
        if is_part_of_sum(self.numbers.yours, paths):
            yield Mistake.OVERWRITE, "the input forks, and a path is left out"

    def keeps_one_window(self, axes: tuple[int, ...]) -> bool:
        """Whether each element got the term of one window, summed over the output's other axes."""
        shape = self.call.output.shape
        windows = np.ravel_multi_index([*np.indices(shape)[[*axes]]], [shape[a] for a in axes])
        nearest, is_shared = [], []
        for yours, (rows, slopes) in zip(self.numbers.yours, self.columns):
            terms = np.bincount(windows.flat[rows], self.upstream[rows] * slopes)
            terms = np.append(terms, 0)  # a window whose weight is 0 here overwrites as well
            nearest.append(terms[np.argmin(np.abs(terms - yours))])
            is_shared.append(nearest[-1] != 0 and np.count_nonzero(terms) > 1)
        return any(is_shared) and self.predicts(nearest)

    def diagonal(self) -> Findings:
        x, output = self.numbers.x.ravel(), self.call.output
        if output.shape != self.numbers.x.shape or all(r.size < 2 for r, _ in self.columns):
            return
        slopes = []
        for place, (rows, column) in zip(self.numbers.places, self.columns):
            own = self.upstream[place] * column[rows == place].sum()
            shares = _shares(x[place], x[rows], output.flat[place])
            slopes.append(np.nan_to_num(own / (1 - shares)))
        exact, *frozen = np.transpose(slopes)
        if self.predicts(exact):
            yield Mistake.DIAGONAL, ""
        elif any(map(self.predicts, frozen)):
            yield Mistake.DIAGONAL, "a shared sum or batch statistics taken as constants"


def _shares(x: float, group: Array, output: float) -> Array:
    """The part of an output's slope by its own input that runs through a statistic of the group."""
    n = np.float64(group.size)
    centred, spread = x - group.sum() / n, np.square(group - group.sum() / n).sum()
    variance = [centred**2 / (spread + n * eps) for eps in (0, 1e-5)]
    mean_and_variance = [1 / n + share for share in variance]
    norm, total = x**2 / np.square(group).sum(), x / group.sum()
    return np.array([0, 1 / n, *mean_and_variance, norm, total, output])  # the last is softmax's


_TURNS: list[tuple[Mistake, Any]] = [
    (Mistake.TRANSPOSE, lambda a: a.mT),
    (Mistake.RESHAPE, lambda a: a.mT.reshape(a.shape)),
    (Mistake.RESHAPE, lambda a: a.reshape(a.mT.shape).mT),
]
