"""Pretrained models against transformers and PyTorch. These tests download the weights."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional as F

import autograd_lab as al
from autograd_lab.models import GPT, resnet18
from tests.support import close

TEXT = "Alice's café in 東京 costs £3.50 😀\r\n\n  and <|endoftext|> then the Queen said"


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "openai-community/gpt2"])
def test_gpt2_gives_transformers_tokens_logits_and_greedy_text(name):
    ours, theirs = GPT.pretrained(name), transformers.GPT2LMHeadModel.from_pretrained(name)
    tokens = ours.tokenizer.encode(TEXT)
    assert tokens.tolist() == transformers.AutoTokenizer.from_pretrained(name).encode(TEXT)
    assert ours.tokenizer.decode(tokens) == TEXT and not ours.training
    given = torch.tensor(tokens)[None]
    with torch.no_grad():
        expected = theirs(given).logits.numpy()
        written = theirs.generate(given, max_new_tokens=40, do_sample=False, eos_token_id=None)
    np.testing.assert_allclose(ours(tokens[None]).value, expected, atol=2e-3, rtol=0)
    assert ours.generate(tokens, 40, temperature=0).tolist() == written[0].tolist()


@pytest.fixture
def folder(tmp_path):
    """A small GPT-2 as transformers saves it, and the model itself."""
    sizes = {"n_embd": 8, "n_layer": 11, "n_head": 2, "n_positions": 16, "initializer_range": 0.3}
    theirs = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).eval()
    theirs.save_pretrained(tmp_path)
    (tmp_path / "tokenizer.json").symlink_to(
        hf_hub_download("distilbert/distilgpt2", "tokenizer.json")
    )
    return tmp_path, theirs


def test_a_folder_loads_with_the_same_gradients(folder):
    path, theirs = folder
    ours, tokens = GPT.pretrained(path), np.array([[5, 900, 5, 31, 7]])
    theirs(torch.tensor(tokens), labels=torch.tensor(tokens)).loss.backward()
    al.softmax_cross_entropy(ours(tokens[:, :-1]), tokens[:, 1:]).backward()
    close(ours.tokens.weight.grad, theirs.transformer.wte.weight.grad.numpy(), 1e-3)
    expected = theirs.transformer.h[10].attn.c_attn.weight.grad.numpy().T
    close(ours.blocks[10].attention.qkv.weight.grad, expected, 1e-3)


@pytest.mark.parametrize(
    "change", [{"activation_function": "relu"}, {"model_type": "bert"}, {"n_inner": 5, "n_embd": 4}]
)
def test_another_architecture_is_refused(folder, change):
    config = folder[0] / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(ValueError, match=r"not a GPT-2|has shape"):
        GPT.pretrained(folder[0])


def resnet_in_pytorch(w, x):
    def layer(x, conv, norm, stride=1):
        x = F.conv2d(x, w[f"{conv}.weight"], None, stride, w[f"{conv}.weight"].shape[-1] // 2)
        names = "running_mean", "running_var", "weight", "bias"
        return F.batch_norm(x, *(w[f"{norm}.{name}"] for name in names))

    x = F.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{i}" for stage in (1, 2, 3, 4) for i in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in w
        y = layer(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks).relu()
        x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = (x + layer(y, f"{block}.conv2", f"{block}.bn2")).relu()
    return F.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"])


def test_resnet_gives_pytorchs_logits():
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    images = np.random.default_rng(0).standard_normal((2, 3, 97, 128), np.float32)
    expected, model = resnet_in_pytorch(weights, torch.tensor(images)).numpy(), resnet18(True)
    np.testing.assert_allclose(model(images).value, expected, atol=1e-4, rtol=0)
    np.testing.assert_allclose(al.compile(model).predict(images), expected, atol=1e-4, rtol=0)


def offline(script, **environment):
    command = [sys.executable, "-c", f"import autograd_lab as al\n{script}"]
    environment = os.environ | {"HF_HUB_OFFLINE": "1"} | environment
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_offline_it_uses_what_it_kept_or_says_what_to_do(tmp_path):
    resnet18(True)
    assert offline("al.models.resnet18(True)").returncode == 0
    said = offline("al.models.resnet18(True)", HF_HUB_CACHE=str(tmp_path)).stderr.splitlines()[-1]
    assert "OSError: timm/resnet18.a1_in1k is not on this computer yet" in said


def test_gpt2_generates_up_to_its_whole_context_within_1200_megabytes():
    GPT.pretrained("openai-community/gpt2")
    run = offline("""
al.models.GPT.pretrained("openai-community/gpt2").generate(range(1018), 8)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
""")
    assert int(run.stdout) * 1024 < 1.2e9, run.stderr
