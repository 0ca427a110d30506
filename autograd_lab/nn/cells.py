"""One time step of a recurrent network. The layers in `recurrent.py` scan these same steps."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autograd_lab import ops
from autograd_lab.core import leaves
from autograd_lab.core.dims import Shape, same_shape
from autograd_lab.core.randomness import generator
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.nn.module import Module, check_sizes, like

State = tuple[Tensor, ...]  # (h,), or (h, c) for an LSTM
WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class Recurrence(Module):
    """What a cell and a whole layer share. A subclass gives `advance`."""

    gates = 1  # blocks of rows in each weight
    states = 1
    hidden_size: int

    def advance(self, from_x: Tensor, from_h: Tensor, state: State) -> State:
        """The next state, from the input and the old h, each already through its linear layer."""
        raise NotImplementedError

    def add_weights(self, suffix: str, input_size: int, bias: bool) -> None:
        rows, bound = self.gates * self.hidden_size, 1 / math.sqrt(self.hidden_size)
        shapes = [(rows, input_size), (rows, self.hidden_size), (rows,), (rows,)]
        for name, shape in zip(WEIGHTS, shapes):
            is_wanted = bias or name.startswith("weight")
            numbers = generator.uniform(-bound, bound, shape).astype(np.float32)
            setattr(self, name + suffix, leaves.parameter(numbers) if is_wanted else None)

    def first_state(self, hx: Any, shape: Shape, weight: Tensor) -> State:
        """The state that the caller gave, checked, or zeros."""
        if hx is None:
            return (ops.zeros(shape, weight.dtype),) * self.states
        if self.states == 2 and not (isinstance(hx, (tuple, list)) and len(hx) == 2):
            raise ShapeError("an LSTM's state is a pair (h, c)")
        state = tuple(like(part, weight) for part in (hx if self.states == 2 else [hx]))
        if wrong := [part.shape for part in state if not same_shape(part.shape, shape)]:
            raise ShapeError(f"for this input, the state needs shape {shape}, not {wrong[0]}")
        return state


class Elman(Recurrence):
    nonlinearity: str

    def set_nonlinearity(self, nonlinearity: str) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f'nonlinearity is "tanh" or "relu", not {nonlinearity!r}')
        self.nonlinearity = nonlinearity

    def advance(self, from_x: Tensor, from_h: Tensor, state: State) -> State:
        return ((ops.tanh if self.nonlinearity == "tanh" else ops.relu)(from_x + from_h),)


class GatedUnit(Recurrence):
    gates = 3

    def advance(self, from_x: Tensor, from_h: Tensor, state: State) -> State:
        x_reset, x_keep, x_new = ops.split(from_x, 3, -1)
        h_reset, h_keep, h_new = ops.split(from_h, 3, -1)
        reset, keep = ops.sigmoid(x_reset + h_reset), ops.sigmoid(x_keep + h_keep)
        new = ops.tanh(x_new + reset * h_new)
        return (new + keep * (state[0] - new),)


class LongMemory(Recurrence):
    gates, states = 4, 2

    def advance(self, from_x: Tensor, from_h: Tensor, state: State) -> State:
        write, keep, new, read = ops.split(from_x + from_h, 4, -1)
        c = ops.sigmoid(keep) * state[1] + ops.sigmoid(write) * ops.tanh(new)
        return ops.sigmoid(read) * ops.tanh(c), c


class Cell(Recurrence):
    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        check_sizes(input_size=input_size, hidden_size=hidden_size)
        self.input_size, self.hidden_size = input_size, hidden_size
        self.add_weights("", input_size, bias)

    def forward(self, x: Any, hx: Any = None) -> Any:
        from_x = ops.linear(like(x, self.weight_ih), self.weight_ih, self.bias_ih)
        state = self.first_state(hx, (*from_x.shape[:-1], self.hidden_size), self.weight_ih)
        state = self.advance(from_x, ops.linear(state[0], self.weight_hh, self.bias_hh), state)
        return state if self.states == 2 else state[0]


class RNNCell(Elman, Cell):
    """h' = tanh(W_ih x + b_ih + W_hh h + b_hh). With no h given, it starts from zeros.

    >>> nn.RNNCell(3, 5)(np.ones((2, 3))).shape
    (2, 5)
    """

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh"
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self.set_nonlinearity(nonlinearity)


class GRUCell(GatedUnit, Cell):
    """One step of `nn.GRU`: `h = cell(x, h)`.

    >>> nn.GRUCell(3, 5).weight_hh.shape
    (15, 5)
    """


class LSTMCell(LongMemory, Cell):
    """One step of `nn.LSTM`: `h, c = cell(x, (h, c))`.

    >>> [part.shape for part in nn.LSTMCell(3, 5)(np.ones((2, 3)))]
    [(2, 5), (2, 5)]
    """
