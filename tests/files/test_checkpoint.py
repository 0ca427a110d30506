import errno
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import autograd_lab as al
from autograd_lab import nn, optim
from autograd_lab.core.randomness import generator
from tests.files.training_run import RUNS, Run, everything, make_model
from tests.support import batch, classifier, close, same_state

HERE = Path(__file__).parent


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=HERE.parents[1]).returncode


def rewrite(path, change):
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata() | {"format_version": "1"}  # which has no checksum to spoil
    del metadata["crc32"]
    arrays = safetensors.numpy.load(path.read_bytes())
    change(arrays, metadata)
    path.write_bytes(safetensors.numpy.save(arrays, metadata))


def test_training_resumed_in_a_new_process_continues_bit_for_bit(tmp_path):
    expected = {}
    for mode, kind in RUNS:
        run, path = Run(mode, kind).train(3), tmp_path / f"{mode}-{kind}"
        al.save(path, run.saved, run.optimizer)
        al.save(tmp_path / "end", run.train(4).saved, run.optimizer)
        expected[path] = safetensors.numpy.load((tmp_path / "end").read_bytes())
    assert python("-m", "tests.files.training_run", tmp_path) == 0
    for path, arrays in expected.items():
        assert same_state(safetensors.numpy.load_file(path), arrays), path.name


def test_the_stored_version_1_file_opens():
    run = Run("compiled", "adam")
    al.load(HERE / "version_1.safetensors", run.model, run.optimizer)
    assert (run.optimizer.steps, run.optimizer.lr) == (3, 0.01)
    close(run.program.predict([[1, 0, -1, 2]]), [[0.308311, 0.286736, 0.404953]], 1e-5)
    assert generator.bit_generator.random_raw() == 13802185202439552333
    # Losses, since Adam turns the mere rounding in the gradient of a bias before batch norm into
    # steps, which show in predictions and differ between CPUs.
    close([run.program.step(*batch()) for _ in range(3)], [1.473003, 1.260831, 1.352941], 1e-5)


def test_settings_are_restored_with_the_slots_that_they_need(path):
    model, other = nn.Linear(4, 3), nn.Linear(4, 3)
    program = classifier(model, 4, optim.SGD(model.parameters(), 0.3, momentum=0.9))
    resumed = classifier(other, 4, optim.SGD(other.parameters()))
    for either in (program, resumed):
        either.step(*batch())
    al.save(path, model, program.optimizer)
    al.load(path, other, resumed.optimizer)
    for either in (program, resumed):
        either.step(*batch())
    assert same_state(model.state_dict(), other.state_dict())


def test_loading_weights_alone_leaves_the_random_stream_unless_asked(path):
    run = Run("eager", "adam").train(1)
    al.save(path, run.model, run.optimizer)
    first = generator.random()
    al.load(path, run.model)
    assert generator.random() != first
    al.load(path, run.model, random_state=True)
    assert generator.random() == first


def test_a_module_and_its_graph_share_files(path):
    first, second, third = (Run("graph", "adam").train(1) for _ in range(3))
    al.save(path, first.model, first.optimizer)
    al.load(path, second.program.graph, second.optimizer)
    al.save(path, second.program.graph)
    al.load(path, third.model)
    assert same_state(third.model.state_dict(), first.model.state_dict())
    close(third.program.predict(batch()[0]), first.program.predict(batch()[0]), 0)


def test_a_graph_may_have_missing_and_repeated_names(path):
    def build():
        h = al.input("x", (None, 4))
        for _ in range(2):
            h = nn.prune(nn.Linear(4, 4), 0.5)(nn.Linear(4, 4)(h)) * al.parameter(
                generator.random(4)
            )
        return al.Graph(h + al.parameter(generator.random(), "bias#2"))

    first, second = build(), build()
    al.save(path, first)
    al.load(path, second)
    close(second.compile().predict(batch()[0]), first.compile().predict(batch()[0]), 0)


def test_a_static_sparse_weight_must_agree(path):
    def build(weight):
        return al.Graph(al.sparse_linear(al.input("x", (None, 2)), weight))

    al.save(path, build([[1.0, 0.0]]))
    al.load(path, build([[1.0, 0.0]]))
    for other in ([[0.0, 1.0]], [[2.0, 0.0]]):
        with pytest.raises(al.ShapeError, match="fixes its weight at definition"):
            al.load(path, build(other))


def test_a_sparse_layer_of_another_shape_is_refused(path):
    al.save(path, nn.SparseLinear([[0, 1.0], [2.0, 0]]))
    with pytest.raises(al.ShapeError, match=r"\(2, 2\), not \(2, 3\)"):
        al.load(path, nn.SparseLinear([[0, 1.0, 0], [2.0, 0, 0]]))


def test_tied_weights_load_into_a_graph_and_untied_ones_are_refused(path):
    def build(tied):
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        model[1].weight = model[0 if tied else 1].weight
        return model

    first, second = build(True), build(True)
    al.save(path, first)
    al.load(path, al.Graph(second(al.input("x", (None, 4)))))
    assert same_state(first.state_dict(), second.state_dict())
    al.save(path, build(False))
    with pytest.raises(al.ShapeError, match=r"0.weight and 1.weight are one tensor"):
        al.load(path, second)


