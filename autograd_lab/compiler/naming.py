"""Gives every value of a block a name that is safe to use in Python source."""

from __future__ import annotations

import keyword
import re
from collections import Counter
from collections.abc import Mapping

from autograd_lab.core.leaves import Literal
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Block, BlockOp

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
        return self.unique(f"v{stem}" if stem[0].isdigit() else stem)

    def unique(self, stem: str) -> str:
        name = stem
        while name in self.taken:
            self.tries[stem] += 1
            name = f"{stem}_{self.tries[stem] + 1}"
        self.taken.add(name)
        return name


def name_values(
    block: Block,
    labels: Mapping[Tensor, str],
    gradient_of: Mapping[Tensor, Tensor],
    known: Mapping[Tensor, str],
) -> dict[Tensor, str]:
    """`labels` are the user's own names. Values that are `known` keep the names that they have."""
    # A label that several values carry names none of them, so that a lookup by it is an error.
    shared = {text for text, count in Counter(labels.values()).items() if count > 1}
    fresh, names, counts = Namer({*shared, *known.values()}), dict(known), Counter[str]()
    names |= {x: fresh(label) for x, label in labels.items() if x not in names}

    def name_all(block: Block, is_body: bool) -> None:
        for x in (*block.sources, *block.updates):
            if x not in names:
                counts[letter := DEFAULTS.get(str(x.role), "s")] += 1
                names[x] = fresh(x.name or f"{letter}{counts[letter]}")
        replaces = {new: old for old, new in block.updates.items()}
        for step in block.steps:
            for x in step.outputs:
                if x in names:
                    continue
                if x in replaces:
                    names[x] = fresh.unique(f"new_{names[replaces[x]]}")
                elif gradient_of.get(x) in names:
                    names[x] = fresh.unique(f"d_{names[gradient_of[x]]}"[: 2 * LONGEST])
                else:
                    counts["u"] += is_body
                    stem = f"u{counts['u']}" if is_body else f"t{step.number}"
                    names[x] = fresh(x.name) if x.name else fresh.unique(stem)
            if isinstance(step.op, BlockOp):
                inputs, outside = step.op.body.inputs, [names[x] for x in step.inputs]
                for inner, outer, stem in zip(inputs, step.inputs, step.op.input_names(outside)):
                    # What is handed in whole keeps its name, since the body has its own scope.
                    is_same = stem == names[outer] and not isinstance(outer, Literal)
                    is_free = is_same and stem not in map(names.get, inputs)
                    names[inner] = names.get(inner) or (stem if is_free else fresh.unique(stem))
                name_all(step.op.body, is_body=True)

    name_all(block, is_body=False)
    return names
