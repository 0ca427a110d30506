"""What a live widget needs to know of the notebook's kernel: its cells, and its Stop button."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython


def running_cell() -> str | None:
    """The id of the notebook cell that is running, or its code where a front end sends no id."""
    request = getattr(get_ipython(), "parent_header", None) or {}
    metadata = request.get("metadata", {})
    cell: str | None = metadata.get("cellId") or metadata.get("colab", {}).get("cell_id")
    return cell or request.get("content", {}).get("code")


def listen(event: str, callback: Callable[..., None], is_on: bool) -> None:
    """Start or stop calling back on one of IPython's events. A script has none."""
    shell: Any = get_ipython()
    if shell and is_on != (callback in shell.events.callbacks[event]):
        (shell.events.register if is_on else shell.events.unregister)(event, callback)


def hear_stop(callback: Callable[[], None]) -> None:
    """Call back on the interrupts that a kernel ignores: those that come between two requests."""
    is_ignored = signal.getsignal(signal.SIGINT) is signal.SIG_IGN
    if is_ignored and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, lambda *_: callback())
