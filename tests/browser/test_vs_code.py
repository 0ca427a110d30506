"""Stored lessons in code-server, which is VS Code in a browser. It has no MathJax and no kernel."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import nbformat
import pytest

from tests.browser.harness import PATIENCE, expect
from tests.browser.reading import FAULTS
from tests.display.things import Page

LESSONS = sorted((Path(__file__).parents[2] / "notebooks").glob("[0-9]*.ipynb"))
SETTINGS = {
    "workbench.editorAssociations": {"*.ipynb": "jupyter-notebook"},  # and never as JSON text
    "workbench.startupEditor": "none",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "chat.disableAIFeatures": True,
}


@pytest.fixture(scope="module")
def code_server(tmp_path_factory):
    """The address of a running code-server."""
    program, home = shutil.which("code-server"), tmp_path_factory.mktemp("code-server")
    assert program, "this test needs `code-server` on the PATH"
    (home / "data" / "User").mkdir(parents=True)
    (home / "data" / "User" / "settings.json").write_text(json.dumps(SETTINGS))
    command = [
        *(program, "--bind-addr=127.0.0.1:0", "--auth=none", "--disable-workspace-trust"),
        *("--disable-telemetry", "--disable-update-check", f"--config={home / 'config.yaml'}"),
        *(f"--user-data-dir={home / 'data'}", f"--extensions-dir={home / 'extensions'}"),
    ]
    path = f"{Path(program).parent}{os.pathsep}{os.environ['PATH']}"  # it needs its own Node.js
    environment = os.environ | {"HOME": str(home), "PATH": path, "EXTENSIONS_GALLERY": "{}"}
    log = home / "log"
    with log.open("w") as file:
        server = subprocess.Popen(
            command, env=environment, stdout=file, stderr=file, start_new_session=True
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while not (listening := re.search(r"listening on (http://\S+/)", log.read_text())):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield listening[1]
    finally:
        os.killpg(server.pid, signal.SIGTERM)  # the command is a script that starts the server
        server.wait(PATIENCE)


def open_as_notebook(page, name):
    """Until VS Code has loaded its notebook extension, it opens the file as JSON. So try again."""
    deadline = time.monotonic() + 2 * PATIENCE
    page.set_default_timeout(PATIENCE * 1000)
    while time.monotonic() < deadline:
        page.get_by_role("treeitem", name=name).first.click()
        editor = page.locator(
            ".editor-instance > .notebook-editor, .editor-instance .monaco-editor"
        )
        if "notebook-editor" in editor.first.get_attribute("class"):
            return
        page.get_by_role("tab", name=name).click(button="middle")
        page.wait_for_timeout(2000)
    raise AssertionError(f"{name} opens only as text")


def html_of(cell):
    return "".join(
        output.get("data", {}).get("text/html", "") for output in cell.get("outputs", [])
    )


def quick_start():
    return nbformat.read(LESSONS[1], as_version=4).cells


def cells_with_most_formulas():
    cells = (cell for lesson in LESSONS for cell in nbformat.read(lesson, as_version=4).cells)
    return sorted(cells, key=lambda cell: html_of(cell).count(r"\displaystyle"))[-10:]


@pytest.mark.parametrize("cells", [quick_start, cells_with_most_formulas])
def test_stored_outputs_can_be_read(session_lab, code_server, tmp_path, cells):
    renamed = [nbformat.from_dict({**cell, "id": f"cell-{n}"}) for n, cell in enumerate(cells())]
    notebook = nbformat.v4.new_notebook(cells=renamed)
    nbformat.write(notebook, tmp_path / "lesson.ipynb")
    stored = Page("".join(map(html_of, notebook.cells)))
    assert "img" in stored.tags

    # VS Code renders only what is in view, hence the tall window.
    with session_lab.browser.new_page(viewport={"width": 1280, "height": 16_000}) as page:
        page.route(lambda url: not url.startswith(code_server), lambda route: route.abort())
        page.goto(f"{code_server}?folder={tmp_path}")
        open_as_notebook(page, "lesson.ipynb")
        outputs = page.frame_locator("iframe.webview").frame_locator("iframe").locator(".output")
        expect(outputs.locator("img[src^='data:']")).to_have_count(stored.tags.count("img"))
        expect(outputs.locator("math")).to_have_count(stored.text.count(r"\displaystyle"))
        assert outputs.evaluate_all(FAULTS) == []
