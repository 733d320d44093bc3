"""Other loaders over two arrays in memory. Each imports its library when called.

The result is `build(image, label)`, which gives `batches(epoch)`.
"""

from functools import partial

import numpy as np

BATCH = 128


def bare():
    """No loader at all: the consumer gets NumPy arrays, and nothing is padded."""

    def batches(image, label, epoch):
        order = np.random.default_rng(epoch).permutation(len(label))
        for first in range(0, len(order), BATCH):
            rows = order[first : first + BATCH]
            yield image.take(rows, axis=0), label.take(rows)

    return lambda image, label: partial(batches, image, label)


def jax_dataloader():
    import jax_dataloader as jdl

    def build(image, label):
        dataset = jdl.ArrayDataset(image, label)
        loader = jdl.DataLoader(dataset, "jax", batch_size=BATCH, shuffle=True)
        return lambda epoch: iter(loader)

    return build


def torch_loader(by_batch):
    """Both are fastest with no workers, whose queues cost more than these rows."""
    import torch
    from torch.utils import data

    torch.set_num_threads(1)

    def build(image, label):
        dataset = data.TensorDataset(torch.from_numpy(image), torch.from_numpy(label))
        if by_batch:
            batches = data.BatchSampler(data.RandomSampler(dataset), BATCH, False)
            loader = data.DataLoader(dataset, None, sampler=batches)
        else:
            loader = data.DataLoader(dataset, BATCH, shuffle=True)
        return lambda epoch: ((x.numpy(), y.numpy()) for x, y in loader)

    return build


def grain_loader(by_batch):
    import grain

    options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)  # best in memory

    def build(image, label):
        samples = None if by_batch else list(zip(image, label, strict=True))

        def read(rows):
            return image.take(rows, axis=0), label.take(rows)

        def batches(epoch):
            if by_batch:
                rows = grain.MapDataset.range(len(label)).shuffle(epoch)
                dataset = rows.batch(BATCH, batch_fn=np.array).map(read)
            else:
                dataset = grain.MapDataset.source(samples).shuffle(epoch).batch(BATCH)
            return iter(dataset.to_iter_dataset(options))

        return batches

    return build


PEERS = {
    "np.take": bare,
    "jax-dataloader": jax_dataloader,
    "torch": partial(torch_loader, False),
    "torch, indexed by the batch": partial(torch_loader, True),
    "Grain": partial(grain_loader, False),
    "Grain, read by the batch": partial(grain_loader, True),
}
