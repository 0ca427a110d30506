"""First names as next-character examples, for a language model."""

from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from autograd_lab.datasets.arguments import whole_number
from autograd_lab.datasets.dataset import SAMPLES_SHOWN, Dataset, Examples
from autograd_lab.datasets.shipped import DATA
from autograd_lab.datasets.splitting import split_rows
from autograd_lab.datasets.tokens import decoded, refuse_non_text

BOUNDARY = "."  # Token 0: it fills the context before a name, and ends the name.
ALPHABET = BOUNDARY + ascii_lowercase
MAX_CONTEXT = 128


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Names(Dataset):
    """A row of `X` holds the tokens of some characters, and `y` the token that comes next."""

    train_names: tuple[str, ...]
    test_names: tuple[str, ...]

    @staticmethod
    def encode(text: str) -> NDArray[np.int64]:
        """One token per character: 0 for "." and 1 to 26 for the letters, in either case.

        >>> Names.encode(".Ada")
        array([0, 1, 4, 1])
        """
        if unknown := set(refuse_non_text(text)) - set(ALPHABET + ALPHABET.upper()):
            raise ValueError(f"{min(unknown)!r} has no token: use the letters a to z and '.'.")
        return np.array([ALPHABET.index(letter) for letter in text.lower()], dtype=np.int64)

    @staticmethod
    def decode(tokens: ArrayLike) -> str | list[str]:
        """The text of one token or a row of them. A matrix gives a list with a text per row.

        >>> Names.decode([0, 1, 4, 1]), Names.decode([[1, 2], [3, 0]])
        ('.ada', ['ab', 'c.'])
        """
        return decoded(tokens, len(ALPHABET), lambda row: "".join(ALPHABET[k] for k in row))

    def _sample_lines(self) -> list[str]:
        X, y = (array[:SAMPLES_SHOWN] for array in self.train)
        return [f"{self.decode(seen)} -> {self.decode(coming)}" for seen, coming in zip(X, y)]


def names(context: int = 3) -> Names:
    """6,824 first names: predict each character from the `context` characters before it.

    All examples of a name lie on one side of the split, so the test names are new to a model.

    >>> data = names(context=3)
    >>> X, y = data.train
    >>> data.train_names[0], data.decode(X[:4]), data.decode(y[:4])
    ('carissa', ['...', '..c', '.ca', 'car'], 'cari')
    """
    context = whole_number("context", context, 1, MAX_CONTEXT)
    words = (DATA / "names.txt").read_text(encoding="utf-8").split()
    train, test = (tuple(words[row] for row in rows) for rows in split_rows(np.zeros(len(words))))
    return Names(
        name="names",
        train=_examples(train, context),
        test=_examples(test, context),
        classes=tuple(ALPHABET),
        credit="English first names from Faker, by Daniele Faraglia and contributors. MIT licence.",
        feature_names=tuple(f"t-{distance}" for distance in range(context, 0, -1)),
        train_names=train,
        test_names=test,
    )


def _examples(words: tuple[str, ...], context: int) -> Examples:
    padded = (Names.encode(BOUNDARY * context + word + BOUNDARY) for word in words)
    windows = np.concatenate([sliding_window_view(tokens, context + 1) for tokens in padded])
    return windows[:, :-1].copy(), windows[:, -1].copy()
