"""A back end turns a block into code that runs."""

from __future__ import annotations

from importlib.util import find_spec

from autograd_lab.backends.numpy.executable import Executable
from autograd_lab.errors import GraphError


def executable_type(backend: str) -> type[Executable]:
    if backend == "numpy":
        return Executable
    if backend != "native":
        raise GraphError(f'the back end is "numpy" or "native", and there is no {backend!r}')
    if find_spec("numba") is None:
        raise ImportError(
            'backend="native" needs Numba. In the folder of autograd_lab, run '
            '`python -m pip install ".[native]"`.'
        )
    from autograd_lab.backends.native.executable import NativeExecutable

    return NativeExecutable
