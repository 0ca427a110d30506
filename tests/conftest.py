import pytest
from hypothesis import settings

import autograd_lab as al
from autograd_lab.compiler import pipeline

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
pipeline.checking = True


@pytest.fixture(autouse=True)
def _seeded():
    al.seed(0)
