import numpy as np
import pytest

import autograd_lab as al
from autograd_lab.transforms import jacobians
from tests.support import close

V = np.array([0.3, -0.7, 1.1])


def f(v):
    return al.stack([v[0] * v[1], al.sin(v[2]) * v[0]])


JACOBIAN = np.array([[V[1], V[0], 0], [np.sin(V[2]), 0, V[0] * np.cos(V[2])]])


def test_jacobian_jvp_and_vjp_agree():
    close(al.jacobian(f)(V), JACOBIAN)
    close(al.jvp(f, (V,), ([1, 2, 3],))[1], JACOBIAN @ [1, 2, 3])
    close(al.vjp(f, V)[1]([1, 2])[0], [1, 2] @ JACOBIAN)


def test_forward_and_reverse_mode_nest_either_way():
    def energy(v):
        return (f(v) ** 2).sum()

    hessian = al.hessian(energy)(V)
    close(hessian, hessian.T)
    close(al.jvp(al.grad(energy), (V,), (V,))[1], hessian @ V)
    direction = V.copy()
    close(al.grad(lambda v: al.jvp(energy, (v,), (direction,))[1])(V), hessian @ V)


def test_an_inner_derivative_does_not_confuse_its_variable_with_the_outer_one():
    assert al.grad(lambda x: x * al.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert al.grad(lambda x: x * al.grad(lambda y: x * y)(x))(3.0) == 6


def test_arrays_come_back_only_when_no_argument_is_a_tensor():
    square = al.grad(lambda x, scale=1: scale * x * x)
    assert type(square(3)) is np.ndarray and square(3) == 6
    assert isinstance(square(al.tensor(3.0)), al.Tensor)
    assert isinstance(square(3.0, scale=al.tensor(1.0)), al.Tensor)
    with al.no_grad():
        assert square(3.0) == 6


def test_several_arguments_and_containers_of_them():
    assert al.grad(lambda a, b: a * b, argnums=(1, 0))(2.0, 5.0) == (2, 5)
    slopes = al.grad(lambda p: (p["w"][0] * p["b"]).sum())({"w": [np.ones(2)], "b": 3.0})
    assert slopes["w"][0].tolist() == [3, 3] and slopes["b"] == 2
    (aa, ab), (ba, bb) = al.hessian(lambda a, b: a * a * b, (0, 1))(2.0, 5.0)
    assert (aa, ab, ba, bb) == (10, 4, 4, 0)


def test_derivatives_of_constants_lines_and_steps_are_zero():
    assert al.grad(lambda x: 4.0)(1.0) == 0
    assert al.grad(al.grad(lambda x: 3 * x))(1.0) == 0
    assert al.grad(al.grad(lambda x: al.where(x > 0, x, 0)))(1.0) == 0
    x = al.tensor(2.0)
    assert al.gradients(al.gradients(al.relu(x), [x])[0], [x])[0].item() == 0
    assert al.gradients(al.stop_gradient(x) * 2, [x])[0].item() == 0


def test_gradients_reach_intermediates_and_leave_grad_alone():
    x = al.parameter(2.0)
    h = x * x
    dx, dh = al.gradients(h * x, [x, h])
    assert (dx.item(), dh.item(), x.grad, h.grad) == (12, 2, None, None)


def test_asking_through_an_op_without_a_gradient_names_it():
    x = al.parameter([1.0, 2.0])
    y = al.argmax(x) * 1.0
    for ask in (
        y.backward,
        lambda: al.gradients(y, [x]),
        lambda: al.grad(lambda v: al.argmax(v) * 1.0)(V),
        al.Graph(loss=y).compile().backward,
        lambda: al.Graph(loss=y).compile().trace().gradients[x],
    ):
        with pytest.raises(al.GraphError, match="argmax"):
            ask()
    with pytest.raises(al.GraphError, match="does not depend"):
        al.gradients(x.sum(), [al.parameter(1.0)])


@pytest.mark.parametrize("optimize", [False, True])
def test_a_loss_that_holds_derivatives_compiles(optimize):
    t, w = al.input("t", ("points", 1), float), al.parameter(1.5)
    (speed,) = al.gradients(al.sin(w * t).sum(), [t])
    (acceleration,) = al.gradients(speed.sum(), [t])
    program = al.Graph(acceleration, loss=acceleration.mean()).compile(optimize=optimize)
    for points in (np.array([0.2]), V):
        w.grad = None
        program.backward(points)
        close(program.predict(points)[:, 0], -(1.5**2) * np.sin(1.5 * points))
        close(w.grad, np.mean(-3 * np.sin(1.5 * points) - 1.5**2 * points * np.cos(1.5 * points)))


def test_a_jacobian_past_the_limit_is_refused_with_its_size():
    with pytest.raises(al.GraphError, match="20,000 by 20,000"):
        al.jacobian(al.exp)(np.zeros(2 * jacobians.MAX_JACOBIAN_ROWS))


def test_a_jacobian_asks_a_students_rule_about_every_row():
    class Picky(al.Op):
        def kernel(self, x, out):
            out[...] = x

        def backward(self, grad, output, x):
            return grad * (5 if grad[0] > 0 else 1)

    close(al.jacobian(Picky())([1.0, 2.0]), [[5, 0], [0, 1]])


def test_a_jacobian_passes_through_custom_ops_and_branches():
    cube = al.custom_op(lambda x: x**3, lambda grad, output, x: grad * 3 * x**2)
    close(al.jacobian(cube)(V), np.diag(3 * V**2))
    branched = al.jacobian(lambda x: al.cond(x.sum() > 100, al.exp, al.sin, x))
    close(branched(V), np.diag(np.cos(V)))


def test_derivatives_pass_through_a_branch_under_no_grad():
    def f(taken, untaken):
        return al.cond(taken.sum() < 100, lambda: al.sin(taken), lambda: taken * untaken).sum()

    with al.no_grad():
        close(al.grad(f, (0, 1))(V, V), [np.cos(V), 0 * V])
        close(al.hessian(f)(V, V), np.diag(-np.sin(V)))


def test_a_constant_branch_has_zero_slope_though_its_predicate_reads_x():
    def f(x):
        return al.cond(x > 0, lambda: x * x, lambda: al.tensor(0.0))

    assert al.grad(f)(-1.0) == al.jacobian(f)(-1.0) == 0
    with al.no_grad():
        assert al.grad(f)(-1.0) == al.hessian(f)(-1.0) == 0


def test_a_gradient_can_be_edited_through_a_flat_view():
    w = al.parameter(np.zeros((2, 3)))
    for passes in (1, 2):
        w.grad = None
        for _ in range(passes):
            (w.T * np.ones((3, 2))).sum().backward()
        w.grad.ravel()[:] = 0
        assert not w.grad.any()


@pytest.mark.parametrize("optimize", [False, True])
def test_a_programs_gradient_can_be_edited_through_a_flat_view(optimize):
    w = al.parameter(np.zeros((2, 3)))
    program = al.Graph(loss=(al.input("x", (4, 3), float) @ w.T).sum()).compile(optimize=optimize)
    program.backward(np.ones((4, 3)))
    w.grad.ravel()[:] = 0
    assert not w.grad.any()


def test_an_extra_operand_is_refused_and_left_alone():
    extra = al.tensor([0.0, 0.0])
    with pytest.raises(TypeError):
        al.exp.op()(al.tensor([1.0, 2.0]), extra)
    assert not extra.value.any()
