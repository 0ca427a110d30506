"""nanoGPT's published CPU run: `python -m benchmarks.nanogpt tinyshakespeare.txt [library ...]`.

Every library starts from the same weights and sees the same batches. They take turns of 100 steps.
The times include compiling, and the validation loss is that of the whole held-out tenth.
"""

import math
import sys
import time

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch.nn import functional as F

import autograd_lab as al
from autograd_lab import optim
from benchmarks.timing import IDLE, duration, print_table, ratio

CONTEXT, WIDTH, LAYERS, HEADS, BATCH = 64, 128, 4, 4, 12
STEPS, WARM_UP, TURN = 2000, 100, 100
BETAS, DECAY, MAX_NORM = (0.9, 0.99), 0.1, 1.0


def learning_rate(step):
    if step < WARM_UP:
        return 1e-3 * (step + 1) / (WARM_UP + 1)
    return 1e-4 + 9e-4 * (1 + math.cos(math.pi * (step - WARM_UP) / (STEPS - WARM_UP))) / 2


def groups(parameters):
    return [
        {"params": [p for p in parameters if p.ndim == 2], "weight_decay": DECAY},
        {"params": [p for p in parameters if p.ndim < 2], "weight_decay": 0.0},
    ]


def ours(model, backend):
    optimizer = optim.AdamW(
        groups(model.parameters()), learning_rate, BETAS, max_grad_norm=MAX_NORM
    )
    program = al.compile(model, al.softmax_cross_entropy, optimizer, backend=backend)
    return lambda _, x, y: program.step(x, y), program.loss


def pytorch(model):
    """As nanoGPT runs on a CPU, but with the fused optimizer, which is faster."""
    w = {name: torch.tensor(x, requires_grad=True) for name, x in model.state_dict().items()}
    optimizer = torch.optim.AdamW(groups([*w.values()]), betas=BETAS, fused=True)

    def linear(name, x):
        return F.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def norm(name, x):
        return F.layer_norm(x, (WIDTH,), w[f"{name}.weight"], w[f"{name}.bias"])

    def loss(x, y):
        h = F.embedding(torch.tensor(x), w["tokens.weight"]) + w["positions.weight"]
        for block in (f"blocks.{i}" for i in range(LAYERS)):
            parts = linear(f"{block}.attention.qkv", norm(f"{block}.norm1", h)).split(WIDTH, 2)
            q, k, v = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in parts)
            heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            h = h + linear(f"{block}.attention.out", heads.transpose(1, 2).flatten(2))
            inner = linear(f"{block}.mlp.0", norm(f"{block}.norm2", h))
            h = h + linear(f"{block}.mlp.2", F.gelu(inner))  # nanoGPT's; PyTorch's tanh is slower
        logits = F.linear(norm("norm", h), w["tokens.weight"])
        return F.cross_entropy(logits.flatten(0, 1), torch.tensor(y).flatten())

    def step(number, x, y):
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(number)
        optimizer.zero_grad()
        loss(x, y).backward()
        torch.nn.utils.clip_grad_norm_(w.values(), MAX_NORM)
        optimizer.step()

    return step, torch.no_grad(lambda x, y: loss(x, y).item())


def main(path, *libraries):
    data, runs = al.datasets.text(path, CONTEXT), {}
    windows = sliding_window_view(data.train_tokens, CONTEXT + 1)
    batches = windows[np.random.default_rng(0).integers(len(windows), size=(STEPS, BATCH))]
    for name in libraries or ("PyTorch", "native", "numpy"):
        al.seed(0)
        model = al.models.GPT(len(data.tokenizer), CONTEXT, WIDTH, LAYERS, HEADS)
        runs[name] = pytorch(model) if name == "PyTorch" else ours(model, name)

    seconds = dict.fromkeys(runs, 0.0)
    for first in range(0, STEPS, TURN):
        for name, (step, _) in runs.items():
            time.sleep(IDLE)
            start = time.perf_counter()
            for number in range(first, first + TURN):
                step(number, batches[number, :, :-1], batches[number, :, 1:])
            seconds[name] += time.perf_counter() - start

    X, y = data.test
    shares, rows = np.array_split(np.arange(len(X)), len(X) // 64), []
    for name, (_, loss) in runs.items():
        mean = sum(loss(X[share], y[share]) * len(share) for share in shares) / len(X)
        speed = ratio(seconds["PyTorch"], seconds[name]) if "PyTorch" in runs else ""
        rows.append((name, f"{mean:.3f}", duration(seconds[name]), speed))
    print_table("nanoGPT's CPU run", ["Run", "Validation loss", "Time", "× PyTorch"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
