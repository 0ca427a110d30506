from dataclasses import replace

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab.ir.block import Block, Value
from autograd_lab.ir.building import Builder
from autograd_lab.ir.checker import check
from autograd_lab.ir.interpreter import call
from autograd_lab.ir.rewriting import rewrite
from autograd_lab.ops.activations import Relu
from tests.support import close

X = al.input("x", (3,))


def block_of(*outputs):
    builder = Builder()
    values = builder.add(outputs)
    return Block((X,), builder.steps, values)


def test_a_block_prints_its_types_its_guards_and_what_its_steps_hold():
    total, _ = al.scan(lambda c, x: (c + x, None), np.float32(0), X)
    assert repr(block_of(al.switch(X, total > 1)[0])).splitlines() == [
        "block(v1: float32[3]):",
        "  v2: float32[], v3: float32[3], v4: float32[3] = scan(0, v1, length=3)",
        "    block(v5: float32[], v6: float32[]):",
        "      v7: float32[] = add(v5, v6)",
        "      return v7, v5, v7",
        "  v8: bool[] = greater(v2, 1)",
        "  v9: float32[3] = switch(v1, v8, side=False) if not v8",
        "  return v9",
    ]


def test_the_interpreter_runs_only_the_branch_that_is_taken():
    block = block_of(al.cond(X.sum() > 0, al.sqrt, al.negative, X))
    with np.errstate(all="raise"):
        close(call(block, np.float32([1, 4, 9]))[0], [1, 2, 3])
        close(call(block, np.float32([-1, -4, 0]))[0], [1, 4, 0])


def spoilt(position, **changes):
    block = block_of(al.exp(X).sum())
    steps = list(block.steps)
    steps[position] = steps[position]._replace(**changes)
    return replace(block, steps=steps)


def off_its_branch():
    block = block_of(al.exp(al.switch(X, X.sum() > 0)[1]))
    block.steps[-1].output.guard = frozenset()
    return block


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: replace(b := block_of(al.exp(-X)), steps=b.steps[::-1]), "before it is assigned"),
        (lambda: replace(b := block_of(-X), steps=b.steps * 2), "assigns a value again"),
        (lambda: replace(block_of(-X), steps=[]), "never assigned"),
        (lambda: spoilt(1, outputs=(Value((3,), X.dtype),)), r"step 2 \(sum\) gives"),
        (lambda: spoilt(1, outputs=(Value((), np.dtype(int)),)), "float32"),
        (lambda: replace(b := block_of(X.sum()), updates={X: b.outputs[0]}), "does not fit"),
        (off_its_branch, "wrong branch"),
    ],
)
def test_the_checker_names_what_is_wrong(make, problem):
    with pytest.raises(al.GraphError, match=problem):
        check(make())


def test_a_rule_is_written_in_ordinary_ops_and_leaves_the_old_block_alone():
    block = block_of(al.exp(al.relu(X)))
    new = rewrite(block, lambda step, before: al.maximum(step.inputs[0], 0), only=Relu)
    check(new)
    assert [[step.op.name for step in b.steps] for b in (block, new)] == [
        ["relu", "exp"],
        ["maximum", "exp"],
    ]
    assert new.steps[1] is block.steps[1]  # the new step assigns the value that the old one did
