"""`stats()` and profiler traces."""

import time

import jax
import numpy as np
from helpers import Logged, encode, photo

import eqloader as eql
from eqloader import images
from eqloader._loaders import stats as statistics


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


def test_processes_are_suggested_for_one_busy_core_only(monkeypatch):
    def summary(work, threads=2):
        batches = eql.Dataloader(np.arange(64), 8, preprocess=work, threads=threads)()
        list(batches)
        return str(batches.stats())

    monkeypatch.setattr(statistics, "cpu_count", lambda: 4)
    monkeypatch.setattr(
        statistics, "_ONE_CORE", (0.15, 1.3)
    )  # other tests take cores too
    assert "processes=4" in summary(lambda n, rng: sum(range(200_000)) % 2)
    assert "processes" not in summary(lambda n, rng: time.sleep(0.02) or n)
    assert "threads=" in summary(lambda n: time.sleep(0.005) or n, None)
