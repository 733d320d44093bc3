"""One process of `test_many_hosts.py`. It prints what it saw, as JSON."""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import jax
import jax.random as jr
import numpy as np
from helpers import Logged, encode, photo
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import eqloader as eql
from eqloader import images

rank, world, port = map(int, sys.argv[1:4])
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4 // world)
if world > 1:
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        world,
        rank,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
warnings.simplefilter("ignore")
line = NamedSharding(jax.make_mesh((4,), ("data",)), P("data"))
grid = Mesh(np.array(jax.devices()).reshape(2, 2), ("data", "model"))
key, numbers = jr.key(0), np.arange(21)


def noisy(sample, *, key):
    return sample + 100 * jr.randint(key, (), 0, 1000)


def some(number, *, rng):
    if number % 3:  # often all of a process's rows
        raise eql.Skip
    return rng.integers(1, 9, number % 4)


def run(batches):
    """The global batches, through a step with a collective."""
    seen = []
    for batch in batches:
        whole = batch.indices.sharding.update(spec=P())
        seen.append(jax.jit(step, out_shardings=whole)(batch))
        jax.block_until_ready(seen)
    return jax.tree.map(lambda x: np.asarray(x).tolist(), seen)


def step(batch):
    first = jax.tree.leaves(batch.data)[0]
    if len(first) < len(batch.indices):  # it has runs of rows
        first = first.ravel()
    return batch.indices, batch.data, batch.mean(first)


def load(source=numbers, batch_size=8, sharding=line, **options):
    return eql.Dataloader(source, batch_size, sharding=sharding, **options)


def error(attempt):
    try:
        attempt()
    except (ValueError, FileExistsError, RuntimeError) as error:
        return str(error)


files = [b"broken" if n == 5 else encode(photo(12, 16, n)) for n in numbers]
decode = images.Decode(images.RandomResizedCrop(4), on_error="skip")
texts = [np.arange(1 + n % 8) for n in numbers]
resident = eql.ArrayDataloader(numbers, 8, transform=noisy, sharding=line)
train, _ = eql.split(numbers, [16, 5], key=key, stratify=numbers % 2)
mixture = eql.Mixture([16, 21], [1, 3])
weighted = eql.ArrayDataloader(numbers, 8, sampler=eql.Weighted(numbers), sharding=line)
within = eql.windows(texts, 4, 1, across=False)
shifted = eql.pack_sequences(texts, 8, key=key, shift="tokens")
episodes = eql.windows({"x": numbers}, offsets={"x": [-1, 0, 2]}, ends=numbers % 5 == 0)


def changed(draw):
    return eql.Mixture([16, 21], [1, 3], changes={draw: [3, 1]})


def by_tokens(sizes):
    return eql.Buckets([4, 8], batch_sizes=sizes, side="left")


def stored(data, cut=None):
    """A store that this process writes for itself, in one go or in two."""
    path = tempfile.mkdtemp(dir=scratch.name) + "/store"
    store = eql.write_store(path, data[:cut])
    return store if cut is None else eql.write_store(path, data[cut:], append=True)


def in_a_run(samples):
    return np.int32([*samples, 0, 0][:2]) + np.random.randint(99)


def collected():
    loader = load(texts, ragged=by_tokens([8, 4]))
    return [own.tolist() for own in loader.collect(lambda batch: batch.data)]


