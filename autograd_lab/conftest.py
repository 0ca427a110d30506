"""The names that every docstring's examples take for granted."""

from typing import Any

import numpy as np
import pytest

import autograd_lab as al


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace: dict[str, Any]) -> None:
    doctest_namespace.update(al=al, nn=al.nn, optim=al.optim, np=np)
    al.seed(0)
