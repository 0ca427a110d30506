import pytest

import autograd_lab as al
from tests.display.things import X, Y, classifier, page


def test_a_profile_times_every_step_that_does_work():
    trace = classifier()[2].trace(X, Y, optimized=True)
    profile = trace.profile(repeats=2)
    assert list(profile.seconds) == list(trace.schedule)
    assert not any(time for step, time in profile.seconds.items() if step.buffer is None)
    assert list(profile.by_phase()) == ["forward", "backward", "update"]
    assert sum(profile.by_phase().values()) == pytest.approx(profile.total)
    assert page(profile).tags.count("tr") == 1 + len(trace.schedule)


def test_a_profile_runs_the_taken_branch_as_often_as_asked_and_never_the_other():
    calls = []

    def counting(name):
        return al.custom_op(lambda x: calls.append(name) or x, lambda grad, output, x: grad, name)

    a = al.parameter(1.0)
    trace = al.trace(al.cond(a > 0, counting("taken"), counting("untaken"), a))
    calls.clear()
    trace.profile(repeats=3)
    assert calls == ["taken"] * 3


def test_repeats_must_be_a_count():
    with pytest.raises(ValueError, match="whole number above 0"):
        al.trace(al.exp(al.tensor(1.0))).profile(repeats=0)
