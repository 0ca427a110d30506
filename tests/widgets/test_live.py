import asyncio
import signal
import threading
from types import SimpleNamespace

import pytest
from IPython.core.events import EventManager, available_events

from autograd_lab.widgets import kernel
from autograd_lab.widgets.live import Live
from tests.widgets.page import frame, press_run, until_paused


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.001)


def counting():
    """A run that is going, and the list of its slices."""
    slices = []
    live = Live(lambda seconds: slices.append(threading.current_thread()) or True, list)
    press_run(live)
    return live, slices


def test_it_works_and_draws_until_the_work_is_done():
    left, frames = [True, True, False], []
    live = Live(lambda seconds: left.pop(0), lambda: frames.append(live.button.description))
    press_run(live)
    until_paused(live)
    assert not left and frames == ["Pause", "Pause", "Run"] and not live.button.value


def test_each_slice_needs_an_answer_to_the_latest_ping():
    live, slices = counting()
    assert not slices
    first, ping = live.heartbeat, live.heartbeat.max
    for count in (1, 2):
        frame(live)
        first.value = 0
        first.value = ping  # from a second page
        assert len(slices) == count
    frame(live)
    assert len(slices) == 3


def test_it_pauses_when_a_view_goes():
    live, slices = counting()
    live.heartbeat._view_count -= 1
    frame(live)
    assert not slices and live.button.description == "Run"


def test_handlers_on_another_thread_act_on_the_main_one():
    async def scene():
        live, slices = counting()
        await asyncio.to_thread(frame, live)
        await asyncio.to_thread(live.new_button(lambda: live.work(0)).click)
        await until(lambda: len(slices) == 2)
        await asyncio.to_thread(press_run, live)
        await until(lambda: live.button.description == "Run")
        assert set(slices) == {threading.main_thread()}

    asyncio.run(scene())


def test_an_interrupt_lets_the_slice_finish_and_pauses():
    done = []
    live = Live(lambda seconds: signal.raise_signal(signal.SIGINT) or not done.append(1), list)
    press_run(live)
    frame(live)
    assert done and not live.running and live.button.description == "Run"


@pytest.mark.parametrize("failing", ["work", "draw"])
def test_an_error_pauses_and_shows_as_text_until_the_next_run(failing):
    def fail(*_):
        raise ValueError("<b>no</b>")

    live = Live(**{"work": lambda seconds: True, "draw": list, failing: fail})
    press_run(live)
    frame(live)
    assert not live.running and "ValueError: &lt;b&gt;no" in live.notices.message.value
    live.work, live.draw = (lambda seconds: True), list
    press_run(live)
    assert live.running and not live.notices.message.value


@pytest.mark.parametrize(
    "request_for",
    [
        lambda cell: {"metadata": {"cellId": cell}, "content": {"code": "same"}},
        lambda cell: {"metadata": {"colab": {"cell_id": cell}}, "content": {"code": "same"}},
        lambda cell: {"content": {"code": cell}},
    ],
    ids=["JupyterLab", "Colab", "no ids"],
)
def test_only_its_own_cell_pauses_it_when_it_runs_again(monkeypatch, request_for):
    shell = SimpleNamespace(events=EventManager(None, available_events))
    monkeypatch.setattr(kernel, "get_ipython", lambda: shell)

    def run_cell(name):
        shell.parent_header = request_for(name)
        shell.events.trigger("pre_run_cell", None)

    run_cell("own")
    live, _ = counting()
    run_cell("another")
    assert live.running
    run_cell("own")
    assert not live.running and not any(shell.events.callbacks.values())


def test_many_refreshes_in_one_cell_draw_once():
    async def scene():
        frames = []
        live = Live(bool, lambda: frames.append(1))
        for expected in ([1], [1, 1]):
            for _ in range(50):
                live.refresh()
            await asyncio.sleep(0)
            assert frames == expected

    asyncio.run(scene())
