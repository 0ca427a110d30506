"""What a checker found, as data and in words."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from autograd_lab.checkers.mistakes import ADVICE, Mistake
from autograd_lab.checkers.patterns import Evidence
from autograd_lab.core.arrays import Array
from autograd_lab.core.context import Line
from autograd_lab.core.tensor import Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """Truthy when the gradient is right. `assert report, report` fails with the whole story.

    >>> report = al.gradcheck(al.custom_op(np.cos, lambda grad, _, x: grad * np.sin(x)), [1.0, 2.0])
    >>> report.mistake, report.op, report.input
    ('wrong sign', 'cos', 'x')
    """

    ok: bool
    findings: tuple[tuple[Mistake, str], ...] = ()
    op: str | None = None  # the op at fault, where one is known
    input: str | None = None  # the name of the input at fault
    position: int | None = None  # and its place among the op's or the function's inputs
    line: Line | None = None  # where the op was applied
    order: int = 1  # of the last derivative that was checked
    evidence: Evidence | None = None
    place: int = 0  # the flat index of the counterexample
    upstream: Array | None = None  # what the op's rule was given
    raised: str | None = None  # the error with which the rule failed
    titles: tuple[str, str] = ("yours", "true")
    notes: tuple[str, ...] = ()

    @classmethod
    def wrong(
        cls,
        evidence: Evidence,
        findings: Iterable[tuple[Mistake, str]],
        place: int,
        input: str,
        position: int | None,
    ) -> Report:
        details: dict[Mistake, str] = {}
        for mistake, detail in findings:
            details.setdefault(mistake, detail)
        if evidence.is_true(evidence.claimed):
            # So small an error lies within the patterns' own tolerance, where any of them fits.
            details = {m: detail for m, detail in details.items() if m is Mistake.FACTOR}
        return cls(False, (*details.items(),), None, input, position, None, 1, evidence, place)

    def at(self, node: Tensor) -> Report:
        """This report, laid at the door of the op that made `node`."""
        assert node.op is not None
        line = node.site.line
        if line is not None and ("gradcheck(" in line.text or not line.text):
            line = None  # the op was checked by itself, or its source is gone
        return dataclasses.replace(self, op=node.op.name, line=line)

    def __bool__(self) -> bool:
        return self.ok

    @property
    def mistakes(self) -> tuple[Mistake, ...]:
        """Every known mistake that fits the numbers."""
        return tuple(mistake for mistake, _ in self.findings)

    @property
    def mistake(self) -> str | None:
        """What went wrong, in words, or None if nothing did."""
        if self.ok:
            return None
        words = [f"{name} ({detail})" if detail else str(name) for name, detail in self.findings]
        if self.mistakes[:2] == (Mistake.SIGN, Mistake.FACTOR):  # these two are made together
            words[:2] = [" and ".join(words[:2])]
        return ", or ".join(words) or "no known pattern fits"

    @property
    def advice(self) -> list[str]:
        return [ADVICE[mistake] for mistake in self.mistakes]

    @property
    def headline(self) -> str:
        what = "gradient" if self.order == 1 else f"derivative of order {self.order}"
        whose = f" for {self.input}" if self.input else ""
        if self.ok and self.input and ", " in self.input and "(" not in self.input:
            return f"The {what} is right for each of {self.input}."
        if self.ok:
            return f"The {what}{whose} is right."
        if self.op is None:
            return f"The {what}{whose} is wrong: {self.mistake}."
        if Mistake.IN_PLACE in self.mistakes[:1]:
            return f"In {self.op}: {self.mistake}."
        return f"The {what}{whose} through {self.op} is wrong: {self.mistake}."

    @property
    def counterexample(self) -> str:
        """One element that is wrong, or why no element can be compared."""
        if self.raised:
            return f"The backward raised {self.raised}"
        if (evidence := self.evidence) is None:
            return ""
        x, claimed = evidence.x, evidence.claimed
        if claimed.shape != x.shape:
            return f"Yours has shape {claimed.shape}, and the input has shape {x.shape}."
        index = ", ".join(map(str, np.unravel_index(self.place, x.shape)))
        where = f"At [{index}], where" if index else "Where"
        given = f"the input is {x.flat[self.place]:.5g}"
        if self.upstream is not None and (self.upstream.shape == x.shape or not self.upstream.ndim):
            arriving = np.broadcast_to(self.upstream, x.shape).flat[self.place]
            given += f" and the upstream gradient is {arriving:.5g}"
        yours, true = claimed.flat[self.place], evidence.true[evidence.places == self.place][0]
        return (
            f"{where} {given}: {self.titles[0]} {yours + 0:.5g}, {self.titles[1]} {true + 0:.5g}."
        )

    def __repr__(self) -> str:
        line = f"Applied in: {self.line.text}" if self.line else ""
        parts = [self.headline, line, self.counterexample, *self.advice, *self.notes]
        return "\n".join(part for part in parts if part)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from autograd_lab.checkers.picture import bundle  # scripts never pay for drawing

        return bundle(self)
