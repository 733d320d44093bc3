"""The local cache of ranges."""

import contextlib
import os
import shutil
import subprocess
import threading
import time

import numpy as np
import pytest
from helpers import assert_same, python_command
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import eqloader as eql
from eqloader._core.urls import without_secrets
from eqloader._store.remote import array


@pytest.fixture(autouse=True)
def no_pages_held_in_memory(monkeypatch):
    """As for large arrays, so that every read goes to the cache."""
    monkeypatch.setattr(array, "_MOST_HELD_OF_A_FILE", 0)


def size_of(cache):
    return sum(own.stat().st_size for own in cache.rglob("*") if own.is_file())


def test_any_reads_are_right_and_stay_within_the_limit(web, cache):
    rng = np.random.default_rng(0)
    blobs = [
        rng.bytes(size) for size in [0, 1, 4096, 8_500_000, *rng.integers(0, 9000, 60)]
    ]
    store = eql.open_store(web.publish(blobs), cache_size=100_000)

    @settings(suppress_health_check=[HealthCheck.too_slow])
    @given(st.lists(st.integers(0, len(blobs) - 1), min_size=1))
    def check(indices):
        assert list(store.take(indices)) == [blobs[index] for index in indices]
        assert size_of(cache) <= 100_000

    check()
    assert size_of(cache) > 0


def test_another_reader_fetches_only_the_gaps(web, pages):
    url = web.publish(pages)
    eql.open_store(url)[[4, 5, 8]]
    web.log.clear()
    assert_same(eql.open_store(url)[3:10], pages[3:10])
    assert sorted(web.spans()) == [
        (4096 * a, 4096 * b) for a, b in [(3, 4), (6, 8), (9, 10)]
    ]


def test_an_extent_within_another_hides_nothing(web, pages, cache, tmp_path):
    url = web.publish(pages)
    eql.open_store(url)[:20]
    eql.open_store(url, cache=tmp_path / "other")[[4, 8]]
    shutil.copytree(tmp_path / "other" / cache.name, cache, dirs_exist_ok=True)
    web.log.clear()
    assert_same(eql.open_store(url)[[6, 12]], pages[[6, 12]])
    assert not web.spans()


@pytest.mark.parametrize("harm", ["zeroed", "emptied", "cleared"])
def test_a_cache_that_was_harmed_mends_itself(harm, web, pages, cache):
    url = web.publish(pages)
    eql.open_store(url)[:20]
    for extent in cache.glob("*/*"):
        extent.write_bytes(bytes(extent.stat().st_size * (harm == "zeroed")))
    if harm == "cleared":
        shutil.rmtree(cache)
    assert_same(eql.open_store(url)[:20], pages[:20])


@pytest.mark.parametrize("at", [0, 5000, -1])
@pytest.mark.parametrize("harm", ["flipped", "cut"])
def test_a_file_that_is_harmed_after_it_was_read_is_fetched_again(
    harm, at, web, pages, cache
):
    store = eql.open_store(web.publish(pages))
    store[:20], store[30:32], store[:40]
    extent = max(cache.glob("*/*"), key=lambda own: own.stat().st_size)
    contents = bytearray(extent.read_bytes())
    contents[at] ^= 1
    extent.write_bytes(contents if harm == "flipped" else contents[:at])
    web.log.clear()
    for _ in range(2):
        assert_same(store[:40], pages[:40])
    assert web.spans() == [(0, 20 * 4096)]


def test_it_may_be_cut_and_cleared_at_any_time(web, pages, cache):
    store = eql.open_store(web.publish(pages))
    done = threading.Event()

    def clear():
        while not done.wait(0.001):
            with contextlib.suppress(OSError):
                for extent in cache.glob("*/*"):
                    os.truncate(extent, 100)
            shutil.rmtree(cache, ignore_errors=True)

    threading.Thread(target=clear).start()
    try:
        assert all((store[n] == pages[n]).all() for n in range(100))
    finally:
        done.set()


def test_a_stray_file_is_ignored(web, pages, cache):
    store = eql.open_store(web.publish(pages))
    store[0]
    for cell in cache.glob("*-*"):
        (cell / ".nfs0001").touch()
    assert_same(store[:9], pages[:9])


def test_the_users_own_files_are_left_alone(web, pages, tmp_path):
    (tmp_path / "notes.txt").write_text("mine" * 10_000)
    store = eql.open_store(web.publish(pages), cache=tmp_path, cache_size=2**15)
    assert all((store[n] == pages[n]).all() for n in range(30))
    assert (tmp_path / "notes.txt").read_text() == "mine" * 10_000


@pytest.mark.slow
def test_processes_share_it_and_one_is_killed(web, pages, cache):
    code = """
        import sys, numpy as np, eqloader as eql
        store = eql.open_store(sys.argv[1], cache_size=200_000)
        print(flush=True)
        for _ in range(int(sys.argv[2])):
            indices = np.random.default_rng().integers(0, 256, 16)
            assert (store[indices] == 1024 * indices[:, None] + np.arange(1024)).all()
    """
    url = web.publish(pages)
    commands = [python_command(code, url, rounds) for rounds in (10**9, 60, 60)]
    victim, *others = [subprocess.Popen(c, stdout=subprocess.PIPE) for c in commands]
    with victim:
        victim.stdout.readline()
        time.sleep(0.5)
        victim.kill()
    for other in others:
        other.communicate(timeout=200)
    assert [victim.returncode, *(other.returncode for other in others)] == [-9, 0, 0]
    assert 0 < size_of(cache) <= 200_000
    assert_same(eql.open_store(url)[:], pages)


@pytest.mark.parametrize(
    "url, shown",
    [
        ("https://me:p@ss@host:8/x?token=a", "https://host:8/x"),
        ("s3://key:se/cret@bucket/x", "s3://bucket/x"),
        ("https://token@host/x", "https://host/x"),
        ("https://host:8/v@1/x", "https://host:8/v@1/x"),
        ("s3:/key:secret@bucket/x", "s3:/bucket/x"),
    ],
)
def test_credentials_are_never_shown(url, shown):
    assert without_secrets(url) == shown
