"""ONNX's Scan and its recurrent layers, each as `scan`. The weights keep ONNX's layout."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from autograd_lab import ops
from autograd_lab.core.context import Setting
from autograd_lab.core.dims import may_equal, normalize_axis
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.files.onnx_values import Unsupported
from autograd_lab.ops.creation import InRange
from autograd_lab.transforms.scan import scan

State = tuple[Tensor, ...]  # (h,), or (h, c) for an LSTM
ACTIVATIONS = {"Relu": ops.relu, "Sigmoid": ops.sigmoid, "Tanh": ops.tanh}
RUNS_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def scan_graph(
    *parts: Tensor,
    body: Callable[..., list[Tensor]],
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    opset: int,
) -> list[Tensor]:
    if opset < 9:
        raise Unsupported("an opset before 9")
    count = len(parts) - num_scan_inputs
    reverse = bool(scan_input_directions and scan_input_directions[0])

    def turned(x: Tensor, directions: Sequence[int], position: int) -> Tensor:
        """Our loop has one direction, so a sequence that goes the other way is flipped."""
        return x if bool(directions and directions[position]) == reverse else ops.flip(x, 0)

    def step(carries: State, rows: State) -> tuple[State, State]:
        results = body(*carries, *rows)
        return tuple(results[:count]), tuple(results[count:])

    sequences = tuple(
        turned(_moved(x, scan_input_axes[i], 0) if scan_input_axes else x, scan_input_directions, i)
        for i, x in enumerate(parts[count:])
    )
    # As inside another transform, it traces only once. Each trace would make the body's weights.
    with Setting(transform="scan"):
        carries, stacks = scan(step, parts[:count], sequences, reverse)
    stacks = [turned(y, scan_output_directions, i) for i, y in enumerate(stacks)]
    axes = scan_output_axes or [0] * len(stacks)
    return [*carries, *(_moved(y, 0, axis) for y, axis in zip(stacks, axes, strict=True))]


def _moved(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(normalize_axis(destination, x.ndim), order.pop(normalize_axis(source, x.ndim)))
    return x if order == sorted(order) else x.transpose(order)


def _recurrent(
    advance: Callable[..., State],
    x: Tensor,
    weights: tuple[Tensor, Tensor, Tensor | None],
    lengths: Tensor | None,
    first: Sequence[Tensor | None],
    activations: Sequence[Sequence[str]],
    direction: str,
    hidden_size: int | None,
    layout: int,
) -> list[Tensor]:
    """Every h, and then the final state. `advance` takes one step in one direction."""
    (W, R, B), size = weights, weights[1].shape[-1]
    if hidden_size not in (None, size) or not may_equal(W.shape[0], len(_sides(direction))):
        raise ShapeError(f"the weights do not fit {hidden_size=} and {direction=}")
    if layout:  # the batch comes first
        x, first = x.swapaxes(0, 1), [None if s is None else s.swapaxes(0, 1) for s in first]
    time, batch, _ = x.shape
    is_real = None
    if lengths is not None:
        is_real = ops.arange(time)[:, None, None] < InRange(time + 1, "length")(lengths)[:, None]
        x = ops.where(is_real, x, 0)  # the padding may even hold a NaN
    outputs, finals = [], []
    for side, reverse in enumerate(_sides(direction)):
        bias_x, bias_h = (None, None) if B is None else ops.split(B[side], 2)
        functions = [ACTIVATIONS[name] for name in activations[side]]
        one_step = functools.partial(advance, side, R[side], bias_h, *functions)
        start = tuple(ops.zeros((batch, size), x.dtype) if s is None else s[side] for s in first)
        rows = ops.linear(x, W[side], bias_x), is_real
        final, hs = scan(functools.partial(_step, one_step), start, rows, reverse)
        outputs.append(hs if is_real is None else ops.where(is_real, hs, 0))
        finals.append(final)
    every_h = ops.stack(outputs, 1)
    states = [ops.stack(parts, layout) for parts in zip(*finals)]
    return [every_h.transpose(2, 0, 1, 3) if layout else every_h, *states]


def _step(advance: Callable[..., State], state: State, row: Any) -> tuple[State, Tensor]:
    from_x, goes_on = row
    new = advance(from_x, *state)
    if goes_on is not None:
        new = tuple(ops.where(goes_on, now, old) for now, old in zip(new, state))
    return new, new[0]


def _sides(direction: str) -> list[bool]:
    if direction not in RUNS_BACKWARD:
        raise Unsupported(f"{direction=}")
    return RUNS_BACKWARD[direction]


def _for_each_side(given: Sequence[str], usual: Sequence[str]) -> list[Sequence[str]]:
    count = len(usual)
    return [given[:count], given[count:]] if given else [usual, usual]


def rnn(
    x: Tensor,
    W: Tensor,
    R: Tensor,
    B: Tensor | None = None,
    lengths: Tensor | None = None,
    first_h: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    def advance(side: int, weight: Tensor, bias: Any, f: Any, from_x: Tensor, h: Tensor) -> State:
        return (f(from_x + ops.linear(h, weight, bias)),)

    settings = _for_each_side(activations, ["Tanh"]), direction, hidden_size, layout
    return _recurrent(advance, x, (W, R, B), lengths, [first_h], *settings)


def gru(
    x: Tensor,
    W: Tensor,
    R: Tensor,
    B: Tensor | None = None,
    lengths: Tensor | None = None,
    first_h: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    def advance(
        side: int, weight: Tensor, bias: Any, gate: Any, squash: Any, from_x: Tensor, h: Tensor
    ) -> State:
        x_keep, x_reset, x_new = ops.split(from_x, 3, -1)
        h_keep, h_reset, h_new = ops.split(ops.linear(h, weight, bias), 3, -1)
        keep, reset = gate(x_keep + h_keep), gate(x_reset + h_reset)
        if linear_before_reset:  # as in PyTorch, and in nn.GRU
            h_new = reset * h_new
        else:
            last = slice(2 * h.shape[-1], None)
            h_new = ops.linear(reset * h, weight[last], None if bias is None else bias[last])
        new = squash(x_new + h_new)
        return (new + keep * (h - new),)

    settings = _for_each_side(activations, ["Sigmoid", "Tanh"]), direction, hidden_size, layout
    return _recurrent(advance, x, (W, R, B), lengths, [first_h], *settings)


def lstm(
    x: Tensor,
    W: Tensor,
    R: Tensor,
    B: Tensor | None = None,
    lengths: Tensor | None = None,
    first_h: Tensor | None = None,
    first_c: Tensor | None = None,
    peepholes: Tensor | None = None,  # weights through which the gates see c
    *,
    activations: Sequence[str] = (),
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    def advance(side: int, weight: Tensor, bias: Any, *rest: Any) -> State:
        gate, squash, squash_c, from_x, h, c = rest
        write, read, keep, new = ops.split(from_x + ops.linear(h, weight, bias), 4, -1)
        if peepholes is not None:
            to_write, to_read, to_keep = ops.split(peepholes[side], 3)
            write, keep = write + to_write * c, keep + to_keep * c
        c = gate(keep) * c + gate(write) * squash(new)
        return gate(read if peepholes is None else read + to_read * c) * squash_c(c), c

    usual = ["Sigmoid", "Tanh", "Tanh"]
    settings = _for_each_side(activations, usual), direction, hidden_size, layout
    return _recurrent(advance, x, (W, R, B), lengths, [first_h, first_c], *settings)
