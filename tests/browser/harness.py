"""A real JupyterLab on loopback, in headless Chromium. Tests get it as the `lab` fixture.

In a script that runs from the project's root:

    with start_lab() as lab:
        notebook = lab.open(["import autograd_lab as al", "al.tensor([1, 2])"], theme="dark")
        notebook.run_all()
        print(notebook.output(1).inner_text())
        notebook.screenshot("tensor.png", cell=1)

Each lab has its own port and folders, so several can run at once. The server and its kernels
use the Python that runs this file.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
from nbformat.sign import NotebookNotary
from playwright.sync_api import expect, sync_playwright

PATIENCE = 60  # seconds
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},  # follows the page's colour scheme
    "notebook-extension/tracker": {"windowingMode": "none"},  # keeps every cell in the page
}
PANEL = "window.jupyterapp.shell.currentWidget"
READY = """() => window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel
    ?.status === "idle" && !document.getElementById("jupyterlab-splash")"""

expect.set_options(timeout=PATIENCE * 1000 / 2)


class Notebook:
    """An open notebook. `page` is Playwright's, and cells count from 0, Markdown included."""

    def __init__(self, page):
        self.page = page

    def cell(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def output(self, index):
        return self.cell(index).locator(".jp-OutputArea").first

    def run(self, index, may_fail=False):
        """Run a cell and wait for it. An error in the cell fails, unless `may_fail`."""
        self.page.evaluate(
            f"""async index => {{
                {PANEL}.content.activeCellIndex = index;
                {PANEL}.content.deselectAll();
                await window.jupyterapp.commands.execute("notebook:run-cell");
            }}""",
            index,
        )
        errors = [out for out in self.cells()[index].get("outputs", []) if "traceback" in out]
        assert may_fail or not errors, "\n".join(errors[0]["traceback"])

    def begin(self, index):
        """Start a cell, and do not wait for it."""
        self.page.evaluate(
            f"""{PANEL}.content.activeCellIndex = {index};
            void window.jupyterapp.commands.execute("notebook:run-cell")"""
        )

    def run_all(self):
        for index, cell in enumerate(self.cells()):
            if cell["cell_type"] == "code":
                self.run(index)

    def cells(self):
        """The cells with their outputs, as they would be saved."""
        return self.page.evaluate(f"{PANEL}.content.model.toJSON().cells")

    def evaluate(self, expression):
        """The value of a Python expression in the kernel. It must be fit for JSON."""
        reply = self.page.evaluate(
            f"""async value => {{
                const request = {{code: "", silent: true, user_expressions: {{value}}}};
                const kernel = {PANEL}.sessionContext.session.kernel;
                for (;;) {{  // just after an error, a kernel turns requests away
                    const reply = (await kernel.requestExecute(request).done).content;
                    if (reply.status !== "aborted") return reply.user_expressions.value;
                }}
            }}""",
            f"__import__('json').dumps(({expression})).encode().hex()",
        )
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return json.loads(bytes.fromhex(reply["data"]["text/plain"].strip("'")))

    def screenshot(self, path, cell=None):
        """Save a picture of the window, or of one cell's whole output."""
        if cell is None:
            self.page.screenshot(path=path)
            return
        window, output = self.page.viewport_size, self.output(cell)
        height = max(window["height"], int(output.bounding_box()["height"]) + 400)
        self.page.set_viewport_size(window | {"height": height})
        output.evaluate("output => output.scrollIntoView({block: 'center'})")
        output.screenshot(path=path)
        self.page.set_viewport_size(window)

    def command(self, name, cell=None):
        """Run one of JupyterLab's commands, such as "docmanager:save", with a cell selected."""
        if cell is not None:
            self.page.evaluate(f"{PANEL}.content.activeCellIndex = {cell}")
        self.page.evaluate(
            "async name => void await window.jupyterapp.commands.execute(name)", name
        )

    def kernel(self, method):
        """Call "interrupt", "restart" or "shutdown", as the Kernel menu does."""
        self.page.evaluate(f"{PANEL}.sessionContext.session.kernel.{method}()")

    def reload(self):
        """Reload the page. The kernel lives on, and what was not saved is lost."""
        self.page.once("dialog", lambda dialog: dialog.accept())
        self.page.reload()
        self.wait_until_ready()

    def wait_until_ready(self):
        self.page.wait_for_function(READY)

    def close(self):
        """Shut down the kernel and the page."""
        if not self.page.is_closed():
            self.page.evaluate(f"{PANEL}.sessionContext.shutdown()")
            self.page.context.close()


class Lab:
    def __init__(self, browser, url, token, home):
        self.browser, self.url, self.token, self.home = browser, url, token, home
        self.folder = home / "notebooks"  # the kernels' working directory
        self.notebooks = []

    def open(self, source, theme="light", trusted=True, width=1280, height=800, file_browser=False):
        """Open a list of code cells, or a copy of a stored notebook, with a kernel of its own.

        `theme` is "light" or "dark". Trust matters for stored outputs only: JupyterLab trusts
        whatever it has just run.
        """
        if isinstance(source, (str, Path)):
            content = nbformat.read(source, as_version=4)
        else:
            content = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, source)])
        content.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        name = f"notebook-{len(self.notebooks)}"
        content.metadata.title = name  # a signature covers every notebook of equal content
        nbformat.write(content, self.folder / f"{name}.ipynb")
        if trusted:
            stored = nbformat.read(self.folder / f"{name}.ipynb", as_version=4)
            NotebookNotary(data_dir=str(self.home / "data")).sign(stored)

        window = {"width": width, "height": height}
        page = self.browser.new_context(viewport=window, color_scheme=theme).new_page()
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(f"{self.url}lab/workspaces/{name}/tree/{name}.ipynb?token={self.token}")
        page.wait_for_function(READY)
        if not file_browser:
            page.evaluate("window.jupyterapp.shell.collapseLeft()")
        self.notebooks.append(Notebook(page))
        return self.notebooks[-1]


@contextmanager
def start_lab():
    chromium = shutil.which("chromium")
    assert chromium, "the browser tests need `chromium` on the PATH"
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        _server(Path(folder)) as (url, token),
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS) as browser,
    ):
        yield Lab(browser, url, token, Path(folder))


@contextmanager
def _server(home):
    folders = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    for name in [*folders.values(), "notebooks"]:
        (home / name).mkdir()
    for plugin, settings in SETTINGS.items():
        path = home / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    page_config = home / "config" / "labconfig" / "page_config.json"
    page_config.parent.mkdir()
    page_config.write_text('{"exposeAppInBrowser": true}')  # JupyterLab 3 loses it as a flag
    token = secrets.token_hex()
    environment = os.environ | {key: str(home / name) for key, name in folders.items()}
    environment |= {"JUPYTER_TOKEN": token, "OPENBLAS_NUM_THREADS": "1"}
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
        *("--ip=127.0.0.1", "--port=0"),
        "--LabApp.extension_manager=readonly",  # the default one asks a package index for news
    ]
    with (home / "log").open("w") as log:
        server = subprocess.Popen(
            command, cwd=home / "notebooks", env=environment, stdout=log, stderr=log
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while not any((home / "runtime").glob("jpserver-*-open.html")):
            assert server.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
            time.sleep(0.1)
        (info,) = (home / "runtime").glob("jpserver-*.json")
        yield json.loads(info.read_text())["url"], token
    finally:
        server.terminate()
        server.wait(PATIENCE)
