"""All that the pictures show at one moment, so that no two of them can disagree."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.widgets.language_explorer.run import Gradients, Run, Version
from autograd_lab.widgets.language_explorer.vocabulary import Vocabulary

CANDIDATES = 8


@dataclass(frozen=True)
class Scene:
    vocabulary: Vocabulary
    version: Version
    run: Run
    whole: Run  # with no head switched off
    unread: int  # how many tokens were cut from the start of the prompt
    target: int
    temperature: float
    layer: int
    head: int

    @property
    def gradients(self) -> Gradients:
        return self.run.gradients(self.target)

    @cached_property
    def candidates(self) -> list[int]:
        """The target, and the favourites of the model with and without all its heads."""
        scores = np.maximum(self.run.log_probabilities, self.whole.log_probabilities)
        scores[self.target] = np.inf
        return sorted(largest(scores, CANDIDATES), key=lambda k: -self.run.log_probabilities[k])


def largest(scores: Array, most: int) -> list[int]:
    """The places of the largest scores, in falling order."""
    places = np.argpartition(-scores, min(most, len(scores)) - 1)[:most]
    return sorted(map(int, places), key=lambda place: (-scores[place], place))
