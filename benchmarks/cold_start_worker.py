"""One run in a new process. It imports eqloader only where that is the loader."""

import sys
import time

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .case import scanning
from .peers import BATCH, PEERS

ACCURACY = 0.85
MOST_EPOCHS = 20
SCAN = "eqloader, scan"
LOOP = "eqloader, in memory, loop"
STREAMED = "eqloader, streamed"


def logits_of(model, image):
    return jax.vmap(model)(image.reshape(len(image), -1) / 255)


def to_accuracy(name, data, seed):
    """The number of epochs. Every loader's model starts with the same weights."""
    import optax

    model = eqx.nn.MLP(784, 10, 128, 1, key=jax.random.key(seed))
    weights, static = eqx.partition(model, eqx.is_array)
    optimiser = optax.adam(1e-3)
    state = weights, optimiser.init(weights)

    def update(state, image, label, mean):
        def loss(weights):
            logits = logits_of(eqx.combine(weights, static), image)
            return mean(optax.softmax_cross_entropy_with_integer_labels(logits, label))

        weights, moments = state
        changes, moments = optimiser.update(jax.grad(loss)(weights), moments)
        return optax.apply_updates(weights, changes), moments

    @jax.jit
    def accuracy(weights, image, label):
        return (
            logits_of(eqx.combine(weights, static), image).argmax(1) == label
        ).mean()

    train = (data["train_image"], data["train_label"])
    if name in PEERS:
        run_epoch = _with_peer(name, train, update)
    else:
        run_epoch = _with_ours(name, train, update, jax.random.key(seed))
    for epoch in range(MOST_EPOCHS):
        state = run_epoch(state, epoch)
        if accuracy(state[0], data["test_image"], data["test_label"]) >= ACCURACY:
            return epoch + 1
    sys.exit(f"{name} did not reach {ACCURACY:.0%}.")


def _with_peer(name, train, update):
    batches = PEERS[name]()(*train)
    step = jax.jit(lambda state, image, label: update(state, image, label, jnp.mean))

    def run_epoch(state, epoch):
        for image, label in batches(epoch):
            if len(label) == BATCH:  # a short batch would compile the step again
                state = step(state, image, label)
        return state

    return run_epoch


def _with_ours(name, train, update, key):
    import eqloader as eql

    kind = eql.Dataloader if name == STREAMED else eql.ArrayDataloader
    loader = kind(train, BATCH, drop_last=True)  # as the peers' loop does

    @jax.jit
    def step(state, batch):
        return update(state, *batch.data, batch.mean), None

    def run_epoch(state, epoch):
        if name == SCAN:
            return loader.scan(step, state, key, epoch)[0]
        for batch in loader(key, epoch):
            state, _ = step(state, batch)
        return state

    return run_epoch


def first_scan(data):
    """The seconds from building the loader, with compilation and without imports."""
    import eqloader as eql

    train = {"image": data["train_image"], "label": data["train_label"]}
    jax.block_until_ready((jax.random.key(0), jnp.uint32(0)))
    start = time.perf_counter()
    jax.block_until_ready(list(scanning(eql.ArrayDataloader(train, BATCH))(0)))
    return time.perf_counter() - start


def first_from_workers():
    """The seconds from building the loader. This process's imports are not counted."""
    import eqloader as eql

    key = jax.block_until_ready(jax.random.key(0))
    start = time.perf_counter()
    loader = eql.Dataloader(
        np.arange(1024), 64, preprocess=lambda n, rng: n, processes=2
    )
    jax.block_until_ready(next(loader(key)))
    return time.perf_counter() - start


def main(file=None, name=None, seed=None):
    if file is None:
        return first_from_workers()
    data = dict(np.load(file))
    return first_scan(data) if name is None else to_accuracy(name, data, int(seed))


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
