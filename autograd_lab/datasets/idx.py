"""Reading IDX, MNIST's file format: a type code, the sizes, then the array's bytes."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

GZIP_MAGIC = b"\x1f\x8b"
UNSIGNED_BYTE = 8


def find_idx(directory: Path, name: str) -> Path:
    """The file called `name` in `directory`, gzipped or not."""
    # Some archive tools unpack "train-images-idx3-ubyte.gz" as "train-images.idx3-ubyte".
    for spelling in (name, f"{name}.gz", name.replace("-idx", ".idx")):
        if (directory / spelling).is_file():
            return directory / spelling
    raise FileNotFoundError(
        f"Found neither {name} nor {name}.gz in {directory}. "
        "directory= names the folder that holds the four IDX files; leave it out to download them."
    )


def read_idx(path: Path, ndim: int) -> NDArray[np.uint8]:
    """The `ndim`-dimensional array of bytes in an IDX file, gzipped or not."""
    content = path.read_bytes()
    # The content decides, not the name: a browser may unpack a download and leave it ".gz".
    if content.startswith(GZIP_MAGIC):
        try:
            content = gzip.decompress(content)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is damaged: {error}.") from None
    header = struct.Struct(f">4x{ndim}I")
    if len(content) < header.size or content[:4] != bytes([0, 0, UNSIGNED_BYTE, ndim]):
        raise ValueError(f"{path} is not an IDX file with a {ndim}-dimensional array of bytes.")
    shape = header.unpack_from(content)
    values = np.frombuffer(content, dtype=np.uint8, offset=header.size)
    if values.size != math.prod(shape):
        raise ValueError(
            f"{path} is damaged: shape {shape} needs {math.prod(shape):,} bytes, "
            f"but it holds {values.size:,}."
        )
    if values.size == 0:
        raise ValueError(f"{path} holds no examples.")
    return values.reshape(shape)
