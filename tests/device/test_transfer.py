"""Batches that have reached a device stay as they are."""

import jax
import numpy as np
from helpers import assert_same

import eqloader as eql


def test_large_buffers_are_reused_but_never_under_a_kept_batch(tmp_path, key):
    rows = np.broadcast_to(np.arange(64, dtype="u1")[:, None], (64, 1 << 20))
    loader = eql.Dataloader(eql.write_store(tmp_path / "s", rows), 9, threads=2)
    kept = [batch for batch in loader.stream(key, 3) if batch.step % 3 == 0]
    for batch in kept:
        real = np.asarray(batch.valid)
        assert (np.asarray(batch.data)[real] == batch.indices[real, None]).all()


def test_leaves_large_and_small_keep_their_places_and_can_be_donated(key):
    large = np.arange(8, dtype="f4").repeat(1 << 15).reshape(8, -1)
    data = (np.arange(8), large, np.arange(8) % 2 == 0, -large)
    double = jax.jit(
        lambda batch: jax.tree.map(lambda x: x + x, batch), donate_argnums=0
    )
    for batch in eql.Dataloader(data, 4).stream(key, 2):
        rows = np.array(batch.indices)
        assert_same(
            batch.data, jax.device_put(jax.tree.map(lambda x, r=rows: x[r], data))
        )
        assert (double(batch).data[1] == 2 * large[rows]).all()
