"""The checks in the assignments. Each one passes in silence, or raises and says what is wrong."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np

from autograd_lab.checkers import check_gradient
from autograd_lab.core.tensor import Tensor, serials

# Tight enough that a finite difference does not pass for a derivative, and loose for rounding.
TOLERANCE = 1e-10


def expect(report: Any, what: str) -> None:
    """Fail with what a report of `al.gradcheck` or `al.check_gradient` says went wrong."""
    if not report:
        raise AssertionError(f"{what} fails its check.\n{report}")


def expect_close(got: Any, expected: Any, what: str, tolerance: float = TOLERANCE) -> None:
    """Fail unless `got` has the shape and the numbers of `expected`.

    >>> expect_close([1.0, 2.0], [1.0, 3.0], "y")
    Traceback (most recent call last):
    AssertionError: y[1] should be 3, but is 2.
    """
    got, expected = _numbers(got, what), np.asarray(expected)
    if got.shape != expected.shape:
        raise AssertionError(f"{what} should have shape {expected.shape}, but has {got.shape}.")
    wrong = ~np.isclose(got, expected, rtol=tolerance, atol=tolerance)
    if wrong.any():
        first = tuple(int(i) for i in np.argwhere(wrong)[0])
        place = f"{what}{list(first)}" if first else what
        raise AssertionError(f"{place} should be {expected[first]:.12g}, but is {got[first]:.12g}.")


def expect_gradient(tensor: Tensor, guess: Any, what: str) -> None:
    """Fail unless `guess` is the gradient that a backward pass left in `tensor`."""
    expect(check_gradient(tensor, _numbers(guess, what)), what)
    expect_close(guess, tensor.grad, what)


def returned(result: Any, what: str) -> Any:
    """`result`, unless it is None, as it is when a function has no `return`.

    >>> returned([3, 1, 2].sort(), "The order")
    Traceback (most recent call last):
    AssertionError: The order is None. Is a `return` missing?
    """
    if result is None:
        raise AssertionError(f"{what} is None. Is a `return` missing?")
    return result


def several(result: Any, what: str, names: Sequence[str]) -> list[Any]:
    """The items of a result that should hold one for each name, in a tuple or a list.

    >>> several(np.ones(2), "The result", ["d_x", "d_w"])
    Traceback (most recent call last):
    AssertionError: The result should be 2 values, (d_x, d_w), but is 1.
    """
    containers = (tuple, list) if len(names) > 1 else tuple  # a lone array may be written as a list
    items = list(result) if isinstance(result, containers) else [returned(result, what)]
    if len(items) != len(names):
        raise AssertionError(
            f"{what} should be {len(names)} value{'s' * (len(names) > 1)}, "
            f"({', '.join(names)}), but is {len(items)}."
        )
    return items


def _numbers(got: Any, what: str) -> Any:
    if (array := np.asarray(returned(got, what))).dtype.kind not in "biuf":
        raise AssertionError(f"{what} should be numbers, but is of type {type(got).__name__}.")
    return array


@contextmanager
def without_engine() -> Iterator[None]:
    """Fail if the block makes a tensor, as everything that the engine computes does.

    >>> with without_engine():
    ...     slope = al.grad(al.tanh)(0.5)
    Traceback (most recent call last):
    AssertionError: This step is yours to write in Python and NumPy, but it used autograd_lab.
    """
    before = next(serials)
    yield
    if next(serials) != before + 1:
        raise AssertionError(
            "This step is yours to write in Python and NumPy, but it used autograd_lab."
        )


@contextmanager
def without_calling(function: Callable[..., Any]) -> Iterator[None]:
    """Fail if the block calls a Python function, under any name."""
    called = False

    def watch(frame: FrameType, event: str, argument: object) -> None:
        nonlocal called
        called = called or frame.f_code is function.__code__

    outer = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(outer)
    if called:
        raise AssertionError(f"This step is yours to write, but it called {function.__name__}.")


def by_hand(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, made to fail if it uses the engine or changes an array that it was given.

    >>> by_hand(np.negative)(np.ones(2))
    array([-1., -1.])
    """

    def checked(*arguments: Any) -> Any:
        copies = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
        with without_engine():
            result = function(*copies)
        for position, (given, copy) in enumerate(zip(arguments, copies), 1):
            if isinstance(given, np.ndarray) and not np.array_equal(given, copy, equal_nan=True):
                raise AssertionError(
                    f"{function.__name__} changed its argument number {position} in place, but "
                    "the caller still needs it. Write `x = x * y` in place of `x *= y`, or copy x."
                )
        return result

    return checked
