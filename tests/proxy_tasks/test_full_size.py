import gzip
import io
import tarfile
import threading
import zipfile
from dataclasses import replace
from functools import partial
from hashlib import sha256
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pooch
import pytest

from optevo.errors import InputError
from optevo.proxy_tasks.builtin import build
from optevo.proxy_tasks.catalog import FULL_SIZE
from optevo.proxy_tasks.data import full_size

RNG = np.random.default_rng(0)
GREY = RNG.integers(0, 256, (24, 28, 28, 1), np.uint8)
COLOUR = RNG.integers(0, 256, (4, 32, 32, 3), np.uint8)
TEXT = b"abc z" * 400


def content(name):
    """A small file in the format of the original called `name`."""
    if name == "text8":
        return TEXT
    if name.endswith(".bin"):
        planes = [b"".join(image[..., c].tobytes() for c in range(3)) for image in COLOUR]
        return b"".join(bytes([label]) + image for label, image in enumerate(planes))
    return bytes(16) + GREY.tobytes() if "images" in name else bytes(8) + bytes(range(8)) * 3


def pack(path, files):
    if path.name.endswith(".tar.gz"):
        with tarfile.open(path, "w:gz") as archive:
            for name, data in reversed(files.items()):
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    elif path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    else:
        path.write_bytes(gzip.compress(*files.values()))


@pytest.fixture(autouse=True)
def served(tmp_path, monkeypatch):
    """A folder of small archives, which a loopback server offers in place of the real hosts."""
    folder = tmp_path / "served"
    folder.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))

    def stand_in(archive):
        files = {file.name: content(file.name) for file in archive.files}
        pack(folder / archive.name, files)
        return replace(
            archive,
            url=f"http://127.0.0.1:{server.server_port}/{archive.name}",
            sha256=sha256((folder / archive.name).read_bytes()).hexdigest(),
            files=tuple(full_size.File(n, len(d), sha256(d).hexdigest()) for n, d in files.items()),
        )

    sources = {name: tuple(map(stand_in, source)) for name, source in full_size.SOURCES.items()}
    monkeypatch.setattr(full_size, "SOURCES", sources)
    monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    yield folder
    server.shutdown()
    thread.join()
    server.server_close()


load = build.__wrapped__  # Small data stays out of the cache.


def unpacked(name, folder):
    paths = []
    for file in (file for archive in full_size.SOURCES[name] for file in archive.files):
        paths.append(folder / file.name)
        paths[-1].parent.mkdir(exist_ok=True)
        paths[-1].write_bytes(content(file.name))
    return paths


def first_archive(name, served):
    return served / full_size.SOURCES[name][0].name


def test_fashion_mnist_decodes(served):
    task = load(f"fashion-mnist@{served}")
    np.testing.assert_array_equal(task.train[0], GREY[:22])
    np.testing.assert_array_equal(task.test[0], GREY)
    assert list(task.validation[1]) == [6, 7]


def test_cifar10_decodes(served):
    task = load(f"cifar10@{served}")
    assert len(task.train[0]) == 18
    np.testing.assert_array_equal(task.test[0], COLOUR)
    assert list(task.validation[1]) == [2, 3]


def test_text8_decodes(served):
    splits = full_size.text8(served)
    assert list(map(len, splits)) == [1800, 100, 100]
    assert list(splits.test[:5]) == [1, 2, 3, 0, 26]


@pytest.mark.parametrize("name", FULL_SIZE)
def test_download_archive_and_unpacked_files_agree(name, served, tmp_path):
    inner = unpacked(name, tmp_path)[0].parent
    expected = load(name).test
    for folder in (served, tmp_path, inner):
        np.testing.assert_equal(load(f"{name}@{folder}").test, expected)


def test_fashion_mnist_may_be_compressed_anew(served):
    path = first_archive("fashion-mnist", served)
    path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()), 1, mtime=1))
    np.testing.assert_array_equal(load(f"fashion-mnist@{served}").train[0], GREY[:22])


def test_a_download_is_kept(served):
    expected = load("text8").train
    first_archive("text8", served).unlink()
    np.testing.assert_array_equal(load("text8").train, expected)


def test_a_wrong_download_is_refused_and_not_kept(served, tmp_path):
    first_archive("text8", served).write_bytes(b"<html>Sign in</html>")
    with pytest.raises(InputError, match=r"cannot download .*SHA256.* text8@FOLDER"):
        load("text8")
    assert not list((tmp_path / "cache" / "text8").iterdir())


def test_a_failed_download_says_what_to_do(served):
    first_archive("cifar10", served).unlink()
    with pytest.raises(InputError, match=r"cannot download .*404.* cifar10@FOLDER"):
        load("cifar10")


@pytest.mark.parametrize("name", FULL_SIZE)
def test_a_bad_folder_downloads_nothing(name, tmp_path):
    with pytest.raises(InputError, match="absent: not a folder"):
        load(f"{name}@{tmp_path / 'absent'}")
    with pytest.raises(InputError, match="holds neither"):
        load(f"{name}@{tmp_path}")
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("name", FULL_SIZE)
@pytest.mark.parametrize("kept", [0, 0.01, 0.5])
def test_a_cut_archive_is_named(name, kept, served):
    path = first_archive(name, served)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{path.name}: .*get it again"):
        load(f"{name}@{served}")


@pytest.mark.parametrize("name", ["cifar10", "text8"])
def test_an_archive_of_other_files_is_named(name, served):
    pack(first_archive(name, served), {"other": b"data"})
    with pytest.raises(InputError, match="does not hold"):
        load(f"{name}@{served}")


@pytest.mark.parametrize("name", FULL_SIZE)
def test_a_cut_or_changed_file_is_named(name, tmp_path):
    path = unpacked(name, tmp_path)[-1]
    cut = path.read_bytes()[:-1]
    for data, message in ((cut, "has .* bytes where"), (cut + b"!", "its SHA-256")):
        path.write_bytes(data)
        with pytest.raises(InputError, match=f"{path.name}: {message}"):
            load(f"{name}@{tmp_path}")
