"""Keeps Ctrl-C from leaving a change half made."""

from collections.abc import Callable


def in_full(change: Callable[[], object]) -> None:
    """Make a change to the end, and let an interrupt through only then.

    `change` must only put ready values in their places, so that it can start again from the top.
    """
    try:
        change()
    except BaseException:
        change()
        raise
