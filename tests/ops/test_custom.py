import numpy as np
import pytest

import autograd_lab as al
from tests.support import MODES, close, value_and_gradients

every_mode = pytest.mark.parametrize("mode", MODES)
row_norms = al.custom_op(
    lambda x: np.sqrt((x * x).sum(1)), lambda grad, y, x: x * (grad / y)[:, None], "row_norms"
)


@every_mode
def test_a_custom_op_may_change_the_shape(mode):
    value, (slope,) = value_and_gradients(mode, lambda x: row_norms(x).sum(), [[3, 4]])
    assert value == 5
    close(slope, [[0.6, 0.8]])


def test_its_shape_follows_an_unknown_batch_size():
    y = row_norms(al.input("x", (None, 7)))
    assert y.shape == (None,)
    program = al.Graph(y).compile()
    assert [len(program.predict(np.ones((n, 7)))) for n in (1, 7, 8)] == [1, 7, 8]


def test_a_custom_op_may_flatten_an_unknown_batch():
    flat = al.custom_op(np.ravel, lambda grad, y, x: grad.reshape(x.shape))
    program = al.Graph(flat(al.input("x", (None, 3))) * 2).compile()
    assert program.predict(np.ones((5, 3))).shape == (15,)


@every_mode
def test_it_cannot_harm_the_arrays_that_it_is_given(mode):
    def forward(x):
        x *= 2
        return x

    double = al.custom_op(forward, lambda grad, y, x: 2 * grad)
    assert value_and_gradients(mode, lambda x: double(x) * x, 3.0) == (18, [12])


@every_mode
@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda g, y, a, b: g, "mine must return one gradient per input: it has 2 .* returned 1"),
        (lambda g, y, a, b: None, "returned None. Is a `return` missing"),
        (lambda g, y, a, b: (g, g), r"mine returned shape \(2, 3\) for input 1.*sum the gradient"),
    ],
)
def test_a_wrong_rule_is_reported_in_the_students_terms(mode, backward, message):
    mine = al.custom_op(np.add, backward, "mine")
    with pytest.raises(ValueError, match=message):
        value_and_gradients(mode, lambda a, b: mine(a, b).sum(), np.ones((2, 3)), np.ones(3))


def test_a_second_derivative_raises_and_points_to_op():
    cube = al.custom_op(lambda x: x**3, lambda grad, y, x: 3 * grad * x**2, "cube")
    with pytest.raises(al.GraphError, match=r"cube.*al\.Op"):
        al.grad(al.grad(cube))(1.0)


class Hypot(al.Op):
    def kernel(self, a, b, out):
        out[...] = np.hypot(a, b)

    def backward(self, grad, output, a, b):
        return grad * a / output, grad * b / output


@every_mode
def test_a_subclass_broadcasts_and_has_every_order(mode):
    def slope(a, b):
        return al.gradients(Hypot()(a, b).sum(), [a])[0]

    value, (curvature, _) = value_and_gradients(mode, slope, 3.0, [4.0, 4.0])
    close(value, 1.2)
    close(curvature, 2 * 16 / 125)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda self, g, y, a, b: g, "one gradient per input"),
        (lambda self, g, y, a, b: (g.T, g), r"returned shape \(3, 2\) for input 0"),
        (lambda self, g, y, a, b: (g.value, g), "custom_op"),
    ],
)
def test_a_subclass_with_a_wrong_rule_is_told_so(rule, message):
    wrong = type("Wrong", (Hypot,), {"backward": rule})
    with pytest.raises(ValueError, match=message):
        wrong()(al.parameter(np.ones((2, 3))), 1.0).sum().backward()


def test_own_ops_can_be_added_to_a_graph():
    for op in (Hypot, al.custom_op(np.hypot, lambda g, y, a, b: (g, g))):
        graph = al.Graph()
        node = graph.add_node(op)
        for position, value in enumerate((3.0, 4.0)):
            graph.add_connection(graph.add_node("constant", value=value), 0, node, position)
        graph.set_output(node)
        assert graph.compile().predict() == 5


@every_mode
def test_a_subclass_cannot_write_to_its_inputs(mode):
    class Careless(Hypot):
        def kernel(self, a, b, out):
            a *= 2

    with pytest.raises(ValueError, match="read-only"):
        value_and_gradients(mode, lambda a: Careless()(a + 1, 1.0), 1.0)
