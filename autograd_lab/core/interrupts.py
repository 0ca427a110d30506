"""Keeps Ctrl-C from leaving a change half made, and the collector from slowing a large one."""

import gc
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def in_full(change: Callable[[], object]) -> None:
    """Make a change to the end, and let an interrupt through only then.

    `change` must only put ready values in their places, so that it can start again from the top.
    """
    try:
        change()
    except BaseException:
        change()
        raise


def without_collector(work: Callable[[], Result]) -> Result:
    """Python's cycle collector would search the many objects of a new graph again and again."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        return work()
    finally:
        if was_enabled:
            in_full(gc.enable)
