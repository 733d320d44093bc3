"""Values are numbered as `np.unique` numbers them, on which splits depend."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from eqloader._core.numbering import numbered, numbered_rows


@given(
    arrays.arrays(
        st.sampled_from(["?", "i1", "u1", "i8", "u8", "U3", "S3", "M8[s]"]), 90
    )
)
def test_any_column(values):
    expected = np.unique(values, return_inverse=True)[1]
    assert (numbered(values) == expected).all()
    if values.dtype.kind == "U":
        assert (numbered(values.astype(object)) == expected).all()


def test_close_numbers_at_the_ends_of_their_type():
    for dtype in ("i1", "i8", "u8"):
        info = np.iinfo(dtype)
        for low in (info.min, info.max - 2):
            assert numbered(np.array([low + 2, low, low], dtype)).tolist() == [1, 0, 0]


@given(arrays.arrays("i1", (3, 40)))
def test_several_columns(columns):
    expected = np.unique(columns.T, axis=0, return_inverse=True)[1]
    assert (numbered_rows(list(columns)) == expected).all()
