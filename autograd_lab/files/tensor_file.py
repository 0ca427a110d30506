"""Reads and writes safetensors files: named arrays, and a versioned note of ours beside them."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from autograd_lab.core.arrays import Array
from autograd_lab.files.atomic import FilePath, write_atomically

FORMAT_VERSION = 2
CHECKSUM = re.compile(rb'"crc32":"(.{8})"', re.DOTALL)
BLANK = b"00000000"
OUR_KEYS = {"format_version", "autograd_lab", "crc32"}
DTYPES = {"BOOL": "?"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind, sizes in [("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8))]
    for size in sizes
}


def write(path: FilePath, arrays: Mapping[str, Array], notes: Mapping[str, Any]) -> None:
    metadata = {"format_version": str(FORMAT_VERSION), "autograd_lab": json.dumps(notes)}
    metadata["crc32"] = BLANK.decode()
    # safetensors copies raw memory, whatever the strides.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    data = bytearray(safetensors.numpy.save(contiguous, metadata))
    if place := _checksum_place(data):
        data[place] = _checksum(data, place)
    write_atomically(path, data)


def _header_end(data: bytes | bytearray) -> int:
    return 8 + int.from_bytes(data[:8], "little")


def _checksum_place(data: bytes | bytearray) -> slice | None:
    found = CHECKSUM.search(data, 8, min(_header_end(data), len(data)))
    return slice(*found.span(1)) if found else None


def _checksum(data: bytes | bytearray, place: slice) -> bytes:
    """Of the whole file, with zeros in the checksum's own place."""
    whole = memoryview(data)
    before = zlib.crc32(BLANK, zlib.crc32(whole[: place.start]))
    return b"%08x" % zlib.crc32(whole[place.stop :], before)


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
        raise ValueError(
            f"{path} is truncated, damaged, or not a safetensors file ({error})"
        ) from None
    metadata = json.loads(data[8 : _header_end(data)]).get("__metadata__") or {}
    place, is_ours = _checksum_place(data), len(OUR_KEYS & metadata.keys()) > 1
    if is_ours and metadata.get("format_version") != "1":
        if not _is_newer(metadata) and not (place and data[place] == _checksum(data, place)):
            raise ValueError(f"{path} is damaged: its checksum does not match its contents")
    notes = _notes(path, metadata)
    return {name: _array(name, entry) for name, entry in sorted(entries)}, notes


def _is_newer(metadata: Mapping[str, str]) -> bool:
    version = metadata.get("format_version", "")
    return version.isdecimal() and int(version) > FORMAT_VERSION


def _notes(path: FilePath, metadata: Mapping[str, str]) -> dict[str, Any]:
    if "autograd_lab" not in metadata:
        return {}
    version = metadata.get("format_version", "")
    if _is_newer(metadata):
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to version "
            f"{FORMAT_VERSION}. Upgrade autograd_lab to open it. If that fails, it is damaged."
        )
    try:
        notes = dict(json.loads(metadata["autograd_lab"]), version=int(version))
        _check_notes(notes)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"the metadata of {path} is damaged ({error!r})") from None
    return notes


def _check_notes(notes: dict[str, Any]) -> None:
    """A file of version 1 has no checksum, so see that its notes at least have their form."""
    notes["ties"] = {str(name): str(other) for name, other in notes["ties"].items()}
    notes["sparse_shapes"] = {name: list(shape) for name, shape in notes["sparse_shapes"].items()}
    if optimizer := notes.get("optimizer"):
        optimizer.update(kind=str(optimizer["kind"]), settings={**optimizer["settings"]})


def _array(name: str, entry: Mapping[str, Any]) -> Array:
    if entry["dtype"] == "BF16":  # the upper half of a float32
        flat = (np.frombuffer(entry["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
    elif entry["dtype"] in DTYPES:
        flat = np.frombuffer(entry["data"], DTYPES[entry["dtype"]])
    else:
        raise ValueError(f"{name} holds {entry['dtype']}, which cannot be read. Save it as F32.")
    array: Array = flat.reshape(entry["shape"])
    return array
