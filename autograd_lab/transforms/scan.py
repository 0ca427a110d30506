"""`scan`: a loop that is one node of the graph, whatever its length."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.core.dims import Dim, may_equal, same_shape
from autograd_lab.core.promotion import as_tensor, cast, common_dtype
from autograd_lab.core.several import Kind, outputs_of
from autograd_lab.core.tensor import Tensor
from autograd_lab.core.trees import leaves
from autograd_lab.errors import GraphError, ShapeError
from autograd_lab.ir.block import Block
from autograd_lab.transforms.bodies import Body, State, Traced, arrays_in, each_array, filled, trace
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

        def results(body: Body, found: list[Tensor | None]) -> list[Tensor]:
            kept = []
            for i, gradient in zip(positions, found):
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
            return kept

        block, outside, _ = self.gradient_body([*carried, *stacked], positions, results)
        if not reached:
            return {}
        own = iter(block.inputs)
        carries = [(next(own), grads[i] if i in grads else zeros(outputs[i])) for i in carried]
        sequences = [(next(own), grads[i]) for i in stacked]
        _, forward_sequences, forward_shared = self.split([(next(own), x) for x in inputs])
        sequences += [*forward_sequences, *((next(own), y) for y in outputs[self.carries :])]
        carries += [(next(own), zeros(inputs[i])) for _, i in totals]
        others = [*forward_shared, *zip(own, outside)]
        found = loop(block, carries, sequences, others, self.length, not self.reverse)
        return dict(zip(reached, found))

    def _carries_behind(self, grads: Iterable[int]) -> list[int]:
        """The carries that a gradient reaches. A zero sent through the others could meet a NaN."""
        behind, seeded = self.body.inputs_behind, set(grads)
        while more := {i for j in seeded for i in behind[j] if i < self.carries} - seeded:
            seeded |= more
        return sorted(i for i in seeded if i < self.carries)

    def inputs_behind(self) -> list[frozenset[int]]:
        """Follows the carries from one iteration to the next, until nothing changes."""
        inputs, outputs, count = self.body.inputs, self.body.outputs, self.carries
        none, floats = frozenset[int](), [i for i, x in enumerate(inputs) if x.dtype.kind == "f"]
        if not isinstance(self.length, int):
            return [frozenset(floats) if y.dtype.kind == "f" else none for y in outputs]
        given = [frozenset([i]).intersection(floats) for i in range(len(inputs))]
        stacks = [none] * (len(outputs) - count)
        for _ in range(self.length):
            new = [none.union(*(given[i] for i in each)) for each in self.body.inputs_behind]
            stacks = [old | row for old, row in zip(stacks, new[count:])]
            if given[:count] == new[:count]:
                break
            given[:count] = new[:count]
        return [*given[:count], *stacks]

    def flops(self, output: Tensor, *inputs: Tensor) -> int:
        return int(self.length * sum(s.op.flops(s.output, *s.inputs) for s in self.body.steps))


def loop(
    body: Block,
    carries: Pairs,
    sequences: Pairs,
    shared: Pairs,
    length: Any,
    reverse: bool,
    saves: bool = True,
) -> Sequence[Tensor]:
    """Scan a block, leaving out the inputs that it does not read."""
    used, state = set(body.sources), list(carries)
    rows, others = ([pair for pair in pairs if pair[0] in used] for pairs in (sequences, shared))
    own, given = zip(*state, *rows, *others) if state or rows or others else ((), ())
    op = Scan(replace(body, inputs=own, updates={}), len(state), len(rows), length, reverse)
    return op.apply(*given) if saves else op(*given)


def scan(
    f: Callable[[Any, Any], Any], init: Any, xs: Any, reverse: bool = False, *, length: Any = None
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each row x of `xs`, and returns the last carry and all y.

    The carry starts as `init`. Each of the four may be a tuple or a dict of tensors, or None. With
    `reverse`, the rows are taken from the last to the first, and each y stays beside its x. With
    no `xs`, give the number of iterations as `length`.

    >>> total, running = al.scan(lambda total, x: (total + x, total + x), 0.0, [1.0, 2.0, 3.0])
    >>> float(total), running.tolist()
    (6.0, [1.0, 3.0, 6.0])
    """
    sequences = [as_tensor(x) for x in arrays_in(xs)]
    length = _length(sequences, length)
    number_dtype = common_dtype(sequences, "f")
    carries = [as_tensor(x, number_dtype if type(x) is float else None) for x in arrays_in(init)]

    def iteration(body: Body) -> Any:
        carry = filled(init, [body.input(x.shape, x.dtype, "carry") for x in carries])
        row = filled(xs, [body.input(x.shape[1:], x.dtype, "row") for x in sequences])
        result = f(carry, row)
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise GraphError("scan's function returns a pair (carry, y). For no y, return None.")
        return _in_order_of(init, result[0], carries), result[1]

    traced = trace("scan", iteration, is_repeated=True)
    for _ in carries:  # the first carry takes the dtype of the later ones, as a 0 or np.zeros may
        dtypes = [x.dtype for x in traced.block.outputs[: len(carries)]]
        if dtypes == [x.dtype for x in carries]:
            break
        carries[:] = [cast(x, t) if t.kind == "f" else x for x, t in zip(carries, dtypes)]
        traced = trace("scan", iteration)
    for x, new in zip(carries, traced.block.outputs):
        if not same_shape(x.shape, new.shape) or x.dtype != new.dtype:
            raise ShapeError(
                f"scan's carry starts as {x.dtype} of shape {x.shape}, but the function returns "
                f"{new.dtype} of shape {new.shape}. Start with a carry like the later ones."
            )
    outputs = _scanned(traced, carries, sequences, length, bool(reverse))
    return filled(init, outputs), filled(traced.result[1], outputs[len(carries) :])


