"""MNIST and Fashion-MNIST, which are too big to ship: read from a folder, or downloaded once."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from autograd_lab.datasets.dataset import Dataset, Examples, pixel_names
from autograd_lab.datasets.idx import find_idx, read_idx

Folder = str | os.PathLike[str]

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


@dataclass(frozen=True)
class Source:
    """Where a data set is published, with the SHA-256 of each of FILES as gzipped there."""

    name: str
    classes: tuple[str, ...]
    credit: str
    url: str
    checksums: tuple[str, ...]


MNIST = Source(
    name="mnist",
    classes=tuple("0123456789"),
    credit="The MNIST database of handwritten digits, by Y. LeCun, C. Cortes and C. Burges.",
    url="https://storage.googleapis.com/cvdf-datasets/mnist/",
    checksums=(
        "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    ),
)

FASHION_MNIST = Source(
    name="fashion_mnist",
    classes=(
        "T-shirt/top",
        "Trouser",
        "Pullover",
        "Dress",
        "Coat",
        "Sandal",
        "Shirt",
        "Sneaker",
        "Bag",
        "Ankle boot",
    ),
    credit="Fashion-MNIST, by H. Xiao, K. Rasul and R. Vollgraf (2017), Zalando. MIT licence.",
    url="https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
    checksums=(
        "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
    ),
)


def mnist(directory: Folder | None = None) -> Dataset:
    """70,000 handwritten digits of 28 × 28 pixels, as flat rows in [0, 1], in the official split.

    `directory` holds the four IDX files, gzipped or not. Without it they are downloaded once
    (12 MB), into the user's cache or the folder that the variable AUTOGRAD_LAB_DATA names.
    """
    return _load(MNIST, directory)


def fashion_mnist(directory: Folder | None = None) -> Dataset:
    """70,000 pictures of clothes in ten classes, stored and loaded just like `mnist` (31 MB)."""
    return _load(FASHION_MNIST, directory)


def _load(source: Source, directory: Folder | None) -> Dataset:
    if directory is None:
        paths = [_download(source, *entry) for entry in zip(FILES, source.checksums)]
    else:
        paths = [find_idx(Path(directory).expanduser(), name) for name in FILES]
    train, shape = _read_examples(source, paths[0], paths[1])
    test, test_shape = _read_examples(source, paths[2], paths[3])
    if shape != test_shape:
        raise ValueError(f"Images are {shape} in {paths[0]}, but {test_shape} in {paths[2]}.")
    return Dataset(
        source.name, train, test, source.classes, source.credit, pixel_names(*shape), shape
    )


def _read_examples(
    source: Source, images_path: Path, labels_path: Path
) -> tuple[Examples, tuple[int, int]]:
    images, labels = read_idx(images_path, ndim=3), read_idx(labels_path, ndim=1)
    count, height, width = images.shape
    if count != len(labels):
        raise ValueError(
            f"{images_path} holds {count:,} images, but {labels_path} has {len(labels):,} labels."
        )
    if labels.max() >= len(source.classes):
        raise ValueError(
            f"{labels_path} holds the label {labels.max()}, "
            f"but those of {source.name} run from 0 to {len(source.classes) - 1}."
        )
    X = np.divide(images.reshape(count, -1), 255, dtype=np.float32)
    return (X, labels.astype(np.int64)), (height, width)


def _download(source: Source, name: str, checksum: str) -> Path:
    import pooch
    from tqdm import tqdm

    def with_progress(url: str, output: str, _: object) -> None:
        # pooch's own bar is 79 columns wide, which a notebook takes for 79 pixels.
        with tqdm(total=1, unit="B", unit_scale=True, ncols=79) as bar:
            pooch.HTTPDownloader(progressbar=bar)(url, output, None)

    cache = os.environ.get("AUTOGRAD_LAB_DATA") or pooch.os_cache("autograd_lab")
    folder = Path(cache).expanduser() / source.name
    file = f"{name}.gz"
    advice = (
        "Or get these files another way, and pass their folder as "
        f'{source.name}(directory="..."); digits() needs no download.'
    ) + "".join(f"\n  {source.url}{each}.gz" for each in FILES)
    try:
        return Path(
            pooch.retrieve(source.url + file, checksum, file, folder, downloader=with_progress)
        )
    except OSError as error:
        # "from None" spares the reader four nested tracebacks of the HTTP libraries.
        raise OSError(
            f"Could not download {file}. Check that you are online and may write to {folder}. "
            f"{advice}\nCause: {error}"
        ) from None
    except ValueError as error:
        raise OSError(
            f"The download of {file} was discarded. If your network has a login page, sign in "
            f"and try again. {advice}\nCause: {error}"
        ) from None
