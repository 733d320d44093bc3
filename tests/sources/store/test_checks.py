"""No road out of a store passes a damaged page."""

import os
import pickle
import resource
import shutil

import numpy as np
import pytest
from helpers import assert_same
from hypothesis import given
from hypothesis import strategies as st

import eqloader as eql
from eqloader._sources import pages
from eqloader._store import manifest, stored

ROWS = np.arange(400 * 1024, dtype="i4").reshape(400, 32, 32)  # a page each
BAD = 300


def flip(path, array="0/values", at=BAD * 4096 + 77):
    (file,) = path.glob(f"data-*/{array}/data.ninja")
    with open(file, "r+b") as opened:
        opened.seek(at)
        byte = opened.read(1)[0]
        opened.seek(at)
        opened.write(bytes([byte ^ 1]))


def as_release_0_1(path):
    contents = manifest.read(path)
    del contents["parts"][0]["page_checksums"]
    (path / manifest.FILE).write_bytes(manifest.encode(contents))
    for file in path.rglob("pages.crc32"):
        file.unlink()


def epoch(source, **options):
    return list(eql.Dataloader(source, 50, **options)())


def copy(data, path, **options):
    return eql.write_store(path.with_name("copy"), data, overwrite=True, **options)


def keep(sample, rng):
    return sample


ROADS = {
    "sample": lambda s, _: s[BAD],
    "take": lambda s, _: s.take([1, BAD]),
    "field": lambda s, _: s["x"][BAD],
    "iteration": lambda s, _: list(s),
    "pickle": lambda s, _: pickle.loads(pickle.dumps(s))[BAD],
    "loader": lambda s, _: epoch(s, ragged=eql.Pad(32)),
    "preprocess": lambda s, _: epoch(s, ragged=eql.Pad(32), preprocess=keep),
    "resident": lambda s, _: eql.ArrayDataloader(s, 50, ragged=eql.Pad(32)),
    "subset": lambda s, _: eql.subset(s, [BAD])[:],
    "concatenation": lambda s, _: eql.concatenate([s, s])[:],
    "packing": lambda s, _: eql.pack_sequences(s, 64)[:],
    "across": lambda s, _: eql.windows(s, 8, across=True)[:],
    "patches": lambda s, _: eql.windows(s, (4, 4), across=False)[:],
    "copy": copy,
    "copy of a field": lambda s, path: copy({"x": s["x"]}, path),
    "copy of a view": lambda s, path: copy(eql.subset(s, [BAD, 0]), path),
}


@pytest.mark.parametrize("kind", ["fixed", "ragged", "grown"])
@pytest.mark.parametrize("road", ROADS)
def test_every_road_meets_the_damage(road, kind, path):
    samples = [{"x": row} for row in ROWS]
    if kind == "ragged":
        samples[-1] = {"x": ROWS[-1, :8]}
    ROADS[road](eql.write_store(path, samples), path)
    flip(path)
    if kind == "grown":
        eql.write_store(path, samples[:1], append=True)
    with pytest.raises(ValueError, match=r"damaged: field 'x'.*after byte 1,228,800"):
        ROADS[road](eql.open_store(path), path)


def test_windows_of_rows_meet_it_and_the_rest_can_be_saved(path):
    eql.write_store(path, ROWS)
    flip(path)
    store = eql.open_store(path)
    windows = eql.windows(store, 4, 1)
    for _ in range(2):
        with pytest.raises(ValueError, match="damaged"):
            windows[BAD - 3]
    assert_same(windows[BAD - 4], ROWS[BAD - 4 : BAD])
    rest = np.delete(np.arange(400), BAD)
    assert_same(copy(eql.subset(store, rest), path)[:], ROWS[rest])


@pytest.mark.parametrize("array", ["0/offsets", "0/values", "names/values"])
@pytest.mark.parametrize("count", [3, 2000])
def test_text_names_and_offsets_are_checked(array, count, path):
    eql.write_store(path, ["abc"] * count, names=["n.txt"] * count)
    flip(path, array, at=8)
    with pytest.raises(ValueError, match=r"damaged.*checksum"):
        copy(eql.open_store(path), path)


