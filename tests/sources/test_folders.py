"""Class folders of images, read in place."""

import os

from helpers import encode, photo

import eqloader as eql
from eqloader._sources.folders import files_passed_over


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
    source = eql.as_source(root)
    assert source.classes == ["Zebra", "ant", "chat noir é", "empty", "linked"]
    assert (
        source.names == [*kept, "linked/c.jpg"]
        and source.select("label").select("label").names == source.names
    )
    assert files_passed_over(source) == len(clutter)
    assert source["label"].tolist() == [0, 1, 1, 2, 4] and source[3]["image"] == data
