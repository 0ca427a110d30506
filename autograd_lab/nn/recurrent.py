"""Recurrent layers. Each direction of each layer is one `scan` over time."""

from __future__ import annotations

from typing import Any

from autograd_lab import ops
from autograd_lab.core.dims import same_shape
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.nn.cells import WEIGHTS, Elman, GatedUnit, LongMemory, Recurrence, State
from autograd_lab.nn.module import check_sizes, like
from autograd_lab.ops.creation import InRange
from autograd_lab.ops.dropping import Dropout
from autograd_lab.transforms.scan import scan


class Recurrent(Recurrence):
    weight_ih_l0: Tensor

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        check_sizes(input_size=input_size, hidden_size=hidden_size, num_layers=num_layers)
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.bidirectional = batch_first, bidirectional
        self.dropout = Dropout(dropout).p  # the op checks it
        for layer in range(num_layers):
            width = hidden_size * (1 + bidirectional) if layer else input_size
            for suffix in self.suffixes(layer):
                self.add_weights(suffix, width, bias)

    def suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def forward(self, x: Any, hx: Any = None, *, lengths: Any = None) -> tuple[Tensor, Any]:
        """The last layer's h at every time, and the final state of each layer and direction.

        With `lengths`, a sequence's state stops at its own end, and its outputs beyond are zero.
        """
        x = like(x, self.weight_ih_l0)
        if x.ndim not in (2, 3):
            order = "batch, time" if self.batch_first else "time, batch"
            raise ShapeError(f"{type(self).__name__} takes ({order}, features), not {x.describe()}")
        is_swapped = self.batch_first and x.ndim == 3
        x = x.swapaxes(0, 1) if is_swapped else x
        shape = (self.num_layers * (1 + self.bidirectional), *x.shape[1:-1], self.hidden_size)
        first = self.first_state(hx, shape, self.weight_ih_l0)
        is_real = None if lengths is None else _real_steps(as_tensor(lengths), x)
        x = x if is_real is None else ops.where(is_real, x, 0)  # the padding may even hold a NaN
        finals: list[State] = []
        for layer in range(self.num_layers):
            x = ops.dropout(x, self.dropout) if layer and self.dropout else x
            outputs = []
            for suffix in self.suffixes(layer):
                start = tuple(part[len(finals)] for part in first)
                final, hs = self.through_time(x, start, is_real, suffix)
                finals.append(final)
                outputs.append(hs)
            x = ops.concatenate(outputs, -1) if self.bidirectional else outputs[0]
        x = x if is_real is None else ops.where(is_real, x, 0)
        state = tuple(ops.stack(parts) for parts in zip(*finals))
        return x.swapaxes(0, 1) if is_swapped else x, state if self.states == 2 else state[0]

    def through_time(
        self, x: Tensor, start: State, is_real: Tensor | None, suffix: str
    ) -> tuple[State, Tensor]:
        weight_ih, weight_hh, bias_ih, bias_hh = (getattr(self, name + suffix) for name in WEIGHTS)

        def step(state: State, row: tuple[Tensor, Tensor | None]) -> tuple[State, Tensor]:
            from_x, goes_on = row
            new = self.advance(from_x, ops.linear(state[0], weight_hh, bias_hh), state)
            if goes_on is not None:
                new = tuple(ops.where(goes_on, now, old) for now, old in zip(new, state))
            return new, new[0]

        rows = ops.linear(x, weight_ih, bias_ih), is_real
        return scan(step, start, rows, reverse=suffix.endswith("reverse"))


def _real_steps(lengths: Tensor, x: Tensor) -> Tensor:
    """For each time and each sequence, whether it is no padding. It broadcasts against x."""
    if lengths.dtype.kind not in "iu" or not same_shape(lengths.shape, x.shape[1:-1]):
        raise ShapeError(
            f"lengths needs a whole number for each sequence, in shape {x.shape[1:-1]}, and not "
            f"{lengths.dtype} of shape {lengths.shape}. Is batch_first set as you meant?"
        )
    times = ops.arange(x.shape[0]).reshape(-1, *[1] * (x.ndim - 1))
    return times < InRange(x.shape[0] + 1, "length")(lengths)[None, ..., None]


class RNN(Elman, Recurrent):
    """hₜ = tanh(W_ih xₜ + b_ih + W_hh hₜ₋₁ + b_hh), over an input of (time, batch, features).

    >>> outputs, h = nn.RNN(3, 5)(np.ones((7, 2, 3)))
    >>> outputs.shape, h.shape
    ((7, 2, 5), (1, 2, 5))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        self.set_nonlinearity(nonlinearity)
        sizes = input_size, hidden_size, num_layers
        super().__init__(*sizes, bias, batch_first, dropout, bidirectional)


class GRU(GatedUnit, Recurrent):
    """A gated recurrent unit: a gate chooses, for each unit, between its old h and a new one.

    >>> outputs, h = nn.GRU(3, 5, batch_first=True, bidirectional=True)(np.ones((2, 7, 3)))
    >>> outputs.shape, h.shape
    ((2, 7, 10), (2, 2, 5))
    """


class LSTM(LongMemory, Recurrent):
    """Long short-term memory: gates write to a cell state c, keep it, and read h from it.

    >>> outputs, (h, c) = nn.LSTM(3, 5)(np.ones((7, 2, 3)), lengths=[7, 4])
    >>> outputs[3, 1].tolist() == h[0, 1].tolist(), outputs[4, 1].tolist()
    (True, [0.0, 0.0, 0.0, 0.0, 0.0])
    """
