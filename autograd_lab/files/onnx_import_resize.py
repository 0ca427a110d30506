"""ONNX's Resize. It is `interpolate` where that means the same, and otherwise goes axis by axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_lab import ops
from autograd_lab.core.arrays import FLOAT64
from autograd_lab.core.dims import is_known, is_same_size, normalize_axes, of_sizes
from autograd_lab.core.promotion import as_tensor, cast
from autograd_lab.core.tensor import Tensor
from autograd_lab.files.onnx_values import Unsupported
from autograd_lab.ops.indexing import along

# Where the new element i lies among the old ones.
PLACES: dict[str, Callable[..., Tensor]] = {
    "asymmetric": lambda i, old, new, scale: i / scale,
    "half_pixel": lambda i, old, new, scale: (i + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda i, old, new, scale: ((i + 0.5) / scale - 0.5) * (new > 1),
    "align_corners": lambda i, old, new, scale: i * (old - 1) / ops.maximum(new - 1, 1),
}
NEAREST: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": ops.floor,
    "ceil": lambda place: -ops.floor(-place),
    "round_prefer_floor": lambda place: -ops.floor(0.5 - place),
    "round_prefer_ceil": lambda place: ops.floor(place + 0.5),
}
LINEAR = {3: "linear", 4: "bilinear", 5: "trilinear"}  # our name for it, by the number of axes


def resize(
    x: Tensor,
    roi: Any = None,  # only a mode that is refused reads it
    scales: Any = None,
    sizes: Any = None,
    *,
    axes: Any = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
    from_pytorch: bool,
) -> Tensor:
    if opset < 11:
        raise Unsupported("an opset before 11")
    if nearest_mode not in NEAREST:
        raise Unsupported(f"nearest_mode={nearest_mode!r}")
    if mode == "linear" and x.dtype.kind != "f":
        raise Unsupported("whole numbers in the linear mode")
    placing, shape = coordinate_transformation_mode, list(x.shape)
    factors: dict[int, Any] = {}
    for axis, given in zip(normalize_axes(axes, x.ndim), sizes or scales, strict=True):
        if sizes:
            shape[axis] = given
        else:
            factors[axis] = _as_written(given)
            shape[axis] = _scaled(shape[axis], factors[axis])
    is_whole = all(isinstance(factor, int) for factor in factors.values())
    if placing == "align_corners" and not is_whole and not from_pytorch:
        raise Unsupported("align_corners and fractional scales, on which runtimes differ")

    is_ours = (placing, nearest_mode) == ("asymmetric", "floor")
    settings: dict[str, Any] = {}
    if mode == "linear":
        is_ours = placing in ("half_pixel", "align_corners")
        settings = {"mode": LINEAR.get(x.ndim), "align_corners": placing == "align_corners"}
    is_image = x.ndim in LINEAR and all(map(is_same_size, shape[:2], x.shape))
    if is_ours and is_image and x.dtype.kind == "f" and (is_whole or from_pytorch):
        if sizes:
            return ops.interpolate(x, shape[2:], **settings)
        return ops.interpolate(x, None, [factors.get(i, 1) for i in range(2, x.ndim)], **settings)

    for axis, (old, new) in enumerate(zip(x.shape, shape)):
        if not is_same_size(old, new) or factors.get(axis, 1) != 1:
            steps = ops.arange(new, dtype=FLOAT64)
            old, new = as_tensor(old, FLOAT64), as_tensor(new, FLOAT64)
            places = PLACES[placing](steps, old, new, factors.get(axis) or new / old)
            places = NEAREST[nearest_mode](places) if mode == "nearest" else places
            x = _sampled(x, axis, ops.clip(places, 0, old - 1), blend=mode == "linear")
    return x


def _as_written(scale: Any) -> float:
    """The file holds 0.7 as 0.69999999, which would make 6 elements of 10."""
    if not is_known(scale):
        raise Unsupported("scales that depend on an unknown size")
    number = float(str(np.float32(scale)))
    return int(number) if number.is_integer() else number


def _scaled(size: Any, factor: float) -> Any:
    return size * factor if isinstance(factor, int) else of_sizes(math.floor, size * factor)


def _sampled(x: Tensor, axis: int, places: Tensor, blend: bool) -> Tensor:
    before = places.astype(int)
    if not blend:
        return along(x, axis, before)
    after = (-ops.floor(-places)).astype(int)
    share = cast(places - before, x.dtype).reshape(*places.shape, *[1] * (x.ndim - 1 - axis))
    return along(x, axis, before) * (1 - share) + along(x, axis, after) * share
