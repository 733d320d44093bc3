"""How class folders are numbered."""

import pytest
from helpers import encode, photo

from eqloader import formats

JPEGS = [encode(photo(30, 40, n)) for n in range(3)]


def test_classes_keep_another_set_s_numbers(pack, write, tmp_path):
    for name in ("train/a/1.jpg", "train/b/1.jpg", "train/c/1.jpg", "val/c/1.jpg"):
        write(name, JPEGS[0])
    train = formats.pack(tmp_path / "train", tmp_path / "train.store")
    for classes in (
        train.path,
        train.classes,
        "a,b,c",
        write("classes.txt", "\ufeffa\r\nb\r\n\r\nc"),
    ):
        store = pack("val", classes=classes)
        assert (store["label"].tolist(), store.classes) == ([2], ["a", "b", "c"])
    with pytest.raises(ValueError, match=r"\['c'\] are not among"):
        pack("val", classes="a,b")


def test_numbered_folders_warn(pack, write):
    for n in range(11):
        write(f"digits/{n}/x.jpg", JPEGS[0])
    with pytest.warns(UserWarning, match="0, 1, 10, 2"):
        assert pack("digits").classes[2] == "10"
