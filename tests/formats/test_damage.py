"""Damaged and oversized input is refused, and never misread."""

import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from downloads import JPEGS, npy, tar, zipped

from eqloader import formats
from eqloader.formats._containers import file
from eqloader.formats._tables import text

ROWS = np.random.default_rng(0).integers(0, 256, (20, 500), np.uint8)
SAMPLES = {f"{n:03}.npy": npy(row) for n, row in enumerate(ROWS)}
TABLE = "label,a\n" + "".join(f"0,{n}\n" for n in ROWS.ravel())


def npz():
    np.savez(saved := io.BytesIO(), npy=ROWS)
    return saved.getvalue()


ARCHIVES = {
    "a.tar.gz": tar(SAMPLES, "w:gz"),
    "a.tar.xz": tar(SAMPLES, "w:xz"),
    "a.npz": npz(),
    "a.csv.gz": gzip.compress(TABLE.encode(), compresslevel=0),
    "table.zip": zipped({"a.csv": TABLE}, zipfile.ZIP_STORED),
    "images.zip": zipped({"a/0.jpg": JPEGS[0] + ROWS.tobytes()}, zipfile.ZIP_STORED),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_one_flipped_bit_is_noticed(pack, write, name):
    write(name, ARCHIVES[name])
    assert len(pack(name)) > 0
    for place in np.linspace(2000, len(ARCHIVES[name]) - 500, 5, dtype=int):
        damaged = bytearray(ARCHIVES[name])
        damaged[place] ^= 1
        write(name, damaged)
        with pytest.raises(ValueError, match=name):
            pack(name, skip_broken=True)


@pytest.mark.parametrize("name", ARCHIVES)
def test_a_cut_file_is_noticed(pack, write, name):
    write(name, ARCHIVES[name][:-30])
    with pytest.raises(ValueError, match=f"{name}.*(truncated|damaged)"):
        pack(name)


@pytest.mark.parametrize("suffix", ["txt", "jpg"])
def test_a_tar_does_not_end_at_zeros(pack, write, suffix):
    def part(numbers):
        return tar({f"{n:03}.{suffix}": JPEGS[0].ljust(3000) for n in numbers})

    whole = part(range(40))
    for damaged in (
        whole[:16384] + bytes(4096) + whole[20480:],
        whole[:71680].ljust(len(whole), b"\0"),
        part(range(20)) + part(range(20, 40)),
    ):
        write("a.tar", damaged)
        with pytest.raises(ValueError, match=r"a\.tar is truncated or damaged"):
            pack("a.tar")


def test_a_name_that_an_archive_holds_twice_is_refused(pack, write):
    write("a.tar", tar([("a/0.jpg", JPEGS[0]), ("b/0.jpg", JPEGS[1])] * 2))
    with pytest.raises(ValueError, match=r"more than one a/0\.jpg"):
        pack("a.tar")


def test_limits(pack, write, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE", 100_000)
    monkeypatch.setattr(file, "MAX_FILE_BYTES", 500)
    write("long.csv.gz", gzip.compress(b"label,a\n" + b"1" * 200_000))
    write("deep.jsonl", '{"a": ' + "[" * 200 + "]" * 200 + "}")
    write("large.zip", zipped({"a/0.jpg": JPEGS[0]}))
    for name, message in [
        ("long.csv.gz", "line 2.*more than 100,000 characters"),
        ("deep.jsonl", "line 1.*more than 100 levels"),
        ("large.zip", "a/0.jpg holds more than the 500 bytes"),
        ("s-{0..9999999}.tar", "more than 1,000,000 names"),
    ]:
        with pytest.raises(ValueError, match=message):
            pack(name)


def test_a_url_is_no_path(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("t.csv", "label,a\n1,2")
    with pytest.raises(ValueError, match="looks like a URL"):
        formats.pack("t.csv", Path("s3://bucket/store"))
    with pytest.raises(ValueError, match="looks like a URL"):
        formats.read(Path("memory://tables/t.csv"))
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]
