"""A 1024x1024 sparse layer's forward pass, beside PyTorch's CSR and our own dense layer."""

import os
import warnings

import numpy as np
import torch

import autograd_lab as al
from autograd_lab import nn
from benchmarks.timing import compare, print_table, ratio

BATCHES = (1, 4, 16, 64, 256)


def cell(layer, sparse, batch, backend):
    x = al.input("x", (None, 1024))
    ours, dense = (al.Graph(each(x)).compile(backend=backend).predict for each in (sparse, layer))
    with warnings.catch_warnings(action="ignore"):  # PyTorch calls its CSR support a beta
        csr = torch.tensor(sparse.to_dense()).to_sparse_csr()
    X = np.random.default_rng(0).standard_normal((batch, 1024), np.float32)
    columns, bias = torch.tensor(X).T, torch.tensor(layer.bias.value)[:, None]
    np.testing.assert_allclose(ours(X), torch.addmm(bias, csr, columns).T, atol=1e-4)
    calls = {
        "ours": lambda: ours(X),
        "dense": lambda: dense(X),
        "torch": lambda: torch.addmm(bias, csr, columns),
    }
    times = compare(calls, rounds=3, seconds=0.04)
    return f"{ratio(times['torch'], times['ours'])} / {ratio(times['dense'], times['ours'])}"


def main():
    layer = nn.Linear(1024, 1024)
    rows = (
        [f"{zeros:.0%}", name, *(cell(layer, nn.prune(layer, zeros), n, name) for n in BATCHES)]
        for zeros in (0.5, 0.9, 0.95, 0.99)
        for name in ("numpy", "native")
    )
    title = f"Sparse forward on {len(os.sched_getaffinity(0))} core(s): × PyTorch's CSR / × dense"
    print_table(title, ["Zeros", "Back end", *(f"Batch {batch}" for batch in BATCHES)], rows)


if __name__ == "__main__":
    main()
