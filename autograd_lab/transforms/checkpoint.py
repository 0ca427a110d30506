"""`checkpoint`: saves memory, by computing a function again in the backward pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.chain_rule import backward_site
from autograd_lab.core.context import Setting, context
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.several import Kind, outputs_of
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.trees import mapped
from autograd_lab.transforms.bodies import Body, State, arrays_in, filled, trace
from autograd_lab.transforms.lookups import Lookup, without_lookups
from autograd_lab.transforms.saving import Saving
from autograd_lab.transforms.wrapping import transformed


class Checkpoint(Saving, built_in=True, listed=False):
    """Runs its body once, and keeps only the results."""

    name, latex = "checkpoint", r"\operatorname{checkpoint}(#*)"

    def infer_outputs(self, *inputs: Tensor) -> list[Kind]:
        self.require_inputs([(x.shape, x.dtype) for x in inputs])
        return [(x.shape, x.dtype) for x in self.body.outputs]

    def run(self, body: Callable[..., Sequence[Array]], *arrays: Array, out: Any) -> None:
        for target, result in zip(out, body(*arrays)):
            target[...] = result

    def values_to_save(self) -> Iterable[Tensor]:
        """Only what would not come out the same again, such as dropout's mask."""
        unrepeatable = (s for s in self.body.steps if not s.op.pure or not s.inputs)
        return [x for step in unrepeatable for x in step.outputs]

    def backward_all(
        self, grads: Mapping[int, Tensor], node: Tensor, inputs: Sequence[Tensor], wanted: set[int]
    ) -> dict[int, Tensor]:
        positions, reached = sorted(wanted), dict[int, Tensor]()
        lookups: list[tuple[int, Lookup]] = []

        def results(_: Body, found: list[Tensor | None]) -> list[Tensor]:
            for i, gradient in zip(positions, found):
                rest, of_lookups = (None, []) if gradient is None else without_lookups(gradient)
                reached.update({} if rest is None else {i: rest})
                lookups.extend((i, each) for each in of_lookups)
            return [*reached.values(), *(x for _, each in lookups for x in each.inputs)]

        block, shared, _ = self.gradient_body([*grads], positions, results)
        if not block.outputs:
            return {}
        given = dict(zip(block.inputs, [*grads.values(), *inputs, *outputs_of(node), *shared]))
        block = replace(block, inputs=tuple(x for x in block.sources if x in given))
        found = iter(Recompute(block).apply(*map(given.__getitem__, block.inputs)))
        gradients = {i: next(found) for i in reached}
        # Once the checkpoint is inlined, its node would stand for its last step, not the lookup.
        with Setting(site=backward_site(node)._replace(origin=None)):
            for i, each in lookups:
                term = each.term(*(next(found) for _ in each.inputs))
                gradients[i] = gradients[i] + term if i in gradients else term
        return gradients


class Recompute(Checkpoint, built_in=True, listed=False):
    """A checkpoint's backward pass: its body again, and then the body's gradients."""

    name, latex = "recompute", r"\operatorname{recompute}(#*)"


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, as a function that saves only its inputs, and is computed again in the backward pass.

    Random draws are kept, so both runs use the same ones. Running statistics move once.

    >>> block = al.checkpoint(lambda x: al.tanh(al.tanh(x)))
    >>> float(al.grad(block)(0.0))
    1.0
    """
    return transformed(_checkpointed, f)


def _checkpointed(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not context.checkpointing:
        return f(*args, **kwargs)
    given: list[Tensor] = []

    def run(body: Body) -> Any:
        def stand_in(x: Any) -> Any:
            if not isinstance(x, (Tensor, np.ndarray)):
                return x
            given.append(as_tensor(x))
            return body.input(given[-1].shape, given[-1].dtype)

        return f(*mapped(stand_in, args), **mapped(stand_in, kwargs))

    traced = trace("checkpoint", run)
    state, count = State(traced), len(arrays_in(traced.result))
    if not count:
        return traced.result
    outputs = (*state.block.outputs, *state.updates.values())
    op = Checkpoint(replace(state.block, outputs=outputs, updates={}))
    results = op.apply(*given, *traced.shared)
    return filled(traced.result, state.write(results[:count], results[count:]))
