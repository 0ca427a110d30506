"""The op behind `scan`. Its gradient is a loop in the other direction."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.dims import Dim, may_equal
from autograd_lab.core.several import Kind, outputs_of
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.ir.block import Block
from autograd_lab.transforms.bodies import Body
from autograd_lab.transforms.lookups import Lookup, without_lookups
from autograd_lab.transforms.saving import Saving, zeros

Pairs = Iterable[tuple[Tensor, Tensor]]  # each input of a body, with the tensor that it stands for


@dataclass(eq=False, repr=False)
class Scan(Saving, built_in=True, listed=False):
    """Its inputs are the carries, the sequences, and what all iterations share.

    The body takes one row of each sequence. It returns the next carries, and then rows to stack.
    """

    carries: int
    sequences: int
    length: Any
    reverse: bool = False
    name, latex = "scan", r"\operatorname{scan}(#*)"

    @property
    def first_saved(self) -> int:  # type: ignore[override]
        return self.carries

    @property
    def runs(self) -> Any:  # type: ignore[override]
        return self.length

    def split(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any]]:
        end = self.carries + self.sequences
        return inputs[: self.carries], inputs[self.carries : end], inputs[end:]

    def input_names(self, outside: Sequence[str]) -> list[str]:
        carries, sequences, shared = self.split(outside)
        roles = (str(x.role) for x in self.body.inputs[: len(carries)])
        stems = [{"gradient": "d_carry", "total": "total"}.get(role, "carry") for role in roles]
        return [*stems, *(f"{x}_t" for x in sequences), *shared]

    def infer_outputs(self, *inputs: Tensor) -> list[Kind]:
        carries, sequences, shared = ([(x.shape, x.dtype) for x in xs] for xs in self.split(inputs))
        if not all(shape and may_equal(shape[0], self.length) for shape, _ in sequences):
            raise ShapeError(f"every sequence needs {self.length} rows")
        self.require_inputs([*carries, *((shape[1:], t) for shape, t in sequences), *shared])
        rows = self.body.outputs[self.carries :]
        return [*carries, *(((self.length, *y.shape), y.dtype) for y in rows)]

    def run(self, body: Callable[..., Sequence[Array]], *arrays: Array, out: Any) -> None:
        (carries, sequences, shared), count = self.split(arrays), self.carries
        stacks = out[count:]
        for t in range(self.length)[:: -1 if self.reverse else 1]:
            results = body(*carries, *[x[t, ...] for x in sequences], *shared)
            for stack, row in zip(stacks, results[count:]):
                stack[t] = row
            carries = [carry.copy() for carry in results[:count]]  # the body reuses its memory
        for final, carry in zip(out, carries):
            final[...] = carry

    def values_to_save(self) -> Iterable[Tensor]:
        """All that changes between iterations, apart from views, which are free to make again."""
        carries, rows, _ = self.split(self.body.inputs)
        varying, wanted = {*carries, *rows}, list(carries)
        for step in self.body.steps:
            if not step.op.pure or not step.inputs or not varying.isdisjoint(step.inputs):
                varying.update(step.outputs)
                wanted += () if step.op.is_view else step.outputs
        return wanted

    def rows_gone_wrong(self, saved: Sequence[Array]) -> list[int]:
        order = np.arange(self.length)[:: -1 if self.reverse else 1]
        firsts = set(order[:1])
        for stack in saved[self.carries :]:
            for is_wrong in (np.isnan, np.isposinf, np.isneginf):
                rows = np.asarray(is_wrong(stack).any(tuple(range(1, stack.ndim))))
                firsts.update(order[rows[order]][:1])
        return sorted(map(int, firsts), reverse=self.reverse)

    def at(self, row: int, inputs: Sequence[Array], saved: Sequence[Array]) -> dict[Tensor, Array]:
        _, sequences, shared = self.split(list(zip(self.body.inputs, inputs)))
        stacks = [*((x, saved[i]) for x, i in self.saving().saved.items()), *sequences]
        return {x: stack[row, ...] for x, stack in stacks} | dict(shared)

    def backward_all(
        self, grads: Mapping[int, Tensor], node: Tensor, inputs: Sequence[Tensor], wanted: set[int]
    ) -> dict[int, Tensor]:
        """A scan in the other direction, which carries the gradient of the carry."""
        outputs, rows_end = outputs_of(node), self.carries + self.sequences
        carried = self._carries_behind(grads)
        stacked = [i for i in grads if i >= self.carries]
        shared = [i for i in sorted(wanted) if i >= rows_end]
        positions = [
            *carried,
            *shared,
            *(i for i in sorted(wanted) if self.carries <= i < rows_end),
        ]
        reached, totals = [], []
        lookups: list[tuple[int, Lookup]] = []

        def results(body: Body, found: list[Tensor | None]) -> list[Tensor]:
            kept = []
            for i, gradient in zip(positions, found):
                if i >= rows_end and gradient is not None:
                    gradient, of_lookups = without_lookups(gradient)
                    lookups.extend((i, each) for each in of_lookups)
                if i < self.carries:
                    kept.append(zeros(self.body.inputs[i]) if gradient is None else gradient)
                elif gradient is None:
                    continue
                elif i >= rows_end:  # every iteration used it, so their gradients add up
                    total = body.input(gradient.shape, gradient.dtype, "total")
                    totals.append((total, i))
                    kept.append(total + gradient)
                else:
                    kept.append(gradient)
                reached.append(i)
            return kept + [x for _, each in lookups for x in each.inputs]

        block, outside, _ = self.gradient_body([*carried, *stacked], positions, results)
        if not reached and not lookups:
            return {}
        own = iter(block.inputs)
        carries = [(next(own), grads[i] if i in grads else zeros(outputs[i])) for i in carried]
        sequences = [(next(own), grads[i]) for i in stacked]
        _, forward_sequences, forward_shared = self.split([(next(own), x) for x in inputs])
        sequences += [*forward_sequences, *((next(own), y) for y in outputs[self.carries :])]
        carries += [(next(own), zeros(inputs[i])) for _, i in totals]
        others = [*forward_shared, *zip(own, outside)]
        found = iter(loop(block, carries, sequences, others, self.length, not self.reverse))
        gradients = {i: next(found) for i in reached}
        for i, each in lookups:
            term = each.total(*(next(found) for _ in each.inputs))
            gradients[i] = gradients[i] + term if i in gradients else term
        return gradients

    def _carries_behind(self, grads: Iterable[int]) -> list[int]:
        """The carries that a gradient reaches. A zero sent through the others could meet a NaN."""
        behind, seeded = self.body.inputs_behind, set(grads)
        while more := {i for j in seeded for i in behind[j] if i < self.carries} - seeded:
            seeded |= more
        return sorted(i for i in seeded if i < self.carries)

    def inputs_behind(self) -> list[frozenset[int]]:
        """Follows the carries from one iteration to the next, until they come round again."""
        inputs, outputs, count = self.body.inputs, self.body.outputs, self.carries
        none, floats = frozenset[int](), [i for i, x in enumerate(inputs) if x.dtype.kind == "f"]
        if not isinstance(self.length, int):
            return [frozenset(floats) if y.dtype.kind == "f" else none for y in outputs]
        given = [frozenset([i]).intersection(floats) for i in range(len(inputs))]
        stacks = [none] * (len(outputs) - count)
        seen: list[list[frozenset[int]]] = []  # what lay behind the carries in each iteration
        while len(seen) < self.length and given[:count] not in seen:
            seen.append(given[:count])
            new = [none.union(*(given[i] for i in each)) for each in self.body.inputs_behind]
            stacks = [old | row for old, row in zip(stacks, new[count:])]
            given[:count] = new[:count]
        if len(seen) < self.length:
            cycle = seen[seen.index(given[:count]) :]
            given[:count] = cycle[(self.length - len(seen)) % len(cycle)]
        return [*given[:count], *stacks]


def loop(
    body: Block,
    carries: Pairs,
    sequences: Pairs,
    shared: Pairs,
    length: Any,
    reverse: bool,
    in_pass: bool = False,
) -> Sequence[Tensor]:
    """Scan a block, leaving out the inputs that it does not read.

    A loop that a pass rebuilds already saves what its gradient needs, and its feeds are settled.
    """
    used, state, sequences = set(body.sources), list(carries), list(sequences)
    if isinstance(length, Dim) and not in_pass:  # a program learns it from a fed sequence
        used.update(row for row, _ in sequences[:1])
    rows, others = ([pair for pair in pairs if pair[0] in used] for pairs in (sequences, shared))
    own, given = zip(*state, *rows, *others) if state or rows or others else ((), ())
    op = Scan(replace(body, inputs=own, updates={}), len(state), len(rows), length, reverse)
    return op(*given) if in_pass else op.apply(*given)