def test_arrays_keep_their_values_whatever_their_layout(path):
    holder, other = nn.Module(), nn.Module()
    arrays = [np.arange(6.0).reshape(2, 3).T, np.array(2.5), np.zeros((0, 2)), np.array([True])]
    holder.parts_ = [al.tensor(array) for array in arrays]
    holder.parts_[0].replace(arrays[0])
    other.parts_ = [al.tensor(np.zeros_like(array)) for array in arrays]
    al.save(path, holder)
    al.load(path, other)
    assert same_state(other.state_dict(), holder.state_dict())


DAMAGE = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "is truncated": lambda path: path.write_bytes(path.read_bytes()[:50]),
    "not a safetensors file": lambda path: path.write_bytes(b""),
    "is a pickle": lambda path: path.write_bytes(pickle.dumps({"weight": [1.0]})),
    "format version 3.*Upgrade": lambda p: rewrite(p, lambda a, m: m.update(format_version="3")),
    "metadata.*damaged": lambda p: rewrite(p, lambda a, m: m.update(autograd_lab="{")),
    "4.bias is missing": lambda p: rewrite(p, lambda a, m: a.pop("4.bias")),
    "extra is unexpected": lambda p: rewrite(p, lambda a, m: a.update(extra=np.zeros(1))),
    r"0.bias has shape \(2,\)": lambda p: rewrite(p, lambda a, m: a.update({"0.bias": np.ones(2)})),
    "positions must rise": lambda p: rewrite(p, lambda a, m: a["4.positions"].fill(0)),
    "too large": lambda p: rewrite(p, lambda a, m: a.update({"0.bias": np.full(6, 1e300)})),
    "float64, not float32": lambda p: rewrite(p, lambda a, m: a.update({"0.bias": np.ones(6)})),
    "square_sum is missing": lambda p: rewrite(
        p, lambda a, m: a.pop("optimizer/4.bias/square_sum")
    ),
    "holds no optimizer": lambda path: al.save(path, make_model()),
    "SGD, not AdamW": lambda p: al.save(p, m := make_model(), optim.SGD(m.parameters())),
    "lr was a function": lambda p: al.save(p, m := make_model(), optim.AdamW(m.parameters(), abs)),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_file_that_does_not_fit_is_refused_and_loads_nothing(path, message):
    saved, run = Run("eager", "adam").train(1), Run("eager", "adam")
    saved.optimizer.lr = 0.5
    al.save(path, saved.model, saved.optimizer)
    DAMAGE[message](path)
    before = everything(run.model, run.optimizer)
    with pytest.raises(ValueError, match=message) as raised:
        al.load(path, run.model, run.optimizer)
    assert str(path) in str(raised.value)
    assert everything(run.model, run.optimizer) == before


def test_wrong_arguments_are_named(path):
    model = nn.Linear(2, 2)
    with pytest.raises(TypeError, match="path comes first"):
        al.save(model, path)
    with pytest.raises(TypeError, match=r"optim\.SGD"):
        al.save(path, model, model)
    with pytest.raises(al.GraphError, match="not in this model"):
        al.save(path, model, optim.SGD(nn.Linear(2, 2).parameters()))
    with pytest.raises(FileNotFoundError, match="nowhere/model"):
        al.save(path.parent / "nowhere" / "model", model)
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        al.load(path, model)


@pytest.mark.parametrize("write", [al.save, lambda path, graph: al.to_onnx(graph, path)])
def test_a_full_disk_leaves_the_old_file_whole(path, monkeypatch, write):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.safetensors"):
        write(path, classifier(make_model(), 4).graph)
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


def test_a_process_that_dies_while_saving_leaves_the_old_file_whole(path):
    path.write_bytes(b"old")
    script = "import os, sys, autograd_lab as al; os.fsync = lambda _: os._exit(9); "
    assert python("-c", script + "al.save(sys.argv[1], al.nn.Linear(2, 2))", path) == 9
    assert path.read_bytes() == b"old"


@pytest.mark.skipif(os.name == "nt", reason="needs links and permission bits")
def test_saving_over_a_file_keeps_its_permissions_and_the_links_to_it(path):
    path.touch(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    al.save(link, nn.Linear(2, 2))
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    al.load(path, nn.Linear(2, 2))


def test_any_flipped_bit_is_called_damage(path):
    model = nn.Linear(2, 2)
    al.save(path, model, optimizer := optim.Adam(model.parameters()))
    whole = path.read_bytes()
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            al.load(path, model, optimizer)


def test_a_damaged_header_of_version_1_is_a_value_error(path):
    run, whole, refused = Run("compiled", "adam"), (HERE / "version_1.safetensors").read_bytes(), 0
    for position in range(whole.index(b"autograd_lab"), whole.index(b"dtype")):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 2]) + whole[position + 1 :])
        try:
            al.load(path, run.model, run.optimizer)
        except ValueError:
            refused += 1
    assert refused > 100


def test_a_graphs_repeated_names_in_version_1_go_by_order_of_creation(path):
    second, first = al.parameter(0.0, "w"), al.parameter(0.0, "w")
    arrays, notes = {"w": np.array(2.0), "w#2": np.array(1.0)}, '{"ties":{},"sparse_shapes":{}}'
    safetensors.numpy.save_file(arrays, path, {"format_version": "1", "autograd_lab": notes})
    al.load(path, al.Graph(al.sin(first) * second))
    assert (first.item(), second.item()) == (1, 2)
