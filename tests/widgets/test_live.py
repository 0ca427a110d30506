import asyncio
import threading
from types import SimpleNamespace

import pytest
from IPython.core.events import EventManager, available_events

from autograd_lab.widgets import live as live_module
from autograd_lab.widgets.live import Live


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.001)


def test_it_works_and_draws_until_the_work_is_done():
    async def scene():
        left, frames = [True, True, False], []
        live = Live(lambda seconds: left.pop(0), lambda: frames.append(live.button.description))
        live.button.click()
        await until(lambda: "Run" in frames)
        assert not left and frames[:2] == ["Pause", "Pause"] and live.error is None

    asyncio.run(scene())


def test_clicks_from_another_thread_act_on_the_main_one():
    async def scene():
        threads = []
        live = Live(lambda seconds: threads.append(threading.current_thread()) or True, list)
        await asyncio.to_thread(live.button.click)
        await asyncio.to_thread(live.handler(lambda: live.work(0)), "a change")
        await until(lambda: len(threads) > 3)
        await asyncio.to_thread(live.button.click)
        await until(lambda: live.button.description == "Run")
        assert set(threads) == {threading.main_thread()}

    asyncio.run(scene())


def test_quick_clicks_leave_one_loop():
    async def scene():
        live = Live(lambda seconds: True, list)
        for _ in range(7):
            live.button.click()
            await asyncio.sleep(0)
        assert live.running and len(asyncio.all_tasks()) == 2  # this scene is the other

    asyncio.run(scene())


@pytest.mark.parametrize("failing", ["work", "draw"])
def test_an_error_pauses_and_shows_as_text_until_the_next_run(failing):
    def fail(*_):
        raise ValueError("<b>no</b>")

    async def scene():
        live = Live(**{"work": lambda seconds: True, "draw": list, failing: fail})
        live.run()
        await until(lambda: live.error)
        assert not live.running and "ValueError: &lt;b&gt;no" in live.message.value
        live.work, live.draw = (lambda seconds: True), list
        live.run()
        await until(lambda: not live.message.value)

    asyncio.run(scene())


@pytest.mark.parametrize("place", [("metadata", "cellId"), ("content", "code")])
def test_only_its_own_cells_pause_it_when_they_run_again(monkeypatch, place):
    shell = SimpleNamespace(events=EventManager(None, available_events))
    monkeypatch.setattr(live_module, "get_ipython", lambda: shell)

    def run_cell(name):
        shell.parent_header = {place[0]: {place[1]: name}}
        shell.events.trigger("pre_run_cell", None)

    async def scene():
        run_cell("made")
        live = Live(lambda seconds: True, list)
        run_cell("shown")
        live.attach()
        for cell in ("made", "shown"):
            live.run()
            await until(lambda: shell.events.callbacks["pre_run_cell"])
            run_cell("another")
            assert live.running
            run_cell(cell)
            await until(lambda: not shell.events.callbacks["pre_run_cell"])
            assert not live.running

    asyncio.run(scene())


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


def test_without_an_event_loop_run_says_what_is_missing():
    live = Live(bool, list)
    live.run()
    assert not live.running and "event loop" in live.message.value
