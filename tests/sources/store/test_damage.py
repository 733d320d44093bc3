"""Stores that are damaged, or that this release cannot read."""

import shutil

import pytest
from helpers import ROOT

import eqloader as eql
from eqloader._sources.store import manifest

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
        (text.replace('"version": 1', '"version": 2'), "version 2.*Upgrade"),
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
    ],
)
def test_what_a_reader_does_not_know_is_refused(change, message, tmp_path):
    path = eql.write_store(tmp_path / "s", [b"a", b"b"]).path
    contents = manifest.read(path)
    change(contents)
    (path / manifest.FILE).write_bytes(manifest.encode(contents))
    with pytest.raises(ValueError, match=message):
        eql.open_store(path)
