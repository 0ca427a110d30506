"""What the checks found, as data and in words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from autograd_lab.core.showable import count


class Problem(StrEnum):
    SAMPLES_LEAK = "samples leak into each other"
    SEES_TARGET = "the model sees its target"
    UNSCALED_INPUTS = "unscaled inputs"
    NOT_FINITE = "the loss or a gradient is not finite"
    NOT_IN_OPTIMIZER = "parameters that the optimizer lacks"
    NO_GRADIENT = "parameters that get no gradient"
    VANISHING_GRADIENTS = "gradients vanish with depth"
    EXPLODING_GRADIENTS = "gradients explode with depth"
    DEAD_UNITS = "dead units"
    SATURATED_UNITS = "saturated units"
    FIRST_LOSS = "the first loss is far too high"
    RATE_TOO_HIGH = "the learning rate is far too high"
    RATE_TOO_LOW = "the learning rate is far too low"
    CANNOT_FIT = "the model cannot fit one batch"
    TEST_IN_TRAIN = "test rows are also training rows"


@dataclass(frozen=True)
class Finding:
    name: Problem
    evidence: str
    cure: str
    follows_from: Problem | None = None  # an earlier finding that may be the cause of this one

    @property
    def title(self) -> str:
        return self.name.capitalize()


class DoesNotApply(Exception):
    """A check raises this, with the reason, when it can say nothing about a model."""


@dataclass(frozen=True, eq=False, repr=False)
class TrainingReport:
    """Truthy when all is well. `assert report, report` fails with the whole story."""

    findings: tuple[Finding, ...]  # causes come before their symptoms
    passed: dict[str, str]  # for each check, what it saw
    skipped: dict[str, str]  # for each check, why it did not apply

    def __bool__(self) -> bool:
        return not self.findings

    @property
    def causes(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.follows_from is None]

    def symptoms_of(self, cause: Finding) -> list[Finding]:
        return [finding for finding in self.findings if finding.follows_from is cause.name]

    @property
    def headline(self) -> str:
        if self:
            return f"No problem found in {count(len(self.passed), 'check')}."
        return f"Found {count(len(self.causes), 'problem')}."

    def __repr__(self) -> str:
        lines = [self.headline]
        for cause in self.causes:
            lines += ["", f"✗ {cause.title}", f"  {cause.evidence}", f"  Cure: {cause.cure}"]
            if symptoms := self.symptoms_of(cause):
                lines.append("  Cure that first. It may also explain:")
                lines += [f"  - {each.title}. {each.evidence}" for each in symptoms]
        for title, checks in (("Passed", self.passed), ("Did not apply", self.skipped)):
            if checks:
                lines += ["", f"{title}:", *(f"  {name}: {why}" for name, why in checks.items())]
        return "\n".join(lines)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from autograd_lab.training.checks.page import bundle  # scripts never pay for drawing

        return bundle(self)


def listed(names: Sequence[str], most: int = 4) -> str:
    """Some names for a sentence.

    >>> listed(["a", "b", "c"], most=2)
    'a, b and 1 more'
    """
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)
