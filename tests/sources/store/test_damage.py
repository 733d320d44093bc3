"""Stores that are damaged, or that this release cannot read."""

import hashlib
import json
import shutil

import numpy as np
import pytest
from helpers import ROOT

import eqloader as eql
from eqloader._store.stored import MappedArray

PINNED = ROOT / "tests" / "data" / "store-v1"


def test_each_fault_has_its_own_error(write_example, path):
    with pytest.raises(FileNotFoundError, match="no store at"):
        eql.open_store(path)
    assert not path.exists()
    with pytest.raises(ValueError, match="not a store"):
        eql.open_store(path.parent)
    write_example(path)
    text = (path / "manifest.json").read_text()
    for changed, message in [
        (text.replace('"version": 1', '"version": 4'), "version 4.*Upgrade"),
        (text.replace("cat", "rat"), "checksum"),
        (text[:200], "truncated"),
    ]:
        (path / "manifest.json").write_text(changed)
        with pytest.raises(ValueError, match=message):
            eql.open_store(path)


@pytest.mark.slow
def test_damage_to_any_file_is_found(path):
    for file in sorted(PINNED.rglob("*.ninja")):
        shutil.copytree(PINNED, path, dirs_exist_ok=True)
        target, contents = path / file.relative_to(PINNED), file.read_bytes()
        target.write_bytes(contents[:-1])
        with pytest.raises(ValueError, match=r"truncated|contradicts"):
            eql.open_store(path)
        target.unlink()
        with pytest.raises(ValueError, match="lacks the file"):
            eql.open_store(path)
    shutil.copytree(PINNED, path, dirs_exist_ok=True)
    (file,) = path.glob("data-*/6/values/data.ninja")
    file.write_bytes(b"x" + file.read_bytes()[1:])
    with pytest.raises(ValueError, match="checksum of field 'pixels'"):
        eql.open_store(path).verify()


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda m: m["fields"][0].update(kind="zstd"), "kind 'zstd'.*Upgrade"),
        (lambda m: m.update(version=0), "no format version 0"),
        (lambda m: m.update(data="../other"), "points outside"),
    ],
)
def test_what_a_reader_does_not_know_is_refused(change, message, tmp_path):
    file = eql.write_store(tmp_path / "s", [b"a", b"b"]).path / "manifest.json"
    contents = json.loads(file.read_text())
    del contents["sha256"]
    change(contents)
    canonical = json.dumps(contents, sort_keys=True, separators=(",", ":"))
    contents["sha256"] = hashlib.sha256(canonical.encode()).hexdigest()
    file.write_text(json.dumps(contents))
    with pytest.raises(ValueError, match=message):
        eql.open_store(file.parent)


@pytest.fixture
def unchecked(monkeypatch):
    """As in a large store from release 0.1, which has no checksums for its pages."""
    monkeypatch.setattr(MappedArray, "_most_to_check_whole", 0)


def change_number(file, at, change):
    numbers = np.fromfile(file, "<i8")
    numbers[at] = change(numbers[at])
    numbers.tofile(file)


@pytest.mark.parametrize("item", [(), (2,)])
@pytest.mark.parametrize("array", ["offsets", "shapes"])
@pytest.mark.parametrize("bit", [0, 2, 20, 62, 63])
def test_impossible_places_and_shapes_are_not_served(item, array, bit, path, unchecked):
    eql.write_store(path, [np.full((3 + n % 4, *item), n) for n in range(16)])
    (file,) = path.glob(f"data-*/0/{array}/data.ninja")
    change_number(file, 5, lambda n: n ^ (np.int64(1) << bit))
    store = eql.open_store(path)
    loader = eql.Dataloader(store, 16, ragged=eql.Pad(8, truncate=True), prefetch=0)
    for attempt in (lambda: loader.batch(None, 0), store.lengths):
        with pytest.raises(ValueError, match=r"damaged.*impossible.*sample [245]"):
            attempt()
    assert (store[15] == 15).all()


def test_text_that_is_damaged_says_so(path, unchecked):
    eql.write_store(path, ["é", "é", "é"])
    (file,) = path.glob("data-*/0/offsets/data.ninja")
    change_number(file, 1, lambda n: 1)
    with pytest.raises(ValueError, match=r"damaged.*no str"):
        eql.open_store(path)[0]
    change_number(file, 1, lambda n: 7)
    with pytest.raises(ValueError, match=r"damaged.*impossible"):
        eql.open_store(path)[0]


def test_verify_covers_the_page_checksums(path):
    eql.write_store(path, np.arange(10_000))
    (file,) = path.glob("data-*/0/values/pages.crc32")
    file.write_bytes(b"x" + file.read_bytes()[1:])
    with pytest.raises(ValueError, match="checksum of the only field"):
        eql.open_store(path).verify()
    file.write_bytes(b"")
    with pytest.raises(ValueError, match=r"pages\.crc32 that is truncated"):
        eql.open_store(path)
    file.unlink()
    with pytest.raises(ValueError, match="lacks the file"):
        eql.open_store(path)
