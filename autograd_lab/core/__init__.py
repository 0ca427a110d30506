"""Tensors, the op protocol and differentiation. Start reading at `backprop.py`."""

# A tensor's methods reach these by name, since they in turn are built on tensors.
from autograd_lab.core import apply, backprop, copying, differentiate, leaves, op

__all__ = ["apply", "backprop", "copying", "differentiate", "leaves", "op"]
