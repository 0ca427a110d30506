"""Runs a table on several cores. The threads share out the products too, so BLAS gets only one."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import numpy as np
import threadpoolctl

from autograd_lab.backends.native import driver
from autograd_lab.core.arrays import Array
from autograd_lab.core.interrupts import in_full

if sys.platform == "win32":
    PAUSE = ctypes.windll.kernel32.SwitchToThread
else:
    PAUSE = ctypes.CDLL(None).sched_yield
PAUSE_ADDRESS = ctypes.cast(PAUSE, ctypes.c_void_p).value


@functools.cache
def _blas() -> Any:
    driver.gemm("f")  # loads it
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@functools.cache
def _helper(process: int, thread: int) -> SimpleQueue[Callable[[int], None]]:
    """The queue of a new thread. A forked process has none of its parent's, and starts its own.

    Ctrl-C can leave a thread pool's lock held for good, whereas a `put` here is a single step.
    """
    jobs: SimpleQueue[Callable[[int], None]] = SimpleQueue()

    def serve() -> None:
        while True:
            jobs.get()(thread)

    threading.Thread(target=serve, name=f"autograd_lab_{thread}", daemon=True).start()
    return jobs


def size() -> int:
    """As many threads as BLAS may use, so that OMP_NUM_THREADS and the like hold for us too."""
    return min((library.num_threads for library in _blas().lib_controllers), default=1)


def run(rows: Array, ends: Array, span: tuple[int, int, int], threads: int) -> None:
    state = np.zeros(driver.CLAIMS + len(rows), np.int64)
    work = functools.partial(driver.run_shared, rows.ctypes.data, ends, span, PAUSE_ADDRESS, state)
    libraries = [(library, library.num_threads) for library in _blas().lib_controllers]

    def share_and_finish() -> None:
        for library, _ in libraries:
            library.set_num_threads(1)
        for thread in range(1, threads):
            _helper(os.getpid(), thread).put(work)
        work(0)
        for library, count in libraries:
            library.set_num_threads(count)

    in_full(share_and_finish)  # after a Ctrl-C, no helper may still be writing
