"""The passes that suit every back end, in the order in which they run."""

from autograd_lab.compiler.passes.algebra import simplify
from autograd_lab.compiler.passes.fusion import fuse_softmax_and_cross_entropy, pool_before_relu
from autograd_lab.compiler.passes.hoisting import hoist
from autograd_lab.compiler.passes.modes import fold_mode, store_state
from autograd_lab.compiler.passes.nesting import inline_checkpoints, save_for_backward, trim_loops
from autograd_lab.compiler.passes.sealing import seal_outside_ops
from autograd_lab.compiler.passes.sharing import fold_constants, merge_common_subexpressions
from autograd_lab.compiler.pipeline import Pass, required, tidying
from autograd_lab.ir.scatters import with_scatters_gathered
from autograd_lab.ops.indexing import Scatter

gather_scatters = Pass(
    "gather scatters",
    "A slice's gradient is zero elsewhere, so the slices of one tensor can share an array.",
    with_scatters_gathered,
    only=Scatter,
)

# Here `lowering` adds the backward pass and the update. What comes before helps the gradient too.
DIFFERENTIATE = Pass("add the backward pass", "", lambda block: block)

__all__ = ["DIFFERENTIATE", "PASSES", "fuse_softmax_and_cross_entropy", "gather_scatters"]

PASSES = [
    required(seal_outside_ops),
    required(fold_mode),
    required(store_state),
    trim_loops,  # so that the next two see who really reads a loop's values
    fuse_softmax_and_cross_entropy,
    pool_before_relu,
    required(save_for_backward),
    DIFFERENTIATE,
    required(seal_outside_ops),
    required(inline_checkpoints),
    required(trim_loops),
    required(gather_scatters),
    fold_constants,
    merge_common_subexpressions,
    simplify,
    hoist,
    tidying(simplify),
]
