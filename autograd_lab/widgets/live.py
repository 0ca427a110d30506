"""Runs a widget's work in short slices on the kernel's event loop, so other cells stay usable.

A widget's callbacks may arrive on another thread. They hand their work to `Live.do`, and so all
that touches the model happens on the main thread, between two slices.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any

import ipywidgets as widgets
from IPython.core.getipython import get_ipython

from autograd_lab.display import markup

FRAME = 0.05  # seconds for a slice of work and its drawing
REST = 0.002  # seconds between frames, in which the kernel reads its messages


class Live:
    """`work(seconds)` computes for about that long, and returns False to pause. `draw()` shows it.

    Put `button` (Run or Pause) and `message` (errors) into the layout, wrap every other callback
    in `handler`, and call `attach` from each cell that shows the widget.

    >>> frames = []
    >>> live = Live(work=lambda seconds: True, draw=lambda: frames.append("drawn"))
    >>> live.do(lambda: 1 / 0)
    >>> frames, live.error
    (['drawn'], ZeroDivisionError('division by zero'))
    """

    def __init__(self, work: Callable[[float], bool], draw: Callable[[], None]) -> None:
        self.work, self.draw = work, draw
        self.running = False
        self.error: Exception | None = None
        self.button = widgets.Button(button_style="primary", layout={"width": "90px"})
        self.button.on_click(lambda _: self.pause() if self.running else self.run())
        self.message = widgets.HTML()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._task: asyncio.Task[None] | None = None
        self._shell: Any = get_ipython()
        self._cells: set[str] = set()
        self._refresh_is_due = False
        self._label_button()
        self.attach()

    def attach(self) -> None:
        """Belong to the cell that is running: when it runs again, the loop pauses."""
        with suppress(RuntimeError):  # a script has no event loop
            self._loop = asyncio.get_running_loop()
        if cell := running_cell():
            self._cells.add(cell)

    def run(self) -> None:
        self.running = True
        self.do(self._start)

    def pause(self) -> None:
        self.running = False

    def do(self, action: Callable[[], object]) -> None:
        """Run `action` between two slices, or at once with no event loop. Then draw."""
        if self._loop is None or self._loop.is_closed():
            self._act(action)
        else:
            self._loop.call_soon_threadsafe(self._act, action)

    def refresh(self) -> None:
        """Draw once the running cell is done, however often it asks."""
        if not self._refresh_is_due:
            self._refresh_is_due = True
            self.do(lambda: setattr(self, "_refresh_is_due", False))

    def handler(self, action: Callable[[], object]) -> Callable[[Any], None]:
        """`action` as a callback for `on_click` or `observe`."""
        return lambda _: self.do(action)

    def report(self, error: Exception | None) -> None:
        """Pause and show an error, or clear the last one."""
        self.error = error
        if error is None:
            self.message.value = ""
            return
        self.pause()
        self._label_button()
        text = "\n".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", [])])
        words = markup.tag("div", text, role="alert", style="white-space:pre-wrap;line-height:1.4")
        self.message.value = markup.note(words, colour=markup.VERMILION)

    def _act(self, action: Callable[[], object]) -> None:
        self._guarded(action)
        if not self.running:  # otherwise the next frame shows it
            self.show()

    def _guarded(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:  # in a task or a callback, it would vanish
            self.report(error)

    def show(self) -> None:
        """Draw now. Only for the main thread."""
        self._label_button()  # first, so that Pause answers before a slow picture
        self._guarded(self.draw)

    def _label_button(self) -> None:
        with self.button.hold_sync():
            self.button.description = "Pause" if self.running else "Run"
            self.button.icon = "pause" if self.running else "play"

    def _start(self) -> None:
        if self._loop is None or self._loop.is_closed():
            raise RuntimeError("running live needs the event loop of a notebook's kernel")
        self.report(None)
        self._label_button()
        if self._task is None or self._task.done():
            self._task = self._loop.create_task(self._play())

    async def _play(self) -> None:
        if self._shell:
            self._shell.events.register("pre_run_cell", self._before_cell)
        try:
            drawing = 0.0
            while self.running:
                # Work gets at least half of a frame, however slow the drawing is.
                self._guarded(partial(self._slice, max(FRAME - drawing, FRAME / 2)))
                if self.running:
                    started = perf_counter()
                    self.show()
                    drawing = perf_counter() - started
                    await asyncio.sleep(REST)
            self.show()
        finally:
            if self._shell:
                self._shell.events.unregister("pre_run_cell", self._before_cell)

    def _slice(self, seconds: float) -> None:
        if not self.work(seconds):
            self.pause()

    def _before_cell(self, _: object) -> None:
        if running_cell() in self._cells:
            self.pause()


def running_cell() -> str | None:
    """The id of the notebook cell that is running, or its code where a front end sends no id."""
    shell = get_ipython()
    request = getattr(shell, "parent_header", None) or {}
    cell: str | None = request.get("metadata", {}).get("cellId")
    return cell or request.get("content", {}).get("code")
