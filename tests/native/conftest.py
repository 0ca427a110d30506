import pytest

from autograd_lab.backends.native import tables, team


@pytest.fixture(params=[1, 3], ids=["one thread", "three threads"])
def threads(request, monkeypatch):
    """Even the smallest call is cut into parts."""
    monkeypatch.setattr(team, "size", lambda: request.param)
    for name in "WORTH_A_TEAM", "SMALLEST_SHARED_TABLE":
        monkeypatch.setattr(tables, name, 0)
    monkeypatch.setattr(tables, "SMALLEST_PART", 1)
