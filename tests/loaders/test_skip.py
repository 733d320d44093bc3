"""`raise eql.Skip`."""

import datasets
import jax
import numpy as np
import pytest
from helpers import Logged, assert_same, by_rows, encode, photo
from loading import both
from PIL import Image

import eqloader as eql
from eqloader import images

BAD = {0, 4, 5, 6, 7}  # the first sample, and a whole batch
quiet = pytest.mark.filterwarnings("ignore:Sample . raised `Skip`")


def check(index):
    if index in BAD:
        raise eql.Skip("no\x1b good")


class Spotty(Logged):
    def __getitem__(self, index):
        check(super().__getitem__(index))
        return {"x": np.full(2, index + 1.0), "tokens": np.arange(1, 1 + index)}


class InBatches(Spotty):
    def __getitems__(self, indices):
        return [self[index] for index in indices]


def transformed():
    def transform(rows):
        return {"x": [Spotty(10)[index]["x"] for index in rows["index"]]}

    return datasets.Dataset.from_dict({"index": range(10)}).with_transform(transform)


VIEWS = {
    "getitem": lambda: eql.as_source(Spotty(10)).select("x"),
    "getitems": lambda: eql.as_source(InBatches(10)).select("x"),
    "column": lambda: {"x": eql.as_source(Spotty(10)).select("x"), "y": np.ones(10)},
    "joined": lambda: eql.concatenate(
        [eql.subset(Spotty(10), part).select("x") for part in (slice(6), slice(6, 10))]
    ),
    "hugging face": transformed,
}


@quiet
@both
@pytest.mark.parametrize("name", VIEWS)
def test_the_row_is_padding_that_holds_the_last_sample(Loader, name):
    batches = Loader(VIEWS[name](), 4)()
    rows = jax.tree.map(
        lambda *x: np.hstack(x),
        *[(batch.indices, jax.tree.leaves(batch.data)[0][:, 0]) for batch in batches],
    )
    assert rows[0].tolist() == [-1, 1, 2, 3, -1, -1, -1, -1, 8, 9, -1, -1]
    assert rows[1].tolist() == [10, 2, 3, 4, 10, 10, 10, 10, 9, 10, 10, 10]
    assert set(batches.stats().skipped) == BAD and batches.stats().samples == 5


def test_each_sample_is_warned_of_once():
    dataset = Spotty(4)
    loader = eql.Dataloader(dataset, 4, ragged={"tokens": eql.Pad(4, -1)})
    with pytest.warns(
        UserWarning, match=r"Sample 0 raised `Skip`: no\\x1b good"
    ) as seen:
        batch, _ = loader.stream(epochs=2)
    assert len(seen) == 1 and dataset.read == [0, 1, 2, 3, 3, 0, 1, 2, 3]
    assert batch.data["tokens"].values[0].tolist() == [1, 2, 3, -1]
    assert batch.data["tokens"].lengths.tolist() == [3, 1, 2, 3]


@quiet
def test_with_buckets():
    loader = eql.Dataloader(Spotty(10), 1, ragged={"tokens": eql.Buckets([1, 9])})
    indices = [int(batch.indices[0]) for batch in loader()]
    assert sorted(indices) == [-1] * 5 + [1, 2, 3, 8, 9]
    short = [b.data for b in loader() if b.data["tokens"].values.shape == (1, 1)]
    assert {float(data["x"][0, 0]) for data in short} == {2.0}  # a sample that fits


@quiet
def test_decoded_images_are_real_on_any_devices(key):
    def read(index, *, rng):
        check(index)
        return {"image": encode(photo(9, 9, index)), "label": index + 1}

    decode = images.Decode(images.RandomResizedCrop(4), images.Normalize(0.5, 0.2))
    options = {"preprocess": read, "decode": decode, "shuffle": False}
    batches = list(eql.Dataloader(np.arange(8), 4, **options)(key))
    spread = eql.Dataloader(np.arange(8), 4, sharding=by_rows(), **options)
    assert_same(list(spread(key)), batches)
    pixels = np.concatenate([batch.data["image"] for batch in batches])
    assert pixels.std(axis=(1, 2)).all()
    assert batches[1].data["label"].tolist() == [4] * 4


@quiet
def test_scan_leaves_it_out():
    loader = eql.ArrayDataloader(VIEWS["getitem"](), 4)
    _, counts = loader.scan(lambda carry, batch: (carry, batch.count), None)
    assert counts.tolist() == [3, 0, 2]


def test_where_there_is_no_padding_to_give(tmp_path):
    source = eql.as_source(Spotty(10))
    with pytest.raises(eql.Skip, match=r"eql\.subset"):
        source[4]
    with pytest.warns(UserWarning, match=r"leaves out the samples \[0, 4, 5, 6, 7\]"):
        assert len(eql.write_store(tmp_path / "s", source)) == 5
    with pytest.raises(ValueError, match="Every sample"):
        eql.Dataloader(eql.subset(source, [4, 5]), 1).batch(None, 0)


@quiet
def test_in_a_concatenation_that_widens():
    class Narrow(Logged):
        def __getitem__(self, index):
            check(index)
            return np.int8(index)

    batch = eql.Dataloader(eql.concatenate([Narrow(2), np.int16([300])]), 3).batch(
        None, 0
    )
    assert_same(batch.data, np.int16([300, 1, 300]))


@pytest.mark.parametrize("Loader", [eql.Dataloader, eql.ArrayDataloader])
def test_a_skipped_row_of_palette_pictures(Loader):
    class Masks(list):
        def __getitem__(self, index):
            if index == 1:
                raise eql.Skip
            mask = Image.new("P", (2, 2), 7)
            mask.putpalette([0] * 768)
            return mask

    with pytest.warns(UserWarning, match="skipped"):
        batch = Loader(Masks(range(3)), 3).batch(None, 0)
    assert batch.data[:, 0, 0].tolist() == [7, 7, 7]
