"""Has Numba turn a loop's source into machine code, which is kept on disk for the next time."""

from __future__ import annotations

import functools
import hashlib
import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numba
import numpy as np
import platformdirs
from numba.core.compiler import Compiler
from tqdm import tqdm

from autograd_lab.backends.native import scalars
from autograd_lab.backends.native.loops import Function

NAMES = vars(scalars) | {"math": math, "np": np}
NAMES |= {name: getattr(numba, name) for name in ("float32", "float64", "int64", "boolean")}
VERSION = inspect.getsource(scalars)  # a loop has these functions built in


class Routine(NamedTuple):
    """A function that is written by hand, where a loop's `Function` is generated."""

    function: Callable[..., None]
    signature: Any


_compiled: dict[Function | Routine, Any] = {}


class SeparateArrays(Compiler):
    """Promises that no two pointers lead to the same element, so that loops can be vectorised."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.flags.noalias = True


def addresses(functions: Iterable[Function | Routine]) -> dict[Function | Routine, int]:
    """Where the machine code of each begins."""
    wanted = dict.fromkeys(functions)
    if new := [function for function in wanted if function not in _compiled]:
        for function in tqdm(new, "Compiling", unit="function", delay=1, leave=False):
            _compiled[function] = _compile(function)
    return {function: _compiled[function].address for function in wanted}


@functools.cache
def _folder() -> Any:
    return platformdirs.user_cache_path("autograd_lab", ensure_exists=True) / "loops"


def _compile(function: Function | Routine) -> Any:
    if isinstance(function, Routine):
        return numba.cfunc(function.signature, **scalars.OPTIONS)(function.function)
    name = "loop_" + hashlib.sha256(f"{VERSION}{function}".encode()).hexdigest()[:24]
    source, path = f"def {name}{function.text}\n", _folder() / f"{name}.py"
    if not path.exists():  # Numba keeps the machine code of a function beside its file
        path.parent.mkdir(exist_ok=True)
        path.write_text(source, "utf-8")
    namespace = dict(NAMES)
    exec(compile(source, path, "exec"), namespace)
    stored = (numba.uint8 if each == "boolean" else NAMES[each] for each in function.types)
    signature = numba.void(*map(numba.types.CPointer, stored))
    return numba.cfunc(signature, pipeline_class=SeparateArrays, **scalars.OPTIONS)(namespace[name])
