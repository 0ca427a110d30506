"""Fashion-MNIST accuracy: `python -m benchmarks.accuracy [folder with the IDX files]`."""

import sys
import time

import autograd_lab as al
from autograd_lab import nn, optim
from benchmarks.timing import duration, print_table


def dense():
    return nn.Sequential(nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, 10))


def convolutional():
    blocks = [
        (nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for a, b in [(1, 16), (16, 32)]
    ]
    layers = *blocks[0], *blocks[1], nn.Flatten(), nn.Linear(32 * 7 * 7, 10)
    return nn.Sequential(lambda x: x.reshape(-1, 1, 28, 28), *layers)


def train(data, title, make, epochs):
    al.seed(0)
    model, steps = make(), epochs * len(data.train[0]) / 64
    logits = model(al.input("x", (None, 784)))
    loss = al.softmax_cross_entropy(logits, al.target("y", (None,), int))
    optimizer = optim.Adam(model.parameters(), lr=lambda step: 0.002 * max(1 - step / steps, 0))
    trainer = al.Trainer(al.Graph(logits, loss=loss).compile(optimizer), data.train, data.test, 64)
    start = time.perf_counter()
    accuracy = trainer.fit(epochs)["test_accuracy"][-1]
    return title, epochs, f"{accuracy:.4f}", duration(time.perf_counter() - start)


if __name__ == "__main__":
    data = al.datasets.fashion_mnist(directory=sys.argv[1] if sys.argv[1:] else None)
    rows = [
        train(data, "100 ReLU units", dense, 10),
        train(data, "Conv net 16-32", convolutional, 5),
    ]
    print_table("Fashion-MNIST", ["Model", "Epochs", "Final test accuracy", "Time"], rows)
