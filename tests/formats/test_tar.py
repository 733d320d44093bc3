"""Tar shards."""

import io
import tarfile

import numpy as np
import pytest
from helpers import assert_same, encode, photo

X = np.arange(3 * 4, dtype=np.uint8).reshape(3, 2, 2)
Y = np.int32([2, 0, 1])
JPEGS = [encode(photo(30, 40, n)) for n in range(3)]


def tar(files, mode="w"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, contents in files:
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return file.getvalue()


def shard(n):
    np.save(array := io.BytesIO(), X[n])
    parts = {
        "jpg": JPEGS[n],
        "cls": b"%d\n" % Y[n],
        "txt": "é".encode(),
        "x.npy": array.getvalue(),
    }
    return [(f"./v1.0/{n}.{extension}", data) for extension, data in parts.items()]


def test_tar_shards(pack, write):
    write("w/s-00.tar", tar([*shard(0), ("./v1.0/._1.jpg", b"junk"), *shard(1)]))
    write("w/s-01.tar", tar(shard(2), "w:gz"))
    for source in ("w", "w/s-{00..01}.tar", "w/s-*.tar"):
        store = pack(source)
        assert_same(store.select("label", "x")[:], {"label": Y, "x": X})
        assert (list(store["image"]), store["text"][2], store.names[2]) == (
            JPEGS,
            "é",
            "v1.0/2.jpg",
        )
    assert pack("w", fields=["label"])[0] == {"label": 2}


def test_bad_tar_shards(pack, write):
    whole, lie = tar([*shard(0), *shard(1)]), tarfile.TarInfo("0.jpg")
    lie.size = 2**40
    boundary = whole.index(b"./v1.0/1.jpg")
    for contents, message in [
        (whole[:boundary], "truncated"),
        (whole[: boundary + 600], "truncated"),
        (lie.tobuf() + bytes(1024), "truncated"),
        (tar([*shard(0), *shard(1)[:2]]), "v1.0/1 .*has the fields"),
        (tar([("0.cls", b"cat")]), "class number"),
    ]:
        write("s.tar", contents)
        with pytest.raises(ValueError, match=message):
            pack("s.tar")
