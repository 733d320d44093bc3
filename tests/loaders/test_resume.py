import os

import pytest
from helpers import run_python

TRAIN = """
    import os, signal, sys
    import equinox as eqx, jax, jax.numpy as jnp, jax.random as jr, numpy as np, optax
    import eqloader as eql

    checkpoint, die_at = sys.argv[1], int(sys.argv[2])
    x = np.random.default_rng(0).normal(size=(50, 3)).astype("float32")

    def noisy(sample, *, key):
        return sample[0] + 0.1 * jr.normal(key, (3,)), sample[1]

    @eqx.filter_jit
    def train(model, state, batch):
        x, y = batch.data
        loss = lambda model: batch.mean((jax.vmap(model)(x) - y) ** 2)
        updates, state = optimiser.update(eqx.filter_grad(loss)(model), state)
        return eqx.apply_updates(model, updates), state, batch.step + 1

    model, optimiser = eqx.nn.MLP(3, "scalar", 8, 1, key=jr.key(1)), optax.adam(0.01)
    run = model, optimiser.init(eqx.filter(model, eqx.is_array)), jnp.int32(0)
    if os.path.exists(checkpoint):
        run = eqx.tree_deserialise_leaves(checkpoint, run)
    print("from", run[2], flush=True)
    loader = eql.Dataloader((x, x.sum(1)), 8, transform=noisy)
    for batch in loader.stream(jr.key(0), epochs=4, start=run[2]):
        run = train(*run[:2], batch)
        if run[2] % 5 == 0:
            eqx.tree_serialise_leaves(checkpoint, run)
        if run[2] == die_at:
            os.kill(os.getpid(), signal.SIGKILL)
    print([x.tolist() for x in jax.tree.leaves(eqx.filter(run[0], eqx.is_array))])
"""


@pytest.mark.skipif(os.name != "posix", reason="sends SIGKILL")
@pytest.mark.slow
def test_a_run_killed_twice_ends_with_the_same_weights(tmp_path):
    whole = run_python(TRAIN, tmp_path / "whole.eqx", -1).stdout.splitlines()
    parts = [
        run_python(TRAIN, tmp_path / "cut.eqx", n, check=False) for n in (12, 23, -1)
    ]
    assert [part.returncode for part in parts] == [-9, -9, 0]
    assert [part.stdout.split()[1] for part in parts] == ["0", "10", "20"]
    assert parts[-1].stdout.splitlines()[1] == whole[1]
