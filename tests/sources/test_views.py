import jax
import numpy as np
import pytest
from helpers import assert_same
from hypothesis import given
from hypothesis import strategies as st

import eqloader as eql


@pytest.fixture
def store(tmp_path):
    data = {"x": np.arange(20) * 10, "label": np.arange(20) % 2}
    return eql.write_store(
        tmp_path / "s", data, classes=["a", "b"], names=map(str, range(20))
    )


@pytest.mark.parametrize("which", [slice(15, 2, -3), [4, 4, -1]])
def test_subset(store, which, key):
    view, rows = eql.subset(store, which), np.arange(20)[which]
    assert view["x"].tolist() == (10 * rows).tolist() and view._vectorised
    assert (view.classes, list(view.names)) == (["a", "b"], [str(row) for row in rows])
    batch = eql.Dataloader(view.select("x"), 8).batch(key, 0)
    found = view.rows(batch.indices)
    assert (found[batch.valid] * 10 == batch.data["x"][batch.valid]).all()
    assert (found[batch.padding] == -1).all()


def test_concatenate(store, key):
    samples = [{"x": -n, "label": 0} for n in range(3)]
    whole = eql.concatenate([store, eql.subset(store, []), samples])
    batch = jax.device_get(eql.Dataloader(whole, 24).batch(key, 0))
    parts, rows = whole.parts(batch.indices), whole.rows(batch.indices)
    assert sorted(parts) == [-1] + [0] * 20 + [2] * 3
    assert (np.where(parts == 0, 10 * rows, -rows) == batch.data["x"])[:23].all()
    assert whole[-1] == samples[-1] and eql.concatenate([store, store]).names[25] == "5"
    with pytest.raises(ValueError, match="same structure"):
        eql.concatenate([store, store.select("x")])
    other = eql.write_store(store.path.with_name("t"), store, classes=["b", "a"])
    with pytest.raises(ValueError, match="different `classes`"):
        eql.concatenate([store, other])


def test_golden_split(key):
    labels = np.arange(12) % 3
    assert eql.split(np.arange(12), [9, 3], key=key)[1][:].tolist() == [1, 5, 11]
    assert eql.split(np.arange(12), [9, 3], key=key, stratify=labels)[1][
        :
    ].tolist() == [1, 9, 11]


@pytest.mark.parametrize(
    "length, sizes, counts",
    [
        (15, [0.7, 0.2, 0.1], [10, 4, 1]),
        (15, [0.9, 0.1], [14, 1]),
        (35, np.float32([0.7, 0.2, 0.1]), [24, 8, 3]),
        (100, [1 / 3] * 3, [33, 34, 33]),
    ],
)
def test_golden_fractions(length, sizes, counts, key):
    assert [*map(len, eql.split(np.arange(length), sizes, key=key))] == counts


def test_what_stratifies(key):
    data = np.arange(12), np.arange(12) % 3
    _, part = eql.split(data, [9, 3], key=key, stratify=1)
    assert part[:][0].tolist() == [1, 9, 11]
    with pytest.raises(ValueError, match="digitize"):
        eql.split(data, [9, 3], key=key, stratify=np.linspace(0, 1, 12))


@given(st.integers(0, 1000), st.booleans())
def test_split_is_disjoint_complete_and_stratified(seed, stratified):
    labels = np.random.default_rng(seed).choice(3, 101, p=[0.7, 0.25, 0.05])
    data, sizes = {"x": np.arange(101), "label": labels}, [0.6, 0.3, 0.1]
    parts = eql.split(
        data, sizes, key=jax.random.key(seed), stratify="label" if stratified else None
    )
    assert [len(part) for part in parts] == [61, 30, 10]
    assert sorted(np.concatenate([part["x"] for part in parts])) == list(range(101))
    for part, size in zip(parts, sizes, strict=True) if stratified else ():
        counts = np.bincount(part["label"], minlength=3)
        assert np.abs(counts - size * np.bincount(labels, minlength=3)).max() < 2.5


@pytest.mark.parametrize(
    "sizes", [[0.5, 0.4], [5, 4], [0.99, 0.01], [1.5, -0.5], [0.5, 0.4999995]]
)
def test_bad_splits(sizes, key):
    with pytest.raises(ValueError, match="sizes"):
        eql.split(np.arange(10), sizes, key=key)


def test_windows():
    series = np.arange(22).reshape(11, 2)
    view = eql.windows({"x": series}, 4, stride=3)
    assert_same(view[:], {"x": np.stack([series[0:4], series[3:7], series[6:10]])})
    assert eql.windows(np.arange(5), 2)[:].tolist() == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match="longer than"):
        eql.windows(series, 12)


def test_windows_over_more_than_2_to_the_32_tokens(tmp_path, key):
    length = 2**32 + 4096
    with open(tmp_path / "tokens.bin", "wb") as file:  # sparse, so it takes no room
        file.seek(2 * (length - 4))
        file.write(np.uint16([1, 2, 3, 65535]).tobytes())
    tokens = np.memmap(tmp_path / "tokens.bin", np.uint16, "r")
    loader = eql.Dataloader(eql.windows(tokens, 4), 4)
    assert loader.batch(None, len(loader) - 1).data[-1].tolist() == [1, 2, 3, 65535]
    assert loader.batch(key, 0).data.shape == (4, 4)
    with pytest.raises(ValueError, match="at most 2,147,483,647"):
        eql.Dataloader(eql.windows(tokens, 4, stride=1), 4)


def test_concatenated_parts_widen_or_are_refused():
    whole = eql.concatenate([np.uint8([1, 2]), np.int16([-3, 4])])
    assert_same(
        [b.data for b in eql.Dataloader(whole, 2)()], list(np.int16([[1, 2], [-3, 4]]))
    )
    with pytest.raises(ValueError, match=r"float32.*uint8"):
        eql.concatenate([np.uint8([1]), np.float32([1])])
