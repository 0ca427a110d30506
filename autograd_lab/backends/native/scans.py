"""A scan runs natively if all of its body does. Any other is one step for NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from autograd_lab.backends.native import spelling
from autograd_lab.backends.native.primitives import Joined, is_loop_work, is_product
from autograd_lab.backends.numpy.executable import Executable, Function
from autograd_lab.compiler.pipeline import rule_pass, run_passes
from autograd_lab.core.arrays import Array
from autograd_lab.core.leaves import Placeholder
from autograd_lab.core.several import Kind, MultiOp
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block, Step
from autograd_lab.ir.building import Builder, without_computing
from autograd_lab.ir.rewriting import Rewriter
from autograd_lab.transforms.loop import Scan


class ScanInNumpy(MultiOp, built_in=True, listed=False):
    """A scan that the NumPy back end compiles. The native passes do not look inside it."""

    name, pure = "scan", False

    def __init__(self, step: Step) -> None:
        self._step = step

    def infer_outputs(self, *inputs: Tensor) -> list[Kind]:
        return [(x.shape, x.dtype) for x in self._step.outputs]

    def inputs_behind(self) -> list[set[int]]:
        return [set() for _ in self._step.outputs]

    @cached_property
    def _compiled(self) -> tuple[Function, list[int]]:
        op, given = self._step.op, self._step.inputs
        inputs: list[Tensor] = [Placeholder(None, x.shape, x.dtype, "input") for x in given]
        with without_computing():
            outputs = (builder := Builder()).add(op(*inputs))
        executable = Executable(Block(tuple(inputs), builder.steps, outputs), True, dict)
        positions = {x: position for position, x in enumerate(inputs)}
        return executable.load({}, {}), [positions[x] for x in executable.feeds]

    def kernel(self, *arrays: Array, out: Any) -> None:
        run, positions = self._compiled
        for target, result in zip(out, run(*[arrays[i] for i in positions])):
            target[...] = result


def _is_native(step: Step) -> bool:
    is_free = step.op.is_view or isinstance(step.op, Joined)
    return not step.guard and (is_free or is_loop_work(step) or is_product(step))


def leaving_scans_to_numpy(with_checks: bool) -> Any:
    @rule_pass("leave scans to NumPy", "Their bodies hold a step with no native form.", only=Scan)
    def rule(step: Step, before: Rewriter) -> Sequence[Tensor] | Step | None:
        assert isinstance(step.op, Scan)
        passes = [spelling.in_primitives, *[spelling.in_checked_primitives] * with_checks]
        body, _ = run_passes(step.op.body, [*passes, spelling.in_parts])
        is_plain = all(x.size and x.dtype.char in "fdlq?" for x in (*step.inputs, *step.outputs))
        if is_plain and body.steps and all(map(_is_native, body.steps)):
            return None
        return step._replace(op=ScanInNumpy(step))

    return rule
