"""PyTorch keeps its network functions here. Ours are in `al`, and asking for one says so."""

from typing import NoReturn

from autograd_lab.core.hints import OURS, hint, missing_name
from autograd_lab.ops import __all__ as OPS


def __getattr__(name: str) -> NoReturn:
    if name in OPS and name not in OURS["F"]:
        raise AttributeError(hint(f"F.{name}", f"`al.{name}`"))
    raise missing_name(__name__, name, "F")
