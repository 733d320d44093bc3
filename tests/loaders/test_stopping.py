"""Threads end and memory is freed, however a run ends."""

import gc
import os
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest
from helpers import Logged, encode, our_threads, photo, python_command, run_python

import eqloader as eql
from eqloader import images


def test_break_stops_within_a_sample():
    source = Logged(10_000, lambda index: time.sleep(0.05 * (index >= 1000)))
    gc.disable()
    try:
        for _ in eql.Dataloader(source, 1000, threads=2)():
            break
        assert not our_threads() and len(source.read) < 1500
    finally:
        gc.enable()


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_exit_does_not_wait_for_a_stuck_source():
    done = run_python(STUCK)
    assert (done.stdout, done.stderr) == ("[0 1]\n", "")


@pytest.mark.slow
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


@pytest.mark.slow
def test_exit_waits_for_a_thread_that_is_compiling():
    code = """
        import atexit, threading, time, jax, numpy as np
        atexit.register(lambda: print(threading.active_count()))
        import eqloader as eql
        eql._core.pool.PATIENCE = 0  # as if compiling took longer than a close waits
        sampler = eql.Weighted(np.ones(5000))  # only a sampler's order is compiled
        loader = eql.Dataloader(np.arange(5000), 2500, sampler=sampler)
        batches = loader(jax.random.key(0))
        time.sleep(0.05)
        del batches
    """
    done = run_python(code, JAX_ENABLE_COMPILATION_CACHE="false")
    assert done.stdout == "1\n"


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
@pytest.mark.slow
def test_ctrl_c():
    handler = "\n    import signal; signal.signal(2, signal.default_int_handler)"
    command = python_command(f"{handler}{STUCK}    next(batches)")
    with subprocess.Popen(command, stdout=-1, stderr=-1, text=True) as child:
        assert child.stdout.readline() == "[0 1]\n"
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")


def test_closing_while_a_batch_is_handed_over_ends_the_run_after_it():
    def transform(sample, *, key):
        batches.close()  # as a signal handler might
        return sample

    batches = eql.Dataloader(np.arange(400), 2, transform=transform)()
    assert [batch.data.tolist() for batch in batches] == [[0, 1]]


@pytest.mark.slow
def test_exit_does_not_wait_for_a_stuck_hugging_face_transform():
    code = """
        import threading, datasets, eqloader as eql
        eql._core.pool._PATIENCE_AT_EXIT = 1000
        stuck = threading.Event()
        def stall(rows):
            stuck.set()
            threading.Event().wait()
        data = datasets.Dataset.from_dict({"x": [1]}).with_transform(stall)
        batches = eql.Dataloader(data, 1)()
        stuck.wait()
        print("stuck")
    """
    assert run_python(code).stdout == "stuck\n"


@pytest.mark.slow
def test_an_iterator_that_came_through_a_fork_says_so():
    code = """
        import os, eqloader as eql
        batches = eql.Dataloader(list(range(100)), 4, processes=1)()
        next(batches)
        if not os.fork():
            try:
                list(batches)
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        print(len(list(batches)))
    """
    told, left = run_python(code).stdout.splitlines()
    assert "came through a fork" in told and left == "24"
