"""What runs in which thread, and how far ahead."""

import threading
import time

import jax
import numpy as np
import pytest
from helpers import Logged

import eqloader as eql


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_pool_reads_at_once_and_in_order():
    barrier = threading.Barrier(4, timeout=60)
    loader = eql.Dataloader(Logged(16, lambda _: barrier.wait()), 8, threads=4)
    assert np.concatenate([b.data for b in loader()]).tolist() == list(range(16))


def test_by_default_a_user_s_getitem_is_never_entered_twice():
    lock = threading.Lock()

    def alone(_):
        assert lock.acquire(blocking=False)
        time.sleep(0.002)
        lock.release()

    source = Logged(32, alone)
    first, second = eql.Dataloader(source, 8), eql.Dataloader(source, 8, threads=1)
    assert len(list(zip(first(), first(), second(), second(), strict=True))) == 4


@pytest.mark.parametrize("prefetch", [1, 3])
def test_reads_run_ahead_by_prefetch_and_across_epochs(prefetch):
    source = Logged(4)
    with eql.Dataloader(source, 4, prefetch=prefetch).stream() as batches:
        next(batches)
        wait_until(lambda: batches.stats().bytes_in_flight == prefetch * 16)
        time.sleep(0.2)
        assert len(source.read) == 4 * (1 + prefetch)


def test_prefetch_0_runs_in_the_caller():
    threads = set()

    def note(sample, *, rng=None):
        threads.add(threading.current_thread())
        return sample

    list(eql.Dataloader(Logged(64, note), 32, preprocess=note, prefetch=0)())
    assert threads == {threading.current_thread()}


def test_two_iterators_are_independent(key):
    loader = eql.Dataloader(np.arange(12), 4)
    first, second = loader(key), loader(key)
    ahead = [next(first), next(first)]
    first.close()
    assert [b.data.tolist() for b in second][:2] == [b.data.tolist() for b in ahead]
    assert list(first) == []


def test_the_pool_serves_a_dataset_as_a_column_with_the_caller_s_settings():
    barrier, settings = threading.Barrier(2, timeout=60), set()
    source = Logged(400, lambda _: (barrier.wait(), settings.add(jax.enable_x64.value)))
    with jax.enable_x64(True):
        next(
            eql.Dataloader(
                eql.as_source({"x": source}).select("x"), 2, threads=2, prefetch=0
            )()
        )
    assert settings == {True} and len(source.read) == 2
