"""Sliding windows over images: the common ground of convolution and pooling.

Images here are laid out as (channels, height, width, batch). With the batch last, every copy
and every comparison runs over long contiguous stretches of memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.arrays import BOOL, Array, DType
from autograd_lab.core.dims import Shape
from autograd_lab.core.op import Gradients, Op
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.ops.selection import mask

Pair = tuple[int, int]


@dataclass(eq=False, repr=False)
class Sliding(Op, built_in=True):
    size: Pair
    stride: Pair
    dilation: Pair

    def settings(self) -> list[str]:
        return [setting for setting in super().settings() if setting != "dilation=(1, 1)"]

    @property
    def span(self) -> tuple[int, ...]:
        return tuple(gap * (size - 1) + 1 for size, gap in zip(self.size, self.dilation))

    def counts(self, image: Shape) -> Shape:
        """How many windows fit, down and across."""
        return tuple((n - span) // step + 1 for n, span, step in zip(image, self.span, self.stride))

    def windows(self, x: Array) -> Array:
        channel, row, column, sample = x.strides
        within = (row * self.dilation[0], column * self.dilation[1])
        between = (row * self.stride[0], column * self.stride[1])
        shape = (x.shape[0], *self.size, *self.counts(x.shape[1:3]), x.shape[3])
        return np.lib.stride_tricks.as_strided(x, shape, (channel, *within, *between, sample))


class Windows(Sliding, built_in=True):
    """Every window, as a view of shape (channels, its height, its width, down, across, batch)."""

    name, latex = "windows", r"\operatorname{windows}(#1)"
    samples = [Sample((2, 4, 5, 2), size=(2, 2), stride=(1, 2), dilation=(2, 1))]

    def infer_shape(self, x: Tensor) -> Shape:
        image = x.shape[1:3]
        if any(isinstance(n, int) and n < span for n, span in zip(image, self.span)):
            raise ShapeError(f"a window of {self.span} does not fit a padded image of {image}")
        return (x.shape[0], *self.size, *self.counts(image), x.shape[3])

    view = Sliding.windows

    def backward(self, grad: Tensor, output: Tensor, x: Tensor) -> Gradients:
        return Fold(self.size, self.stride, self.dilation, x.shape[1:3])(grad)


def _places(windows: Array) -> Iterator[Any]:
    """For each place within a window, the key that selects it in all windows at once."""
    return itertools.product([slice(None)], range(windows.shape[1]), range(windows.shape[2]))


@dataclass(eq=False, repr=False)
class Fold(Sliding, built_in=True):
    """Lays windows back on their image, adding where they overlap."""

    image: Shape
    name, latex = "fold", r"\operatorname{fold}(#1)"
    samples = [
        Sample((1, 2, 2, 2, 2, 2), size=(2, 2), stride=(1, 2), dilation=(1, 1), image=(3, 5))
    ]

    def infer_shape(self, windows: Tensor) -> Shape:
        return (windows.shape[0], *self.image, windows.shape[-1])

    def kernel(self, windows: Array, out: Array) -> None:
        target = self.windows(out)
        apart = all(step >= span for step, span in zip(self.stride, self.span))
        if not apart or target.size < out.size:
            out.fill(0)
        if apart:
            target[...] = windows
            return
        for place in _places(windows):
            np.add(target[place], windows[place], out=target[place])

    def backward(self, grad: Tensor, output: Tensor, windows: Tensor) -> Gradients:
        return Windows(self.size, self.stride, self.dilation)(grad)


class WindowMax(Op, built_in=True):
    """The largest element of each window. As in PyTorch, the first of several gets the gradient."""

    name, latex = "window_max", r"\max(#1)"
    samples = [Sample((2, 2, 2, 1, 2, 2))]

    def infer_shape(self, windows: Tensor) -> Shape:
        return windows.shape[:1] + windows.shape[3:]

    def kernel(self, windows: Array, out: Array) -> None:
        first, *others = (windows[place] for place in _places(windows))
        np.maximum(first, others[0] if others else first, out=out)
        for other in others[1:]:
            np.maximum(out, other, out=out)

    def backward(self, grad: Tensor, output: Tensor, windows: Tensor) -> Gradients:
        return mask(grad[:, None, None], FirstMatch()(windows, output))


class FirstMatch(Op, built_in=True):
    """Marks, in each window, the first element that equals that window's result."""

    name, latex = "first_match", r"#1 = #2"
    operands, differentiable = ("windows", "results"), False
    samples = [Sample([[[[[[1.0]]], [[[1.0]]]]]], [[[[1.0]]]])]

    def infer_shape(self, windows: Tensor, results: Tensor) -> Shape:
        return windows.shape

    def infer_dtype(self, windows: Tensor, results: Tensor) -> DType:
        return BOOL

    def kernel(self, windows: Array, results: Array, out: Array) -> None:
        np.equal(windows, results[:, None, None], out=out)
        first, *others = (out[place] for place in _places(out))
        taken = first.copy()
        for match in others:
            np.greater(match, taken, out=match)  # matches, and is not taken yet
            taken |= match
