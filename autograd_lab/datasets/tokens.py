"""Turns text into tokens and back, with one token for each character."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def refuse_non_text(text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"encode takes one string, not {type(text).__name__}.")
    return text


def decoded(tokens: ArrayLike, count: int, text_of: Callable[[list[int]], str]) -> str | list[str]:
    """The text of each row of tokens, after checking that they are among the `count` there are."""
    array = np.atleast_1d(np.asarray(tokens))
    if array.ndim > 2:
        raise ValueError(f"decode takes a token, a row or a matrix, not shape {array.shape}.")
    unknown = array[~np.isin(array, np.arange(count))]
    if unknown.size:
        raise ValueError(
            f"{unknown.tolist()[0]!r} is not a token: tokens are whole numbers from 0 to "
            f"{count - 1}. Given probabilities, sample a token or take the argmax."
        )
    rows = array.astype(int).tolist()
    return text_of(rows) if array.ndim == 1 else [text_of(row) for row in rows]


def tidied(text: str) -> str:
    """One way to end a line, and one way to write "é", whichever system the text came from."""
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


class CharacterTokenizer:
    """Token k is the k-th of a text's different characters, in Unicode's order.

    >>> tokenizer = CharacterTokenizer("banana")
    >>> tokenizer.encode("nab"), tokenizer.decode([1, 0, 2]), len(tokenizer)
    (array([2, 0, 1]), 'ban', 3)
    """

    def __init__(self, text: str) -> None:
        self.characters = "".join(sorted(set(tidied(text))))

    def __len__(self) -> int:
        return len(self.characters)

    def __repr__(self) -> str:
        return f"CharacterTokenizer({self.characters!r})"

    def encode(self, text: str) -> NDArray[np.int64]:
        text = tidied(refuse_non_text(text))
        if unknown := set(text) - set(self.characters):
            raise ValueError(f"{min(unknown)!r} has no token, since the text never used it.")
        return np.searchsorted(_code_points(self.characters), _code_points(text)).astype(np.int64)

    def decode(self, tokens: ArrayLike) -> Any:
        """The text of one token or a row of them. A matrix gives a list with a text per row."""
        return decoded(tokens, len(self), lambda row: "".join(self.characters[k] for k in row))


def _code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")
