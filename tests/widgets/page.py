"""Stands in for the page, for tests that have no browser."""


def frame(live):
    """Answer the heartbeat, as a view does."""
    live.heartbeat.value = live.heartbeat.max


def press_run(live):
    live.button.value = not live.button.value


def until_paused(live):
    for _ in range(1000):
        frame(live)
        if not live.running:
            return
    raise AssertionError("the run did not pause")
