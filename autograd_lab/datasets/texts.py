"""A text as windows of characters, for a language model."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from autograd_lab.datasets.arguments import whole_number
from autograd_lab.datasets.dataset import SAMPLES_SHOWN, Dataset, Examples
from autograd_lab.datasets.shipped import DATA
from autograd_lab.datasets.tokens import CharacterTokenizer, tidied

MAX_CONTEXT, MAX_BYTES = 4096, 50_000_000
CREDIT = "Alice's Adventures in Wonderland, by Lewis Carroll (1865). Public domain."
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what Windows and a Mac write today
DOCUMENTS = {b"{\\rtf": "rich text", b"PK\x03\x04": "a Word or zip file", b"%PDF": "a PDF"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Text(Dataset):
    """A row of `X` is a window of tokens, and that of `y` is the window moved on by one."""

    tokenizer: CharacterTokenizer
    train_tokens: NDArray[np.int64]  # the text in one piece, to cut windows of your own from
    test_tokens: NDArray[np.int64]

    def samples(self) -> list[tuple[str, str]]:
        """The beginnings of the first rows of `X` and `y`, as Python would write them."""
        X, y = (self.tokenizer.decode(array[:SAMPLES_SHOWN, :32]) for array in self.train)
        return [(repr(seen), repr(coming)) for seen, coming in zip(X, y)]

    def _class_lines(self) -> list[str]:
        return [f"{len(self.tokenizer):,} different characters"]

    def _sample_lines(self) -> list[str]:
        return [f"{seen} -> {coming}" for seen, coming in self.samples()]


def text(
    source: str | os.PathLike[str] | None = None, context: int = 64, encoding: str | None = None
) -> Text:
    """Predict the next character at each place in a window. The last tenth is the test set.

    `source` is the path of a text file. Without one, the text is Alice's Adventures in Wonderland.

    >>> data = text(context=8)
    >>> X, y = data.train
    >>> data.tokenizer.decode(X[0]), data.tokenizer.decode(y[0])
    ('CHAPTER ', 'HAPTER I')
    """
    context = whole_number("context", context, 1, MAX_CONTEXT)
    path = DATA / "alice.txt" if source is None else _path(source)
    whole, encoding = _read(path, "utf-8" if source is None else encoding)
    whole = tidied(whole)
    if len(whole) < 2 * (context + 1):
        raise ValueError(
            f"{path} has {len(whole):,} characters, and a training and a test window need "
            f"{2 * (context + 1):,}. Use a longer text or a smaller context."
        )
    tokenizer = CharacterTokenizer(whole)
    split = min(len(whole) * 9 // 10, len(whole) - context - 1)
    train, test = np.split(tokenizer.encode(whole), [split])
    return Text(
        name="text",
        train=_windows(train, context),
        test=_windows(test, context),
        classes=tuple(tokenizer.characters),
        credit=CREDIT if source is None else f"From {path.name}, read as {encoding}.",
        feature_names=tuple(f"t{place}" for place in range(context)),
        tokenizer=tokenizer,
        train_tokens=train,
        test_tokens=test,
    )


def _windows(tokens: NDArray[np.int64], context: int) -> Examples:
    size = (len(tokens) - 1) // context * context
    return tokens[:size].reshape(-1, context).copy(), tokens[1:][:size].reshape(-1, context).copy()


def _path(source: object) -> Path:
    if not isinstance(source, (str, os.PathLike)):
        raise TypeError(f"source is a path, not {source!r:.60}. For a window's size, use context=.")
    if not os.path.isfile(os.path.expanduser(source)):
        raise FileNotFoundError(
            f"there is no file {os.fspath(source)!r:.200}. source is the path of a text file, "
            f"from the folder {Path.cwd()}."
        )
    return Path(source).expanduser()


def _read(path: Path, encoding: str | None) -> tuple[str, str]:
    import charset_normalizer  # here, to keep it out of every program's start-up time

    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB.")
    data = path.read_bytes()
    for start, kind in DOCUMENTS.items():
        if data.startswith(start):
            raise ValueError(f"{path} is {kind}. Save it as plain text, in UTF-8.")
    if encoding is not None:
        return data.decode(encoding).removeprefix("\ufeff"), encoding
    found = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS).best()
    if found is None or "\0" in str(found):
        raise ValueError(
            f"{path} is not text as Windows or a Mac saves it. Save it as UTF-8, or name its "
            'encoding, as in encoding="cp1251".'
        )
    return str(found), found.encoding
