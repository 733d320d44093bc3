"""The files on disk, against a store that release 0.1 wrote."""

import json
import zlib

import mmap_ninja
import numpy as np
import pytest
from helpers import ROOT, assert_same

import eqloader as eql

PINNED = ROOT / "tests" / "data" / "store-v1"


@pytest.mark.parametrize("pinned", [True, False])
def test_every_kind_of_field(write_example, sample, pinned, path):
    store = eql.open_store(PINNED) if pinned else write_example(path)
    store.verify()
    assert_same(list(store), [sample(i) for i in range(4)])
    assert store[3]["jpeg"] == b"\0\xff" * 3 and store[-1]["text"] == "naïve 猫"
    assert store.metadata == {"source": "made up", "mean": [0.5]}
    assert store.classes == ["cat", "dög"]
    assert list(store.names) == [f"{i}/é.jpg" for i in range(4)]


def test_the_writer_still_writes_the_pinned_bytes(write_example, path):
    def contents(folder):
        manifest = json.loads((folder / "manifest.json").read_text())
        data = folder / manifest.pop("data")
        del manifest["sha256"]
        return manifest, {
            f.relative_to(data): f.read_bytes() for f in data.rglob("*.ninja")
        }

    assert contents(write_example(path).path) == contents(PINNED)


def test_a_grown_store_is_version_2():
    store = eql.open_store(PINNED.with_name("store-v2"))
    store.verify()
    assert_same(store[:2], {"n": np.arange(2), "text": np.array(["", "é"], object)})
    assert store["n"].tolist() == list(range(603))
    assert list(store.names[599:]) == ["599", "a", "b", "c"]
    assert store[602] == {"n": 602, "text": "猫"}
    assert (store.classes, store.metadata) == (["x", "y"], {"day": 2})


def test_a_store_of_many_parts_is_version_3():
    store = eql.open_store(PINNED.with_name("store-v3"))
    store.verify()
    assert store["n"].tolist() == list(range(18))
    assert (store.classes, store.metadata) == (["x"], {"day": 17})


def test_the_page_checksums_follow_the_format(path):
    data = np.arange(600_000).tobytes()
    eql.write_store(path, np.arange(600_000))
    crcs = [zlib.crc32(data[at : at + 4096]) for at in range(0, len(data), 4096)]
    expected = b""
    for number, first in enumerate(range(0, len(crcs), 1023)):
        page = np.array(crcs[first : first + 1023], "<u4").tobytes()
        expected += page + zlib.crc32(page, number).to_bytes(4, "little")
    (file,) = path.glob("data-*/0/values/pages.crc32")
    assert file.read_bytes() == expected


def test_mmap_ninja_opens_every_array(write_example, sample, path):
    write_example(path)
    arrays = {
        f.parent: mmap_ninja.open_existing(f.parent) for f in path.rglob("data.ninja")
    }
    (pixels,) = path.glob("data-*/6/values")
    assert_same(np.asarray(arrays[pixels][2]), sample(2)["pixels"])


def test_field_names_are_never_paths(path):
    data = {
        name: np.arange(2) + i
        for i, name in enumerate(["../up", "/", "", "a", "A", "\0"])
    }
    assert_same(eql.write_store(path, data)[:], data)
    assert list(path.parent.iterdir()) == [path]
