"""Gives every tensor of a computation a name that is safe to use in Python source."""

from __future__ import annotations

import keyword
import re
from collections import Counter
from typing import TYPE_CHECKING

from autograd_lab.compiler.computation import Computation
from autograd_lab.core.tensor import Tensor

if TYPE_CHECKING:
    from autograd_lab.graph.graph import Graph

LONGEST = 40
DEFAULTS = {"parameter": "w", "constant": "c"}


class Namer:
    """Hands out distinct ASCII identifiers that resemble the text asked for."""

    def __init__(self, taken: set[str]) -> None:
        self.taken = taken | {*keyword.kwlist, "run", "out", "__builtins__", "__debug__"}
        self.tries: Counter[str] = Counter()

    def __call__(self, text: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", text[:LONGEST]).strip("_") or "v"
        stem = re.sub(r"^([\d_]+)_(.*)", r"\2_\1", stem)  # "0.weight" becomes weight_0
        name = stem = f"v{stem}" if stem[0].isdigit() else stem
        while name in self.taken:
            self.tries[stem] += 1
            name = f"{stem}_{self.tries[stem] + 1}"
        self.taken.add(name)
        return name


def label_tensors(computation: Computation, graph: Graph | None) -> dict[Tensor, str]:
    """The user's own name for each tensor that has one."""
    tensors = [*computation.order, *computation.updates]
    labels = {tensor: tensor.name for tensor in tensors if tensor.name is not None}
    for key, tensor in computation.watched.items():
        if graph and type(key) is tuple and key[0] == "value" and tensor.array is None:
            if (label := graph.tensors[key[1]].name) is not None:
                labels.setdefault(tensor, label)
    for key, tensor in computation.results.items():
        if type(key) is tuple and key[0] in ("loss", "output") and tensor.op:
            labels.setdefault(tensor, str(key[1] or key[0]))
    return labels


def name_tensors(computation: Computation, labels: dict[Tensor, str]) -> dict[Tensor, str]:
    tensors = list(dict.fromkeys([*computation.order, *computation.updates]))
    labelled = [tensor for tensor in tensors if tensor in labels]
    # A label that several tensors carry names none of them, so that a lookup by it is an error.
    fresh = Namer(
        {text for text, n in Counter(map(labels.get, labelled)).items() if text and n > 1}
    )
    names = {tensor: fresh(labels[tensor]) for tensor in labelled}
    counts: Counter[str] = Counter()
    for tensor in tensors:
        if tensor.op is None and tensor not in names:
            prefix = DEFAULTS.get(str(tensor.role), "s")
            counts[prefix] += 1
            names[tensor] = fresh(f"{prefix}{counts[prefix]}")
    replaces = {new: old for old, new in computation.updates.items()}
    for number, node in enumerate(computation.steps, 1):
        if node in names:
            continue
        if node in replaces:
            names[node] = fresh(f"new_{names[replaces[node]]}")
        elif (of := computation.gradient_of.get(node)) in names:
            names[node] = fresh(f"d_{names[of]}")
        else:
            names[node] = fresh(f"t{number}")
    return names
