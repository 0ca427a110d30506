"""The passes. Each is a small pure function from a computation to an equal one."""

from autograd_lab.compiler.computation import Computation
from autograd_lab.compiler.passes.algebra import simplify
from autograd_lab.compiler.passes.fusion import fuse_softmax_and_cross_entropy, pool_before_relu
from autograd_lab.compiler.passes.kernels import choose_kernels, spell_out
from autograd_lab.compiler.passes.layout import keep_layouts, make_copies_explicit
from autograd_lab.compiler.passes.modes import fold_mode, read_assigned_values, store_state
from autograd_lab.compiler.passes.scatters import gather_scatters
from autograd_lab.compiler.passes.sealing import seal_outside_ops
from autograd_lab.compiler.passes.sharing import fold_constants, merge_common_subexpressions

__all__ = [
    "fold_mode",
    "fuse_softmax_and_cross_entropy",
    "gather_scatters",
    "make_copies_explicit",
    "optimize",
    "pool_before_relu",
    "read_assigned_values",
    "seal_outside_ops",
    "store_state",
]


def optimize(computation: Computation) -> Computation:
    """The passes that only make things faster, in order."""
    for each in (
        spell_out,
        fold_constants,
        merge_common_subexpressions,
        simplify,
        keep_layouts,
        choose_kernels,
        merge_common_subexpressions,
    ):
        computation = each(computation)
    return computation
