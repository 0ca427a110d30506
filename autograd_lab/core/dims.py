"""Sizes that are not known until data is fed, such as the batch size."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from autograd_lab.core.context import context, quote, user_site
from autograd_lab.errors import GraphError, ShapeError, UnknownSizeError

Shape = tuple[Any, ...]  # each entry is an int or a Dim
PLAIN = {int, bool, float, str, type(None), type(...)}
NUMBERS = (int, float, np.integer, np.floating)


class Count(int):
    """A tensor's `size`. It is a plain number, which knows what PyTorch users mean by a call."""

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            ".size() is PyTorch's spelling. Here, use .shape, or .shape[0] for one axis. "
            "As in NumPy, .size is the number of elements."
        )


class Formula(NamedTuple):
    """A size that is no plain product. It can be evaluated later, but not compared now."""

    text: str
    function: Callable[..., Any]
    operands: tuple[Any, ...]

    def __str__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)


class Example(NamedTuple):
    """Real sizes, which answer Python's questions about unknown ones while a model is traced."""

    sizes: Mapping[str, int]
    answers: dict[str, tuple[Callable[[Any, Any], Any], Any, Any, bool]]  # by question

    def answer(self, compare: Callable[[Any, Any], Any], a: Any, b: Any) -> bool:
        answer = bool(compare(*substitute((a, b), self.sizes)))
        self.answers[f"{compare.__name__}({_text(a)}, {_text(b)})"] = compare, a, b, answer
        return answer

    def is_like(self, sizes: Mapping[str, int]) -> bool:
        """Whether other sizes would have given the same answers."""
        asked = self.answers.values()
        return all(f(*substitute((a, b), sizes)) == answer for f, a, b, answer in asked)


def _text(size: Any) -> str:
    return size.text if isinstance(size, Dim) else str(size)


def _call_of(function: Callable[..., Any], operands: tuple[Any, ...]) -> Dim:
    text = f"{function.__name__}({', '.join(map(_text, operands))})"
    return Dim([Formula(text, function, operands)])


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Dim, Any], bool]:
    def method(self: Dim, other: Any) -> bool:
        if context.example is None or not isinstance(other, (Dim, *NUMBERS)):
            self._refuse()
        return context.example.answer(compare, self, other)

    return method


def divide(a: Any, b: Any) -> Any:
    with np.errstate(all="ignore"):  # the op that asked has a better error for a size of 0
        return np.divide(a, b)


def _formula(sign: str, function: Callable[..., Any], flip: bool = False) -> Callable[..., Any]:
    def method(self: Dim, other: Any) -> Any:
        if not isinstance(other, (Dim, *NUMBERS)):
            return NotImplemented
        left, right = (other, self) if flip else (self, other)
        return Dim((Formula(f"({_text(left)} {sign} {_text(right)})", function, (left, right)),))

    return method


class Dim:
    """A whole number times a product of named sizes.

    >>> batch, time, _ = al.input("x", (None, "time", 8)).shape
    >>> 2 * batch * time // batch
    2*time
    """

    def __init__(self, factors: Iterable[str | Formula], multiple: int = 1) -> None:
        self.factors = tuple(sorted(factors, key=str))
        self.multiple = multiple

    @property
    def is_product(self) -> bool:
        return all(isinstance(factor, str) for factor in self.factors)

    def evaluate(self, sizes: Mapping[str, int]) -> Any:
        result = self.multiple
        for factor in self.factors:
            if isinstance(factor, Formula):
                result *= factor.function(*substitute(factor.operands, sizes))
            elif factor in sizes:
                result *= sizes[factor]
            else:
                raise GraphError(f"the size {factor!r} is set by no feed that this call uses")
        return result

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, Dim):
            return Dim(self.factors + other.factors, self.multiple * other.multiple)
        if isinstance(other, (int, np.integer)):
            return Dim(self.factors, self.multiple * int(other)) if other else 0
        return _formula("*", operator.mul)(self, other)

    def __floordiv__(self, other: Any) -> Any:
        divisor = Dim((), other) if isinstance(other, int) else other
        if isinstance(divisor, Dim) and self.multiple % divisor.multiple == 0:
            mine, theirs = Counter(self.factors), Counter(divisor.factors)
            if theirs <= mine:
                rest, multiple = mine - theirs, self.multiple // divisor.multiple
                return Dim(rest.elements(), multiple) if rest else multiple
        return _formula("//", operator.floordiv)(self, other)

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Dim) and other.factors == self.factors:
            return Dim(self.factors) * (self.multiple + other.multiple)
        if isinstance(other, int) and other == 0:
            return self
        return _formula("+", operator.add)(self, other)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Any:
        if method != "__call__" or not all(isinstance(x, Dim) or not np.ndim(x) for x in operands):
            return NotImplemented
        plain = tuple(x if isinstance(x, Dim) else np.asarray(x).item() for x in operands)
        if ufunc is np.multiply:
            return plain[0] * plain[1]
        return _call_of(ufunc, plain)

    def __neg__(self) -> Dim:
        return Dim(self.factors, -self.multiple)

    __rmul__ = __mul__
    __radd__ = __add__
    __sub__ = _formula("-", operator.sub)
    __rsub__ = _formula("-", operator.sub, flip=True)
    __truediv__ = _formula("/", divide)
    __rtruediv__ = _formula("/", divide, flip=True)
    __rfloordiv__ = _formula("//", operator.floordiv, flip=True)
    __mod__ = _formula("%", operator.mod)
    __rmod__ = _formula("%", operator.mod, flip=True)
    __pow__ = _formula("**", operator.pow)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, (Dim, *NUMBERS)):
            # A placeholder's shape equals the tuple that declared it.
            return (other is None or isinstance(other, str)) and self.text == (other or "batch")
        if is_same_size(self, other):
            return True
        # A shape rule is asked again once data is fed, but the user's `if` is not.
        return not context.in_rule and _comparison(operator.eq)(self, other)

    def __hash__(self) -> int:
        if context.example and not context.in_rule:  # a dict would miss the number's entry
            self._refuse()
        return hash(self.text)

    def __repr__(self) -> str:
        if context.example and context.tracer and not context.in_rule:  # it would show a number
            self._refuse()
        return self.text

    @property
    def text(self) -> str:
        multiple = [] if self.multiple == 1 else [self.multiple]
        return "*".join(str(part) for part in [*multiple, *self.factors])

    def _refuse(self, *_: object) -> NoReturn:
        error = UnknownSizeError(
            f"the size {self.text} is not known until data is fed, so Python cannot count or "
            "compare with it. Use it in tensor arithmetic or in reshape, or let "
            f"al.compile(model, ...) take the sizes from the data.{quote(user_site().line)}"
        )
        if context.example and context.tracer:  # tracing fails even if the model catches it
            context.tracer.error = error
        raise error

    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __int__ = __index__ = __float__ = __bool__ = _refuse
    __call__ = Count.__call__


