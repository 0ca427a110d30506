"""The live widgets in a real kernel, spoken to as Colab does.

Colab names a cell in its own way, and keeps only the updates that come while a request is being
handled. `.ci/run` also runs this file on Colab's versions of the kernel and the widgets.
"""

import time

import pytest
from jupyter_client.manager import start_new_kernel

from tests.training.programs import MAIN_JOB

WIDGETS = {
    "trainer": MAIN_JOB,
    "playground": "import autograd_lab as al\nplayground = al.Playground()",
}


class Page:
    """Holds each widget's state, from the messages between a request and its idle status."""

    def __init__(self, manager, client):
        self.manager, self.client, self.models, self.outputs = manager, client, {}, []

    def send(self, kind, content, metadata=None):
        request = self.client.session.msg(kind, content, metadata=metadata or {})
        self.client.shell_channel.send(request)
        while True:
            message = self.client.get_iopub_msg(timeout=60)
            content = message["content"]
            assert message["msg_type"] != "error", "\n".join(content["traceback"])
            if message["parent_header"].get("msg_id") != request["msg_id"]:
                continue
            if content.get("execution_state") == "idle":
                return
            if "comm_id" in content:
                state = content["data"].get("state", {})
                self.models.setdefault(content["comm_id"], {}).update(state)
            elif "data" in content:
                self.outputs.append(content["data"])

    def run(self, code, cell):
        self.send("execute_request", {"code": code, "silent": False}, {"colab": {"cell_id": cell}})

    def find(self, **state):
        return [id for id, model in self.models.items() if state.items() <= model.items()][-1]

    def click(self, name):
        data = {"method": "custom", "content": {"event": "click"}}
        self.send("comm_msg", {"comm_id": self.find(description=name), "data": data})

    def edit(self, id, value):
        data = {"method": "update", "state": {"value": value}, "buffer_paths": []}
        self.send("comm_msg", {"comm_id": id, "data": data})

    def frame(self):
        """Move each slider whose value is too large back to its maximum, as its view does."""
        sliders = {id: m for id, m in self.models.items() if m.get("_view_count") == 0}
        for id in [id for id, slider in sliders.items() if slider["value"] > slider["max"]]:
            sliders[id]["value"] = sliders[id]["max"]
            self.edit(id, sliders[id]["max"])

    def press_run(self):
        self.edit(self.find(description="Run"), True)

    @property
    def is_running(self):
        return self.models[self.find(_model_name="ToggleButtonModel")]["description"] == "Pause"

    @property
    def status(self):
        values = (str(model.get("value")) for model in self.models.values())
        return next(value for value in values if ">epoch<" in value and "<svg" not in value)


@pytest.fixture(scope="module")
def kernel():
    manager, client = start_new_kernel()
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture(params=WIDGETS)
def page(kernel, request):
    page = Page(*kernel)
    page.run(f"{WIDGETS[request.param]}\nshown = {request.param}\nshown", "first")
    return page


def test_every_control_answers_inside_its_handler(page):
    still, widget = page.outputs
    assert "application/vnd.jupyter.widget-view+json" in widget and "Run this" in still["text/html"]
    start = page.status
    page.click("Step")
    assert page.status != start
    page.click("Reset")
    assert page.status == start
    page.press_run()
    for _ in range(3):
        before = page.status
        page.frame()
        assert page.is_running and page.status != before
    page.edit(page.find(description="Pause"), False)
    assert not page.is_running
    page.run("shown.reset()", "second")
    assert page.status == start


def test_its_cell_pauses_it_even_after_an_edit(page):
    page.press_run()
    page.run("1 + 1", "second")
    assert page.is_running
    page.run("1 + 1", "first")
    assert not page.is_running


def test_stop_between_two_frames_pauses_it(page):
    page.press_run()
    deadline = time.monotonic() + 30
    while page.is_running and time.monotonic() < deadline:
        page.frame()
        time.sleep(0.1)  # a kernel is between requests only some time after it says "idle"
        page.manager.interrupt_kernel()
        time.sleep(0.1)
        page.frame()
    assert not page.is_running
