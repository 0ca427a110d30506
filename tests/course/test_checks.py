import sys

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab.course.checks import (
    by_hand,
    expect_close,
    expect_gradient,
    without_calling,
    without_engine,
)


@pytest.mark.parametrize(
    ("got", "message"),
    [
        (None, "`return` missing"),
        ("12", "of type str"),
        ([[1, 2]], r"shape \(2,\), but has \(1, 2\)"),
        (1, "shape"),
        ([1, np.nan], r"y\[1\] should be 2, but is nan"),
        ([1 + 1e-7, 2], r"y\[0\] should be 1, but is 1.0000001"),
    ],
)
def test_a_wrong_answer_is_described(got, message):
    expect_close([1, 2 + 1e-13], [1, 2], "y")
    with pytest.raises(AssertionError, match=message):
        expect_close(got, [1, 2], "y")


def test_a_wrong_gradient_fails_with_the_name_of_the_mistake():
    x = al.parameter([1.0, -2.0, 3.5])
    al.sin(x).sum().backward()
    expect_gradient(x, np.cos(x.value), "d_x")
    with pytest.raises(AssertionError, match=r"d_x fails its check.\n.*wrong sign"):
        expect_gradient(x, -np.cos(x.value), "d_x")


@pytest.mark.parametrize(
    "short_cut",
    [
        lambda: al.tensor(1.0),
        lambda: al.grad(al.sin)(1.0),
        lambda: al.nn.prune(al.nn.Linear(2, 2), 0.5),
        al.no_grad()(lambda: al.exp(1.0)),
    ],
)
def test_using_the_engine_is_noticed(short_cut):
    with without_engine():
        np.exp(np.ones(3))
    with pytest.raises(AssertionError, match="yours to write"), without_engine():
        short_cut()


def test_a_forbidden_function_is_noticed_under_another_name():
    choose, profiler = al.cond, sys.getprofile()
    with without_calling(al.cond):
        al.merge(*al.switch(1.0, True))
    with pytest.raises(AssertionError, match="called cond"), without_calling(al.cond):
        choose(True, al.sin, al.cos, 1.0)
    assert sys.getprofile() is profiler


def test_a_students_own_error_comes_through():
    with pytest.raises(NotImplementedError), without_engine(), without_calling(al.cond):
        raise NotImplementedError


def test_changing_an_argument_is_noticed_and_does_no_harm():
    def double(scale, x):
        x *= scale
        return x

    x = np.ones(2)
    with pytest.raises(AssertionError, match="double changed its argument number 2"):
        by_hand(double)(2, x)
    assert x.tolist() == [1, 1]
