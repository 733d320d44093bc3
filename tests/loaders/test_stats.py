"""`stats()` and profiler traces."""

import time

import jax
from helpers import Logged, encode, photo

import eqloader as eql
from eqloader import images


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
