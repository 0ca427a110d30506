"""Everything else that users call, small and large: `python -m benchmarks.wide [section ...]`."""

import gc
import multiprocessing
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import autograd_lab as al
from autograd_lab import nn, optim
from benchmarks import models, steppers
from benchmarks.timing import compare, duration, once, print_table, ratio

random = np.random.default_rng(0)
MODES = ("eager", "compiled", "native")
SAME_NAME = "exp log log1p sqrt sin cos abs square tanh sigmoid relu leaky_relu gelu softplus"
SAME_NAME += " expm1 silu elu tril"


def image(x):
    return x.reshape(-1, 3, 10, 10)


# Each takes a matrix and a second one of its shape.
OPS = {
    **{
        name: [
            lambda x, y, f=f: f(x)
            for f in (getattr(al, name), getattr(F, name, None) or getattr(torch, name))
        ]
        for name in SAME_NAME.split()
    },
    **{
        name: (getattr(al, name), getattr(torch, name))
        for name in ("add", "subtract", "multiply", "divide", "maximum")
    },
    "power": (al.power, torch.pow),
    "clip": [lambda x, y: x.clip(0.7, 1.2)] * 2,
    "where": [lambda x, y, m=m: m.where(x > y, x, y) for m in (al, torch)],
    "softmax": [lambda x, y, m=m: m.softmax(x, -1) for m in (al, torch)],
    "log_softmax": [lambda x, y, m=m: m.log_softmax(x, -1) for m in (al, torch)],
    "logsumexp": [lambda x, y: x.logsumexp(1)] * 2,
    "sum": [lambda x, y: x.sum(0)] * 2,
    "mean": [lambda x, y: x.mean(1)] * 2,
    "max": (lambda x, y: x.max(1), lambda x, y: x.amax(1)),
    "std": (lambda x, y: x.std(0), lambda x, y: x.std(0, correction=0)),
    "slice": [lambda x, y: x[:, 1::2]] * 2,
    "gather": [lambda x, y: x[np.arange(len(x)) // 2]] * 2,
    "concatenate": [lambda x, y, m=m: m.concatenate([x, y], 1) for m in (al, torch)],
    "matmul": [lambda x, y: x.T @ y] * 2,
    "layer_norm": [lambda x, y, m=m: m.layer_norm(x, (300,)) for m in (al, F)],
    "batch_norm": [
        lambda x, y, m=m: m.batch_norm(image(x), None, None, training=True) for m in (al, F)
    ],
    "dropout": [lambda x, y, m=m: m.dropout(x) for m in (al, F)],
    "conv2d": [
        lambda x, y, m=m: m.conv2d(image(x), y[:5, :27].reshape(5, 3, 3, 3)) for m in (al, F)
    ],
    "max_pool2d": [lambda x, y, m=m: m.max_pool2d(image(x), 2) for m in (al, F)],
    "avg_pool2d": [lambda x, y, m=m: m.avg_pool2d(image(x), 2) for m in (al, F)],
    "mse_loss": (al.mse_loss, F.mse_loss),
    "huber_loss": (al.huber_loss, F.huber_loss),
    "remainder": (al.remainder, torch.remainder),
    "prod": [lambda x, y: x.prod(1)] * 2,
    "cumsum": [lambda x, y: x.cumsum(1)] * 2,
    "roll": [lambda x, y, m=m: m.roll(x, 5, 1) for m in (al, torch)],
    "tile": [lambda x, y, m=m: m.tile(x, (1, 3)) for m in (al, torch)],
    "sort": (lambda x, y: al.sort(x), lambda x, y: x.sort().values),
    "topk": [lambda x, y, m=m: m.topk(x, 5).values for m in (al, torch)],
    "einsum": [lambda x, y, m=m: m.einsum("ij,ik,ik->jk", x, y, y) for m in (al, torch)],
    "norm": [lambda x, y, m=m: m.linalg.norm(x, None, 1) for m in (al, torch)],
    "rms_norm": [lambda x, y, m=m: m.rms_norm(x, (300,)) for m in (al, F)],
    "group_norm": [lambda x, y, m=m: m.group_norm(image(x), 3) for m in (al, F)],
    "conv1d": [
        lambda x, y, m=m: m.conv1d(x.reshape(-1, 3, 100), y[:5, :15].reshape(5, 3, 5))
        for m in (al, F)
    ],
    "conv_transpose2d": [
        lambda x, y, m=m: m.conv_transpose2d(image(x), y[:3, :80].reshape(3, 5, 4, 4), None, 2, 1)
        for m in (al, F)
    ],
    "interpolate, nearest": [lambda x, y, m=m: m.interpolate(image(x), 20) for m in (al, F)],
    "interpolate, bilinear": [
        lambda x, y, m=m: m.interpolate(image(x), 20, mode="bilinear") for m in (al, F)
    ],
    "adaptive_avg_pool2d": [lambda x, y, m=m: m.adaptive_avg_pool2d(image(x), 3) for m in (al, F)],
    "attention": [
        lambda x, y, m=m: m.scaled_dot_product_attention(*map(image, (x, y, y)), is_causal=True)
        for m in (al, F)
    ],
}


def op_cells(ours, theirs, rows):
    arrays = [random.uniform(0.5, 1.5, (rows, 300)).astype(np.float32) for _ in range(2)]
    leaves = [al.parameter(array) for array in arrays]
    twins = [torch.tensor(array, requires_grad=True) for array in arrays]
    weights = random.standard_normal(ours(*leaves).shape, np.float32)
    our_weights, their_weights = al.tensor(weights), torch.tensor(weights)
    graph = al.Graph(loss=(ours(*leaves) * our_weights).sum())
    program, native = graph.compile(), graph.compile(backend="native")
    native.backward()

    def fresh(tensors, backward):
        for tensor in tensors:
            tensor.grad = None
        backward()

    calls = {
        "torch": lambda: fresh(twins, (theirs(*twins) * their_weights).sum().backward),
        "eager": lambda: fresh(leaves, (ours(*leaves) * our_weights).sum().backward),
        "compiled": lambda: fresh(leaves, program.backward),
        "native": lambda: fresh(leaves, native.backward),
    }
    times = compare(calls, rounds=3, seconds=0.02, idle=0)
    return [ratio(times["torch"], times[name]) for name in MODES]


def ops():
    rows = ([name, *op_cells(*pair, 7), *op_cells(*pair, 900)] for name, pair in OPS.items())
    header = ["Op", *(f"{rows}×300 {mode}" for rows in (7, 900) for mode in MODES)]
    print_table("Forward and backward of one op, × PyTorch", header, rows)


def against_pytorch(title, ours, theirs):
    times = compare({"ours": ours, "torch": theirs}, rounds=3, seconds=0.06)
    return title, duration(times["ours"]), ratio(times["torch"], times["ours"])


def eager_training(workload):
    optimizer = optim.Adam(workload.parameters())

    def step():
        optimizer.zero_grad()
        workload.ours(*workload.data).backward()
        optimizer.step()

    title = f"Eager Adam step, {workload.title}"
    return against_pytorch(title, step, steppers.pytorch(workload, "Adam"))


def predicting(rows, backend):
    ours, theirs = (
        n.Sequential(n.Linear(100, 70), n.ReLU(), n.Linear(70, 5)) for n in (nn, torch.nn)
    )
    program = al.compile(ours, backend=backend)
    X = random.standard_normal((rows, 100), np.float32)
    program.predict(X)
    predict = torch.inference_mode()(lambda: theirs(torch.from_numpy(X)))
    return against_pytorch(
        f"predict, 100-70-5, batch {rows:,}, {backend}", lambda: program.predict(X), predict
    )


def fitting():
    X, y = al.datasets.digits().train
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    optimizer = optim.Adam(model.parameters())
    program = al.compile(model, al.softmax_cross_entropy, optimizer, backend="native")
    trainer = al.Trainer(program, (X, y))

    def bare_loop():
        for _ in range(20):
            order = random.permutation(len(X))
            inputs, labels = X[order], y[order]
            for start in range(0, len(X), 32):
                program.step(inputs[start : start + 32], labels[start : start + 32])

    bare_loop()
    times = compare({"fit": lambda: trainer.fit(20, progress=False), "bare": bare_loop}, idle=0)
    share = f"{duration(times['fit'])} ({ratio(times['fit'], times['bare'])} × a bare loop)"
    return "`fit`, 20 epochs of the digits, native", share, ""


def derivatives(size):
    A, x = random.normal(size=(size, size)), random.normal(size=size)
    At, xt = torch.tensor(A), torch.tensor(x, requires_grad=True)
    ours, theirs = (lambda v: al.tanh(A @ v)), (lambda v: torch.tanh(At @ v))
    yield against_pytorch(
        f"jacobian, {size}×{size}",
        lambda: al.jacobian(ours)(x),
        lambda: torch.autograd.functional.jacobian(theirs, xt),
    )
    yield against_pytorch(
        f"gradcheck, {size} inputs",
        lambda: al.gradcheck(ours, x),
        lambda: torch.autograd.gradcheck(theirs, xt),
    )


def files(width):
    ours, theirs = nn.Linear(width, width), torch.nn.Linear(width, width)
    with tempfile.TemporaryDirectory() as folder:
        a, b = Path(folder, "a"), Path(folder, "b")
        return against_pytorch(
            f"save and load, {width}×{width}",
            lambda: (al.save(a, ours), al.load(a, ours)),
            lambda: (torch.save(theirs.state_dict(), b), theirs.load_state_dict(torch.load(b))),
        )


def calls():
    rows = [
        *(
            eager_training(models.MLP(*w, batch=b))
            for w, b in [((5, 20, 3), 10), ((300, 400, 20), 200)]
        ),
        eager_training(models.ConvNet()),
        eager_training(models.Transformer()),
        *(predicting(rows, name) for rows in (1, 10_000) for name in ("numpy", "native")),
        fitting(),
        *derivatives(5),
        *derivatives(200),
        *map(files, (10, 2000)),
    ]
    for load in (al.datasets.digits, al.datasets.penguins, al.datasets.names):
        rows.append((f"datasets.{load.__name__}", duration(once(load)), ""))
    print_table("Other calls", ["Call", "Ours", "× PyTorch"], rows)


def output_of(layer, x):
    result = layer(x, x, x) if hasattr(layer, "num_heads") else layer(x)
    return result[0] if isinstance(result, tuple) else result


def layer_cells(name, settings, shape):
    ours, theirs = (getattr(n, name)(*settings) for n in (nn, torch.nn))
    X = random.standard_normal(shape, np.float32)

    def loss(layer, x):
        return (output_of(layer, x) ** 2).mean()

    def stepper(layer, optimizer, x):
        return lambda: (optimizer.zero_grad(), loss(layer, x).backward(), optimizer.step())

    program, native = (
        al.compile(lambda x: loss(ours, x), optimizer=optim.SGD(ours.parameters()), backend=name)
        for name in ("numpy", "native")
    )
    native.step(X)
    calls = {
        "torch": stepper(theirs, torch.optim.SGD(theirs.parameters()), torch.tensor(X)),
        "eager": stepper(ours, optim.SGD(ours.parameters()), X),
        "compiled": lambda: program.step(X),
        "native": lambda: native.step(X),
    }
    times = compare(calls, rounds=3, seconds=0.1)
    speeds = (ratio(times["torch"], times[mode]) for mode in MODES)
    title = f"`{name}({', '.join(map(str, settings))})`"
    return title, "×".join(map(str, shape)), *speeds


def layers():
    cases = [
        *((name, (16, 64), (32, 32, 16)) for name in ("RNN", "GRU", "LSTM")),
        ("LSTM", (100, 256, 2), (50, 64, 100)),
        ("MultiheadAttention", (32, 4), (12, 16, 32)),
        ("TransformerEncoderLayer", (32, 4, 128, 0.0), (12, 16, 32)),
        ("TransformerEncoderLayer", (128, 4, 512, 0.1), (64, 12, 128)),
        ("ConvTranspose2d", (32, 16, 4, 2, 1), (32, 32, 7, 7)),
    ]
    header = ["Layer", "Input", "Eager", "NumPy", "Native"]
    print_table(
        "An SGD step of one layer, × PyTorch", header, (layer_cells(*case) for case in cases)
    )


def megabytes(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def life_of_a_chain(nodes):
    """The seconds of each stage, and how far the peak memory rose over all of them."""
    start = megabytes("VmRSS")
    kept = {"x": al.parameter(0.5)}

    def build():
        y = kept["x"]
        for _ in range(nodes):
            y = al.sin(y)
        kept["y"] = y

    def edit():
        graph = al.Graph()
        last = graph.add_node("input", "x", shape=(None,))
        for _ in range(nodes):
            graph.add_connection(last, 0, last := graph.add_node("sin"), 0)

    stages = {
        "Build": build,
        "backward": lambda: kept["y"].backward(),
        "Compile and run": lambda: al.Graph(loss=kept["y"]).compile().backward(),
        "Free": lambda: (kept.clear(), gc.collect(0)),
        "Build by edits": edit,
    }
    return {name: once(stage) for name, stage in stages.items()}, megabytes("VmHWM") - start


def scale():
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh_processes:
        (small, few), (large, many) = fresh_processes.map(life_of_a_chain, (10_000, 100_000), 1)
    rows = [[name, duration(large[name]), ratio(large[name], small[name])] for name in small]
    rows.append(["Peak memory", f"{many:.0f} MB", ratio(many, few)])
    print_table("A chain of 100,000 nodes", ["Stage", "Cost", "× that of 10,000"], rows)


if __name__ == "__main__":
    for section in sys.argv[1:] or ("ops", "layers", "calls", "scale"):
        {"ops": ops, "layers": layers, "calls": calls, "scale": scale}[section]()
