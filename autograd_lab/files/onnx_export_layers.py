"""Composite ops that ONNX has too. Where its op would give other numbers, ours expands instead."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.core.arrays import INT64
from autograd_lab.core.dims import as_shape, is_known, is_same_size, normalize_axis
from autograd_lab.core.tensor import Tensor
from autograd_lab.files.onnx_writer import FLOAT32
from autograd_lab.ops.convolution import pair
from autograd_lab.ops.other_convolutions import single
from autograd_lab.ops.windows import Windows


class Layer(NamedTuple):
    """One ONNX node."""

    kind: str
    operands: list[Any]  # tensors, constants, tuples of sizes, and "" for one that is left out
    attributes: dict[str, Any]


def as_onnx_layer(out: Tensor) -> Layer | None:
    """The ONNX node for the call that made this tensor, if ONNX has that very op."""
    assert out.call is not None
    op, operands = out.call
    if op.name == "batch_norm":
        operands = operands[:5]  # the last only counts batches
    given = [operand for operand in operands if operand is not None]
    # Runtimes lack most of these for other dtypes.
    if not given or out.dtype != FLOAT32:
        return None
    if op.name in ("take_along_axis", "scatter_add"):
        return _by_index(op, *given)
    if any(operand.dtype != FLOAT32 for operand in given):
        return None
    return _of_network(op, operands, given) or _of_images(op, out, given) or _of_arrays(op, given)


def _of_network(op: Any, operands: Any, given: list[Tensor]) -> Layer | None:
    match op.name:
        case "linear" if given[0].ndim == 2:
            return Layer("Gemm", given, {"transB": 1})
        case "leaky_relu":
            return Layer("LeakyRelu", given, {"alpha": float(op.negative_slope)})
        case "elu":
            return Layer("Elu", given, {"alpha": float(op.alpha)})
        case "gelu":
            return Layer("Gelu", given, {"approximate": op.approximate})
        case "layer_norm" if len(operands) > 1 and operands[1] is not None:
            axis = -len(as_shape(op.normalized_shape))
            return Layer("LayerNormalization", given, {"axis": axis, "epsilon": float(op.eps)})
        case "batch_norm" if len(given) == 5 and not op.mode().op.training:
            attributes = {"epsilon": float(op.eps), "momentum": 1.0 - op.momentum}
            return Layer("BatchNormalization", [given[0], *given[3:], *given[1:3]], attributes)
    return None


def _sliding(slide: Windows, widths: Any) -> dict[str, Any]:
    pads = [width[side] for side in (0, 1) for width in widths]
    return {"kernel_shape": slide.size, "strides": slide.stride, "pads": pads}


def _of_images(op: Any, out: Tensor, given: list[Tensor]) -> Layer | None:
    x = given[0]
    match op.name, x.ndim:
        case "conv1d", 3 if not isinstance(op.padding, str):
            attributes: dict[str, Any] = {
                "strides": [single(op.stride, "stride")],
                "pads": [single(op.padding, "padding", 0)] * 2,
                "dilations": [single(op.dilation, "dilation")],
            }
            return Layer("Conv", given, attributes | {"group": op.groups})
        case (("conv2d" | "conv_transpose2d"), 4):
            return _convolution(op, given)
        case "max_pool2d", 4 if not op.ceil_mode:  # opsets differ on ceil_mode
            slide = op.slide(op.dilation)
            attributes = _sliding(slide, op.widths(x, slide))
            return Layer("MaxPool", given, attributes | {"dilations": slide.dilation})
        case "avg_pool2d", 4 if not op.ceil_mode and not op.divisor_override:
            attributes = _sliding(op.slide(), op.widths(x, op.slide()))
            attributes["count_include_pad"] = int(op.count_include_pad)
            return Layer("AveragePool", given, attributes)
        case "adaptive_avg_pool2d", 4 if out.shape[2:] == (1, 1):
            return Layer("GlobalAveragePool", given, {})
        case "interpolate", _:
            return _resize(op, out, x)
    return None


def _convolution(op: Any, given: list[Tensor]) -> Layer | None:
    slide = Windows(given[1].shape[2:], pair(op.stride, "stride"), pair(op.dilation, "dilation"))
    attributes = {"dilations": slide.dilation, "group": op.groups}
    if op.name == "conv2d":
        return Layer("Conv", given, _sliding(slide, op.widths(slide)) | attributes)
    extras = attributes["output_padding"] = pair(op.output_padding, "output_padding", 0)
    if any(extra >= step for extra, step in zip(extras, slide.stride)):
        return None
    widths = [(cut, cut) for cut in pair(op.padding, "padding", 0)]
    return Layer("ConvTranspose", given, _sliding(slide, widths) | attributes)


def _resize(op: Any, out: Tensor, x: Tensor) -> Layer | None:
    """With a fractional factor, runtimes round the new size or the nearest place differently."""
    attributes: dict[str, Any]
    if op.mode == "nearest":
        attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    else:
        places = "align_corners" if op.align_corners else "half_pixel"
        attributes = {"coordinate_transformation_mode": places, "mode": "linear"}
    factors = op.scale_factor
    factors = factors if isinstance(factors, tuple) else (factors,) * (x.ndim - 2)
    if all(isinstance(factor, int) for factor in factors):
        return Layer("Resize", [x, "", np.array([1, 1, *factors], FLOAT32)], attributes)
    pairs = tuple(zip(x.shape[2:], out.shape[2:]))
    are_multiples = is_known(pairs) and all(new % old == 0 for old, new in pairs)
    if op.size is not None and (op.mode != "nearest" or are_multiples):
        # Only these axes: inside an If, ONNX's checker fails on sizes that hold the batch's.
        attributes |= {"axes": list(range(2, x.ndim))}
        return Layer("Resize", [x, "", "", out.shape[2:]], attributes)
    return None


def _of_arrays(op: Any, given: list[Tensor]) -> Layer | None:
    x = given[0]
    match op.name:
        case "tril" | "triu":
            return Layer("Trilu", [x, op.k], {"upper": int(op.name == "triu")})
        case "tile" if len(op.reps) == x.ndim > 0:
            return Layer("Tile", [x, op.reps], {})
        case "topk" if op.k != 0:
            return Layer("TopK", [x, (op.k,)], {"axis": op.axis})
        case "sort" if 0 not in x.shape:
            return Layer("TopK", [x, (x.shape[op.axis],)], {"axis": op.axis, "largest": 0})
        case "einsum" if _is_plain(equation := op.subscripts.replace(" ", ""), given):
            return Layer("Einsum", given, {"equation": equation})
    return None


def _is_plain(equation: str, operands: list[Tensor]) -> bool:
    """Whether an einsum names every axis with a small letter, and broadcasts none."""
    if not re.fullmatch("[a-z]+(,[a-z]+)*->[a-z]*", equation):
        return False
    letters = equation.partition("->")[0].replace(",", "")
    sizes = [size for x in operands for size in x.shape]
    return all(is_same_size(size, sizes[letters.index(i)]) for i, size in zip(letters, sizes))


def _by_index(op: Any, x: Tensor, indices: Tensor, source: Tensor | None = None) -> Layer | None:
    """ONNX's ops broadcast nothing."""
    axis = normalize_axis(op.axis, x.ndim)
    if x.dtype != FLOAT32 or indices.dtype != INT64 or indices.ndim != x.ndim:
        return None
    if not all(is_same_size(x.shape[i], indices.shape[i]) for i in range(x.ndim) if i != axis):
        return None
    if source is None:
        return Layer("GatherElements", [x, indices], {"axis": axis})
    if source.dtype != FLOAT32 or source.shape != indices.shape:
        return None
    return Layer("ScatterElements", [x, indices, source], {"axis": axis, "reduction": "add"})
