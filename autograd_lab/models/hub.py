"""Finds a pretrained model's files, in a folder or on the Hugging Face hub, and reads them."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from autograd_lab.core.arrays import Array
from autograd_lab.errors import ShapeError
from autograd_lab.nn import Module


def optional(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError:
        raise ImportError(
            f'pretrained models need {package}. In your clone, run: pip install ".[pretrained]"'
        ) from None


class Files:
    def __init__(self, name_or_folder: str | os.PathLike[str]) -> None:
        if not isinstance(name_or_folder, (str, os.PathLike)):
            raise TypeError(f"give a model's name on the hub or a folder, not {name_or_folder!r}")
        self.name, self.folder = os.fspath(name_or_folder), Path(name_or_folder).expanduser()
        self.is_local = self.folder.exists() or not isinstance(name_or_folder, str)
        self.is_local |= self.name.startswith((".", "~")) or self.folder.is_absolute()
        if self.is_local and not self.folder.is_dir():
            raise FileNotFoundError(f"{self.name} is not a folder")

    def path(self, file: str) -> Path:
        if not self.is_local:
            return self._downloaded(file)
        if not (self.folder / file).is_file():
            raise self._missing(file)
        return self.folder / file

    def _downloaded(self, file: str) -> Path:
        hub, errors = optional("huggingface_hub"), optional("huggingface_hub.errors")
        if isinstance(kept := hub.try_to_load_from_cache(self.name, file), str):
            return Path(kept)
        try:
            return Path(hub.hf_hub_download(self.name, file))
        except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled) as error:
            raise OSError(
                f"{self.name} is not on this computer yet, and the Hugging Face hub did not hand "
                "it over. Check the name and your connection, or give a folder with its files."
            ) from error
        except errors.EntryNotFoundError:
            raise self._missing(file) from None
        except errors.HfHubHTTPError as error:
            raise OSError(f"{self.name} is no folder, and no public model on the hub") from error

    def _missing(self, file: str) -> FileNotFoundError:
        pickles = " A .bin or .pt file is never opened, since it can run code."
        return FileNotFoundError(f"{self.name} has no {file}.{pickles * file.endswith('tensors')}")

    def weights(self) -> Weights:
        return Weights(self.path("model.safetensors"))


class Weights:
    """Reads one array at a time, so that loading takes little more memory than the model."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            self.names = set(file.keys())

    def _opened(self) -> Any:
        import safetensors  # here, to keep it out of every program's start-up time

        try:
            return safetensors.safe_open(self.path, "np")
        except safetensors.SafetensorError as error:
            raise ValueError(f"{self.path} is damaged ({error}). Delete it and retry.") from None

    def __getitem__(self, name: str) -> Array:
        if name not in self.names:
            raise ShapeError(f"{self.path} has no {name}, so it holds another kind of model")
        with self._opened() as file:
            if (kind := file.get_slice(name).get_dtype()) == "BF16":
                raise ValueError(f"{self.path} holds {kind}, which NumPy lacks. Save it as F32.")
            array: Array = file.get_tensor(name)
        return array


def fill(model: Module, read: Callable[[str], Array]) -> None:
    """Give each of a new model's stored tensors the array that `read` finds for its name."""
    for name, variable in model.stored().items():
        if (array := read(name)).shape != variable.shape:
            raise ShapeError(f"{name} has shape {array.shape} in the file, not {variable.shape}")
        # Always a copy: NumPy asks for large pages of memory, which a product reads faster.
        variable.replace(array.astype(variable.dtype, order="C"))
