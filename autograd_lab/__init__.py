"""Build a computation graph, compile it, see it drawn, step through it and train it live.

The folders follow the pipeline: core and ops, then graph, then compiler. Drawing, widgets and
file formats load on first use, so this import needs only NumPy.
"""

import importlib
from typing import Any

from autograd_lab import core, datasets, models, nn, ops, optim
from autograd_lab.core.context import no_grad
from autograd_lab.core.differentiate import gradients
from autograd_lab.core.hints import missing_name
from autograd_lab.core.leaves import input, parameter, target, tensor
from autograd_lab.core.op import Op
from autograd_lab.core.randomness import seed
from autograd_lab.core.tensor import Tensor
from autograd_lab.debug.schedule import Schedule
from autograd_lab.debug.trace import Trace, trace
from autograd_lab.errors import GraphError, NumericalError, ShapeError
from autograd_lab.graph.graph import Graph
from autograd_lab.ops import *  # noqa: F403 - `ops.__all__` is the one list of public ops
from autograd_lab.ops import linalg, random  # noqa: F401 - not in `__all__`, to hide no other
from autograd_lab.ops.custom import custom_op
from autograd_lab.runtime.program import Program
from autograd_lab.runtime.traced import compile
from autograd_lab.transforms.checkpoint import checkpoint
from autograd_lab.transforms.derivatives import grad, jvp, value_and_grad, vjp
from autograd_lab.transforms.jacobians import hessian, jacobian
from autograd_lab.transforms.scan import scan
from autograd_lab.transforms.vmap import vmap
from autograd_lab.version import __version__ as __version__

# fmt: off
__all__ = [
    "Graph", "GraphError", "NumericalError", "Op", "Program", "Schedule", "ShapeError", "Tensor",
    "Trace", "checkpoint", "compile", "core", "custom_op", "datasets", "grad", "gradients",
    "hessian", "input", "jacobian", "jvp", "models", "nn", "no_grad", "ops", "optim", "parameter",
    "scan", "seed", "target", "tensor", "trace", "value_and_grad", "vjp", "vmap",
]
# fmt: on
__all__ += ops.__all__

_LOADED_ON_USE = {
    "gradcheck": "checkers",
    "check_gradient": "checkers",
    "save": "files.checkpoint",
    "load": "files.checkpoint",
    "to_onnx": "files.onnx_export",
    "from_onnx": "files.onnx_import",
    "History": "training",
    "check_training": "training.checks",
    "Trainer": "widgets.trainer",
    "Stepper": "widgets.stepper",
    "Playground": "widgets.playground",
    "OpExplorer": "widgets.op_explorer",
    "LanguageExplorer": "widgets.language_explorer",
}


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_USE:
        raise missing_name(__name__, name, "torch", "both")
    return getattr(importlib.import_module(f"autograd_lab.{_LOADED_ON_USE[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, "linalg", "random", *_LOADED_ON_USE])
