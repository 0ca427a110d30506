import dataclasses
import gzip
import socket
import struct
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from autograd_lab import datasets
from autograd_lab.datasets import downloaded
from autograd_lab.datasets.downloaded import FILES

IMAGES = np.linspace(0, 255, 5 * 2 * 3).astype(np.uint8).reshape(5, 2, 3)
LABELS = np.uint8([9, 0, 3, 1, 7])


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


CONTENTS = dict(zip(FILES, map(idx, [IMAGES[:3], LABELS[:3], IMAGES[3:], LABELS[3:]])))
ARCHIVES = {f"{name}.gz": gzip.compress(content) for name, content in CONTENTS.items()}


def assert_holds_the_examples(data):
    X, y = (np.concatenate(pair) for pair in zip(data.train, data.test))
    assert (len(data.train[0]), X.dtype, y.dtype) == (3, np.float32, np.int64)
    assert data.image_shape == (2, 3)
    np.testing.assert_allclose(X, IMAGES.reshape(5, 6) / 255, rtol=1e-6)
    assert np.array_equal(y, LABELS)


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        content = self.server.files.get(self.path.lstrip("/"))
        if content is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def publish_at(port, monkeypatch):
    checksums = tuple(sha256(archive).hexdigest() for archive in ARCHIVES.values())
    for name in ("MNIST", "FASHION_MNIST"):
        source = getattr(downloaded, name)
        local = dataclasses.replace(source, url=f"http://127.0.0.1:{port}/", checksums=checksums)
        monkeypatch.setattr(downloaded, name, local)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOGRAD_LAB_DATA", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def server(cache, monkeypatch):
    """Stands in for the real hosts in every test, so that none can reach them."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files, server.requests = dict(ARCHIVES), []
        publish_at(server.server_port, monkeypatch)
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "files",
    [
        CONTENTS,
        ARCHIVES,
        {f"{name}.gz": content for name, content in CONTENTS.items()},
        {name.replace("-idx", ".idx"): content for name, content in CONTENTS.items()},
    ],
    ids=["plain", "gzipped", "unpacked but named gz", "dotted names"],
)
def test_a_directory_is_read_without_a_download(files, tmp_path, server):
    write(tmp_path, files)
    assert_holds_the_examples(datasets.mnist(directory=str(tmp_path)))
    assert_holds_the_examples(datasets.fashion_mnist(directory=tmp_path))
    assert server.requests == []


def test_a_missing_file_is_named(tmp_path):
    write(tmp_path, {name: CONTENTS[name] for name in FILES[:3]})
    with pytest.raises(FileNotFoundError, match=FILES[3]):
        datasets.mnist(directory=tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        (FILES[0], b"", "not an IDX file"),
        (FILES[0], b"<html>Please sign in first</html>", "not an IDX file"),
        (FILES[1], idx(IMAGES), "not an IDX file"),
        (FILES[0], idx(IMAGES[:3])[:-1], "needs 18 bytes, but it holds 17"),
        (FILES[0], gzip.compress(idx(IMAGES), mtime=0)[:-9], "damaged"),
        (FILES[0], idx(IMAGES[:0]), "no examples"),
        (FILES[1], idx(LABELS), "3 images, but .* 5 labels"),
        (FILES[3], idx(np.uint8([1, 10])), "the label 10"),
        (FILES[2], idx(IMAGES[3:].reshape(2, 3, 2)), r"\(2, 3\) in .* \(3, 2\) in"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_a_bad_file_is_named_with_its_fault(name, content, complaint, tmp_path):
    write(tmp_path, CONTENTS | {name: content})
    with pytest.raises(ValueError, match=complaint) as error:
        datasets.mnist(directory=tmp_path)
    assert name in str(error.value)


def test_files_are_downloaded_once_with_a_progress_bar(server, capsys):
    assert_holds_the_examples(datasets.mnist())
    assert "100%" in capsys.readouterr().err
    assert_holds_the_examples(datasets.mnist())
    assert len(server.requests) == 4


def test_each_data_set_has_its_own_folder(cache):
    assert datasets.mnist().classes[9] == "9"
    assert datasets.fashion_mnist().classes[9] == "Ankle boot"
    assert {path.name for path in cache.iterdir()} == {"mnist", "fashion_mnist"}


def test_a_damaged_cached_file_is_downloaded_again(cache, server):
    datasets.mnist()
    (cache / "mnist" / f"{FILES[1]}.gz").write_bytes(b"damaged")
    assert_holds_the_examples(datasets.mnist())
    assert server.requests[4:] == [f"/{FILES[1]}.gz"]


def test_a_download_with_the_wrong_checksum_is_not_kept(cache, server):
    server.files[f"{FILES[0]}.gz"] = gzip.compress(idx(IMAGES[2:]))
    with pytest.raises(OSError, match=r"(?s)discarded.*SHA256"):
        datasets.mnist()
    assert list((cache / "mnist").iterdir()) == []


def test_a_failed_download_goes_on_from_the_files_that_arrived(server):
    del server.files[f"{FILES[2]}.gz"]
    with pytest.raises(OSError, match=rf"(?s)Could not download {FILES[2]}.*404"):
        datasets.mnist()
    server.files, server.requests = ARCHIVES, []
    assert_holds_the_examples(datasets.mnist())
    assert len(server.requests) == 2


def test_offline_the_error_says_what_to_do(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        publish_at(deaf.getsockname()[1], monkeypatch)
        with pytest.raises(OSError, match=r"online.*fashion_mnist\(directory=.*digits\(\)"):
            datasets.fashion_mnist()
