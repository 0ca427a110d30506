import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, optim
from tests.support import MODES, close


def descend(mode, optimizer, loss, steps=1):
    if mode != "eager":
        program = al.Graph(loss=loss()).compile(optimizer, mode == "optimized")
    for _ in range(steps):
        if mode == "eager":
            optimizer.zero_grad(), loss().backward(), optimizer.step()
        else:
            program.step()


@pytest.mark.parametrize("mode", MODES)
class TestEveryWayOfStepping:
    def test_lr_may_be_a_function_of_the_step_count(self, mode):
        w = al.parameter(0.0)
        descend(mode, optim.SGD([w], lr=lambda step: 10.0**step), lambda: w * 1, steps=3)
        assert w.item() == -111

    def test_clipping_scales_all_gradients_together_even_when_they_explode(self, mode):
        a, b = al.parameter(np.float32(0)), al.parameter(np.zeros(1, np.float32))
        descend(mode, optim.SGD([a, b], 1, max_grad_norm=1), lambda: 3e30 * a + 4e30 * b.sum())
        close([a.item(), b.item()], [-0.6, -0.8], 1e-6)

    def test_adams_first_step_is_lr_also_for_a_weight_that_joins_late(self, mode):
        early, late = al.parameter(0.0), al.parameter(0.0)
        optimizer = optim.Adam([early, late], lr=0.1)
        late.requires_grad = False
        descend(mode, optimizer, lambda: early + 5 * late, steps=20)
        late.requires_grad = True
        descend(mode, optimizer, lambda: early + 5 * late)
        close([early.item(), late.item()], [-2.1, -0.1], 1e-7)

    def test_only_the_optimizers_used_parameters_move_and_once_each(self, mode):
        used, unused, foreign = (al.parameter(1.0) for _ in range(3))
        descend(mode, optim.SGD([used, used, unused], 0.5, weight_decay=1), lambda: used * foreign)
        assert (used.item(), unused.item(), foreign.item()) == (0, 1, 1)

    def test_weights_of_any_size_and_dtype_each_get_their_own_update(self, mode):
        shapes = [((2, 3), "f4"), ((200, 100), "f4"), ((), "f8"), ((0,), "f4"), ((4,), "f4")]
        weights = [al.parameter(np.zeros(shape, dtype)) for shape, dtype in shapes]
        slopes = [np.arange(w.size, dtype=w.dtype).reshape(w.shape[::-1]) + 1 for w in weights]
        optimizer = optim.SGD(weights, lr=1, momentum=0.5)
        descend(mode, optimizer, lambda: sum((w.T * s).sum() for w, s in zip(weights, slopes)), 2)
        for w, slope in zip(weights, slopes):
            assert w.value.dtype == slope.dtype
            close(w.value, -2.5 * slope.T)
            close(optimizer.state(w)["velocity"].value, 1.5 * slope.T)
            with pytest.raises(ValueError, match="WRITEABLE"):
                w.value.setflags(write=True)

    def test_a_students_rule_sees_each_weight_whole(self, mode):
        class UnitSteps(optim.SGD):
            def update(self, weight, grad, state, lr):
                return weight - lr * grad / al.sqrt(al.square(grad).sum()), state

        a, b = al.parameter([0.0, 0.0]), al.parameter(0.0)
        descend(mode, UnitSteps([a, b], 1), lambda: a @ [3, 4] + 7 * b)
        close([*a.value, b.item()], [-0.6, -0.8, -1])

    def test_a_students_clipping_sees_each_gradient_whole(self, mode):
        class UnitSteps(optim.SGD):
            def clipped(self, gradients):
                return [grad / al.sqrt(al.square(grad).sum()) for grad in gradients]

        a, b = al.parameter([0.0, 0.0]), al.parameter(0.0)
        descend(mode, UnitSteps([a, b], 1), lambda: a @ [3, 4] + 7 * b)
        close([*a.value, b.item()], [-0.6, -0.8, -1])

    def test_a_rule_may_name_its_coefficients(self, mode):
        class Named(optim.Optimizer):
            def update(self, weight, grad, state, lr):
                return weight - lr.named("rate") * grad, state

        w = al.parameter(1.0)
        descend(mode, Named([w], 0.25), lambda: w * w)
        assert w.item() == 0.5


def test_a_program_follows_changed_settings():
    w = al.parameter(1.0)
    optimizer = optim.SGD([w], lr=0.5)
    program = al.Graph(loss=w * 1).compile(optimizer)
    program.step()
    optimizer.weight_decay = 2
    program.step()
    assert w.item() == -0.5


def test_an_eager_step_needs_finite_gradients():
    good, bad = al.parameter(1.0), al.parameter(0.0, "bad")
    optimizer = optim.Adam([good, bad])
    with pytest.raises(al.GraphError, match="backward"):
        optimizer.step()
    (good + al.sqrt(bad)).backward()
    with pytest.raises(al.NumericalError, match="bad"):
        optimizer.step()
    assert (good.item(), optimizer.steps) == (1, 0)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda model: optim.SGD(model), r"model\.parameters\(\)"),
        (lambda model: optim.SGD(model.parameters), r"model\.parameters\(\)"),
        (lambda model: optim.SGD([]), "no parameters"),
        (lambda model: optim.SGD([model.weight * 2]), "only leaves"),
        (lambda model: optim.SGD(model.parameters(), lr=-1), "lr"),
        (lambda model: optim.SGD(model.parameters(), lr=np.nan), "lr"),
        (lambda model: optim.SGD(model.parameters(), nesterov=True), "momentum"),
        (lambda model: optim.Adam(model.parameters(), betas=(0.9, 1)), "betas"),
    ],
)
def test_misuse_is_a_clear_error(make, cause):
    with pytest.raises(ValueError, match=cause):
        make(nn.Linear(1, 1))
