import gc
import os
import signal
import subprocess
import threading
import time
import traceback

import jax
import numpy as np
import psutil
import pytest
from helpers import Logged, encode, our_threads, photo, python_command, run_python

import eqloader as eql
from eqloader import images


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


@pytest.mark.parametrize("kind", [IndexError, StopIteration, KeyError, SystemExit])
@pytest.mark.parametrize("options", [{}, {"prefetch": 0}, {"threads": 3}])
@pytest.mark.parametrize("stage", ["source", "preprocess"])
def test_an_error_comes_after_the_good_batches(kind, options, stage):
    def culprit(index, rng=None):
        if index in (9, 11):
            raise kind("oh")
        return index

    if stage == "source":
        batches = eql.Dataloader(Logged(20, culprit), 4, **options)()
    else:
        batches = eql.Dataloader(np.arange(20), 4, preprocess=culprit, **options)()
    assert [next(batches).data[0] for _ in range(2)] == [0, 4]
    with pytest.raises(RuntimeError if kind is StopIteration else kind) as caught:
        next(batches)
    report = "".join(traceback.format_exception(caught.value))
    assert "in culprit" in report and ("sample 9" in report or kind is SystemExit)
    with pytest.raises(RuntimeError, match="at step 2"):
        next(batches)
    assert not our_threads()


def test_an_error_inside_a_block_spares_the_batches_before_it():
    data, seen = np.where(np.arange(400) == 83, 2**40, 0), []
    with pytest.raises(OverflowError, match="sample 83"):
        seen.extend(eql.Dataloader(data, 2)())
    assert len(seen) == 41


def test_stop_iteration_in_a_transform_is_no_end():
    def transform(sample, *, key):
        raise StopIteration

    with pytest.raises(RuntimeError, match="StopIteration"):
        list(eql.Dataloader(np.arange(4), 2, transform=transform)())


def test_two_iterators_are_independent(key):
    loader = eql.Dataloader(np.arange(12), 4)
    first, second = loader(key), loader(key)
    ahead = [next(first), next(first)]
    first.close()
    assert [b.data.tolist() for b in second][:2] == [b.data.tolist() for b in ahead]
    assert list(first) == []


def test_break_stops_within_a_sample():
    source = Logged(10_000, lambda index: time.sleep(0.05 * (index >= 1000)))
    gc.disable()
    try:
        for _ in eql.Dataloader(source, 1000, threads=2)():
            break
        assert not our_threads() and len(source.read) < 1500
    finally:
        gc.enable()


def test_nothing_leaks_over_many_epochs(key):
    process, files = psutil.Process(), [encode(photo(16, 16))] * 4
    loader = eql.Dataloader(
        files, 2, decode=images.Decode(images.RandomResizedCrop(64))
    )

    def usage(epochs):
        for epoch in range(epochs):
            for _ in loader(key, epoch):
                if epoch % 2:
                    break
        gc.collect()
        return (
            process.memory_info().rss,
            process.num_threads(),
            len(process.open_files()),
        )

    before, after = usage(100), usage(1000)
    assert after[0] - before[0] < 10e6
    assert after[1] <= before[1] + 1 and after[2] == before[2]


def test_a_dropped_loader_ends_its_pipeline():
    def run():
        decode = images.Decode(images.Resize(8))
        next(
            eql.Dataloader([encode(photo(8, 8))], 1, decode=decode, threads=8).stream()
        )
        gc.collect()
        return psutil.Process().num_threads()

    assert run() + 8 > [run() for _ in range(4)][-1]


STUCK = """
    import sys, time, numpy as np, eqloader as eql

    def stuck(index, rng):
        time.sleep(1000 * (index > 1))
        return index

    batches = eql.Dataloader(np.arange(8), 2, preprocess=stuck, threads=2)()
    print(next(batches).data, flush=True)
"""


def test_exit_does_not_wait_for_a_stuck_source():
    done = run_python(STUCK)
    assert (done.stdout, done.stderr) == ("[0 1]\n", "")


def test_exit_in_the_middle_of_decoding():
    code = """
        import numpy as np, eqloader as eql
        from eqloader import images
        decode = images.Decode(images.Resize(500))
        pixels = np.zeros((9, 300, 300), "u1")
        batches = eql.Dataloader(pixels, 32, decode=decode).stream()
        next(batches)
    """
    assert run_python(code).stderr == ""


def test_exit_waits_for_a_thread_that_is_compiling():
    code = """
        import atexit, threading, time, jax, numpy as np
        atexit.register(lambda: print(threading.active_count()))
        import eqloader as eql
        eql._core.threads.PATIENCE = 0  # as if compiling took longer than a close waits
        sampler = eql.Weighted(np.ones(5000))  # only a sampler's order is compiled
        loader = eql.Dataloader(np.arange(5000), 2500, sampler=sampler)
        batches = loader(jax.random.key(0))
        time.sleep(0.05)
        del batches
    """
    assert run_python(code).stdout == "1\n"


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c():
    handler = "\n    import signal; signal.signal(2, signal.default_int_handler)"
    command = python_command(f"{handler}{STUCK}    next(batches)")
    with subprocess.Popen(command, stdout=-1, stderr=-1, text=True) as child:
        assert child.stdout.readline() == "[0 1]\n"
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")


def test_stats_name_the_slow_stage_and_suit_tensorboard(tmp_path):
    from tensorboardX import SummaryWriter

    batches = eql.Dataloader(Logged(21, lambda _: time.sleep(0.03)), 4)()
    assert "No batch" in str(batches.stats())
    list(batches)
    stats = batches.stats()
    assert (stats.batches, stats.samples, stats.bytes_in_flight) == (6, 21, 0)
    assert stats.wait_share > 0.5 and 0 < stats.samples_per_second < 60
    assert stats.stage_seconds["read"] >= 0.12 and "slowest: read" in str(stats)
    with SummaryWriter(str(tmp_path)) as writer:
        for name, value in stats.scalars().items():
            writer.add_scalar(name, value, 0)
    assert b"loader/wait_share" in next(tmp_path.iterdir()).read_bytes()


def test_stages_appear_in_profiler_traces(tmp_path):
    loader = eql.Dataloader(
        [encode(photo(8, 8))], 1, decode=images.Decode(images.Resize(8))
    )
    loader.warm_up()
    with jax.profiler.trace(tmp_path):
        list(loader())
    trace = next(tmp_path.rglob("*.xplane.pb")).read_bytes()
    assert all(
        f"eqloader.{s}".encode() in trace for s in ("read", "decode", "transfer")
    )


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
