import numpy as np
import pytest
from safetensors.numpy import save_file

import autograd_lab as al
from autograd_lab.models import resnet18
from tests.support import same_state


def test_it_loads_from_a_folder_and_refuses_what_does_not_fit(tmp_path):
    model, file = resnet18(), tmp_path / "model.safetensors"
    assert sum(p.size for p in model.parameters()) == 11_689_512 and model.training
    save_file(state := model.state_dict(), file)
    loaded = resnet18(tmp_path)
    assert same_state(loaded.state_dict(), state) and not loaded.training
    with pytest.raises(al.ShapeError, match=r"transpose\(2, 0, 1\)"):
        loaded(np.zeros((32, 32, 3)))

    for wrong, message in [
        ({"layer1.2.conv1.weight": np.zeros(1)}, "not a ResNet-18"),
        ({"conv1.weight": np.zeros(1)}, r"conv1.weight has shape \(1,\)"),
        ({"fc.bias": np.zeros(1000)}, "has no conv1.weight"),
    ]:
        save_file(wrong, file)
        with pytest.raises(al.ShapeError, match=message):
            resnet18(tmp_path)


def test_a_folder_without_sound_weights_names_the_cause(tmp_path):
    (tmp_path / "pytorch_model.bin").write_bytes(b"PK")
    with pytest.raises(FileNotFoundError, match="never opened"):
        resnet18(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ValueError, match="damaged"):
        resnet18(str(tmp_path))
    with pytest.raises(FileNotFoundError, match="not a folder"):
        resnet18(tmp_path / "elsewhere")