def _length(sequences: Sequence[Tensor], length: Any) -> Any:
    if any(not x.shape for x in sequences):
        raise ShapeError("scan goes along the first axis of each of xs, and a scalar has none")
    if not isinstance(length, int | np.integer | Dim | None) or (
        type(length) is int and length < 0
    ):
        raise ShapeError(f"length is a number of iterations, not {length!r}")
    lengths = [x.shape[0] for x in sequences] + [length] * (length is not None)
    if not lengths:
        raise GraphError("scan needs xs to go through, or length= for the number of iterations")
    if not all(may_equal(each, lengths[0]) for each in lengths):
        raise ShapeError(f"scan's sequences must have one length, but have {lengths}")
    return lengths[0] if isinstance(lengths[0], Dim) else int(lengths[0])


def _in_order_of(init: Any, carry: Any, like: Sequence[Tensor]) -> list[Tensor]:
    """The next carry's tensors, in the order in which the first carry holds them."""
    first, later = (dict(leaves(each_array(Leaf, tree))) for tree in (init, carry))
    if {k for k, x in first.items() if x} != {k for k, x in later.items() if x}:
        raise GraphError("scan's function must return a carry of the same form as the first one")
    parts = [later[path].part for path, x in first.items() if x]
    return [as_tensor(x, old.dtype if np.isscalar(x) else None) for x, old in zip(parts, like)]


@dataclass
class Leaf:
    """Keeps a list of numbers in one piece."""

    part: Any


def _scanned(
    traced: Traced, carries: list[Tensor], sequences: list[Tensor], length: Any, reverse: bool
) -> list[Tensor]:
    """The running statistics that the function moves are carried from row to row too."""
    state, count, own = State(traced), len(carries), iter(traced.block.inputs)
    carried, rows = ([(next(own), x) for x in xs] for xs in (carries, sequences))
    carried += zip(state.updates, state.variables)
    shared = [pair for pair in zip(own, traced.shared) if pair[0] not in state.updates]
    outputs = state.block.outputs
    if not (outputs := (*outputs[:count], *state.updates.values(), *outputs[count:])):
        raise GraphError("scan's function returns no tensor, in its carry or in y")
    results = loop(replace(state.block, outputs=outputs), carried, rows, shared, length, reverse)
    visible = [*results[:count], *results[len(carried) :]]
    return state.write(visible, results[count : len(carried)])
