"""The training loop and its records. Nothing here needs a notebook."""

from autograd_lab.training.curve import Curve
from autograd_lab.training.history import History
from autograd_lab.training.loop import Loop
from autograd_lab.training.metrics import Evaluator
from autograd_lab.training.samples import Samples

__all__ = ["Curve", "Evaluator", "History", "Loop", "Samples"]
