"""`einsum`, written in transposes, sums and matrix products."""

from __future__ import annotations

import math
import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_letters
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.core.dims import is_known, is_same_size, may_equal
from autograd_lab.core.op import Composite, public
from autograd_lab.core.samples import Sample
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.ops.creation import Arange
from autograd_lab.ops.rearranging import shaped

TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
USUAL_SIZE = 32  # stands for an unknown size while the order of the products is chosen


class Term(NamedTuple):
    """A tensor with a letter for each axis."""

    tensor: Tensor
    letters: str

    def sizes(self, letters: Sequence[str]) -> list[Any]:
        return [self.tensor.shape[self.letters.index(letter)] for letter in letters]

    def arranged(self, letters: str) -> Tensor:
        is_ready = letters == self.letters
        return (
            self.tensor if is_ready else self.tensor.transpose([*map(self.letters.index, letters)])
        )

    def keeping(self, wanted: str) -> Term:
        """Summed over all other letters."""
        axes = tuple(i for i, letter in enumerate(self.letters) if letter not in wanted)
        rest = "".join(letter for letter in self.letters if letter in wanted)
        return Term(self.tensor.sum(axes), rest) if axes else self


@dataclass(eq=False, repr=False)
class Einsum(Composite, built_in=True):
    subscripts: str
    name, latex, operands, least_kind = "einsum", r"\operatorname{einsum}(#*)", None, "i"
    samples = [
        Sample((2, 3), (3, 2), subscripts="ij,jk->ik"),
        Sample((2, 2, 3), (2, 3), (3, 2), subscripts="bij,bj,jk->kb"),
        Sample((3, 3, 2), subscripts="iij->ji"),
        Sample((2, 1, 3), (2, 3), subscripts="...j,...j"),
        Sample((2,), (3,), (), subscripts="j,i,"),
    ]

    def expand(self, *operands: Tensor) -> Tensor:
        given, result = _parsed(self.subscripts, operands)
        terms = [_diagonal(term) for term in _without_stretching(given)]
        for group in _order_of_products(terms, result):
            product, *rest = (terms.pop(position) for position in sorted(group, reverse=True))
            while rest:
                left = rest.pop()
                later = result + "".join(term.letters for term in (*terms, *rest))
                product = _product(left, product, later)
            terms.append(product)
        return terms[0].keeping(result).arranged(result)


def _parsed(subscripts: str, operands: Sequence[Tensor]) -> tuple[list[Term], str]:
    """The terms and the result's letters. Spare letters take the place of each `...`."""
    text = subscripts.replace(" ", "")
    if not re.fullmatch(f"{TERM}(,{TERM})*(->{TERM})?", text):
        raise ShapeError(f'subscripts look like "ij,jk->ik", and not like {subscripts!r}')
    inputs, arrow, result = text.partition("->")
    if len(parts := inputs.split(",")) != len(operands):
        raise ShapeError(f"{subscripts!r} names {len(parts)} operand(s)")
    spare = "".join(letter for letter in ascii_letters if letter not in text)
    terms, most = [], 0
    for part, x in zip(parts, operands):
        count = max(x.ndim - len(part) + 3, 0) if "..." in part else 0
        letters, most = part.replace("...", spare[:count][::-1]), max(most, count)
        if len(letters) != x.ndim:
            raise ShapeError(f"{part!r} does not give a letter to each axis of {x.describe()}")
        terms.append(Term(x, letters))
    counts = Counter(filter(str.isalpha, inputs))
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    named = result.replace("...", "")
    if len(set(named)) < len(named) or not set(named) <= set(counts):
        raise ShapeError("each letter of the result must come once there, and also in an operand")
    return terms, result.replace("...", spare[:most][::-1])


def _without_stretching(terms: list[Term]) -> list[Term]:
    """Drop each axis of size 1 that is broadcast against a longer one."""
    sizes: dict[str, Any] = {}
    for term in terms:
        for letter, size in zip(term.letters, term.tensor.shape):
            if not is_same_size(size, 1) and not may_equal(sizes.setdefault(letter, size), size):
                raise ShapeError(f"the axes called {letter} have sizes {sizes[letter]} and {size}")
    trimmed = []
    for x, letters in terms:
        pairs = zip(letters, x.shape)
        kept = [(name, n) for name, n in pairs if name not in sizes or not is_same_size(n, 1)]
        trimmed.append(Term(shaped(x, [n for _, n in kept]), "".join(name for name, _ in kept)))
    return trimmed


def _diagonal(term: Term) -> Term:
    """Where a letter comes twice, keep the elements whose two indices are equal."""
    letters = "".join(dict.fromkeys(term.letters))
    if letters == term.letters:
        return term
    grids = {
        letter: Arange(size)().reshape(size, *[1] * (len(letters) - 1 - i))
        for i, (letter, size) in enumerate(zip(letters, term.sizes(letters)))
    }
    return Term(term.tensor[tuple(grids[letter] for letter in term.letters)], letters)


def _order_of_products(terms: list[Term], result: str) -> list[Any]:
    if len(terms) <= 2:
        return [range(len(terms))]
    sizes = {i: n for x, letters in terms for i, n in zip(letters, x.shape) if is_known(n)}
    shapes = ([sizes.get(i, USUAL_SIZE) for i in letters] for _, letters in terms)
    subscripts = f"{','.join(letters for _, letters in terms)}->{result}"
    stand_ins = (np.broadcast_to(0.0, shape) for shape in shapes)
    method = "optimal" if len(terms) <= 4 else "greedy"
    path: list[Any] = np.einsum_path(subscripts, *stand_ins, optimize=(method, sys.maxsize))[0]
    return path[1:]


def _product(a: Term, b: Term, wanted: str) -> Term:
    """One stack of matrix products, which sums over the shared letters that are not wanted."""
    a, b = a.keeping(wanted + b.letters), b.keeping(wanted + a.letters)
    stack = "".join(i for i in a.letters if i in b.letters and i in wanted)
    summed = "".join(i for i in a.letters if i in b.letters and i not in wanted)
    rows = "".join(i for i in a.letters if i not in b.letters)
    columns = "".join(i for i in b.letters if i not in a.letters)
    height, depth, width = map(math.prod, (a.sizes(rows), a.sizes(summed), b.sizes(columns)))
    left = shaped(a.arranged(stack + rows + summed), [*a.sizes(stack), height, depth])
    right = shaped(b.arranged(stack + summed + columns), [*a.sizes(stack), depth, width])
    product = left @ right if summed else left * right
    return Term(shaped(product, a.sizes(stack + rows) + b.sizes(columns)), stack + rows + columns)


@public(Einsum)
def einsum(subscripts: str, *operands: Any) -> Tensor:
    """Multiply the operands, and sum over each letter that the result does not have.

    An operand's gradient is an einsum too, in which it has changed places with the result.

    >>> al.einsum("ij,j->i", [[1, 2], [3, 4]], [10, 1]).tolist()
    [12, 34]
    """
    if not isinstance(subscripts, str):
        raise TypeError('einsum takes its subscripts first, as text such as "ij,jk->ik"')
    return Einsum(subscripts)(*operands)
