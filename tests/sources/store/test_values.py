"""A store keeps each value exactly, or refuses it."""

import numpy as np
import pytest
from helpers import assert_same
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import eqloader as eql


@given(
    st.data(),
    hnp.boolean_dtypes() | hnp.integer_dtypes() | hnp.floating_dtypes(),
    st.integers(0, 3),
)
def test_arrays_keep_their_values(tmp_path_factory, data, dtype, ndim):
    shapes = hnp.array_shapes(min_dims=ndim, max_dims=ndim, min_side=0, max_side=3)
    arrays = data.draw(st.lists(hnp.arrays(dtype, shapes), min_size=1, max_size=6))
    store = eql.write_store(tmp_path_factory.mktemp("s") / "s", iter(arrays))
    assert_same(list(store), [a.astype(dtype.newbyteorder("=")) for a in arrays])


def test_big_endian_and_fortran_columns(path):
    values = np.arange(600).reshape(100, 2, 3)
    store = eql.write_store(path, (values.astype(">i4"), np.asfortranarray(values)))
    assert all((column == values).all() for column in store[:])


def test_empty_lists_say_nothing_of_the_dtype(path):
    store = eql.write_store(path, iter([[], [], [[1, 2]], [], [[3, 4], [5, 6]]]))
    assert [s.shape for s in store] == [(0, 2), (0, 2), (1, 2), (0, 2), (2, 2)]
    assert_same(store[4], np.array([[3, 4], [5, 6]]))


@pytest.mark.parametrize(
    "first, later",
    [
        (np.uint8([1, 2]), [300, -1]),
        (np.uint8([1, 2]), np.int64([1, 2])),
        (np.uint64(1), -1),
        (1, 0.5),
        (1, float("nan")),
        (1, 2**64),
        (1, 2**63),
        (1.0, 2**53 + 1),
        ([1.0], [2**53 + 1, 0.5]),
        (np.float32(1), 0.1),
        (True, 2),
        (1.0, 1j),
        (1, "1"),
        ("a", b"a"),
        (b"a", 1),
        (1, None),
        (1, [1]),
        ([1], [[1], [1, 2]]),
        ([1], np.ma.array([1], mask=[True])),
        (1, {"y": 1}),
    ],
)
def test_a_misfit_names_its_sample_and_field(first, later, path):
    with pytest.raises(ValueError, match=r"(?=.*sample 2)(?=.*field 'x')"):
        eql.write_store(path, ({"x": value} for value in (first, first, later)))
    assert not list(path.parent.iterdir())


def test_values_that_fit_exactly_are_taken(path):
    store = eql.write_store(path, [(np.uint8(1), 0.5), (200, 3), (True, np.float32(2))])
    assert_same(store[:], (np.uint8([1, 200, 1]), np.float64([0.5, 3, 2])))
