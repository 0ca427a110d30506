import copy
import pickle
import subprocess
import sys
import threading
import warnings

import numpy as np
import pandas as pd
import pytest

import autograd_lab as al
from tests.support import close

f32, f64 = np.dtype("float32"), np.dtype("float64")


def test_importing_and_training_load_only_numpy():
    script = """
import sys, autograd_lab as al
model = al.nn.Linear(2, 1)
graph = al.Graph(loss=model(al.input("x", (None, 2))).sum())
graph.compile(al.optim.Adam(model.parameters())).step([[1, 2]])
print(*{name.split(".")[0] for name in sys.modules})
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "numpy" in loaded
    assert not loaded & {"scipy", "matplotlib", "ipywidgets", "graphviz", "pandas", "IPython"}


def test_arrays_cross_the_boundary_only_as_copies():
    data = np.ones(3)
    x = al.parameter(data)
    y = x * data
    handed = x.value
    data[:] = 5
    y.sum().backward()
    first = x.grad
    y.sum().backward()
    x.value = data
    data[:] = 7
    assert (handed.tolist(), first.tolist(), x.tolist()) == ([1] * 3, [1] * 3, [5] * 3)
    for tensor in (x, y, x.T, x[:1]):
        with pytest.raises(ValueError, match="read-only"):
            tensor.value[0] = 0


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda x: x * 2.5, f32),
        (lambda x: np.float64(2) * x, f32),
        (lambda x: x + np.arange(2), f32),
        (lambda x: x * (x > 0), f32),
        (lambda x: x + np.ones(2), f64),
        (lambda x: al.where(x > 0, x, 0.0), f32),
        (lambda x: al.exp(np.uint8([20, 1])), f64),
        (lambda x: al.tensor([1, 2]) / 2, f64),
        (lambda x: al.tensor([1, 2]) * 2, np.int64),
        (lambda x: al.tensor(np.uint8([1])) + 300, np.int64),
        (lambda x: (x > 0).sum(), np.int64),
        (lambda x: 1 - (x > 0), np.int64),
    ],
)
def test_only_float_arrays_widen_a_float(make, dtype):
    assert make(al.tensor(np.ones(2, f32))).value.dtype == dtype


def test_a_gradient_has_its_tensors_dtype():
    x = al.parameter(np.ones(2, f32))
    (x * np.ones(2)).sum().backward()
    assert x.grad.dtype == f32


def test_updating_and_freezing_by_hand():
    w = al.parameter(np.ones(2, f32))
    (w * w).sum().backward()
    with pytest.raises(al.GraphError, match="no_grad"):
        w -= 1
    same = w
    with al.no_grad():
        w -= 0.25 * w.grad.astype(f64)
    assert w is same and w.tolist() == [0.5, 0.5] and w.dtype == f32
    with pytest.raises(al.ShapeError):
        w.value = [1, 2, 3]
    w.requires_grad = False
    with pytest.raises(al.GraphError, match="needs a gradient"):
        w.sum().backward()


def test_a_running_total_keeps_its_history():
    w, total = al.parameter(2.0), al.tensor(0.0)
    for _ in range(3):
        total += w * w
    total.backward()
    assert w.grad == 12


def test_no_gradient_is_computed_that_nobody_needs():
    calls = []
    spy = al.custom_op(lambda x: x, lambda grad, y, x: calls.append(1) or grad)
    data, w = al.tensor([1.0]), al.parameter([2.0])
    loss = (spy(data) * w).sum()
    loss.backward()
    al.Graph(loss=loss).compile().backward()
    assert not calls and data.grad is None and w.grad == [2]


def test_snapshots_have_no_history_and_on_placeholders_stop_the_gradient():
    w, x = al.parameter(1.0), al.input("x", (None,))
    with al.no_grad():
        assert not (w * 2).requires_grad and not (w * 2).inputs
        assert (x * 2).op.name == "stop_gradient"
    assert not w.detach().requires_grad
    assert x.detach().op.name == "stop_gradient"


def test_no_grad_belongs_to_its_own_thread():
    w, seen = al.parameter(1.0), []
    with al.no_grad():
        thread = threading.Thread(target=lambda: seen.append((w * 2).requires_grad))
        thread.start()
        thread.join()
    assert seen == [True]


def test_a_non_scalar_needs_the_gradient_that_arrives():
    x = al.parameter([1.0, 2.0])
    with pytest.raises(al.ShapeError, match="not a scalar"):
        (x * x).backward()
    with pytest.raises(al.ShapeError, match="shape"):
        (x * x).backward([1.0])
    (x * x).backward([1, 10])
    assert x.grad.tolist() == [2, 40]


def test_it_behaves_as_an_array_does():
    x = al.parameter([[1.0, 2.0], [3.0, 4.0]])
    assert len(x) == 2 and [row.tolist() for row in x] == x.tolist()
    assert f"{x[0, 1]:.2f}" == "2.00" and float(x[1, 0]) == 3 and bool(x[0, 0])
    assert (x == 2).tolist() == [[False, True], [False, False]] and {x: 1}[x] == 1
    assert isinstance(np.ones(2) @ x, al.Tensor) and isinstance(np.ones(2) - x, al.Tensor)
    close(np.asarray(x), x.value)
    with pytest.raises(IndexError):
        x[2]
    with pytest.raises(TypeError, match="where"):
        x[0] = 1
    for theirs, ours in [("data", "value"), ("view", "reshape"), ("numpy", "value")]:
        with pytest.raises(AttributeError, match=ours):
            getattr(x, theirs)


def test_numpy_functions_run_our_ops_or_refuse_to_lose_a_gradient():
    x = al.parameter([1.0, 2.0])
    (np.sum(np.exp(x)) + np.dot(x, x) + np.concatenate([x, x]).mean()).backward()
    close(x.grad, np.exp(x.value) + 2 * x.value + 0.5)
    for lacking in (np.cumprod, np.arctan, np.linalg.det, lambda t: np.sum(t, where=True)):
        with pytest.raises(al.GraphError, match=r"\.value"):
            lacking(x)
    assert np.cumprod(x.detach()).tolist() == [1, 2] and np.shape(x) == (2,)


def test_matplotlib_reads_the_value():
    from matplotlib.figure import Figure

    x = al.parameter([1.0, 2.0])
    axes = Figure().subplots()
    assert axes.plot(x * 2)[0].get_ydata().tolist() == [2, 4]
    assert axes.plot(x, x * 3)[0].get_ydata().tolist() == [3, 6]
    assert axes.scatter(x, x).get_offsets().tolist() == [[1, 1], [2, 2]]


def test_copying_tensors_with_history_points_to_stack():
    x = al.parameter(1.0)
    for data in (x, [x, x], [[x], [x]]):
        with pytest.raises(al.GraphError, match="stack"):
            al.tensor(data)


def test_data_frames_work_and_bad_columns_are_named():
    frame = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5], "c": [True, False]})
    expected = [[1, 0.5, 1], [2, 1.5, 0]]
    for variant in (frame, frame.convert_dtypes(), frame.astype(object)):
        assert al.tensor(variant).tolist() == expected
    assert (frame["b"] * al.parameter(2.0)).requires_grad
    with pytest.raises(ValueError, match=r"'island' holds text \('Dream'"):
        al.tensor(frame.assign(island=["Dream", "Biscoe"]))
    for hole in ([1.0, None], pd.array([1, None])):
        with pytest.raises(ValueError, match="'mass' has 1 missing"):
            al.tensor(frame.assign(mass=hole))


@pytest.mark.parametrize(
    ("data", "cause"),
    [("12", "text"), ([[1], [1, 2]], "different lengths"), ([1, None], "None"), (1j, "real")],
)
def test_data_that_is_no_array_of_numbers_is_refused(data, cause):
    with pytest.raises(ValueError, match=cause):
        al.tensor(data)


def test_a_column_against_a_row_warns_unless_the_intent_is_stated():
    column, row = al.parameter(np.ones((3, 1))), al.parameter(np.ones(3))
    with pytest.warns(UserWarning, match=r"\[None, :\]") as caught:
        loss = (column - row).sum()
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        column - row[None, :]
        loss.backward()
        al.Graph(loss=loss).compile().backward()


def test_shapes_are_checked_when_the_node_is_made():
    x = al.input("x", (None, 3))
    with pytest.raises(al.ShapeError, match=r"matmul\(x of shape \(batch, 3\), w of .*transpose"):
        x @ al.parameter(np.ones((2, 3)), "w")
    with pytest.raises(al.ShapeError, match=r"^linear\("):
        al.linear(x, np.ones((2, 4)))
    with pytest.raises(al.ShapeError, match="batch and points"):
        x + al.input("z", ("points", 3))


def test_unknown_sizes_multiply_and_serve_as_scalars():
    h = al.input("h", (None, "time", 2))
    B, T, _ = h.shape
    rows = h.reshape(B * T, -1)
    assert rows.shape == (B * T, 2)
    positions = al.parameter(np.arange(10.0, dtype=f32))[:T]
    graph = al.Graph(
        {"mean": rows.sum() / B / T**0.5, "steps": h[:, 1:] - h[:, :-1], "at": positions}
    )
    results = graph.compile().predict(np.ones((3, 4, 2)))
    assert results["mean"] == 4 and results["mean"].dtype == f32
    assert results["steps"].shape == (3, 3, 2) and results["at"].tolist() == [0, 1, 2, 3]
    for counting in (lambda: int(B), lambda: range(B), lambda: len(h), lambda: list(h)):
        with pytest.raises(al.GraphError, match="not known"):
            counting()


KEYS = [0, -1, None, ..., slice(1, None), slice(None, None, -2), [1, 0, 1], [[0], [1]], []]


def test_indexing_matches_numpy():
    array = np.arange(24.0).reshape(2, 3, 4)
    random = np.random.default_rng(0)
    options = [*KEYS, np.array([True, False, True]), np.array(1)]
    valid = 0
    for _ in range(600):
        key = tuple(options[i] for i in random.integers(len(options), size=random.integers(1, 5)))
        try:
            expected = array[key]
        except IndexError:
            with pytest.raises((IndexError, al.ShapeError)):
                al.tensor(array)[key]
            continue
        valid += 1
        close(al.tensor(array)[key].value, expected)
        assert al.input("x", array.shape)[key].shape == expected.shape
    assert valid > 200


def test_a_computed_mask_is_eager_only():
    x = al.parameter([1.0, -2.0, 3.0])
    loss = x[x > 0].sum()
    loss.backward()
    assert x.grad.tolist() == [1, 0, 1] and "true_positions" in al.trace(loss).schedule.source
    with pytest.raises(al.GraphError, match="where"):
        al.Graph(loss).compile()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_long_history_can_be_copied(clone):
    x = y = al.parameter(1.0, "x")
    for _ in range(3000):
        y = y + x
    new_x, new_y = clone((x, y))
    new_y.backward()
    assert (new_x.name, new_x.grad, x.grad) == ("x", 3001, None)
