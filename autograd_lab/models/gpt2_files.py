"""Reads the three files in which GPT-2 is published: its sizes, its tokenizer and its weights."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from autograd_lab.core.arrays import Array
from autograd_lab.datasets.tokens import decoded, refuse_non_text
from autograd_lab.models import hub
from autograd_lab.nn import Module

SIZES = {
    "vocabulary": "vocab_size", "context": "n_positions", "width": "n_embd", "layers": "n_layer",
    "heads": "n_head",
}  # fmt: skip
# A file with another value for one of these would load, and then give wrong logits.
ASSUMED = {
    "model_type": "gpt2", "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5,
    "scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True, "add_cross_attention": False,
}  # fmt: skip
THEIR_NAMES = {
    "tokens": "wte", "positions": "wpe", "blocks": "h", "norm1": "ln_1", "norm2": "ln_2",
    "norm": "ln_f", "attention.qkv": "attn.c_attn", "attention.out": "attn.c_proj",
    "mlp.0": "mlp.c_fc", "mlp.2": "mlp.c_proj",
}  # fmt: skip


def sizes(files: hub.Files) -> dict[str, int]:
    path = files.path("config.json")
    try:
        config = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error})") from None
    for key, value in ASSUMED.items():
        if config.get(key, value) != value:
            raise ValueError(f"{files.name} is not a GPT-2: its {key} is {config[key]!r}")
    if missing := [key for key in SIZES.values() if key not in config]:
        raise ValueError(f"{files.name} is not a GPT-2: its config.json has no {missing[0]}")
    return {ours: config[theirs] for ours, theirs in SIZES.items()}


def load(model: Module, weights: hub.Weights) -> None:
    prefix = "transformer." * ("transformer.wte.weight" in weights.names)

    def read(name: str) -> Array:
        for ours, theirs in THEIR_NAMES.items():
            name = name.replace(ours, theirs)
        array = weights[prefix + name]
        return array.T if name.startswith("h.") else array  # theirs are (inputs, outputs)

    hub.fill(model, read)


class Tokenizer:
    """Cuts text into GPT-2's tokens: common words, pieces of rarer ones, and single bytes."""

    def __init__(self, files: hub.Files) -> None:
        tokenizers, path = hub.optional("tokenizers"), files.path("tokenizer.json")
        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # it raises nothing more particular
            raise ValueError(f"{path} is damaged ({error})") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

    def __len__(self) -> int:
        return int(self._tokenizer.get_vocab_size())

    def __repr__(self) -> str:
        return f"Tokenizer({len(self):,} tokens)"

    def encode(self, text: str) -> Array:
        return np.array(self._tokenizer.encode(refuse_non_text(text)).ids, np.int64)

    def decode(self, tokens: Any) -> Any:
        """The text of one token or a row of them. A matrix gives a list with a text per row."""
        return decoded(tokens, len(self), lambda row: self._tokenizer.decode(row, False))
