"""Datasets that are other people's objects: a `__getitem__`, and Hugging Face's."""

from functools import partial

import jax
import numpy as np

import eqloader as eql

from .case import Case, Ratio, consuming, from_torch, streaming

KEY = partial(jax.random.key, 0)
WORKERS = 2
LOOPS = 25_000  # about 2 ms on the machine that the manual's figures are from
DOCUMENTS, TOKENS = 8192, 2048


class Busy:
    """Each sample takes a fixed amount of pure Python, and is a new array."""

    def __init__(self, shape):
        self.shape = shape

    def __len__(self):
        return 1024

    def __getitem__(self, index):
        total = 0
        for number in range(LOOPS):
            total += number ^ index
        return np.full(self.shape, total % 251, np.uint8), index % 10


class Cheap:
    def __init__(self):
        rng = np.random.default_rng(0)
        self.images = rng.integers(0, 256, (60_000, 28, 28), np.uint8)
        self.labels = rng.integers(0, 10, 60_000).tolist()

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.images[index], self.labels[index]


def ours(make, batch_size, paths, **options):
    dataset = make()

    def build():
        loader = eql.Dataloader(dataset, batch_size, **options)
        return consuming(lambda number: (b.data for b in loader(KEY(), number)))

    return build


def torch_with_workers(make, paths):
    from torch.utils.data import DataLoader

    options = {"shuffle": True, "num_workers": WORKERS, "persistent_workers": True}
    dataset = make()
    return lambda: from_torch(DataLoader(dataset, 64, **options))


def torch_alone(paths):
    from torch.utils.data import DataLoader

    dataset = Cheap()

    def build():
        loader = DataLoader(dataset, 128, shuffle=True)
        return consuming(
            lambda _: (jax.device_put((x.numpy(), y.numpy())) for x, y in loader)
        )

    return build


def write_tokens(paths):
    import datasets

    datasets.disable_progress_bars()
    rng = np.random.default_rng(0)
    columns = {
        "image": rng.integers(0, 50_000, (DOCUMENTS, TOKENS), np.int32),
        "label": np.arange(DOCUMENTS, dtype=np.int32),
    }
    datasets.Dataset.from_dict(columns).save_to_disk(paths.scratch / "tokens")


def our_tokens(paths):
    import datasets

    dataset = datasets.load_from_disk(paths.scratch / "tokens")
    return lambda: streaming(eql.Dataloader(dataset, 64))


def formatted_tokens(paths):
    import datasets

    dataset = datasets.load_from_disk(paths.scratch / "tokens").with_format("numpy")

    def batches(number):
        order = np.random.default_rng(number).permutation(DOCUMENTS)
        for indices in order.reshape(-1, 64):
            batch = dataset[indices]
            yield batch["image"], batch["label"]

    return lambda: consuming(batches)


def busy_case(title, shape):
    make = partial(Busy, shape)
    contenders = {
        "eqloader, 2 processes": partial(ours, make, 64, processes=WORKERS),
        "torch, 2 persistent workers": partial(torch_with_workers, make),
    }
    return Case(title, contenders, [Ratio(*contenders)], rounds=7)


CASES = {
    "python": busy_case("A `__getitem__` with 2 ms of pure Python", (28, 28)),
    "python-large": busy_case("The same, with samples of 600 kB", (448, 448, 3)),
    "getitem": Case(
        "A cheap `__getitem__`: 28 x 28 and a label",
        {"eqloader": partial(ours, Cheap, 128), "torch and device_put": torch_alone},
        [Ratio("eqloader", "torch and device_put")],
    ),
    "huggingface": Case(
        "Hugging Face token lists, 64 x 2,048 a batch",
        {"eqloader": our_tokens, 'with_format("numpy")': formatted_tokens},
        [Ratio("eqloader", 'with_format("numpy")')],
        write_tokens,
    ),
}
