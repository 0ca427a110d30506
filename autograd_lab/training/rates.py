"""An optimizer's learning rates as one number, which is what a slider can show and set."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autograd_lab.optim import Optimizer


class Rates:
    """Setting `lr` scales the rate of every parameter group by the same factor.

    >>> body, head = al.parameter(0.0), al.parameter(0.0)
    >>> optimizer = optim.SGD([{"params": [body], "lr": 0.25}, {"params": [head]}], lr=1)
    >>> Rates(optimizer).lr = 2
    >>> [group["lr"] for group in optimizer.param_groups]
    [0.5, 2.0]
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer

    @property
    def lr(self) -> float | Callable[[int], float]:
        """A schedule, if any group has one. Otherwise the first rate in use that is not zero."""
        groups = sorted(self.optimizer.param_groups, key=lambda group: "lr" in group)
        rates: list[Any] = [group["lr"] for group in groups]  # the optimizer's own comes first
        schedules = [rate for rate in rates if callable(rate)]
        return next(filter(None, schedules + rates), 0.0)

    @lr.setter
    def lr(self, new: float) -> None:
        old, optimizer = self.lr, self.optimizer
        assert not callable(old)

        def scaled(rate: float) -> float:
            return new if rate == old else rate * new / old if old else rate

        for group in optimizer.param_groups:
            if "lr" in group:
                group["lr"] = scaled(group["lr"])
        if not callable(optimizer.lr):
            optimizer.lr = scaled(optimizer.lr)
