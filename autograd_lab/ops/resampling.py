"""Ops that change the size of an image, or of any signal of shape (batch, channels, ...)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_lab.core.dims import Dim, is_known, is_same_size, of_sizes
from autograd_lab.core.op import Composite, public
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.ops.filling import arange
from autograd_lab.ops.indexing import along
from autograd_lab.ops.joining import stack
from autograd_lab.ops.rearranging import repeat
from autograd_lab.ops.selection import maximum, minimum

LINEAR = {"linear": 1, "bilinear": 2, "trilinear": 3}  # the axes that each works along


def _for_each(value: Any, count: int, what: str) -> tuple[Any, ...]:
    values = value if isinstance(value, tuple) else (value,) * count
    if len(values) != count:
        raise ShapeError(f"{what} is one number, or one for each of {count} axes, not {value!r}")
    return values


def _require_size(size: Any) -> None:
    if not isinstance(size, Dim) and (not isinstance(size, (int, np.integer)) or size < 1):
        raise ShapeError(f"a new size must be a whole number above 0, not {size!r}")


def _spacing(old: int, new: int, factor: float | None, nearest_2d: bool) -> float:
    """How far apart the new elements lie, measured in old ones."""
    is_even = new == old or (nearest_2d and new == 2 * old)  # PyTorch then ignores the factor
    return old / new if factor is None or is_even else 1 / factor


@dataclass(eq=False, repr=False)
class Interpolate(Composite, built_in=True):
    size: Any = None
    scale_factor: Any = None
    mode: str = "nearest"
    align_corners: bool | None = None
    name, latex = "interpolate", r"\operatorname{interpolate}(#1)"
    samples = [
        Sample((2, 1, 2, 2), scale_factor=2),
        Sample((2, 1, 3, 4), size=(5, 3)),
        Sample((2, 1, 2, 3), scale_factor=1.5, mode="bilinear"),
        Sample((2, 2, 3), size=4, mode="linear", align_corners=True),
    ]

    def __post_init__(self) -> None:
        if (self.size is None) == (self.scale_factor is None):
            raise ValueError("give either size or scale_factor")
        if self.mode not in ("nearest", *LINEAR):
            raise ValueError(f"mode is one of {['nearest', *LINEAR]}, not {self.mode!r}")
        if self.mode == "nearest" and self.align_corners is not None:
            raise ValueError("align_corners is for the linear modes only")

    def expand(self, x: Tensor) -> Tensor:
        count = x.ndim - 2
        if count < 1 or LINEAR.get(self.mode, count) != count:
            axes = LINEAR.get(self.mode, "one or more")
            raise ShapeError(f"mode {self.mode!r} takes batch, channels and then {axes} axes")
        sizes = _for_each(self.size, count, "size")
        for axis, factor in enumerate(_for_each(self.scale_factor, count, "scale_factor"), 2):
            old = x.shape[axis]
            new = sizes[axis - 2] if factor is None else old * factor
            _require_size(new := of_sizes(math.floor, new) if isinstance(factor, float) else new)
            spacing = of_sizes(_spacing, old, new, factor, (self.mode, count) == ("nearest", 2))
            if self.mode != "nearest":
                x = self.blended(x, axis, new, spacing)
            elif isinstance(factor, int) or (is_known(spacing) and not factor and new % old == 0):
                x = repeat(x, factor or new // old, axis)
            else:  # in float32, so that it rounds as PyTorch does
                places = arange(new, dtype=np.float32) * spacing
                x = along(x, axis, minimum(places, old - 1).astype(int))
        return x

    def blended(self, x: Tensor, axis: int, new: Any, spacing: Any) -> Tensor:
        """Each new element is a weighted mean of the two old ones on either side of its place."""
        last, steps = x.shape[axis] - 1, arange(new, dtype=np.float64)
        if self.align_corners:
            places = steps * last / maximum(as_tensor(new - 1, steps.dtype), 1)
        else:
            places = maximum((steps + 0.5) * spacing - 0.5, 0)
        before, after = (minimum(places + n, last).astype(int) for n in (0, 1))
        share: Tensor = (places - before).astype(x.dtype).reshape(new, *[1] * (x.ndim - 1 - axis))
        return along(x, axis, before) * (1 - share) + along(x, axis, after) * share


@dataclass(eq=False, repr=False)
class AdaptiveAvgPool2d(Composite, built_in=True):
    output_size: Any
    name, latex = "adaptive_avg_pool2d", r"\operatorname{avgpool}(#1)"
    samples = [Sample((2, 2, 3, 2), output_size=1), Sample((2, 1, 4, 5), output_size=(2, 3))]
    samples += [Sample((1, 2, 2), output_size=(None, 3))]

    def expand(self, x: Tensor) -> Tensor:
        if x.ndim not in (3, 4):
            raise ShapeError("images have shape (batch, channels, height, width)")
        sizes = _for_each(self.output_size, 2, "output_size")
        if all(is_same_size(size, 1) for size in sizes):
            return x.mean((-2, -1), keepdims=True)
        for axis, new in enumerate(sizes, x.ndim - 2):
            if new is not None:
                _require_size(new)
                x = _means(x, axis, new)
        return x


def _means(x: Tensor, axis: int, count: int) -> Tensor:
    """The means of `count` stretches of an axis, which overlap if they do not divide it."""
    size = x.shape[axis]
    if is_known(size) and size % count == 0:
        return x.reshape(*x.shape[:axis], count, size // count, *x.shape[axis + 1 :]).mean(axis + 1)
    spans = (slice(i * size // count, -((i + 1) * -size // count)) for i in range(count))
    return stack([along(x, axis, span).mean(axis) for span in spans], axis)


def _fixed(setting: Any) -> Any:
    if isinstance(setting, (list, tuple)):
        return tuple(map(_fixed, setting))
    setting = setting.item() if isinstance(setting, np.generic) else setting
    return int(setting) if isinstance(setting, float) and setting.is_integer() else setting


@public(Interpolate)
def interpolate(
    x: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """Resize the axes after batch and channels. `mode` is "nearest", "linear" or "bilinear".

    >>> al.interpolate([[[0.0, 4.0]]], scale_factor=2, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    return Interpolate(_fixed(size), _fixed(scale_factor), mode, align_corners)(x)


@public(AdaptiveAvgPool2d)
def adaptive_avg_pool2d(x: Any, output_size: Any) -> Tensor:
    """Average pooling, with windows that give this size whatever the image's own.

    >>> al.adaptive_avg_pool2d([[[[1.0, 5.0], [4.0, 2.0]]]], 1).tolist()
    [[[[3.0]]]]
    """
    return AdaptiveAvgPool2d(_fixed(output_size))(x)
