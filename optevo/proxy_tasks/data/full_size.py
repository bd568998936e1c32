"""Full-size data sets, from a folder or by download. Every byte is checked either way."""

import gzip
import hashlib
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from optevo.errors import InputError
from optevo.proxy_tasks.data.formats import Bytes, Images, Splits, fashion_splits, hold_out, tokens


@dataclass(frozen=True)
class File:
    """An unpacked file. `name` is its path inside its archive."""

    name: str
    size: int
    sha256: str


@dataclass(frozen=True)
class Archive:
    """A download. `unpack` gives the contents of the named files that it holds."""

    url: str
    sha256: str
    unpack: Callable[[Path, Collection[str]], dict[str, bytes]]
    files: tuple[File, ...]

    @property
    def name(self) -> str:
        """The archive's file name."""
        return PurePosixPath(self.url).name


def _gunzip(path: Path, names: Collection[str]) -> dict[str, bytes]:
    return dict.fromkeys(names, gzip.decompress(path.read_bytes()))


def _untar(path: Path, names: Collection[str]) -> dict[str, bytes]:
    with tarfile.open(path, "r:gz") as archive:
        members = (member for member in archive if member.isfile() and member.name in names)
        return {m.name: file.read() for m in members if (file := archive.extractfile(m))}


def _unzip(path: Path, names: Collection[str]) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist() if name in names}


def _fashion(name: str, size: int, packed: str, unpacked: str) -> Archive:
    home = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
    return Archive(f"{home}/{name}.gz", packed, _gunzip, (File(name, size, unpacked),))


_CIFAR_BATCHES = {
    "data_batch_1": "cee916563c9f80d84e3cc88e17fdc0941787f1244f00a67874d45b261883ada5",
    "data_batch_2": "a591ca11fa1708a91ee40f54b3da4784ccd871ecf2137de63f51ada8b3fa57ed",
    "data_batch_3": "bbe8596564c0f86427f876058170b84dac6670ddf06d79402899d93ceea26f67",
    "data_batch_4": "014e562d6e23c72197cc727519169a60359f5eccd8945ad5a09d710285ff4e48",
    "data_batch_5": "755304fc0b379caeae8c14f0dac912fbc7d6cd469eb67a1029a08a39453a9add",
    "test_batch": "8e2eb146ae340b09e24670f29cabc6326dba54da8789dab6768acf480273f65b",
}
_TEXT8 = "6e890197040d37d85beb962ae1f041ff1d9a9ca8d20c7d99c85027eebf51dca7"

SOURCES: dict[str, tuple[Archive, ...]] = {
    "fashion-mnist": (
        _fashion(
            "train-images-idx3-ubyte",
            47_040_016,
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        ),
        _fashion(
            "train-labels-idx1-ubyte",
            60_008,
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        ),
        _fashion(
            "t10k-images-idx3-ubyte",
            7_840_016,
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        ),
        _fashion(
            "t10k-labels-idx1-ubyte",
            10_008,
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
    ),
    "cifar10": (
        Archive(
            "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
            "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
            _untar,
            tuple(
                File(f"cifar-10-batches-bin/{name}.bin", 30_730_000, sha256)
                for name, sha256 in _CIFAR_BATCHES.items()
            ),
        ),
    ),
    "text8": (
        Archive(
            "https://mattmahoney.net/dc/text8.zip",
            "a6640522afe85d1963ad56c05b0ede0a0c000dddc9671758a6cc09b7a38e5232",
            _unzip,
            (File("text8", 100_000_000, _TEXT8),),
        ),
    ),
}


def fashion_mnist(folder: Path | None) -> Splits[Images]:
    """Fashion-MNIST at 28x28, split as the shipped copy is."""
    return fashion_splits(*_contents("fashion-mnist", folder))


def cifar10(folder: Path | None) -> Splits[Images]:
    """CIFAR-10. The last tenth of its training set is for validation."""

    def decode(content: bytes) -> Images:
        records = np.frombuffer(content, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
        pixels = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        return pixels.copy(), records[:, 0].copy()

    *train, test = _contents("cifar10", folder)
    return hold_out(decode(b"".join(train)), decode(test), 10)


def text8(folder: Path | None) -> Splits[Bytes]:
    """text8, in the customary parts of 90%, 5% and 5%."""
    (content,) = _contents("text8", folder)
    part = len(content) // 20
    return Splits(*np.split(tokens(content), [18 * part, 19 * part]))


def _contents(name: str, folder: Path | None) -> list[bytes]:
    """The data set's files in order. Only without a folder is anything downloaded."""
    if folder is not None and not folder.is_dir():
        raise InputError(f"{folder}: not a folder; name the folder that holds {name}")
    contents = []
    for archive in SOURCES[name]:
        if folder is None:
            contents += _from_archive(archive, _download(archive, name))
        elif (folder / archive.name).is_file():
            contents += _from_archive(archive, folder / archive.name)
        else:
            contents += [_from_unpacked(archive, file, folder) for file in archive.files]
    return contents


def _download(archive: Archive, name: str) -> Path:
    # Imported here as it is slow to load, and most runs download nothing.
    import pooch

    cache = pooch.os_cache("optevo") / name
    try:
        return Path(pooch.retrieve(archive.url, archive.sha256, archive.name, cache))
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot download {archive.url}: {error}; "
            f"with a copy in FOLDER, use the task {name}@FOLDER"
        ) from error


def _from_archive(archive: Archive, path: Path) -> list[bytes]:
    # The contents are checked and not the archive, as Debian compresses the same files anew.
    try:
        found = archive.unpack(path, [file.name for file in archive.files])
    except (OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path}: cannot be unpacked ({error}); get it again from {archive.url}"
        ) from error
    if missing := [file.name for file in archive.files if file.name not in found]:
        raise InputError(f"{path}: does not hold {missing[0]}; get it again from {archive.url}")
    return [_checked(archive, f, found[f.name], f"{f.name} in {path}") for f in archive.files]


def _from_unpacked(archive: Archive, file: File, folder: Path) -> bytes:
    # The user may name the folder that the archive unpacks to, or the one above it.
    path = folder / file.name
    if not path.is_file():
        path = folder / path.name
    if not path.is_file():
        raise InputError(
            f"{folder}: holds neither {archive.name} nor {path.name}; get it from {archive.url}"
        )
    try:
        return _checked(archive, file, path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _checked(archive: Archive, file: File, content: bytes, place: str) -> bytes:
    if len(content) != file.size:
        fault = f"has {len(content):,} bytes where the original has {file.size:,}"
    elif hashlib.sha256(content).hexdigest() != file.sha256:
        fault = "its SHA-256 checksum is not the original's"
    else:
        return content
    raise InputError(f"{place}: {fault}; get it again from {archive.url}")
