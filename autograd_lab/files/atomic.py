"""Writes a file whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from pathlib import Path

FilePath = str | os.PathLike[str]


def write_atomically(path: FilePath, data: bytes | bytearray) -> None:
    """Fill a file beside `path`, then rename it, so that a kill or a full disk loses nothing."""
    target = Path(path).expanduser().resolve()  # a link keeps pointing to the new file
    partial = target.parent / f".{secrets.token_hex(8)}.partial"
    try:
        with partial.open("xb") as file:
            if target.is_file():
                shutil.copymode(target, partial)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        if partial.exists():
            partial.unlink()