def as_shape(shape: Any) -> Shape:
    """Read a shape as users write it: a size or a sequence, with names and None for the unknown."""
    entries = shape if isinstance(shape, (tuple, list, np.ndarray)) else (shape,)
    return tuple([entry if type(entry) is int else _as_size(entry) for entry in entries])


def _as_size(entry: Any) -> Any:
    if entry is None or isinstance(entry, str):
        return Dim([entry or "batch"])
    if isinstance(entry, (int, np.integer)):
        return int(entry)
    if isinstance(entry, Dim):
        return entry
    raise ShapeError(f"a size is a whole number, a name or None, not {entry!r}")


def substitute(thing: Any, sizes: Mapping[str, int]) -> Any:
    """Replace every Dim in a size, a shape or an index by its number."""
    if isinstance(thing, Dim):
        return thing.evaluate(sizes)
    if type(thing) is tuple:
        return tuple([part if type(part) is int else substitute(part, sizes) for part in thing])
    if isinstance(thing, slice):
        return slice(*substitute((thing.start, thing.stop, thing.step), sizes))
    return thing


def is_known(thing: Any) -> bool:
    """Whether a size, a shape or an index is free of Dims."""
    if isinstance(thing, slice):
        return is_known((thing.start, thing.stop, thing.step))
    return are_known(thing) if type(thing) is tuple else not isinstance(thing, Dim)


def are_known(things: Collection[Any]) -> bool:
    for thing in things:  # noqa: SIM110 - every op asks, and a generator costs more
        if type(thing) not in PLAIN and not is_known(thing):
            return False
    return True


def of_sizes(function: Callable[..., Any], *sizes: Any) -> Any:
    """A function's result now or, if a size is unknown, as a size to work out later."""
    return function(*sizes) if are_known(sizes) else _call_of(function, sizes)


def is_formula(size: Any) -> bool:
    return isinstance(size, Dim) and not size.is_product


def is_same_size(a: Any, b: Any) -> bool:
    """Whether two sizes are equal whatever is fed."""
    if isinstance(a, Dim) or isinstance(b, Dim):
        return type(a) is type(b) and vars(a) == vars(b)
    return bool(a == b)


def may_equal(a: Any, b: Any) -> bool:
    """Formulas get the benefit of the doubt: shapes are checked again when data is fed."""
    if (is_same := is_same_size(a, b)) or not (is_formula(a) or is_formula(b)):
        return is_same
    return context.example is None or context.example.answer(operator.eq, a, b)


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(may_equal, a, b))


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's broadcasting rule: align at the right, and stretch sizes of 1."""
    longest: Shape = max(shapes, key=lambda shape: len(shape), default=())
    result = list(longest)
    for shape in shapes:
        for axis, size in enumerate(shape, -len(shape)):
            if size is result[axis] or is_same_size(size, 1):
                continue
            if not is_same_size(result[axis], 1) and not may_equal(result[axis], size):
                raise ShapeError(
                    f"sizes {result[axis]} and {size} meet on axis {axis}. Broadcasting aligns "
                    "shapes at the right, and each pair of sizes must be equal or hold a 1."
                )
            if is_same_size(result[axis], 1) or is_formula(result[axis]):
                result[axis] = size
    return tuple(result)


def normalize_axis(axis: Any, rank: int) -> int:
    if not isinstance(axis, (int, np.integer)) or not -rank <= axis < rank:
        raise ShapeError(f"there is no axis {axis!r} in {rank} dimension(s)")
    return int(axis) % rank


def normalize_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """None, one axis or several, as a tuple of axes counted from the left."""
    if axis is None:
        return tuple(range(rank))
    if not isinstance(axis, (tuple, list)):
        return (normalize_axis(axis, rank),)
    if len(axis) == 1:
        return (normalize_axis(axis[0], rank),)
    axes = tuple([normalize_axis(one, rank) for one in axis])
    if len(set(axes)) < len(axes):
        raise ShapeError(f"an axis is repeated in {tuple(axis)}")
    return axes
