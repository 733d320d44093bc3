"""`eql.subset`."""

import numpy as np
import pytest

import eqloader as eql


@pytest.mark.parametrize("which", [slice(15, 2, -3), [4, 4, -1]])
def test_subset(store, which, key):
    view, rows = eql.subset(store, which), np.arange(20)[which]
    assert view["x"].tolist() == (10 * rows).tolist() and view._info.is_plain
    assert (view.classes, list(view.names)) == (["a", "b"], [str(row) for row in rows])
    batch = eql.Dataloader(view.select("x"), 8).batch(key, 0)
    found = view.rows(batch.indices)
    assert (found[batch.valid] * 10 == batch.data["x"][batch.valid]).all()
    assert (found[batch.padding] == -1).all()
