import signal

import pytest

from tests.interrupts import WORK, interrupt


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="Windows has no interval timer")
@pytest.mark.parametrize("name", WORK)
def test_an_interrupt_leaves_nothing_half_done_and_no_setting_on(name):
    interrupt(name, 100)
