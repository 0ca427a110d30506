"""Optimizers, with PyTorch's names and defaults."""

from autograd_lab.optim.optimizer import Optimizer
from autograd_lab.optim.rules import SGD, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop"]
