"""Checks a gradient, and names the mistake in one that is wrong."""

from autograd_lab.checkers.functions import gradcheck
from autograd_lab.checkers.guesses import check_gradient
from autograd_lab.checkers.mistakes import Mistake
from autograd_lab.checkers.report import Report

__all__ = ["Mistake", "Report", "check_gradient", "gradcheck"]
