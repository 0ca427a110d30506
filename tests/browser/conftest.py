import pytest

from tests.browser.harness import start_lab


@pytest.fixture(scope="session")
def session_lab():
    """One JupyterLab for the whole run. Use it directly to share a notebook between tests."""
    with start_lab() as lab:
        yield lab


@pytest.fixture
def lab(session_lab):
    """The JupyterLab of `harness.py`. The notebooks that a test opens are closed after it."""
    already_open = len(session_lab.notebooks)
    yield session_lab
    for notebook in session_lab.notebooks[already_open:]:
        notebook.close()
