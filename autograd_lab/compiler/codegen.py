"""Writes a schedule as Python: one line a step, each calling its op's own kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autograd_lab.compiler.fast_ops import Dot, Pack
from autograd_lab.compiler.naming import Namer
from autograd_lab.core.tensor import Guard, Tensor

if TYPE_CHECKING:
    from autograd_lab.compiler.schedule import Schedule

FILE_NAME = "<schedule>"
NAMED_OUT = (np.maximum, np.minimum)  # other ufuncs also take `out` by position, which is faster


class Code(NamedTuple):
    text: str
    kernels: dict[str, Callable[..., Any]]  # by their names in the text
    feeds: list[Tensor]  # the arguments of `run`
    statements: list[str]  # by step
    step_at_line: dict[int, int]


def generate(schedule: Schedule) -> Code:
    computation, names = schedule.computation, schedule.names
    feeds = [tensor for tensor in computation.order if tensor.role in ("input", "target")]
    kernels: dict[str, Callable[..., Any]] = {}
    kernel_names: dict[Any, str] = {}
    fresh = Namer(set(names.values()))

    def condition(guard: Guard) -> str:
        # Outer predicates come first, so an inner one is read only where it was computed.
        pairs = sorted(guard, key=lambda pair: (pair[0].serial, pair[1]))
        return " and ".join(names[p] if side else f"not {names[p]}" for p, side in pairs)

    def statement(node: Tensor) -> str:
        op, out = node.op, names[node]
        assert op is not None
        if isinstance(op, Pack):
            return f"# {out} holds the gradients, which were written side by side"
        kernel = op.view if op.is_view else op.kernel
        key = op if vars(op) else type(op)
        if key not in kernel_names:
            kernel_names[key] = fresh(op.name)
            kernels[kernel_names[key]] = kernel
        arguments = [names[x] for x in node.inputs]
        if op.tolerates_dead:
            extra = [condition(x.guard - node.guard) for x in node.inputs]
            arguments = [f"{x} if {c} else None" if c else x for x, c in zip(arguments, extra)]
        if op.is_view:
            return f"{out} = {kernel_names[key]}({', '.join(arguments)})"
        positional = isinstance(op, Dot) or (
            isinstance(kernel, np.ufunc) and kernel not in NAMED_OUT
        )
        return (
            f"{kernel_names[key]}({', '.join([*arguments, out if positional else f'out={out}'])})"
        )

    # A view of memory that stays put is made once. Only views of feeds are made on every run.
    moving = set(feeds)
    statements = [statement(node) for node in schedule.nodes]
    once: list[tuple[str, int | None]] = []
    body: list[tuple[str, int | None]] = []
    phase, guard = None, frozenset()  # type: tuple[str | None, Guard]
    for number, (node, text) in enumerate(zip(schedule.nodes, statements), 1):
        assert node.op is not None
        if node.op.is_view and not moving.isdisjoint(node.inputs):
            moving.add(node)
        if (node.op.is_view and node not in moving) or node in schedule.packed_once:
            once.append((text, number))
            continue
        if node.site.phase != phase:
            body.append((f"    # {(phase := node.site.phase)}", None))
        if node.guard and node.guard != guard:
            body.append((f"    if {condition(node.guard)}:", None))
        guard = node.guard
        body.append((f"{'        ' if guard else '    '}{text}", number))

    results = "".join(f"{names[tensor]}, " for tensor in computation.results.values())
    lines: list[tuple[str, int | None]] = [
        (
            "# Weights, constants and planned buffers are bound to their names before this runs.",
            None,
        ),
        ("# A kernel writes into its last argument. The numbers are those of the steps.", None),
        *([("", None), ("# made once", None), *once] if once else []),
        ("", None),
        (f"def run({', '.join(names[feed] for feed in feeds)}):", None),
        *body,
        (f"    return ({results.rstrip()})", None),
    ]
    text = "".join(f"{line}\n" if n is None else f"{line:<56}  # {n}\n" for line, n in lines)
    step_at_line = {row: n for row, (_, n) in enumerate(lines, 1) if n is not None}
    return Code(text, kernels, feeds, statements, step_at_line)
