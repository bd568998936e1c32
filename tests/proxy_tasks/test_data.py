import gzip
import lzma
import runpy
from pathlib import Path

import numpy as np
import pytest

from optevo.proxy_tasks.data import shipped
from optevo.proxy_tasks.data.formats import ALPHABET
from optevo.proxy_tasks.data.passages import PASSAGE_WORDS, WORDS, passages


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "prepare_data.py"))


def test_the_data_is_small_and_credited():
    files = [*shipped.FOLDER.glob("*.npz"), *shipped.FOLDER.glob("*.xz")]
    assert 0 < sum(path.stat().st_size for path in files) < 9_000_000
    licences = (shipped.FOLDER / "LICENSES.md").read_text()
    assert "Zalando" in licences
    assert "public domain" in licences


def test_images_are_all_of_fashion_mnist():
    splits = shipped.images()
    assert [pixels.shape for pixels, _ in splits] == [(n, 14, 14, 1) for n in (55000, 5000, 10000)]
    assert list(np.bincount(np.concatenate([labels for _, labels in splits]))) == [7000] * 10
    assert not splits.train[0].flags.writeable


def test_no_image_is_in_two_splits():
    sets = [{image.tobytes() for image in pixels} for pixels, _ in shipped.images()]
    assert len(set.union(*sets)) == sum(map(len, sets))


def test_no_speech_is_in_two_splits():
    splits = shipped.speeches()
    assert list(map(len, splits)) == [193, 20, 20]
    assert len({speech.text for split in splits for speech in split}) == 233


def test_tokens_spell_the_speeches():
    for tokens, split in zip(shipped.text(), shipped.speeches(), strict=True):
        assert tokens.max() < len(ALPHABET)
        assert "".join(ALPHABET[token] for token in tokens[:500]) == split[0].text[:500].decode()


def test_every_split_of_the_passages_has_every_era():
    for words, eras in passages():
        assert words.shape == (len(eras), PASSAGE_WORDS)
        assert words.max() < WORDS
        assert set(eras) == {0, 1, 2, 3}


def test_script_cleans_text(script):
    text = "Naïve?  [Applause] It\N{RIGHT SINGLE QUOTATION MARK}s $1,500;\nno\N{EM DASH}more"
    assert script["clean"](text) == "naive. it's 0,000, no more"


def test_script_shrinks_images(script, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (24, 28, 28), np.uint8)
    for prefix in ("train", "t10k"):
        images, labels = bytes(16) + pixels.tobytes(), bytes(8) + bytes(range(24))
        (tmp_path / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (tmp_path / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    script["write_images"](tmp_path, tmp_path)
    with np.load(tmp_path / "fashion-mnist-14.npz") as file:
        assert list(file["validation_labels"]) == [22, 23]
        pooled = sum(pixels[:, i::2, j::2] / 4 for i in (0, 1) for j in (0, 1))
        np.testing.assert_allclose(file["test_images"][..., 0], pooled, atol=4.7)


def test_script_splits_whole_speeches_out_of_date_order(script, tmp_path):
    for year in range(1900, 1960):
        (tmp_path / f"{year}_name.txt").write_text("Fellow citizens")
    script["write_speeches"](tmp_path, tmp_path)
    splits = [lzma.decompress(path.read_bytes()).splitlines() for path in tmp_path.glob("*.xz")]
    lines = sorted(line for split in splits for line in split)
    assert lines == [b"%d\tfellow citizens" % year for year in range(1900, 1960)]
    assert all(min(split) < b"1920" and max(split) > b"1940" for split in splits)
