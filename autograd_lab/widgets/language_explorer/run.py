"""One pass of a GPT over a prompt, and all that can be learnt from it. It needs no browser."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from autograd_lab import ops
from autograd_lab.core.arrays import Array, read_only
from autograd_lab.core.context import Setting, no_grad
from autograd_lab.core.differentiate import gradients
from autograd_lab.core.leaves import tensor
from autograd_lab.core.tensor import Tensor
from autograd_lab.debug.trace import Trace, trace
from autograd_lab.errors import GraphError, NumericalError
from autograd_lab.models import GPT, sampling
from autograd_lab.models.gpt import in_layer
from autograd_lab.nn.module import evaluating

Heads = frozenset[tuple[int, int]]  # (layer, head) pairs


def check_model(model: Any) -> None:
    kind = type(model).__name__
    if not isinstance(model, GPT):
        raise TypeError(
            f"the explorer takes an al.models.GPT, not a {kind}. "
            'Try al.models.GPT.pretrained("distilbert/distilgpt2").'
        )
    has_standard_stream = getattr(model.stream, "__func__", None) is GPT.stream
    if not (model.has_standard_forward() and has_standard_stream):
        raise TypeError(
            f"this {kind} has a {'forward' if has_standard_stream else 'stream'} of its own. The "
            "explorer runs the blocks as GPT does, so it would not show what your model computes."
        )


class Version:
    """Remembers a model's layers and weights, to tell later whether it has changed."""

    def __init__(self, model: GPT) -> None:
        self.layers = repr(model)
        self.arrays = [variable.array for _, variable in model.named_variables()]

    def is_same(self, other: Version) -> bool:
        # Training never writes into an array but replaces it, so no numbers need be compared.
        arrays, others = ([*map(id, version.arrays)] for version in (self, other))
        return self.layers == other.layers and arrays == others


class Gradients(NamedTuple):
    """Of the log-probability of one next token."""

    streams: list[Array]  # entering each block, and leaving the last
    tokens: Array  # the norm of each row of the first of those
    heads: Array  # (layers, heads)


class Run:
    """Each head's output is multiplied by a gate: 1, or 0 for a head that is switched off.

    `earlier` is a run of the same weights and tokens. The blocks before the first gate that
    differs are taken from it, with the history that the gradient needs.
    """

    def __init__(
        self, model: GPT, tokens: tuple[int, ...], off: Heads, earlier: Run | None = None
    ) -> None:
        self.model, self.tokens, self.off = model, tokens, off
        self.streams: dict[int, Tensor] = {}
        self.gates: dict[int, Tensor] = {}
        self.weights: dict[int, Array] = {}
        self._gradients: dict[int, Gradients] = {}
        with Setting(recording=True), evaluating(model):  # even inside the caller's no_grad
            last = self._resume(earlier) if earlier else model.stream(tokens, hook=self._hook)
            self._log_probabilities = ops.log_softmax(model.unembed(last[-1]))
        if silent := set(range(len(model.blocks))) - (self.gates.keys() & self.weights.keys()):
            raise GraphError(
                f"block {min(silent)} does not pass its attention and its heads to the hook, as "
                "GPT's own blocks do, so the explorer cannot see inside it."
            )
        self.log_probabilities = self._finite(self._log_probabilities.value, "predictions")

    def _hook(self, name: str, x: Tensor, layer: int) -> Tensor:
        if name == "stream":
            self.streams[layer] = x
        elif name == "attention":
            self.weights[layer] = x.value
        elif name == "heads":
            self.gates[layer] = self._new_gates(layer, x)
            return x * self.gates[layer]
        return x

    def _new_gates(self, layer: int, heads: Tensor) -> Tensor:
        is_on = [(layer, head) not in self.off for head in range(len(heads))]
        return tensor(np.reshape(is_on, (-1, 1, 1)), heads.dtype, name="gates")

    def _resume(self, earlier: Run) -> Tensor:
        self.streams, self.gates = dict(earlier.streams), dict(earlier.gates)
        self.weights, blocks = dict(earlier.weights), self.model.blocks
        for layer in range(earlier.blocks_shared(self.off), len(blocks)):
            hook = in_layer(self._hook, layer)
            self.streams[layer + 1] = blocks[layer](self.streams[layer], None, hook)
        return self.streams[len(blocks)]

    def blocks_shared(self, off: Heads) -> int:
        """How many blocks would compute the same with those heads switched off instead."""
        return min((layer for layer, _ in self.off ^ off), default=len(self.gates))

    def _finite(self, array: Array, what: str) -> Array:
        if np.isfinite(array).all():
            return array
        named = self.model.named_parameters()
        spoilt = [name for name, parameter in named if not np.isfinite(parameter.value).all()]
        cause = f"{spoilt[0]} holds NaN or infinity" if spoilt else "its numbers overflow"
        raise NumericalError(
            f"the model's {what} are not finite, because {cause}. If its training diverged, "
            "make a new model and train it with a smaller learning rate."
        )

    def probabilities(self, temperature: float) -> Array:
        if temperature == 0:
            is_best = np.arange(len(self.log_probabilities)) == self.log_probabilities.argmax()
            return np.array(is_best, float)
        return sampling.probabilities(self.log_probabilities, temperature)

    @cached_property
    def attention(self) -> Array:
        return read_only(np.stack([*self.weights.values()]))

    @cached_property
    def lens(self) -> Array:
        """The probabilities that the last token's stream gives, before each block and after all."""
        *unfinished, _ = (stream.value[-1] for stream in self.streams.values())
        with no_grad(), evaluating(self.model):
            logits = [*self.model.unembed(np.stack(unfinished)).value, self.log_probabilities]
        return read_only(np.stack([sampling.probabilities(row, 1.0) for row in logits]))

    def gradients(self, target: int) -> Gradients:
        if target not in self._gradients:
            with Setting(recording=True):
                chosen = self._log_probabilities[target]
            with no_grad():  # nothing differentiates these again, so they need no history
                found = gradients(chosen, [*self.streams.values(), *self.gates.values()])
            arrays = [self._finite(gradient.value, "gradients") for gradient in found]
            streams, gates = arrays[: len(self.streams)], arrays[len(self.streams) :]
            norms, heads = np.linalg.norm(streams[0], axis=-1), np.stack(gates)[..., 0, 0]
            self._gradients = {target: Gradients(streams, read_only(norms), read_only(heads))}
        return self._gradients[target]

    def block_trace(self, layer: int, target: int) -> Trace:
        """One block, from the stream that really enters it and the gradient that really arrives."""
        has_gates = any(place == layer for place, _ in self.off)

        def hook(name: str, x: Tensor) -> Tensor:
            x.named(name)
            return x * self._new_gates(layer, x) if name == "heads" and has_gates else x

        stream = tensor(self.streams[layer].value, requires_grad=True, name="stream")
        with Setting(recording=True), evaluating(self.model):
            output = self.model.blocks[layer](stream, None, hook).named("output")
            return trace(output, self.gradients(target).streams[layer + 1])