@pytest.mark.parametrize("at", [0, 4096, 49_999, 50_000, 53_248, 99_999, 149_999])
def test_long_rows_are_checked_to_their_edges(at, path):
    rows = np.random.default_rng(0).integers(0, 2**16, (3, 25_000), "u2")
    assert_same(eql.write_store(path, rows)[[2, 0, 2, 1]], rows[[2, 0, 2, 1]])
    flip(path, at=at)
    store, row = eql.open_store(path), at // 50_000
    if row != 1:
        assert_same(store[2 - row], rows[2 - row])
    with pytest.raises(ValueError, match=f"after byte {at - at % 4096:,}"):
        store[[row, row]]


def test_a_page_is_checked_only_the_first_time(path, monkeypatch):
    store = eql.write_store(path, ROWS)
    store[[399, 5]]
    monkeypatch.delattr(stored, "match")
    assert_same(store[[5, 399]], ROWS[[5, 399]])


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="needs to drop pages")
def test_checking_takes_no_more_from_a_disk_than_reading(path):
    eql.write_store(path, np.zeros((2**14, 4096), "u1"))
    (file,) = path.glob("data-*/0/values/data.ninja")
    with open(file) as opened:
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    store = eql.open_store(path)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    store[np.arange(100) * 163]
    blocks = resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before
    if blocks == 0:
        pytest.skip("the folder is not on a disk")
    assert 512 * blocks <= 1.5 * 100 * 4096


@pytest.mark.parametrize(
    "road",
    [
        copy,
        lambda s, path: copy(eql.subset(s, [1, 0]), path),
        lambda s, path: copy(iter(s), path),
        lambda s, path: copy((epoch(s)[0].data for _ in range(1)), path),
        pytest.param(
            lambda s, path: copy(s, path, preprocess=np.negative, processes=1),
            marks=pytest.mark.slow,
        ),
    ],
)
@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_large_store_of_release_0_1_is_checked_whole_for_a_copy(
    road, scheme, path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(path.with_name("cache")))
    eql.write_store(path, np.zeros((65, 1 << 20), "u1"))
    as_release_0_1(path)
    flip(path)
    store = eql.open_store(f"{scheme}{path}")
    assert not store[0].any()
    with pytest.raises(ValueError, match=r"damaged.*checksum"):
        road(store, path)
    shutil.rmtree(path)


def test_a_small_one_is_checked_whole_for_any_read(path):
    eql.write_store(path, ROWS)
    as_release_0_1(path)
    assert_same(eql.open_store(path)[:], ROWS)
    flip(path)
    with pytest.raises(ValueError, match=r"damaged.*checksum"):
        eql.open_store(path)[0]


@given(st.integers(1, 40 * 4096), st.integers(0, 2**32), st.data())
def test_pages_match_their_checksums_until_a_bit_flips(size, seed, data):
    contents = np.random.default_rng(seed).integers(0, 256, size, "u1")
    crcs = pages.crcs_of(contents)
    cuts = data.draw(st.sets(st.integers(0, size // 4096)))
    parts = np.split(contents, 4096 * np.array(sorted(cuts), int))
    assert pages.match(parts, crcs)
    if size >= 2 * 4096:
        assert not pages.match(parts, crcs[[1, 0, *range(2, len(crcs))]])
    contents[data.draw(st.integers(0, size - 1))] ^= 1 << data.draw(st.integers(0, 7))
    assert not pages.match(parts, crcs)


@given(st.lists(st.tuples(st.integers(0, 30_000), st.integers(0, 30_000)).map(sorted)))
def test_the_pages_under_spans(spans):
    starts, stops = np.array(spans, np.int64).reshape(-1, 2).T
    found = pages.distinct(pages.pages_under(starts, stops))
    assert found.tolist() == sorted({n // 4096 for span in spans for n in range(*span)})
    firsts, ends = pages.runs_of(found, 3)
    assert_same(pages.ranges(firsts, ends - firsts), found)
    assert (firsts // 3 == (ends - 1) // 3).all()
