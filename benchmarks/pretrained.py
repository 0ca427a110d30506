"""Pretrained models beside transformers: `python -m benchmarks.pretrained`. It downloads them."""

import functools
import subprocess
import sys
import time

import numpy as np
import torch
import transformers

import autograd_lab as al
from benchmarks.timing import IDLE, compare, duration, once, print_table, ratio

PROMPT = "Alice was beginning to get very tired of sitting by her sister on the bank"
PEAK = """
import sys, autograd_lab as al
al.models.GPT.pretrained(sys.argv[1]).generate(range(16), 100)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def after_a_pause(call):
    time.sleep(IDLE)
    return once(call)


def generating(name, counts):
    ours, theirs = (
        al.models.GPT.pretrained(name),
        transformers.GPT2LMHeadModel.from_pretrained(name),
    )
    prompt = ours.tokenizer.encode(PROMPT)
    peak = int(subprocess.check_output([sys.executable, "-c", PEAK, name])) * 1024 / 1e6
    for count in counts:
        options = {"max_new_tokens": count, "do_sample": False, "eos_token_id": None}
        calls = {
            "ours": functools.partial(ours.generate, prompt, count, temperature=0),
            "theirs": functools.partial(theirs.generate, torch.tensor(prompt)[None], **options),
        }
        assert calls["ours"]().tolist() == calls["theirs"]()[0].tolist()
        rounds = [[after_a_pause(call) for call in calls.values()] for _ in range(3)]
        our_time, their_time = np.min(rounds, 0)
        yield name, count, duration(our_time / count), ratio(their_time, our_time), f"{peak:.0f} MB"


def classifying():
    model = al.models.resnet18(pretrained=True)
    for batch in 1, 16:
        images = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)
        calls = {"eager": functools.partial(al.no_grad()(model), images)}
        for backend in "numpy", "native":
            calls[backend] = functools.partial(al.compile(model, backend=backend).predict, images)
        yield batch, *(duration(each / batch) for each in compare(calls, rounds=2).values())


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    header = ["Model", "Tokens", "Each", "× transformers", "Peak memory"]
    rows = generating("distilbert/distilgpt2", (20, 100, 300))
    print_table("Greedy text", header, [*rows, *generating("openai-community/gpt2", (100,))])
    print_table("ResNet-18, for each image", ["Batch", "Eager", "NumPy", "Native"], classifying())
