"""A tokenizer that has been checked against a model, and a visible form for each token."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence, Sized
from contextlib import suppress
from typing import Any

from autograd_lab.datasets.arguments import whole_number
from autograd_lab.display.markup import count

OPENINGS = ("The cat sat on the mat. The dog sat on the", ".mar")  # for prose, and for names
SIGNS = {" ": "␣", "\n": "↵", "\t": "⇥"}
BROKEN = "\ufffd"  # what a decoder writes for bytes that make no whole character
EXAMPLE = "as in al.LanguageExplorer(model, al.datasets.text().tokenizer)"


class Vocabulary:
    def __init__(self, tokenizer: Any, size: int) -> None:
        if tokenizer is None:
            raise TypeError(f"this GPT has no tokenizer. Pass the one it trained with, {EXAMPLE}.")
        has_methods = all(hasattr(tokenizer, name) for name in ("encode", "decode"))
        if not has_methods:
            kind = type(tokenizer).__name__
            raise TypeError(f"a tokenizer has encode and decode, {EXAMPLE}. This is a {kind}.")
        self.tokenizer, self.size = tokenizer, size
        self._labels: dict[int, str] = {}
        self._check_size()

    def _check_size(self) -> None:
        advice = f"but the GPT has {self.size:,}. Pass the tokenizer that it trained with."
        known = getattr(self.tokenizer, "classes", self.tokenizer)  # a data set lists its tokens
        if isinstance(known, Sized) and len(known) != self.size:
            raise ValueError(f"the tokenizer has {count(len(known), 'token')}, {advice}")
        try:
            self.decode([self.size - 1])
        except (ValueError, LookupError) as error:
            raise ValueError(f"the tokenizer has fewer tokens, {advice}") from error

    def encode(self, text: str) -> tuple[int, ...]:
        if not isinstance(text, str):
            raise TypeError(f"a prompt is a string, not {type(text).__name__}.")
        tokens = tuple(map(int, self.tokenizer.encode(text))) if text else ()
        if unknown := [token for token in tokens if not 0 <= token < self.size]:
            raise ValueError(
                f"the tokenizer gave token {unknown[0]:,}, but the GPT has only {self.size:,}. "
                "Pass the tokenizer that it trained with."
            )
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(tokens)))

    def token(self, text_or_number: str | int) -> int:
        """The number of a single token."""
        if not isinstance(text_or_number, str):
            return whole_number("a token", text_or_number, 0, self.size - 1)
        tokens = self.encode(text_or_number)
        if len(tokens) != 1:
            pieces = " ".join(map(self.label, tokens[:8])) + " …" * (len(tokens) > 8)
            raise ValueError(
                f"{text_or_number!r:.60} is not one token but {len(tokens):,}"
                + (f": {pieces}" if tokens else ".")
            )
        return tokens[0]

    def opening(self, most: int) -> tuple[int, ...]:
        """A first prompt of at most `most` tokens, whichever characters the tokenizer knows."""
        for text in OPENINGS:
            with suppress(ValueError, LookupError):
                if tokens := self.encode(text):
                    return tokens[-most:]
        return tuple(range(self.size))[-min(most, 4) :]

    def is_fragment(self, token: int) -> bool:
        """Whether it holds only some of a character's bytes."""
        return self.label(token).endswith(f"⟨{token}⟩")

    def label(self, token: int) -> str:
        """Its text, with a sign for all that would be invisible. A fragment shows its number."""
        if token not in self._labels:
            text = self.decode([token])
            number = f"⟨{token}⟩" if BROKEN in text or not text else ""
            self._labels[token] = "".join(map(_visible, text.replace(BROKEN, ""))) + number
        return self._labels[token]


def _visible(character: str) -> str:
    if unicodedata.category(character) == "Mn":  # an accent needs something to sit on
        return f"◌{character}"
    return SIGNS.get(character, character if character.isprintable() else repr(character)[1:-1])
