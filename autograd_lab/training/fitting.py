"""Blocking training: a progress bar around the loop, and interrupts that fall between steps."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from tqdm import tqdm
from tqdm.contrib import DummyTqdmFile

from autograd_lab.training.loop import Loop

SLICE = 0.1  # seconds between looks at the bar and at interrupts
# Every line fills the same width and the last holds no time, so a stored notebook is reproducible.
WIDTH = 88
RUNNING = "{percentage:3.0f}%|{bar}| {n:.1f}/{total} epochs, {remaining} left{postfix}"
FINISHED = "{percentage:3.0f}%|{bar}| {n:.0f}/{total} epochs"


def fit(loop: Loop, epochs: int, progress: bool, between_slices: Callable[[], None]) -> None:
    """Advance the loop by whole epochs, or until its callback stops it."""
    first = loop.epoch
    in_notebook = type(sys.stdout).__module__.startswith("ipykernel")  # there, stderr is red
    bar = tqdm(
        total=epochs,
        file=sys.stdout if in_notebook else sys.stderr,
        ncols=WIDTH if in_notebook else None,
        bar_format=RUNNING,
        miniters=0,
        disable=not (progress and epochs),
    )
    # What a callback prints goes above the bar.
    printing: Any = DummyTqdmFile(sys.stdout) if progress and loop.callback else sys.stdout
    try:
        while True:
            with holding_interrupts(), redirect_stdout(printing):
                if not loop.advance(epochs=first + epochs - loop.epoch, seconds=SLICE):
                    return
            latest = list(loop.history.latest().items())[-1:]
            bar.set_postfix_str("".join(f"{name} {value}" for name, value in latest), refresh=False)
            bar.update(loop.epoch - first + (loop.progress or 0) - bar.n)
            between_slices()
    finally:
        bar.n, bar.bar_format = loop.epoch - first, FINISHED
        bar.close()


@contextmanager
def holding_interrupts() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends, so that no step goes uncounted. A second one acts."""
    if threading.current_thread() is not threading.main_thread():  # only that one gets signals
        yield
        return
    usual, held = signal.getsignal(signal.SIGINT), []

    def hold(number: int, _: object) -> None:
        signal.signal(signal.SIGINT, usual)
        held.append(number)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if held:
        signal.raise_signal(signal.SIGINT)
