"""Runs a widget's work in short slices, one for each frame that the page asks for.

Other cells run between two frames, and a run whose page is gone gets no further frame.

Every control answers inside its handler, since Colab drops updates that come later. JupyterLab
calls handlers on another thread, though. There `Live.do` hands the work to the cells' thread, so
that it never touches the model at the same time as a cell.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

import ipywidgets as widgets

from autograd_lab.training.fitting import holding_interrupts
from autograd_lab.widgets import kernel
from autograd_lab.widgets.heartbeat import Heartbeat
from autograd_lab.widgets.notices import Notices
from autograd_lab.widgets.still import Still

FRAME = 0.05  # seconds for a slice of work and its drawing


class Live:
    """`work(seconds)` computes for about that long, and returns False to pause. `draw()` shows it.

    Put `button` (Run or Pause) and `notices` into the layout, connect the other controls with
    `new_button` and `on_edit`, and show the whole with `display`.

    >>> frames = []
    >>> live = Live(work=lambda seconds: True, draw=lambda: frames.append("drawn"))
    >>> live.do(lambda: 1 / 0)
    >>> frames, live.error
    (['drawn'], ZeroDivisionError('division by zero'))
    """

    _all_running: ClassVar[set[Live]] = set()

    def __init__(
        self,
        work: Callable[[float], bool],
        draw: Callable[[], None],
        on_run: Callable[[], None] = lambda: None,
    ) -> None:
        self.work, self.draw, self._on_run = work, draw, on_run
        self.error: Exception | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = threading.current_thread()
        self._cells: set[str] = set()
        self._stills: list[Callable[[], None]] = []  # each updates a saved picture
        self._is_drawing = self._refresh_is_due = self._shown_as_running = False
        self._drawing_time = 0.0

        looks = {"button_style": "primary", "layout": {"width": "90px"}}
        self.button = widgets.ToggleButton(description="Run", icon="play", **looks)
        # A control sends nothing while its last message is being handled, so two take turns.
        self.heartbeat, self._resting = Heartbeat(), Heartbeat()
        self.notices = Notices(self.button, self.heartbeat, self._resting)
        self._observe(self.button, "value", lambda is_on: self.run() if is_on else self.pause())
        for heartbeat in (self.heartbeat, self._resting):
            self._observe(heartbeat, "_view_count", lambda _: self.pause())
            self.on_edit(heartbeat, partial(self._frame, heartbeat))
        self._attach()

    @property
    def running(self) -> bool:
        return self in self._all_running

    def display(self, widget: Any, picture: Callable[[], Mapping[str, Any]]) -> None:
        """Show the widget in the running cell. `picture()` is what a saved notebook keeps."""
        self._attach()
        self.show()
        still = Still(widget, picture())
        self._stills.append(lambda: still.update(picture()))

    def run(self) -> None:
        self._all_running.add(self)
        self.do(self._start)

    def pause(self) -> None:
        if self.running:
            self._all_running.discard(self)  # at once, ahead of a frame that is waiting
            self.do(lambda: None)

    def do(self, action: Callable[[], object]) -> None:
        """Run a control's action on the cells' thread. Then draw."""
        if self._loop is None or threading.current_thread() is self._thread:
            self._act(action)
        else:
            self._loop.call_soon_threadsafe(self._act, action)

    def new_button(self, action: Callable[[], object], **looks: Any) -> Any:
        button = widgets.Button(**{"layout": {"width": "90px"}, **looks})
        button.on_click(lambda _: self.do(action))
        return button

    def on_edit(self, control: Any, action: Callable[[Any], object], name: str = "value") -> None:
        """Do `action(value)` when the user changes a control, but not when a drawing does."""
        self._observe(control, name, lambda value: self.do(lambda: action(value)))

    def settle(self) -> None:
        """Pause, because code takes over. Then refresh."""
        self._all_running.discard(self)
        self.refresh()

    def refresh(self) -> None:
        """Draw once as the running cell ends, however often it asks."""
        if self._loop is None:
            self.show()
        elif not self._refresh_is_due:
            self._refresh_is_due = True
            kernel.listen("post_execute", self._refresh, True)
            self._loop.call_soon_threadsafe(self._refresh)  # for code that runs outside of a cell

    def report(self, error: Exception | None) -> None:
        """Pause and show an error, or clear the last one."""
        self.error = error
        if error is not None:
            self._all_running.discard(self)
        self.notices.show_error(error)

    def show(self, draw: Callable[[], None] | None = None) -> None:
        """Draw now, or with `draw` only a part. Only for the cells' thread."""
        was_drawing, self._is_drawing = self._is_drawing, True
        try:
            self._show_state()  # first, so that Pause answers before a slow picture
            self._guarded(draw or self.draw)
            self._show_state()
        finally:
            self._is_drawing = was_drawing

    def _attach(self) -> None:
        """Belong to the cell that is running: when it runs again, the run pauses."""
        with suppress(RuntimeError):  # a script has no event loop
            self._loop, self._thread = asyncio.get_running_loop(), threading.current_thread()
        if cell := kernel.running_cell():
            self._cells.add(cell)

    def _observe(self, control: Any, name: str, callback: Callable[[Any], None]) -> None:
        def changed(change: Any) -> None:
            if not (self._is_drawing and threading.current_thread() is self._thread):
                callback(change["new"])

        control.observe(changed, name)

    def _act(self, action: Callable[[], object]) -> None:
        try:
            with holding_interrupts():
                self._guarded(action)
        except KeyboardInterrupt:
            self._stop_all()
        if not self.running:  # otherwise the next frame shows it
            self.show()
            for update in self._stills:
                self._guarded(update)

    def _guarded(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:  # in a callback, it would vanish
            self.report(error)

    def _start(self) -> None:
        self.report(None)
        self._on_run()
        if self._loop:  # later, since a kernel puts its own signal handler back after this request
            self._loop.call_soon(kernel.hear_stop, self._stop_all)
        self.show(self._ping)

    def _ping(self) -> None:
        self.heartbeat, self._resting = self._resting, self.heartbeat
        self.heartbeat.ping()

    def _frame(self, heartbeat: Heartbeat, answer: int) -> None:
        if not self.running or heartbeat is not self.heartbeat or answer != heartbeat.max:
            return
        started = time.perf_counter()
        self.show(self._ping)  # now, so that the answer travels while the work is done
        # Work gets at least half of a frame, however slow the drawing is.
        if not self.work(max(FRAME - self._drawing_time, FRAME / 2)):
            self._all_running.discard(self)
        if self.running:
            worked = time.perf_counter()
            self.show()
            self.notices.reset_silence(is_running=self.running)
            self._drawing_time = time.perf_counter() - worked
            time.sleep(max(started + FRAME - time.perf_counter(), 0))

    def _show_state(self) -> None:
        if (running := self.running) != self._shown_as_running:
            self._shown_as_running = running
            self.button.description, self.button.icon = (
                ("Pause", "pause") if running else ("Run", "play")
            )
            self.button.value = running
            self.notices.reset_silence(running)
            kernel.listen("pre_run_cell", self._before_cell, running)
            kernel.listen("post_run_cell", self._after_cell, running)

    def _refresh(self) -> None:
        if self._refresh_is_due:
            self._refresh_is_due = False
            kernel.listen("post_execute", self._refresh, False)
            self.show()

    def _before_cell(self, _: object) -> None:
        if kernel.running_cell() in self._cells:
            self.settle()

    def _after_cell(self, result: Any) -> None:
        if isinstance(result.error_in_exec, KeyboardInterrupt):
            self._stop_all()

    @classmethod
    def _stop_all(cls) -> None:
        """Each run has a frame on its way, which shows that it has paused."""
        cls._all_running.clear()
