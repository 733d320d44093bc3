"""What a key draws is what it drew in release 0.1.

Each case uses the public API alone, and returns an array. The expected values are what
this file prints with that release, commit 077d04b, first on the path:

    PYTHONPATH=<its checkout> python tests/order/test_golden.py \\
        > tests/data/golden-0.1.json

A failure means that users' runs would not repeat, so never renew a value to pass.
"""

import io
import json
from functools import partial
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import jax.random as jr
import numpy as np
import pytest
from PIL import Image

import eqloader as eql
from eqloader import images

EXPECTED = Path(__file__).parents[1] / "data" / "golden-0.1.json"
PIXEL_TOLERANCE = 1e-3  # for coordinates; every other value is a whole number

BATCH_SIZE = 4
ROWS = np.arange(10)  # the last of three batches has two rows of padding
LABELS = np.array([0, 0, 0, 0, 0, 0, 1, 1, 1, 2])
LENGTHS = [5, 1, 8, 2, 2, 7, 3, 1, 6, 4, 1, 2, 8, 5, 1, 2, 7]
SEQUENCES = [np.full(length, index, "int32") for index, length in enumerate(LENGTHS)]


class KeyWords(eqx.Module):
    """A user's sampler, whose draws show the key and the epoch that it is given."""

    epoch_length: int = eqx.field(static=True)

    def __call__(self, key, epoch, positions):
        words = jr.key_data(key)
        digits = words[positions % len(words)] >> positions.astype(jnp.uint32)
        digits = (digits % len(ROWS)).astype(jnp.int32)
        return (digits + epoch) % len(ROWS)


def weighted():
    return eql.Weighted(ROWS)


def class_balanced():
    return eql.ClassBalanced(LABELS)


def mixture():
    """Its epochs end in the middle of a pass through each part."""
    return eql.Mixture([7, 3], [2, 1], epoch_length=6)


def user_sampler():
    return KeyWords(len(ROWS))


def two_words():
    return jr.key(2024)


def four_words():
    return jr.wrap_key_data(np.uint32([1, 2, 3, 4]), impl="rbg")


def no_key():
    return None


def two_epochs(loader, key):
    """The batches of the first two epochs of either data loader."""
    steps = range(2 * len(loader))
    return [jax.device_get(loader.batch(key, step)) for step in steps]


def index_order(key, sampler=None, **options):
    """For each of three epochs, its indices and then its padding."""
    if sampler is not None:
        options["sampler"] = sampler()
    loader = eql.IdxDataloader(len(ROWS), BATCH_SIZE, **options)
    return [np.concatenate(loader(key, epoch), axis=None) for epoch in range(3)]


def loaded_rows(key, Loader, sampler=None, **options):
    """Each batch's indices, and the samples that it holds, in its padding too."""
    if sampler is not None:
        options["sampler"] = sampler()
    loader = Loader(ROWS, BATCH_SIZE, **options)
    return [[*batch.indices, *batch.data] for batch in two_epochs(loader, key)]


def bucketed_rows(key, **options):
    """Each batch's width, its indices, and the samples that it holds."""
    ragged = eql.Buckets([2, 5, 8])
    loader = eql.Dataloader(SEQUENCES, BATCH_SIZE, ragged=ragged, **options)
    rows = []
    for batch in two_epochs(loader, key):
        values = batch.data.values
        rows.append([values.shape[1], *batch.indices, *values[:, 0]])
    return rows


def split_parts(key, **options):
    """The three parts of a split, end to end."""
    parts = eql.split(ROWS, [0.5, 0.3, 0.2], key=key, **options)
    return [np.concatenate([part[:] for part in parts])]


def key_words(sample, *, key):
    return jr.key_data(key)


def raw_bits(sample, *, rng):
    """NumPy keeps a bit generator's stream between versions, but not a generator's."""
    return np.uint32(rng.bit_generator.random_raw() >> 32)


def seen(key, Loader=eql.Dataloader, data=ROWS, sampler=None, **options):
    """What the given `transform` or `preprocess` returns, for each batch."""
    if sampler is not None:
        options["sampler"] = sampler()
    loader = Loader(data, BATCH_SIZE, **options)
    return [batch.data.ravel() for batch in two_epochs(loader, key)]


def annotated_image(index):
    """A file whose size depends on its index, and two points near its middle."""
    width = 60 + 7 * index
    height = 90 - 5 * index
    file = io.BytesIO()
    Image.new("RGB", (width, height)).save(file, "PNG")
    points = np.float32([[-1, -2], [3, 1]]) + np.float32([width, height]) / 2
    return {"image": file.getvalue(), "points": points}


def moved_points(key, operations, **options):
    """Where each sample's points land in each view. That shows its window and flips."""
    fields = {"image": "image", "points": "keypoints"}
    decode = images.Decode(*operations, fields=fields, engine="pillow")
    samples = [annotated_image(index) for index in range(3)]
    loader = eql.Dataloader(samples, 2, decode=decode, **options)
    rows = []
    for batch in two_epochs(loader, key):
        for view in jax.tree.leaves(batch.data["points"]):
            rows.append(view.ravel())
    return rows


