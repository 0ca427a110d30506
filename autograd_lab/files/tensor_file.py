"""Reads and writes safetensors files: named arrays, and a versioned note of ours beside them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from autograd_lab.core.arrays import Array
from autograd_lab.files.atomic import FilePath, write_atomically

FORMAT_VERSION = 1
DTYPES = {"BOOL": "?"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind, sizes in [("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8))]
    for size in sizes
}


def write(path: FilePath, arrays: Mapping[str, Array], notes: Mapping[str, Any]) -> None:
    metadata = {"format_version": str(FORMAT_VERSION), "autograd_lab": json.dumps(notes)}
    # safetensors copies raw memory, whatever the strides.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_atomically(path, safetensors.numpy.save(contiguous, metadata))


def read(path: FilePath) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays and the notes. A file that another library wrote has no notes."""
    data = Path(path).expanduser().read_bytes()
    try:
        entries = safetensors.deserialize(data)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        if data.startswith((b"PK\x03\x04", b"\x80\x02\x8a", b"\x80\x04\x95", b"\x80\x05\x95")):
            raise ValueError(
                f"{path} is a pickle or a zip archive, such as torch.save writes, and only "
                "safetensors files are opened. Write it with safetensors.torch.save_model."
            ) from None
        raise ValueError(f"{path} is truncated, or not a safetensors file ({error})") from None
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    notes = _notes(path, header.get("__metadata__") or {})
    return {name: _array(name, entry) for name, entry in entries}, notes


def _notes(path: FilePath, metadata: Mapping[str, str]) -> dict[str, Any]:
    if "autograd_lab" not in metadata:
        return {}
    if (version := metadata.get("format_version")) != str(FORMAT_VERSION):
        raise ValueError(
            f"{path} has format version {version}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade autograd_lab to open a newer file."
        )
    try:
        return dict(json.loads(metadata["autograd_lab"]))
    except (ValueError, TypeError) as error:
        raise ValueError(f"the metadata of {path} is damaged ({error})") from None


def _array(name: str, entry: Mapping[str, Any]) -> Array:
    if entry["dtype"] == "BF16":  # the upper half of a float32
        flat = (np.frombuffer(entry["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
    elif entry["dtype"] in DTYPES:
        flat = np.frombuffer(entry["data"], DTYPES[entry["dtype"]])
    else:
        raise ValueError(f"{name} holds {entry['dtype']}, which cannot be read. Save it as F32.")
    array: Array = flat.reshape(entry["shape"])
    return array
