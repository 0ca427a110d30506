"""Writes random modules in ordinary Python, and holds their programs equal to their eager code.

`python -m tests.random_modules 5000` runs many. Each seed gives a module's source and a script of
calls and changes, which is played eagerly, through `al.compile`, and through a hand-built graph.
"""

import linecache
import sys
from collections import Counter

import numpy as np

import autograd_lab as al
from autograd_lab import nn, optim
from tests.support import close

WIDTH = 3
TEMPLATE = """
GAIN = 1.0

class Net(nn.Module):
    offset = 0.0

    def __init__(self):
        self.first, self.last = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.blocks = [nn.Linear(WIDTH, WIDTH), nn.Tanh()]
        self.norm, self.drop = nn.BatchNorm1d(WIDTH, eps=0.1), nn.Dropout(0.3)
        self.teacher = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout(0.5)).eval()
        self.w = al.parameter(np.linspace(-1, 1.5, WIDTH))
        self.mean, self.count = al.tensor(np.zeros(WIDTH)), al.tensor(0)
        self.pair = al.tensor(np.zeros(WIDTH)), al.tensor(np.ones(WIDTH))
        self.memory, self.scale, self.options = None, 0.5, {{"shift": 0.1}}
        self.table, self.fixed = np.ones(WIDTH), al.random.normal(size=WIDTH, dtype=float)
        self.astype(float)

    def encode(self, h):
        return al.dropout(h, 0.2, training=self.training)

    def forward(self, x):
        h = self.first(x)
{body}
        return self.last(al.tanh(h))
"""
LINES = [
    "h = 2 * h if self.training else h",
    "if not self.training:\n    h = h + 1",
    "h = h if h.shape[0] == 2 else h - h.mean(0)",
    "h = h / len(h)",
    "for i in range(h.shape[1]):\n    h = h + 0.1 * h[:, i : i + 1]",
    "h = h * (self.w + (al.where(self.w > 0, 1.0, -1.0) - self.w).detach())",
    "h = h + 0.5 * h.detach()",
    "with al.no_grad():\n    t = self.blocks[0](h) * self.w\nh = h + t",
    "h = h + al.random.normal(0, 0.1, size=h.shape)",
    "h = al.random.normal(h, al.sigmoid(self.w))",
    "h = h * al.random.uniform(0.5, 1.5, size=WIDTH)",
    "h = h * al.random.bernoulli(al.sigmoid(h))",
    "h = h + al.one_hot(al.random.categorical(h), WIDTH)",
    "h = h[:, al.random.permutation(WIDTH)] + al.random.integers(3)",
    "unused = al.random.normal(size=2)",
    "unused = self.norm(h)",
    "if self.training:\n    h = h + al.random.normal(size=h.shape)",
    "h = self.drop(h)",
    "h = self.encode(h)",
    "h = al.dropout(h, 0.1)",
    "h = self.norm(h)",
    "h = self.norm(h) + self.norm.running_mean",
    "h = h + self.teacher(x)",
    "with al.no_grad():\n    h = h + 0 * self.teacher(h)\nh = h * self.w",
    "self.mean = 0.9 * self.mean + 0.1 * al.stop_gradient(h.mean(0))\nh = h - self.mean",
    "old = self.mean\nself.mean = h.mean(0).detach()\nh = h + old",
    "if self.training:\n    self.mean = (self.mean + h.sum(0).detach()) / 2\nh = h - self.mean",
    "self.count += 1\nh = h + 1 / self.count",
    "with al.no_grad():\n    self.count += 1\nh = h * (1 + 0.1 * self.count)",
    "a, b = self.pair\nself.pair = b, al.tanh(a + h.mean(0)).detach()\nh = h + a * b",
    "if self.memory is not None:\n    h = h + self.memory\nself.memory = h.mean(0).detach()",
    "self.hidden = h",
    "h = h * self.scale + self.options['shift']",
    "h = h * GAIN + self.offset",
    "h = h * self.table + self.fixed",
    "for block in self.blocks:\n    h = block(h)",
    # Not "> 0", which rounding would decide for rows that have just been centred.
    "h = al.cond(h.sum() > 0.01, lambda: self.drop(h) * self.w, lambda: al.sin(h))",
    "h = h + 0.1 * sum((p**2).sum() for p in self.first.parameters())",
]
CHANGES = [
    "net.train()",
    "net.teacher.eval()",
    "net.norm.eval()",
    "net.drop.eval()",
    "net.drop.p = {number} / 2",
    "net.norm.momentum = {number}",
    "net.scale = {number}",
    "net.options['shift'] = {number}",
    "net.table[1] = {number}",
    "Net.offset = {number}",
    "GAIN = {number}",
    "net.blocks[1] = nn.Sigmoid()",
    "net.blocks[0].weight = al.parameter({number} * np.eye(WIDTH))",
    "net.first.bias.value = np.full(WIDTH, {number})",
    "net.first.weight.requires_grad = not net.first.weight.requires_grad",
    "net.mean = al.tensor(np.full(WIDTH, {number}))",
    "net.memory = None",
    "net.load_state_dict({{name: 1 * array for name, array in net.state_dict().items()}})",
    "net(np.ones((2, WIDTH)))",
    "optimizer.lr = {number} / 20",
    "optimizer.momentum = {number} / 2",
    "optimizer.weight_decay = {number} / 10",
]


