import subprocess
import sys

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab.ops import arithmetic, linear_algebra


@pytest.mark.parametrize(
    ("operator", "module"), [(lambda a, b: a @ b, linear_algebra), (lambda a, b: a * b, arithmetic)]
)
def test_an_operator_runs_through_its_ops_file_so_that_a_breakpoint_there_fires(operator, module):
    x, files, tracer = al.tensor(np.eye(2)), set(), sys.gettrace()
    sys.settrace(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        operator(x, x)
    finally:
        sys.settrace(tracer)
    assert module.__file__ in files


def test_importing_the_package_allocates_no_large_array():
    code = "import numpy, tracemalloc; tracemalloc.start(); import autograd_lab; "
    code += "print(tracemalloc.get_traced_memory()[1])"
    assert int(subprocess.check_output([sys.executable, "-c", code])) < 20 * 1024**2
