"""How class folders are numbered."""

import pytest
from downloads import save, zipped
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


def test_folders_of_numbers_are_numbered_by_value(pack, write):
    for n in range(11):
        write(f"digits/{n}/{n}.jpg", JPEGS[0])
    store = pack("digits")
    assert [f"{n}/{n}.jpg" for n in store["label"]] == list(store.names)


@pytest.mark.parametrize("inside", ["", "/images"])
def test_every_split_has_the_training_numbers(pack, write, tmp_path, inside):
    names = [f"train{inside}/{x}/{x}.jpg" for x in ("bee", "cat")]
    names += [f"val{inside}/{x}/{x}.jpg" for x in ("ant", "cat")]
    files = dict.fromkeys(names, JPEGS[0]) | {f"train{inside}/about/notes.md": b"?"}
    save(tmp_path / "d", files)
    write("d.zip", zipped(files))
    for split in ("train", "val"):
        own = {x.removeprefix(split): files[x] for x in files if x.startswith(split)}
        write(f"two/{split}.zip", zipped(own))
    paths = [f"d/val{inside}", "d.zip/val", "two/val.zip", f"d/val{inside}/*/*.jpg"]
    for source, split in [("d", "val"), ("two", "val"), *((x, None) for x in paths)]:
        store = pack(source, split=split)
        assert (store.classes, store["label"].tolist()) == (
            ["bee", "cat", "ant"],
            [2, 1],
        )


def test_a_label_file_has_the_numbers_of_the_one_beside_it(pack, write):
    for name in ("train/a.jpg", "train/b.jpg", "val/c.jpg"):
        write(name, JPEGS[0])
    write("train.csv", "file,label\na,cat\nb,dog")
    store = pack("val", labels=write("val.csv", "file,label\nc,dog"))
    assert (store.classes, store["label"].tolist()) == (["cat", "dog"], [1])


def test_a_label_file_has_the_numbers_of_the_training_folders(pack, write):
    for name in ("train/cat/a.jpg", "train/dog/b.jpg", "val/c.jpg"):
        write(name, JPEGS[0])
    assert pack("val", labels=write("l.txt", "c.jpg dog"))["label"].tolist() == [1]


def test_label_files_in_an_archive_share_one_folder_of_images(pack, write):
    files = {f"images/{x}.jpg": JPEGS[0] for x in "abc"}
    files |= {"train.csv": "id,label\na,cat\nb,dog", "val.csv": "id,label\nc,dog"}
    write("a.zip", zipped(files))
    assert pack("a.zip", split="val")["label"].tolist() == [1]
    with pytest.warns(UserWarning, match="no row for 2"):
        assert pack("a.zip", labels="val.csv")["label"].tolist() == [1]
