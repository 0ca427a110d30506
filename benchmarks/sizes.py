"""What training the largest models costs: `python -m benchmarks.sizes`. It downloads nothing."""

import multiprocessing
import resource

import numpy as np

import autograd_lab as al
from benchmarks.timing import duration, once, print_table

random = np.random.default_rng(0)


def gpt(vocabulary, context, width, layers, heads, batch, length):
    tokens = random.integers(vocabulary, size=(2, batch, length))
    return al.models.GPT(vocabulary, context, width, layers, heads), tokens


def resnet(batch, side):
    images = random.standard_normal((batch, 3, side, side), np.float32)
    return al.models.resnet18(), (images, random.integers(1000, size=batch))


CASES = {
    "GPT, 6 layers of 384, 8 × 128 tokens": (gpt, 65, 128, 384, 6, 6, 8, 128),
    "ResNet-18, 32 images of 32 × 32": (resnet, 32, 32),
    "ResNet-18, 32 images of 224 × 224": (resnet, 32, 224),
    "DistilGPT-2's sizes, 4 × 64 tokens": (gpt, 50257, 1024, 768, 6, 12, 4, 64),
}


def row(title):
    build, *sizes = CASES[title]
    model, data = build(*sizes)
    program = al.compile(model, al.softmax_cross_entropy, al.optim.Adam(model.parameters()))
    seconds = min(once(lambda: program.step(*data)) for _ in range(4))
    weights = sum(weight.size for weight in model.parameters())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return title, f"{weights / 1e6:.0f} million", duration(seconds), f"{peak / 1e9:.1f} GB"


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh_processes:
        header = ["Model and batch", "Weights", "Step", "Peak memory"]
        print_table("An Adam step on all weights", header, fresh_processes.imap(row, CASES))
