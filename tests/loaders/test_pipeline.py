"""The pipeline runs any list of stages, each in the thread that it asks for."""

import threading

import jax
import numpy as np
import pytest
from helpers import our_threads

import eqloader as eql
from eqloader._core.chunk import Stage
from eqloader._core.settings import Settings
from eqloader._loaders.pipeline import Pipeline
from eqloader._loaders.stats import Meter
from eqloader._order.base import chunks
from eqloader._order.choice import ShuffledOrder


class Probe(Stage):
    """Notes what it sees, and raises for the chunks that `fails` picks."""

    def __init__(self, thread="same", name=None, fails=lambda steps: False):
        self.thread = thread
        self.name = name
        self.fails = fails
        self.seen = []
        self.threads = set()
        self.x64 = set()
        self.closed = 0

    def __call__(self, chunk, pool):
        self.seen.append(chunk.steps)
        self.threads.add(threading.current_thread())
        self.x64.add(jax.enable_x64.value)
        if self.fails(chunk.steps):
            raise OSError("probe")
        return chunk

    def close(self):
        self.closed += 1


def start(stages, depth=2, block=1, meter=None):
    """A pipeline over the steps 10 to 19."""
    order = ShuffledOrder(eql.IdxDataloader(100, 2), shuffle=False, seeded=False)
    return Pipeline(
        chunks(order, None, range(10, 20), lambda: block, np.arange(2)),
        stages,
        depth=depth,
        pool_size=1,
        settings=Settings(),
        meter=meter or Meter(10),
    )


def drain(pipeline, steps):
    try:
        while (chunk := pipeline.get()) is not None:
            steps += chunk.steps
            wanted = range(2 * chunk.steps.start, 2 * chunk.steps.stop)
            assert chunk.slots.indices.tolist() == list(wanted)
    finally:
        pipeline.close()
    return steps


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("block", [1, 4])
def test_every_stage_sees_every_chunk_once_under_the_call_s_settings(depth, block):
    stages = [Probe(), Probe("own"), Probe("consumer")]
    with jax.enable_x64(True):
        pipeline = start(stages, depth, block)
    assert drain(pipeline, []) == list(range(10, 20))
    pipeline.close()
    expected = [range(first, min(first + block, 20)) for first in range(10, 20, block)]
    for stage in stages:
        assert stage.seen == expected
        assert stage.x64 == {True}
        assert stage.closed == 1
    assert not our_threads()


def test_threads():
    kinds = ["same", "same", "own", "same", "consumer", "own"]
    stages = [Probe(kind) for kind in kinds]
    drain(start(stages), [])
    first, second, third, fourth, fifth, sixth = [stage.threads for stage in stages]
    assert first == second and third == fourth
    assert fifth == sixth == {threading.current_thread()}
    assert len(first | third | fifth) == 3


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("thread", ["same", "own", "consumer"])
def test_an_error_in_any_thread_comes_at_its_step(depth, thread):
    steps = []
    with pytest.raises(OSError, match="probe"):
        drain(start([Probe(), Probe(thread, fails=lambda s: 15 in s)], depth), steps)
    assert steps == list(range(10, 15))


def test_a_block_whose_steps_succeed_alone_is_delivered_with_a_warning():
    stage = Probe(fails=lambda steps: steps == range(14, 18))
    with pytest.warns(UserWarning, match=r"steps 14 to 17 .*OSError\('probe'\)"):
        assert drain(start([stage], block=4), []) == list(range(10, 20))


def test_a_new_stage_s_name_appears_in_the_stats():
    meter = Meter(10)
    drain(start([Probe(name="fetch"), Probe()], meter=meter), [])
    seconds = meter.stats().stage_seconds
    assert seconds.pop("fetch") > 0
    assert seconds == {"read": 0, "decode": 0, "transfer": 0}


def test_steps_that_two_threads_time_under_one_name_count_once():
    meter = Meter(first_step=10)
    for _ in range(2):
        with meter.timing("decode", range(10, 14)):
            threading.Event().wait(0.02)
    assert meter.stats().stage_seconds["decode"] >= 2 * 0.02 / 4
