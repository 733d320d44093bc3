"""Stores on a web server that behaves."""

import pickle
import shutil
import time

import numpy as np
import pytest
from helpers import ROOT, assert_same, our_threads

import eqloader as eql
from eqloader._core.pool import SERIAL
from eqloader._sources.base import Request
from eqloader._store.remote import array


def sample_of(n):
    return {
        "tokens": np.arange(n * 37 % 900, dtype="u2"),
        "volume": np.full((3 + n % 3, 4 + n % 2, 2), n, "f4"),
        "image": np.arange(60, dtype="u1").reshape(6, 10) + n,
        "text": "é" * n,
        "chat": [{"n": n}],
        "label": n % 3,
    }


@pytest.fixture(params=["small", "large"])
def twins(request, web, monkeypatch):
    """A store that has grown, by its URL and from its folder."""
    if request.param == "large":  # no pages are held in memory
        monkeypatch.setattr(array, "_MOST_HELD_OF_A_FILE", 0)
    web.publish(map(sample_of, range(50)), names=map(str, range(50)))
    url = web.publish(map(sample_of, range(50, 60)), names="abcdefghij", append=True)
    return eql.open_store(url), eql.open_store(web.folder / "store")


def test_every_kind_of_field(twins):
    remote, local = twins
    remote.verify()
    for index in (0, 7, 49, 50, 59):
        assert_same(remote[index], local[index])
    assert_same(remote["image"], local["image"])
    assert remote["text"][48:52] == local["text"][48:52]
    assert list(remote.names[48:52]) == ["48", "49", "a", "b"]
    assert_same(remote.lengths("tokens"), local.lengths("tokens"))
    assert_same(
        pickle.loads(pickle.dumps(remote.select("label")))[:], local.select("label")[:]
    )


@pytest.mark.parametrize("name", ["store-v1", "store-v1-json", "store-v2", "store-v3"])
def test_pinned_stores(name, web):
    shutil.copytree(ROOT / "tests" / "data" / name, web.folder / name)
    remote = eql.as_source(f"{web.url}/{name}")
    remote.verify()
    assert repr(remote[:]) == repr(eql.open_store(web.folder / name)[:])


VIEWS = {
    "subset": lambda s: eql.subset(s.select("image", "label"), [55, 3, 9, 1] * 3),
    "mixed": lambda s: eql.concatenate([s.select("label"), {"label": np.arange(9)}]),
    "column": lambda s: {"own": s.select("image"), "n": np.arange(60)},
    "packed": lambda s: eql.pack_sequences(s.select("tokens"), 1024),
    "across": lambda s: eql.windows(s.select("tokens"), 500, across=True),
    "patches": lambda s: eql.windows(s.select("volume"), (2, 3), 1, across=False),
    "crops": lambda s: eql.windows(s.select("image"), (2, 5), across=False),
    "rows": lambda s: eql.windows(s.select("label"), 4),
    "groups": lambda s: eql.windows(s.select("image"), 4, groups=np.arange(60) // 20),
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_are_fetched_ahead_of_their_reads(view, twins, web, cache, key):
    remote, local = map(VIEWS[view], twins)
    expected = list(eql.Dataloader(local, 2)(key))
    shutil.rmtree(cache, ignore_errors=True)
    source = eql.as_source(remote)
    assert source._info.is_remote
    source._fetch(Request(np.arange(len(source))), SERIAL)
    web.log.clear()
    assert_same(list(eql.Dataloader(remote, 2)(key)), expected)
    assert not web.log


def test_buckets(twins, key):
    buckets = eql.Buckets([300, 900], batch_sizes=[8, 4])
    loaders = [eql.Dataloader(s.select("tokens"), 8, ragged=buckets) for s in twins]
    assert_same(*[list(loader(key)) for loader in loaders])


def test_a_resume_fetches_exactly_its_steps(web, pages, key):
    loader = eql.Dataloader(web.publish(pages), 8)
    indices = np.concatenate([b.indices for b in loader.stream(key, start=20, stop=27)])
    fetched = [
        n for start, stop in web.spans() for n in range(start // 4096, stop // 4096)
    ]
    assert sorted(fetched) == sorted(indices)
    assert not our_threads()


def test_the_coming_steps_are_fetched_in_parallel_before_they_are_taken(
    web, pages, key
):
    web.latency = 0.2
    with eql.Dataloader(web.publish(pages), 8, prefetch=1)(key) as batches:
        next(batches)
        deadline = time.monotonic() + 20
        while len(web.spans()) < 24 and time.monotonic() < deadline:
            time.sleep(0.05)
    times = [at for name, _, _, at in web.log if name.endswith("data.ninja")]
    assert 24 <= len(times) < 128
    assert np.median(np.diff(times)) < web.latency / 2


@pytest.mark.slow
def test_a_window_comes_in_one_request_a_block_and_only_once(web, pages, key):
    store = eql.open_store(web.publish(pages), cache_size=pages.nbytes // 4)
    loader = eql.Dataloader(store, 4, sampler=eql.BlockShuffle(256, block=5, window=2))
    with loader(key) as batches:
        for batch in batches:
            assert_same(batch.data, pages[batch.indices])
        assert "cache_size" not in str(batches.stats())
    assert sum(stop - start for start, stop in web.spans()) == pages.nbytes
    assert len(web.spans()) < 1.5 * 256 / 5


def test_a_cache_that_is_too_small_is_slow_but_right(web, pages, key):
    store = eql.open_store(web.publish(pages), cache_size=2**15)
    with eql.Dataloader(store, 64)(key) as batches:
        for batch in batches:
            assert_same(batch.data, pages[batch.indices])
        assert "Raise `cache_size`" in str(batches.stats())


@pytest.mark.slow
def test_workers_read_what_the_loader_has_fetched(web, pages, key):
    def first(sample, *, rng):
        return sample[0]

    loader = eql.Dataloader(web.publish(pages), 32, preprocess=first, processes=2)
    for batch in loader(key):
        assert_same(batch.data, pages[batch.indices, 0])
    assert sum(stop - start for start, stop in web.spans()) == pages.nbytes
