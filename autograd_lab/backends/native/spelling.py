"""Writes the ops that have a kernel of their own in primitives, which can then share loops."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autograd_lab import ops
from autograd_lab.backends.native.primitives import Joined, Put, Unusual, has_native_types
from autograd_lab.backends.numpy.choices import arranged_product, as_rows
from autograd_lab.backends.numpy.layouts import stand_in
from autograd_lab.compiler.passes.algebra import reshaped
from autograd_lab.compiler.pipeline import block_pass, rule_pass
from autograd_lab.core.arrays import INT64, Array
from autograd_lab.core.context import Setting, Site
from autograd_lab.core.leaves import Literal
from autograd_lab.core.primitives import ZerosLike
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block, Step
from autograd_lab.ir.building import Builder, without_computing
from autograd_lab.ir.rewriting import Rewriter
from autograd_lab.ir.scatters import ScatterAll
from autograd_lab.ops.activations import Softplus
from autograd_lab.ops.creation import OneHot
from autograd_lab.ops.indexing import Scatter
from autograd_lab.ops.joining import Concatenate, Pad
from autograd_lab.ops.linear_algebra import AddBias, MatMul
from autograd_lab.ops.losses import SoftmaxCrossEntropy
from autograd_lab.ops.normalization import Standardize
from autograd_lab.ops.pair_losses import UnitInterval
from autograd_lab.ops.probabilities import LogSoftmax, LogSumExp, Softmax
from autograd_lab.ops.reductions import Mean
from autograd_lab.ops.selection import mask
from autograd_lab.ops.windows import FirstMatch, Fold, WindowMax

MOST_PARTS = 16  # of one array. Each may be a loop to compile.


@rule_pass(
    "write in primitives",
    "Only elementwise ops, sums, maxima and matrix products have a native form.",
    only=(AddBias, Standardize, Mean, Softplus, ZerosLike, WindowMax, FirstMatch, MatMul),
)
def in_primitives(step: Step, before: Rewriter) -> Tensor | None:
    output = step.output
    if not has_native_types(step):
        return None
    match step.op, step.inputs:
        case AddBias() as op, (x, bias):
            return x + reshaped(bias, before, op.aligned(x.shape))
        case Standardize(), (_, centered, scale):
            return centered * scale
        case Mean() as op, (x,):
            return ops.divide(x.sum(op.axis, keepdims=op.keepdims), op.count(x))
        case Softplus(), (x,):
            return ops.relu(x) + ops.log1p(ops.exp(-abs(x)))
        case ZerosLike() as op, _:
            return as_tensor(op.fill, output.dtype).broadcast_to(output.shape)
        case WindowMax(), (windows,):
            return windows.max((1, 2))
        case FirstMatch(), (windows, results):
            height, width = windows.shape[1:3]  # an earlier place has a higher rank
            ranks = np.arange(height * width, 0, -1, dtype=np.float32)
            ranks = ranks.reshape(height, width, 1, 1, 1)
            found = mask(
                Literal(ranks).broadcast_to(windows.shape), windows == results[:, None, None]
            )
            return ops.equal(found.max((1, 2), keepdims=True), Literal(ranks))
        case MatMul(), (a, b) if output.dtype.kind == "f" and b.ndim <= 2:
            right = b if b.ndim == 2 else b.reshape(-1, 1)
            product = arranged_product(as_rows(a, before), right, before)
            return reshaped(product, before, output.shape)
    return None


@rule_pass(
    "write in primitives, with checks",
    "The loops only note a bad label or an infinite score. NumPy's kernels then deal with it.",
    only=(Softmax, LogSumExp, SoftmaxCrossEntropy, OneHot, UnitInterval),
)
def in_checked_primitives(step: Step, before: Rewriter) -> Tensor | None:
    def shifted(x: Tensor, axis: Any) -> tuple[Tensor, Tensor]:
        largest = x.max(axis, keepdims=True)
        before.keep_alive([_unless_finite(largest)])
        return x - largest, largest

    def is_label(labels: Tensor, count: int) -> Tensor:
        before.keep_alive([Unusual()((labels < 0) | (labels >= count))])
        return ops.equal(labels[..., None], Literal(np.arange(count)))

    if not has_native_types(step) or not step.inputs[0].ndim:
        return None
    match step.op, step.inputs:
        case LogSoftmax() as op, (x,):
            x, _ = shifted(x, op.axis)
            return x - _log_of_sum(x, op.axis)
        case Softmax() as op, (x,):
            powers = ops.exp(shifted(x, op.axis)[0])
            return powers * (1 / powers.sum(op.axis, keepdims=True))
        case LogSumExp() as op, (x,):
            x, largest = shifted(x, op.axis)
            return reshaped(_log_of_sum(x, op.axis) + largest, before, step.output.shape)
        case SoftmaxCrossEntropy() as op, (x, labels) if labels.dtype == INT64:
            if labels.ndim < x.ndim and op.axis in (-1, x.ndim - 1):
                x, _ = shifted(x, op.axis)
                picked = mask(x, is_label(labels, x.shape[-1])).sum(-1, keepdims=True)
                if op.reduction == "none":
                    return reshaped(_log_of_sum(x, -1) - picked, before, step.output.shape)
                total = (ops.log(ops.exp(x).sum(op.axis, keepdims=True)) - picked).sum()
                return total / labels.size if op.reduction == "mean" else total
        case OneHot() as op, (labels,) if labels.dtype == INT64:
            return is_label(labels, op.num_classes).astype(step.output.dtype)
        case UnitInterval(), (target,) if target.dtype.kind != "b":
            before.keep_alive([Unusual()(~((target >= 0) & (target <= 1)))])
            return target
    return None


def _unless_finite(x: Tensor) -> Tensor:
    return Unusual()(~(abs(x) < np.inf))


def _log_of_sum(shifted: Tensor, axis: Any) -> Tensor:
    """The largest score adds exactly 1. Kept apart, it cannot swallow the others."""
    powers = ops.exp(shifted)
    ones = ops.floor(powers)
    others, count = (x.sum(axis, keepdims=True) for x in (powers - ones, ones))
    return ops.log1p(others + (count - 1))


@block_pass("check the update", "The loop that makes the new weights also looks for a NaN in them.")
def check_updates(block: Block) -> Block:
    with without_computing():
        builder, numbers = Builder(), list[Tensor]()
        for new in (new for new in block.updates.values() if new.dtype.kind == "f"):
            with Setting(site=Site(phase="update")):
                numbers += builder.add([_unless_finite(new)])
    steps = [step._replace(number=block.steps[-1].number) for step in builder.steps]
    effects = (*block.effects, *numbers)
    return replace(
        block,
        steps=[*block.steps, *steps],
        effects=effects,
        change_count=block.change_count + len(numbers),
    )


Part = tuple[Tensor, Callable[[Array], Array]]  # some values, and how to find their place


@rule_pass(
    "write parts in place",
    "The loop that computes a part of a larger array can write it straight to its place there.",
    only=(Concatenate, Pad, Scatter, ScatterAll, Fold),
)
def in_parts(step: Step, before: Rewriter) -> Tensor | None:
    output, at = step.output, operator.itemgetter
    if not has_native_types(step) or len(step.inputs) > MOST_PARTS:
        return None
    match step.op, step.inputs:
        case Concatenate() as op, parts:
            edges = itertools.accumulate((x.shape[op.axis] for x in parts), initial=0)
            leading = (slice(None),) * (op.axis % output.ndim)
            keys = ((*leading, slice(*span)) for span in itertools.pairwise(edges))
            return _joined(output, list(zip(parts, map(at, keys))))
        case Pad() as op, (x,):
            return _joined(output, [(x, at((*op.interior(x.ndim), ...)))], op.constant_values)
        case Scatter() as op, (values,):
            return _joined(output, [(values, at(op.key))])
        case ScatterAll() as op, parts if len(parts) == len(op.scatters):
            keys = (scatter.key for scatter, _ in op.scatters)
            return _joined(output, list(zip(parts, map(at, keys))), adds=True)
        case Fold() as op, (windows,):
            overlap = any(step < span for step, span in zip(op.stride, op.span))
            return _joined(output, [(windows, op.windows)], adds=overlap)
    return None


def _stretched(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x if x.shape == shape else x.broadcast_to(shape)


def _joined(like: Tensor, parts: Sequence[Part], fill: float = 0, adds: bool = False) -> Tensor:
    """Where parts may overlap, it `adds` them up. What no part covers is `fill`."""
    parts = [(_stretched(x, part(stand_in(like)).shape), part) for x, part in parts]
    is_exact = sum(x.size for x, _ in parts) == like.size
    if adds and is_exact:
        covered = np.zeros(like.shape, bool)
        for _, part in parts:
            part(covered)[...] = True
        adds = not covered.all()
    writes: list[Tensor] = []
    if adds or not is_exact:
        background = as_tensor(fill, like.dtype).broadcast_to(like.shape)
        writes.append(Put(like.shape, np.asarray, adds=False)(background))
    first = writes[:1]
    for x, part in parts:
        writes.append(Put(like.shape, part, adds)(x, *(writes[-1:] if adds else first)))
    return Joined()(*writes)