scratch = tempfile.TemporaryDirectory()
lanes = eql.BlockShuffle(21, block=2, window=4, lanes=4, batch_size=8)
same = {
    "stored": run(load(stored(numbers))(key)),
    "grown in some": run(load(stored(numbers, 5 if rank else None))(key)),
    "stored in some": run(load(stored(numbers) if rank else numbers)(key)),
    "lanes": run(load(sampler=lanes)(key, 1, 1)),
    "streamed": run(load(transform=noisy).stream(key, 2)),
    "resumed": run(load(transform=noisy).stream(key, 2, start=4)),
    "resident": run(resident(key)),
    "scan": int(resident.scan(lambda c, b: (c + b.sum(b.data), None), 0, key)[0]),
    "decoded": run(load(files, decode=decode)(key)),
    "decoded, replicated": run(
        load(files, 8, NamedSharding(grid, P("model")), decode=decode)(key)
    ),
    "one sample": run(load(numbers[:1])(key)),
    "per field": run(
        load(
            (numbers, numbers),
            8,
            (NamedSharding(grid, P("model")), NamedSharding(grid, P("data"))),
        )(key)
    ),
    "padded": run(load(texts, ragged=eql.Pad(8))(key, 1, 1)),
    "buckets": run(load(texts, 4, ragged=eql.Buckets([2, 5, 8]))(key, 1, 1)),
    "mixture": run(load(eql.concatenate([train, numbers]), sampler=mixture)(key, 1, 1)),
    "balanced": run(load(sampler=eql.ClassBalanced(numbers > 2))(key, 1, 1)),
    "weighted": run(weighted(key, 1, 1)),
    "skipped": run(load(preprocess=some, ragged=eql.Pad(3))(key, 1)),
    "workers": run(load(preprocess=some, ragged=eql.Pad(3), processes=1)(key, 1)),
    "windows": run(load(eql.windows(numbers, 3, 2))(key, 1, 1)),
    "across": run(load(eql.windows(texts, 5, 4, across=True))(key, 1, 1)),
    "within": run(load(within)(key, 1, 1)),
    "groups": run(load(eql.windows(numbers, 2, 1, groups=numbers // 7))(key, 1, 1)),
    "packed": run(load(shifted)(key, 1, 1)),
    "covered": run(load(eql.windows(texts, 4, 3, across=False, cover=True))(key, 1, 3)),
    "episodes": run(load(episodes)(key, 1, 1)),
    "mixed buckets": run(
        load(texts, ragged=by_tokens([8, 4]), sampler=eql.Mixture([16, 5], [1, 1]))(
            key, 1, 1
        )
    ),
    "changed": run(load(np.arange(37), sampler=changed(45))(key, 1, 1)),
    "batch sizes": run(load(texts, ragged=by_tokens([8, 4]))(key, 1, 1)),
    "drawn": run(load(preprocess=lambda n: np.random.randint(999))(key, 1)),
    "collated": run(load(collate=in_a_run, collate_size=2)(key, 1)),
    "scanned": int(
        load(transform=noisy).scan(lambda c, b: (c + b.sum(b.data), None), 0, key)[0]
    ),
    "collected": collected(),
    "resident, collected": resident.collect(lambda b: b.data, key).tolist(),
}
shared = Path(sys.argv[4], "outputs.store")
same["into"] = load().collect(lambda batch: batch.data, into=shared)[:].tolist()

own = {}
for name, sharding in {
    "split": line,
    "replicated": NamedSharding(grid, P("data")),
}.items():
    run(load(source := Logged(64), sharding=sharding)(key))
    own[name] = source.read
local = next(load()(key)).per_device()
own["pmap"] = np.asarray(jax.pmap(lambda batch: batch.data)(local)).ravel().tolist()
if rank == 0:
    alone = NamedSharding(Mesh(np.array(jax.local_devices()), "data"), P("data"))
    own["alone"] = sum(int(batch.count) for batch in load(sharding=alone)())

odd = int(rank == world - 1)


class Wrapping:
    """A sampler that is no pytree, and differs only after the first batch."""

    epoch_length = 21

    def __call__(self, key, epoch, positions):
        return positions % (19 + odd)


errors = {
    "the key": error(lambda: load()(jr.key(odd))),
    "length": error(lambda: load(numbers[odd:])(key)),
    "batch_size": error(lambda: load(batch_size=8 + 4 * odd)(key)),
    "drop_last": error(lambda: load(drop_last=bool(odd))(key)),
    "on the sampler": error(lambda: load(sampler=eql.Weighted(numbers + odd))(key)),
    "disagree on the sampler": error(
        lambda: load(np.arange(37), sampler=changed(10**6 + odd))(key)
    ),
    "the buckets": error(
        lambda: load(texts, ragged=by_tokens([8, 4 + 4 * odd])).stream(key)
    ),
    "shuffle": error(lambda: load(shuffle=bool(odd))(key)),
    "on the order": error(lambda: load(sampler=Wrapping())(key)),
    "first step": error(lambda: load().stream(key, start=odd)),
    "last step": error(lambda: load().stream(key, epochs=1 + odd)),
    "on the key": error(lambda: resident.scan(lambda c, b: (c, None), 0, jr.key(odd))),
    "the same key for `split`": error(
        lambda: load(eql.split(numbers, [16, 5], key=jr.key(odd))[0])(key)
    ),
    "and `pack_sequences`": error(
        lambda: load(eql.pack_sequences(texts, 8, key=jr.key(odd)), 4)(key)
    ),
    "on the data": error(lambda: load(stored(np.roll(numbers, odd)))(key)),
    "lost and repeated": error(
        lambda: load(
            eql.windows(
                eql.concatenate([stored(numbers + odd), numbers]),
                2,
                groups=np.zeros(42),
            )
        )(key)
    ),
    "the same samples": error(
        lambda: eql.ArrayDataloader(stored(numbers + odd), 8, sharding=line)(key)
    ),
    "the type of field 'x'": error(
        lambda: next(load(preprocess=lambda n: {"x": 0.5 if odd else 1})())
    ),
    "the type of the only": error(
        lambda: eql.ArrayDataloader(np.zeros((21, 1 + odd)), 8, sharding=line)(key)
    ),
    "on the fields": error(lambda: next(load({"ab"[odd]: numbers})())),
    "outputs.store": error(lambda: load().collect(lambda b: b.data, into=shared)),
    "needs a `collate_size`": error(lambda: load(collate=in_a_run)),
    "needs `sharding=`": error(lambda: load(sharding=None)),
}
print(json.dumps({"same": same, "own": own, "errors": errors}))
