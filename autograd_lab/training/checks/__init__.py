"""`al.check_training`: finds the usual mistakes in a training run, and says how to cure them."""

from autograd_lab.training.checks.checklist import check_training
from autograd_lab.training.checks.report import Finding, Problem, TrainingReport

__all__ = ["Finding", "Problem", "TrainingReport", "check_training"]