def flips_of_a_direct_call(key):
    """Which of a batch of pixels `Decode` mirrors, when it is called by itself."""
    pixels = np.zeros((16, 2, 2, 3), np.uint8)
    pixels[:, :, 0] = 255
    decode = images.Decode(images.Resize(2), images.RandomFlip(), engine="pillow")
    return [np.asarray(decode(pixels, key=key))[:, 0, 0, 0] == 0]


CROP = images.RandomResizedCrop(16)
FLIP = images.RandomFlip(pairs=[])
UPEND = images.RandomFlip(axis="vertical", pairs=[])
VIEWS = images.Views([CROP, FLIP], [images.RandomResizedCrop(8, scale=(0.1, 0.4))])
BUCKETS = {"data": SEQUENCES, "ragged": eql.Buckets([2, 5, 8], lengths=LENGTHS)}
SAMPLERS = (weighted, class_balanced, mixture, user_sampler)

# Each name has a function of a key, and the maker of that key.
CASES = {}


def add(name, function, keys=(two_words,), **options):
    for make_key in keys:
        CASES[f"{name}, {make_key.__name__}"] = partial(function, **options), make_key


BOTH_KEYS = (two_words, four_words)
ANY_KEY = (two_words, four_words, no_key)

add("bijection", index_order, ANY_KEY)
add("bijection, drop_last", index_order, drop_last=True)
add("sort", index_order, BOTH_KEYS, method="sort")
for sampler in SAMPLERS:
    add(sampler.__name__, index_order, BOTH_KEYS, sampler=sampler)
add("mixture, drop_last", index_order, sampler=mixture, drop_last=True)

add("split", split_parts, BOTH_KEYS)
add("split, stratified", split_parts, BOTH_KEYS, stratify=LABELS)

add("buckets", bucketed_rows, ANY_KEY)
add("buckets, drop_last", bucketed_rows, (two_words, no_key), drop_last=True)
add("buckets, unshuffled", bucketed_rows, shuffle=False)

for Loader in (eql.ArrayDataloader, eql.Dataloader):
    name = Loader.__name__
    rows = partial(loaded_rows, Loader=Loader)
    add(f"{name} rows", rows, ANY_KEY)
    add(f"{name} rows, mixture", rows, sampler=mixture)
    add(f"{name} rows, user_sampler", rows, sampler=user_sampler)

    sample_keys = partial(seen, Loader=Loader, transform=key_words)
    add(f"{name} sample keys", sample_keys, BOTH_KEYS)
    add(f"{name} sample keys, unshuffled", sample_keys, shuffle=False)
    add(f"{name} sample keys, user_sampler", sample_keys, sampler=user_sampler)
add("Dataloader sample keys, buckets", seen, transform=key_words, **BUCKETS)

add("preprocess", seen, BOTH_KEYS, preprocess=raw_bits)
add("preprocess, user_sampler", seen, preprocess=raw_bits, sampler=user_sampler)

add("decode, crop", moved_points, BOTH_KEYS, operations=[CROP])
add("decode, flip", moved_points, operations=[images.Resize(16), FLIP])
add("decode, crop and flips", moved_points, operations=[CROP, FLIP, UPEND])
add("decode, views", moved_points, operations=[VIEWS, FLIP])
add("decode, direct call", flips_of_a_direct_call)


def run(name):
    function, make_key = CASES[name]
    return np.array(function(make_key()), np.float64)


@pytest.fixture(scope="module")
def expected():
    return json.loads(EXPECTED.read_text())


def without_padding(name, rows):
    """Unshuffled padding holds the last sample, where 0.1's wrapped round."""
    if "sample keys" in name:
        return rows.reshape(2, -1, 2)[:, : len(ROWS)]
    indices, samples = np.split(rows[:, -2 * BATCH_SIZE :], 2, axis=1)
    return np.hstack([rows[:, :-BATCH_SIZE], np.where(indices < 0, 0, samples)])


@pytest.mark.parametrize("name", CASES)
def test_golden(name, expected):
    values = np.array(expected[name], np.float64)
    found = run(name)
    if ("no_key" in name or "unshuffled" in name) and "bijection" not in name:
        found, values = (without_padding(name, own) for own in (found, values))
    np.testing.assert_allclose(found, values, rtol=0, atol=PIXEL_TOLERANCE, strict=True)


def test_every_golden_value_has_its_case(expected):
    assert expected.keys() == CASES.keys()


def as_json(name):
    """A case's entry in the file, with a line for each row."""
    values = run(name).round(4)
    if (values % 1 == 0).all():
        values = values.astype(np.int64)
    rows = ",\n".join(f"    {row}" for row in values.tolist())
    return f'  "{name}": [\n{rows}\n  ]'


if __name__ == "__main__":
    entries = ",\n".join(map(as_json, CASES))
    print(f"{{\n{entries}\n}}")
