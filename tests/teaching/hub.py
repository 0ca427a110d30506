"""A real JupyterHub on loopback, set up with the very lines of the teaching guide.

It needs `configurable-http-proxy` on the PATH. All its users share the account that runs the tests,
each with a home folder of their own.
"""

import os
import secrets
import shlex
import shutil
import site
import socket
import subprocess
import sys
import time
import venv
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.teaching.classroom import blocks_of_the_guide

PATIENCE = 180  # seconds
PANELS, SPAWNER, EXCHANGE = blocks_of_the_guide("Serve a class on JupyterHub")
PASSWORD = secrets.token_hex()

# What a real hub has in its own way: addresses, accounts and homes.
SITE = """
c.JupyterHub.bind_url = "http://127.0.0.1:{ports[0]}"
c.JupyterHub.hub_bind_url = "http://127.0.0.1:{ports[1]}"
c.ConfigurableHTTPProxy.api_url = "http://127.0.0.1:{ports[2]}"
c.JupyterHub.authenticator_class = "shared-password"
c.SharedPasswordAuthenticator.user_password = {password!r}
c.Authenticator.allowed_users = {students!r}
c.JupyterHub.spawner_class = "simple"
c.SimpleLocalProcessSpawner.home_dir_template = {homes!r}
c.Spawner.ip = "127.0.0.1"
c.Spawner.env_keep = ["PATH", "PYTHONPATH", "LANG"]
c.Spawner.http_timeout = {patience}
c.Spawner.args = ["--allow-root"]
"""
LAB = """
c.LabApp.expose_app_in_browser = True
c.LabApp.extension_manager = "readonly"  # the default one asks a package index for news
"""
OFFLINE = """{"@jupyterlab/apputils-extension:notification":
    {"fetchNews": "false", "checkForUpdates": false}}"""


def make_environment(prefix):
    """A virtualenv with our packages and its own Jupyter settings, which the guide changes."""
    venv.create(prefix, symlinks=True)
    (packages,) = prefix.glob("lib/python*/site-packages")
    lines = (f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages())
    (packages / "outer.pth").write_text("".join(lines))
    for folder in ("etc/jupyter", "share/jupyter", "share/jupyterhub"):
        shutil.copytree(Path(sys.prefix, folder), prefix / folder)
    scripts = Path(sys.prefix, "bin")
    for script in [*scripts.glob("jupyter*"), scripts / "nbgrader", scripts / "autograd-lab"]:
        _, body = script.read_text().split("\n", 1)
        (prefix / "bin" / script.name).write_text(f"#!{prefix / 'bin' / 'python'}\n{body}")
        (prefix / "bin" / script.name).chmod(0o755)
    (prefix / "etc/jupyter/jupyter_lab_config.py").write_text(LAB)
    settings = prefix / "share/jupyter/lab/settings"
    settings.mkdir(exist_ok=True)
    (settings / "overrides.json").write_text(OFFLINE)


def free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


class Hub:
    def __init__(self, folder, students):
        assert shutil.which("configurable-http-proxy"), "JupyterHub needs it on the PATH"
        self.folder, prefix, ports = folder, folder / "environment", free_ports(3)
        self.url = f"http://127.0.0.1:{ports[0]}"
        self.environment = os.environ | {
            "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.home("teacher")),
        }
        make_environment(prefix)
        for student in students:
            # nbgrader would take the student's name from the system account.
            (self.home(student) / ".jupyter").mkdir(parents=True)
            config = self.home(student) / ".jupyter" / "nbgrader_config.py"
            config.write_text(f"c.CourseDirectory.student_id = {student!r}")
        self.home("teacher").mkdir()

        for line in PANELS.splitlines():
            self.run(line, folder)
        homes = str(self.home("{username}"))
        own = SITE.format(
            ports=ports, password=PASSWORD, students=set(students), homes=homes, patience=PATIENCE
        )
        (folder / "jupyterhub_config.py").write_text(own + SPAWNER)
        (folder / "exchange").mkdir()
        shared = EXCHANGE.replace("/srv/nbgrader", str(folder))
        assert shared != EXCHANGE
        (prefix / "etc/jupyter/nbgrader_config.py").write_text(shared)

    def home(self, user):
        return self.folder / "home" / user

    def run(self, line, folder, user="teacher"):
        """Run a command as if that user had typed it in a terminal."""
        environment = self.environment | {"HOME": str(self.home(user))}
        result = subprocess.run(
            shlex.split(line), cwd=folder, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr

    @contextmanager
    def running(self):
        log = self.folder / "log"
        with log.open("w") as file:
            hub = subprocess.Popen(
                ["jupyterhub"], cwd=self.folder, env=self.environment, stdout=file, stderr=file
            )
        try:
            deadline = time.monotonic() + PATIENCE
            while "JupyterHub is now running" not in log.read_text():
                assert hub.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield
        finally:
            hub.terminate()  # it stops its proxy and the students' servers
            hub.wait(PATIENCE)
