"""What a batch is, in each of the forms that the user's code may give one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import GraphError

Batch = tuple[Any, ...] | dict[str, Any]
Transform = Callable[..., Any]


def as_batch(given: Any) -> Batch:
    """A tuple or a dict, with NumPy arrays in place of our tensors and PyTorch's.

    >>> as_batch([al.tensor([1, 2]), 3])
    (array([1, 2]), 3)
    """
    if isinstance(given, Mapping):
        return {name: _without_tensor(part) for name, part in given.items()}
    return tuple(map(_without_tensor, given if isinstance(given, (tuple, list)) else [given]))


def parts_of(batch: Batch) -> tuple[Any, ...]:
    return tuple(batch.values()) if isinstance(batch, dict) else batch


def size_of(batch: Batch) -> int:
    """How many samples it has: the length of its first array or list."""
    sized = (part for part in parts_of(batch) if isinstance(part, list) or is_array(part))
    return len(next(sized, [None]))


def is_array(thing: Any) -> bool:
    """Whether it is an array, a tensor or a table of any library, with at least one axis."""
    return bool(getattr(thing, "shape", ()))


def transformed(batch: Batch, transform: Transform | None) -> Batch:
    """The batch to train on. A dict keeps its names if it keeps its number of parts."""
    if transform is None:
        return batch
    # Copies, or a transform that works in place would wear the data set away.
    result = transform(*(x.copy() if isinstance(x, np.ndarray) else x for x in parts_of(batch)))
    if result is None:
        raise GraphError("transform returned None. It must return the batch, as in `return x, y`.")
    new = as_batch(result)
    if isinstance(batch, dict) and isinstance(new, tuple) and len(new) == len(batch):
        return dict(zip(batch, new))
    return new


def _without_tensor(part: Any) -> Any:
    if isinstance(part, Tensor):
        return part.value
    return part.detach().cpu().numpy() if hasattr(part, "cpu") else part
