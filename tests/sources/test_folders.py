"""Class folders of images, read in place."""

import os

import pytest
from helpers import encode, photo

import eqloader as eql
from eqloader import formats, images


def test_class_folders_as_they_come(tmp_path):
    root, data = tmp_path / "data", encode(photo(8, 8))
    kept = ["Zebra/a.JPG", "ant/deep/er/b.png", "ant/z.jpeg", "chat noir é/猫.jpg"]
    clutter = [
        ".DS_Store",
        "ant/._z.jpeg",
        "ant/Thumbs.db",
        "__MACOSX/ant/z.jpeg",
        "ant/.ipynb_checkpoints/z.png",
        "ant/a.txt",
        "loose.jpg",
    ]
    for name in [*kept, *clutter, "../elsewhere/c.jpg"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    (root / "empty").mkdir()
    os.symlink(tmp_path / "elsewhere", root / "linked")
    os.symlink(root, root / "ant" / "loop")
    os.symlink(tmp_path, root / "ant" / "wider loop")
    with pytest.raises(ValueError, match=r"passes over ant/a.txt"):
        eql.as_source(root)
    source = eql.as_source(root, layout="classes")
    assert source.classes == ["Zebra", "ant", "chat noir é", "empty", "linked"]
    assert (
        source.names == [*kept, "linked/c.jpg"]
        and source.select("label").select("label").names == source.names
    )
    store = formats.pack(root, tmp_path / "store", layout="classes")
    assert store.metadata["passed_over"] == len(clutter)
    assert (list(store.names), store.classes) == (source.names, source.classes)
    assert source["label"].tolist() == [0, 1, 1, 2, 4] and source[3]["image"] == data


def put(root, *names):
    for number, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encode(photo(8, 8, number)))


def test_a_flat_folder_loads_with_no_labels(tmp_path, key):
    put(tmp_path, "b.jpg", "a.png", "no suffix")
    assert eql.as_source(tmp_path).names == ["a.png", "b.jpg", "no suffix"]
    loader = eql.Dataloader(tmp_path, 3, decode=images.Decode(images.Resize(4)))
    data = loader.batch(key, 0).data
    assert list(data) == ["image"]
    assert data["image"].shape == (3, 4, 4, 3)
