"""Two of the tabs under the Playground: the schedule and the exports."""

from __future__ import annotations

import base64
import re
import tempfile
from pathlib import Path

from autograd_lab.display import markup
from autograd_lab.display.markup import Html, tag
from autograd_lab.files.checkpoint import save
from autograd_lab.widgets.playground.experiment import Experiment


def schedule(run: Experiment) -> str:
    steps = run.program.schedule(
        "step", batch=min(run.settings.batch_size, run.trainer.train.count)
    )
    return str(steps._repr_mimebundle_()["text/html"])


def exports(run: Experiment) -> Html:
    code = run.code()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        save(path, run.model)
        weights = path.read_bytes()
    shown = re.sub(r"(?m)(^    [-\d].*\n)+", "    …  # your data is in the download\n", code)
    links = [_download("playground.py", code.encode()), _download(path.name, weights)]
    return markup.stack(
        markup.join(["Download ", links[0], ", which repeats this run, or ", links[1], "."]),
        tag("pre", shown, style="line-height:1.35;max-height:420px;overflow:auto;margin:0"),
    )


def _download(name: str, content: bytes) -> Html:
    address = f"data:application/octet-stream;base64,{base64.b64encode(content).decode()}"
    return tag("a", name, href=address, download=name, style="text-decoration:underline")
