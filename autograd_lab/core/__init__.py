"""Tensors, the op protocol and differentiation. Start reading at `backprop.py`."""

# Loading these registers what a tensor's `backward` and its pickling call.
from autograd_lab.core import backprop, copying, differentiate

__all__ = ["backprop", "copying", "differentiate"]
