"""`eql.files`."""

import numpy as np
import pytest
from helpers import decoded, encode, photo

import eqloader as eql
from eqloader import images


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(name.encode())


def test_a_pattern_is_sorted_and_paths_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, "b.txt", "a/z.txt", "._b.txt", "Thumbs.db", "c.txt/é.txt")
    matched, listed = eql.files("**/*"), eql.files([tmp_path / "b.txt", "a/z.txt", "x"])
    monkeypatch.chdir("/")
    assert [text.decode() for text in matched] == ["a/z.txt", "b.txt", "c.txt/é.txt"]
    (tmp_path / "b.txt").write_bytes(b"read late")
    assert list(listed[:2]) == [b"read late", b"a/z.txt"]
    with pytest.raises(FileNotFoundError, match="sample 2"):
        listed[2]


def test_mistakes(tmp_path):
    with pytest.raises(FileNotFoundError, match="No file matches"):
        eql.files(tmp_path / "*.png")
    with pytest.raises(FileNotFoundError, match="is a folder"):
        eql.files(tmp_path)
    with pytest.raises(TypeError, match="Item 1"):
        eql.files(["a", float("nan")])


def test_images_with_their_label_maps(tmp_path):
    for n in range(3):
        photo(8, 8, n).save(tmp_path / f"{n}.jpg")
        (tmp_path / f"{n}.png").write_bytes(encode(np.full((8, 8), n, "u1"), "PNG"))
    data = {
        "image": eql.files(tmp_path / "*.jpg"),
        "map": eql.files(tmp_path / "*.png"),
    }
    fields = {"image": "image", "map": "labels"}
    maps = decoded(data, images.Resize(4), fields=fields)["map"]
    assert maps[:, 0, 0].tolist() == [0, 1, 2]
    (tmp_path / "1.jpg").write_bytes(b"junk")
    with pytest.raises(ValueError, match=r"sample 1 \(.*1\.jpg\)"):
        decoded(data, images.Resize(4), fields=fields)


@pytest.mark.parametrize("other", ["{}_mask.png", "maps/{}.png", "m{}.png"])
def test_two_patterns_are_paired_by_stem(tmp_path, other):
    numbers = ["1", "10", "2"]
    write(tmp_path, *(x.format(n) for x in ("{}.jpg", other) for n in numbers))
    patterns = eql.files(tmp_path / "*.jpg"), eql.files(tmp_path / "**/*.png")
    pairs = [(f"{n}.jpg".encode(), other.format(n).encode()) for n in numbers]
    assert list(eql.as_source(patterns)) == pairs


def test_patterns_with_other_stems_are_refused(tmp_path):
    write(tmp_path, "1.jpg", "2.jpg", "11.png", "12.png")
    with pytest.raises(ValueError, match=r"1\.jpg.*cannot be paired.*11\.png"):
        eql.as_source((eql.files(tmp_path / "*.jpg"), eql.files(tmp_path / "*.png")))
