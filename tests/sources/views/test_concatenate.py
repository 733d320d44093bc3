"""`eql.concatenate`."""

import jax
import numpy as np
import pytest
from helpers import assert_same

import eqloader as eql


def test_concatenate(store, key):
    samples = [{"x": -n, "label": 0} for n in range(3)]
    whole = eql.concatenate([store, eql.subset(store, []), samples])
    batch = jax.device_get(eql.Dataloader(whole, 24).batch(key, 0))
    parts, rows = whole.parts(batch.indices), whole.rows(batch.indices)
    assert sorted(parts) == [-1] + [0] * 20 + [2] * 3
    assert (np.where(parts == 0, 10 * rows, -rows) == batch.data["x"])[:23].all()
    assert whole[-1] == samples[-1] and eql.concatenate([store, store]).names[25] == "5"


def test_concatenated_parts_need_the_same_fields(store):
    with pytest.raises(ValueError, match="same structure"):
        eql.concatenate([store, store.select("x")])


def test_classes_are_joined_by_name_where_their_field_is_known(tmp_path):
    def write(name, field, classes):
        return eql.write_store(tmp_path / name, {field: [0, 1]}, True, classes=classes)

    both = eql.concatenate(
        [write("a", "label", ["a", "b"]), write("b", "label", ["c", "a"])]
    )
    assert [both.classes[label] for label in both["label"]] == list("abca")
    with pytest.raises(ValueError, match=r"different `classes`.*same `classes`"):
        eql.concatenate([write("a", "y", ["a", "b"]), write("b", "y", ["b", "a"])])


def test_concatenated_parts_widen_or_are_refused():
    whole = eql.concatenate([np.uint8([1, 2]), np.int16([-3, 4])])
    assert_same(
        [b.data for b in eql.Dataloader(whole, 2)()], list(np.int16([[1, 2], [-3, 4]]))
    )
    with pytest.raises(ValueError, match=r"float32.*uint8"):
        eql.concatenate([np.uint8([1]), np.float32([1])])


@pytest.mark.parametrize("width", [1, 9000], ids=["joined", "placed at once"])
@pytest.mark.parametrize("dtype", ["i2", "M8[s]", "bfloat16"])
@pytest.mark.parametrize("odd", [None, 0, 1, 2])
def test_rows_of_many_parts_come_in_the_order_asked(width, dtype, odd):
    """The part `odd` has longer rows, and the last lies in Fortran's order."""
    parts = []
    for number in range(3):
        values = np.arange(10)[:, None] + np.full(width + (number == odd), 10 * number)
        parts.append(values.astype(dtype, order="CCF"[number]))
    order = np.random.default_rng(0).integers(30, size=50)
    found = eql.concatenate(parts).take(order)
    assert (found.dtype == dtype) == (odd is None)
    for row, index in zip(found, order, strict=True):
        assert np.array_equal(row, parts[index // 10][index % 10])
