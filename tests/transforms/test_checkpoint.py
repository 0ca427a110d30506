import tracemalloc

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import autograd_lab as al
from autograd_lab import nn, optim
from tests.support import MODES, close, value_and_gradients

X = np.random.default_rng(0).normal(size=(6, 4))
NOISE = al.custom_op(lambda x: x * al.core.randomness.generator.random(), lambda g, y, x: g * y / x)


class Blocks(nn.Module):
    def __init__(self, wrap):
        al.seed(0)
        layers = (nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(0.3))
        self.wrap, self.block = wrap, nn.Sequential(*layers).astype(float)

    def twice(self, h, scale):
        h = self.wrap(self.block)(h) + al.random.normal(size=h.shape)
        h = al.cond(h.sum() > 0, self.block, al.sin, NOISE(h))
        return {"h": h * scale, "unused": al.exp(h)}

    def forward(self, h):
        for _ in range(2):
            h = self.wrap(self.twice)(h, scale=0.9)["h"]
        return al.square(h).mean()


@pytest.mark.parametrize("how", ["eager", "traced", "by hand", "plain"])
def test_it_changes_no_number_and_no_draw_and_moves_statistics_once(how):
    def history(model, how):
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        if how == "traced":
            program = al.compile(model, optimizer=optimizer)
        elif how != "eager":
            graph = al.Graph(loss=model(al.input("x", (None, 4), float)))
            program = graph.compile(optimizer, optimize=how == "by hand")
        for _ in range(3):
            if how == "eager":
                optimizer.zero_grad(), model(al.tensor(X)).backward(), optimizer.step()
            else:
                program.step(X)
        loss = model.eval()(al.tensor(X)).item() if how == "eager" else program.loss(X)
        return [*model.state_dict().values(), loss, al.random.normal().item()]

    for pair in zip(history(Blocks(al.checkpoint), how), history(Blocks(lambda f: f), "eager")):
        close(*pair)


@pytest.mark.parametrize("mode", MODES)
def test_it_differentiates_twice(mode):
    def penalty(wrap, x, w):
        al.seed(0)
        y = wrap(lambda v: al.tanh(al.dropout(v, training=True) @ w.T @ w))(x)
        al.seed(0)
        return sum(al.sin(g).sum() for g in al.gradients(al.sin(y).sum(), [x, w]))

    ours = value_and_gradients(mode, lambda *xs: penalty(al.checkpoint, *xs), X, X / 3)
    plain = value_and_gradients("eager", lambda *xs: penalty(lambda f: f, *xs), X, X / 3)
    for pair in zip([ours[0], *ours[1]], [plain[0], *plain[1]]):
        close(*pair)


def deep(wrap, more=()):
    al.seed(0)
    layers = [
        [f for _ in range(6) for f in (nn.Linear(32, 32), nn.Tanh(), *more)] for _ in range(6)
    ]
    blocks = [nn.Sequential(*block) for block in layers]

    def loss(h):
        for block in blocks:
            h = wrap(block)(h)
        return h.mean()

    return loss


def test_six_blocks_of_six_layers_take_half_the_memory_for_a_third_more_arithmetic():
    x = al.input("x", (None, 32))
    graphs = [al.Graph(loss=deep(wrap)(x)) for wrap in (al.checkpoint, lambda f: f)]
    thrifty, plain = (graph.compile().schedule("backward", batch=256) for graph in graphs)
    assert thrifty.memory_plan.peak_bytes <= plain.memory_plan.peak_bytes / 2
    assert 1.2 * plain.flops < thrifty.flops <= 1.4 * plain.flops


def test_the_masks_of_dropout_take_no_more_room_than_they_need():
    x, activation = al.input("x", (None, 32)), 4096 * 32 * 4
    graph = al.Graph(loss=deep(al.checkpoint, [nn.Dropout(0.1)])(x))
    # Six checkpoints, two values in each of a block's layers, and 36 masks of a quarter the size.
    assert graph.compile().schedule("backward", batch=4096).peak_bytes < 28 * activation


def test_it_saves_memory_in_eager_code_too():
    def peak(wrap):
        loss, x = deep(wrap), al.tensor(np.ones((2000, 32), np.float32))
        tracemalloc.start()
        loss(x).backward()
        bytes_used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return bytes_used

    assert peak(al.checkpoint) < peak(lambda f: f) / 2


def test_an_export_holds_the_steps_of_the_function():
    block = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()).astype(float)
    graph = al.Graph(al.checkpoint(al.checkpoint(block))(al.input("x", (None, 4), float)))
    (result,) = ReferenceEvaluator(al.to_onnx(graph)).run(None, {"x": X})
    close(result, block.eval()(X).value, 1e-6)
