"""Optimizers, with PyTorch's names and defaults."""

from typing import NoReturn

from autograd_lab.core.hints import missing_name
from autograd_lab.optim.optimizer import Optimizer
from autograd_lab.optim.rules import SGD, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop"]


def __getattr__(name: str) -> NoReturn:
    raise missing_name(__name__, name, "optim")