def write(seed):
    """A module's source, and a script: changes as source, and calls as (kind, X, y)."""
    random = np.random.default_rng(seed)
    lines = "\n".join(random.choice(LINES, random.integers(1, 6)))
    source = TEMPLATE.format(body="\n".join(" " * 8 + line for line in lines.splitlines()))
    script = []
    for _ in range(random.integers(6, 12)):
        if random.random() < 0.35:
            script.append(random.choice(CHANGES).format(number=round(random.uniform(0.1, 1), 2)))
        kind = random.choice(["step", "step", "step_with_outputs", "predict", "loss", "backward"])
        script.append((kind, *random.normal(size=(2, random.integers(2, 4), WIDTH))))
    return source, script


class Eager:
    """The meaning of each call of a program."""

    def __init__(self, net, optimizer):
        self.net, self.optimizer = net, optimizer

    def predict(self, X):
        modes = [(module, module.training) for _, module in self.net.named_modules()]
        try:
            return self.net.eval()(X).value
        finally:
            for module, mode in modes:
                module.training = mode

    def loss(self, X, y):
        return al.mse_loss(self.predict(X), y).item()

    def backward(self, X, y):
        (loss := al.mse_loss(self.net(X), y)).backward()
        return loss.item()

    def step_with_outputs(self, X, y):
        self.net.zero_grad()
        (loss := al.mse_loss(output := self.net(X), y)).backward()
        self.optimizer.step()
        return loss.item(), output.value

    def step(self, X, y):
        return self.step_with_outputs(X, y)[0]


def by_hand(net, optimizer, optimize):
    output = net(al.input("x", (None, WIDTH), float))
    loss = al.mse_loss(output, al.target("y", (None, WIDTH), float))
    return al.Graph(output, loss=loss).compile(optimizer, optimize)


def play(seed, make):
    """What each call gives, and the model's state after it."""
    source, script = write(seed)
    file = f"<module {seed}>"
    linecache.cache[file] = (0, None, source.splitlines(True), file)
    names = {"al": al, "nn": nn, "np": np, "WIDTH": WIDTH}
    exec(compile(source, file, "exec"), names)
    al.seed(seed)
    net = names["Net"]()
    for weight in net.teacher.parameters():
        weight.requires_grad = False
    optimizer = optim.SGD(net.parameters(), lr=0.05, momentum=0.5)
    names.update(net=net, optimizer=optimizer)
    program = make(net, optimizer)
    al.seed(seed)
    for action in script:
        if isinstance(action, str):
            exec(action, names)
            continue
        kind, X, y = action
        net.zero_grad()
        result = program.predict(X) if kind == "predict" else getattr(program, kind)(X, y)
        seen = dict(enumerate(result if isinstance(result, tuple) else [result]))
        if kind == "backward":
            grads = net.named_parameters()
            seen |= {f"d {name}": p.grad for name, p in grads if p.grad is not None}
        yield seen | net.state_dict()


def check(seed):
    """Returns whether the hand-built graph followed to the end. Any difference raises."""
    optimize = bool(seed % 4)
    expected = list(play(seed, Eager))

    def agree(results):
        for ours, theirs in zip(results, expected, strict=True):
            assert ours.keys() == theirs.keys()
            for key in ours:
                close(ours[key], theirs[key], 1e-7)

    try:
        agree(play(seed, lambda net, rule: al.compile(net, al.mse_loss, rule, optimize=optimize)))
        try:
            agree(play(seed, lambda net, rule: by_hand(net, rule, optimize)))
        except al.GraphError as error:
            assert "al.compile" in str(error)
            return False
    except Exception as error:
        source, script = write(seed)
        steps = [action if isinstance(action, str) else action[0] for action in script]
        error.add_note(f"seed {seed}:{source.partition('def forward')[2]}{steps}")
        raise
    return True


if __name__ == "__main__":
    first, count = (int(sys.argv[2]) if sys.argv[2:] else 0), int(sys.argv[1])
    followed = Counter(check(seed) for seed in range(first, first + count))
    print(f"{count} modules agree. By hand, {followed[True]} agree and {followed[False]} raise.")
