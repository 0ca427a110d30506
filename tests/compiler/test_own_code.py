"""A student's own op or optimizer does in a program what it does eagerly."""

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import optim
from autograd_lab.core.primitives import Identity
from autograd_lab.core.randomness import generator
from autograd_lab.ops.activations import Relu
from autograd_lab.ops.elementwise import Unary
from tests.optim.test_optimizers import descend
from tests.support import MODES, close, value_and_gradients

every_mode = pytest.mark.parametrize("mode", MODES)


class Silu(Unary):
    def kernel(self, x, out):
        out[...] = 1 / (1 + np.exp(-x))  # scratch
        out *= x

    def backward(self, grad, output, x):
        return grad * (output + al.sigmoid(x) * (1 - output))


class Relu6(Relu):
    def kernel(self, x, out):
        np.clip(x, 0, 6, out=out)


class Doubling(Identity):
    def view(self, x):
        return 2 * x


class Reverse(Identity):
    rate = 1.0

    def backward(self, grad, output, x):
        return -self.rate * grad


@every_mode
@pytest.mark.parametrize(
    ("op", "expected"), [(Silu(), 9 / (1 + np.exp(-9))), (Relu6(), 6), (Doubling(), 18)]
)
def test_a_subclass_of_a_built_in_op_runs_as_it_is_written(mode, op, expected):
    close(value_and_gradients(mode, lambda x: (op(x + 1) + 0).sum(), [8.0])[0], expected)


def test_it_does_not_matter_where_a_class_is_defined():
    body = {"kernel": Relu6.kernel, "__module__": "autograd_lab.ops.activations", "name": "six"}
    six = type("Six", (Relu,), body)()
    assert al.compile(lambda x: six(x + 1)).predict(8.0) == 6


def test_a_changed_attribute_of_an_op_is_followed():
    w, op = al.parameter(1.0), Reverse()
    program = al.Graph(loss=op(w)).compile()
    program.backward()
    op.rate = 10
    program.backward()
    assert w.grad == -11


def test_a_rule_that_cannot_run_just_once_is_refused():
    class Stashing(al.Op):
        def kernel(self, x, out):
            self.mask = x > 0
            out[...] = x * self.mask

        def backward(self, grad, output, x):
            return grad * self.mask

    class Noisy(Identity):
        def backward(self, grad, output, x):
            return grad + np.random.randn()

    w = al.parameter([1.0, -1.0])
    for op, cause in [(Stashing(), r"self\.mask"), (Noisy(), r"al\.random")]:
        with pytest.raises(al.GraphError, match=cause):
            al.Graph(loss=op(w).sum()).compile(optim.SGD([w])).step()
    assert w.tolist() == [1, -1]


@pytest.mark.parametrize(
    "noise",
    [
        lambda x: al.random.normal(x),
        al.custom_op(lambda x: x + np.random.rand() + generator.random(), lambda g, y, x: g),
    ],
)
def test_a_failed_step_has_drawn_nothing(noise):
    w = al.parameter(1.0)
    program = al.compile(lambda x: al.log(x * w) + noise(w), None, optim.SGD([w]))
    before = generator.bit_generator.state, np.random.get_state()[2]
    with pytest.raises(al.NumericalError):
        program.step(-1.0)
    assert (generator.bit_generator.state, np.random.get_state()[2]) == before


class BySteps(optim.Optimizer):
    def update(self, weight, grad, state, lr):
        return weight - lr * grad / (self.steps + 1), state


class ByCounter(optim.Optimizer):
    t = 0

    def update(self, weight, grad, state, lr):
        self.t += 1
        return weight - lr * grad / self.t, state


class ByCoefficients(optim.Optimizer):
    t = 0

    def coefficients(self, lr, step):
        self.t += 1
        return {"lr": lr / self.t}

    def update(self, weight, grad, state, lr):
        return weight - lr * grad, state


class ByStep(optim.SGD):
    def step(self):
        super().step()
        self.lr = 1 / (self.steps + 1)


@every_mode
@pytest.mark.parametrize("rule", [BySteps, ByCounter, ByCoefficients, ByStep])
def test_a_rule_that_differs_from_step_to_step(mode, rule):
    w = al.parameter(0.0)
    descend(mode, rule([w], lr=1), lambda: -w, steps=4)
    close(w.item(), 1 + 1 / 2 + 1 / 3 + 1 / 4)
    assert mode == "eager" or w.grad is None


class Remembering(optim.SGD):
    def zero_grad(self):
        for weight in self.parameters:
            weight.grad = None if weight.grad is None else weight.grad / 2


@every_mode
def test_a_rule_that_keeps_some_of_the_old_gradient(mode):
    w = al.parameter(0.0)
    descend(mode, Remembering([w], lr=1), lambda: -w, steps=3)
    assert w.item() == 1 + 1.5 + 1.75


SCALE = 1.0


def test_what_a_rule_reads_is_followed(monkeypatch):
    class Reading(optim.Optimizer):
        def update(self, weight, grad, state, lr):
            factor = 100 if weight in self.fast else 1
            return weight - self.lr * SCALE * factor * self.extra * grad, state

    slow, fast = al.parameter(0.0), al.parameter(0.0)
    optimizer = Reading([slow, fast], lr=1)
    optimizer.fast, optimizer.extra = {fast}, al.tensor(1.0)
    program = al.compile(lambda: -slow - fast, None, optimizer)
    program.step()
    optimizer.lr = 2
    program.step()
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    program.step()
    optimizer.extra.value = 2
    program.step()
    assert (slow.item(), fast.item()) == (15, 1500)
    assert "update" in {step.phase for step in program.schedule()}


def test_a_rule_that_draws_gives_the_eager_numbers():
    class Langevin(optim.Optimizer):
        def update(self, weight, grad, state, lr):
            return weight - lr * grad + al.random.normal(size=weight.shape), state

    def run(mode):
        al.seed(0)
        a, b = al.parameter(0.0), al.parameter([0.0, 0.0])
        descend(mode, Langevin([b, a], lr=0.1), lambda: a + b.sum(), steps=3)
        return [a.item(), *b.value]

    close(run("optimized"), run("eager"))


def test_a_failure_in_a_rule_that_runs_in_python_changes_nothing():
    norm = al.nn.BatchNorm1d(1)
    optimizer = ByCounter(norm.parameters(), lr=3e38)
    with pytest.raises(al.NumericalError):
        al.compile(norm, al.sum, optimizer).step([[1.0], [3.0]])
    assert (norm.running_mean.item(), norm.bias.item(), optimizer.t) == (0, 0, 0)


@every_mode
def test_a_weight_whose_gradient_is_all_zero_still_decays(mode):
    w, v = al.parameter(1.0), al.parameter(1.0)
    descend(mode, optim.SGD([w, v], 0.5, weight_decay=1), lambda: w**0 + v)
    assert w.item() == 0.5
