"""Passes that settle the mode and the model's state."""

from __future__ import annotations

import numpy as np

from autograd_lab.compiler.pipeline import Pass, rule_pass
from autograd_lab.core.guards import Switch
from autograd_lab.core.leaves import Literal
from autograd_lab.core.tensor import Tensor
from autograd_lab.ir.block import Step
from autograd_lab.ir.rewriting import Rewriter
from autograd_lab.ir.writes import without_writes
from autograd_lab.ops.draws import Keep
from autograd_lab.ops.modes import Mode
from autograd_lab.ops.selection import Where
from autograd_lab.ops.state import Track, Write

TRAINING, EVALUATION = Literal(np.array(True)), Literal(np.array(False))


@rule_pass(
    "fold the mode",
    "A call either trains or evaluates, so the other mode's steps go.",
    only=(Mode, Where, Keep, Track),
)
def fold_mode(step: Step, before: Rewriter) -> Tensor | None:
    def unswitched(x: Tensor) -> Tensor:
        while switch := before.made_by(x, Switch):
            x = switch.inputs[0]
        return x

    match step.op, step.inputs:
        case Mode() as mode, _:
            return TRAINING if mode.training else EVALUATION
        case Where(), (flag, a, _) if unswitched(flag) is TRAINING:
            return a
        case Where(), (flag, _, b) if unswitched(flag) is EVALUATION:
            return b
        case Keep(), (like, flag, _) if unswitched(flag) is EVALUATION:
            return Literal(np.array(True)).broadcast_to(like.shape)
        case Track(), (result, flag, *_) if unswitched(flag) is EVALUATION:
            return result
    return None


store_state = Pass(
    "store running statistics",
    "Running statistics and other state change once the whole call has succeeded.",
    without_writes,
    only=Write,
)
