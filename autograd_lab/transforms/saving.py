"""What `scan` and `checkpoint` share: they save some of a body's values, and recompute the rest.

A saved value is an extra output of the op. The backward pass is a second block that reads those
outputs, so a derivative of the derivative finds its way back through them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.context import context
from autograd_lab.core.differentiate import sweep_all
from autograd_lab.core.dims import same_shape
from autograd_lab.core.guards import OrElse, route
from autograd_lab.core.leaves import Literal
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.ir.block import BlockOp
from autograd_lab.ir.building import Builder, copied, linked, without_computing
from autograd_lab.ir.interpreter import call
from autograd_lab.ir.scatters import with_scatters_gathered
from autograd_lab.ops.indexing import Scatter
from autograd_lab.transforms.bodies import Body, Traced

MANY_SCATTERS = 16  # each fills a whole array, so beyond this even an eager body gathers them


def zeros(like: Tensor) -> Tensor:
    return as_tensor(0, like.dtype).broadcast_to(like.shape)


def everywhere(x: Tensor) -> Tensor:
    """x off every branch that it lies on, with zeros where it is dead."""
    return OrElse()(x, zeros(x)) if x.guard else x


class Saving(BlockOp, built_in=True):
    first_saved = 0  # the position from which the body's outputs can serve as saved values
    runs = 1  # how often the body runs

    def values_to_save(self) -> Iterable[Tensor]:
        raise NotImplementedError

    def kernel(self, *arrays: Array, out: Any) -> None:
        has_many = sum(isinstance(step.op, Scatter) for step in self.body.steps) > MANY_SCATTERS
        body = with_scatters_gathered(self.body) if has_many else self.body
        self.run(lambda *inputs: call(body, *inputs), *arrays, out=out)

    def with_sizes(self, sizes: Mapping[str, int]) -> Self:
        return super().with_sizes(sizes).with_body(copied(self.body, sizes))

    @property
    def saved(self) -> dict[Tensor, int]:
        """For each value of the body that the op hands out, the position of that output."""
        positions = {x: i for i, x in enumerate(self.body.outputs) if i >= self.first_saved}
        steps = (s for s in self.body.steps if isinstance(s.op, OrElse) and s.output in positions)
        return {step.inputs[0]: positions[step.output] for step in steps} | positions

    def saving(self) -> Self:
        """This op with the outputs that its gradient needs added at the end."""
        saved, builder = self.saved, Builder()
        if not (missing := [x for x in self.values_to_save() if x not in saved]):
            return self
        with without_computing():
            more = builder.add(map(everywhere, missing))
        steps, outputs = [*self.body.steps, *builder.steps], (*self.body.outputs, *more)
        return self.with_body(replace(self.body, steps=steps, outputs=outputs))

    def apply(self, *inputs: Tensor) -> Sequence[Tensor]:
        """Its outputs, ready to be differentiated if a history is being recorded."""
        return (self.saving() if context.recording else self)(*inputs)[: self.output_count]

    def some_rows(self, count: int) -> list[int]:
        """At most so many, spread from the first to the last."""
        return np.linspace(0, self.runs - 1, min(count, self.runs)).astype(int).tolist()  # type: ignore[no-any-return]

    def rows_gone_wrong(self, saved: Sequence[Array]) -> list[int]:
        """The rows in which a NaN or an infinity may have arisen, from the outputs of `saving`."""
        return [0]

    def at(self, row: int, inputs: Sequence[Array], saved: Sequence[Array]) -> dict[Tensor, Array]:
        """The body's arrays that are known without running it, from the outputs of `saving`."""
        known = {x: saved[position] for x, position in self.saving().saved.items()}
        return known | dict(zip(self.body.inputs, inputs))

    def flops(self, output: Tensor, *inputs: Tensor) -> int:
        return int(self.runs * sum(s.op.flops(s.output, *s.inputs) for s in self.body.steps))

    def require_inputs(self, given: Sequence[tuple[Any, Any]]) -> None:
        for x, (shape, dtype) in zip(self.body.inputs, given, strict=True):
            if x.dtype != dtype or not same_shape(x.shape, shape):
                raise ShapeError(
                    f"its function was traced for {x.dtype} of shape {x.shape}, and now gets "
                    f"{dtype} of shape {shape}. Build the graph again, or use al.compile."
                )

    def gradient_body(
        self,
        seeded: Sequence[int],
        wanted: Sequence[int],
        results: Callable[[Body, list[Tensor | None]], Any],
    ) -> Traced:
        """The body's backward pass, from the `seeded` outputs to the `wanted` inputs.

        Its inputs are the outputs' gradients, the body's inputs, the saved values, and then any
        that `results` adds.
        """
        body, block = Body(self.name), self.body
        with body.tracing:
            arriving = [body.input(*_kind(block.outputs[i]), "gradient") for i in seeded]
            inputs = [body.input(*_kind(x), str(x.role)) for x in block.inputs]
            tensors, instead, saved = linked(block, inputs), {}, self.saved
            stand_ins = [body.input(*_kind(x), "saved") for x in block.outputs[self.first_saved :]]
            for x in self.values_to_save():
                stand_in = stand_ins[saved[x] - self.first_saved]
                instead[tensors[x]] = route(stand_in, tensors[x].guard)
            seeds: dict[Tensor, Tensor] = {}
            for position, grad in zip(seeded, arriving):
                if not isinstance(output := block.outputs[position], Literal):
                    end = tensors[output]
                    seeds[end] = seeds[end] + grad if end in seeds else grad
            found = sweep_all(seeds, [inputs[i] for i in wanted])
            gradients = [found.get(inputs[i]) for i in wanted]
            return body.finish(results(body, gradients), instead)


def _kind(x: Tensor) -> tuple[Any, Any]:
    return x.shape, x.dtype
