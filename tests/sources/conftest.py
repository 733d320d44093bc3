import pytest
from helpers import assert_same

import eqloader as eql


@pytest.fixture
def assert_loads():
    """Checks that both loaders give the same batches for a source as for `expected`."""

    def check(source, expected, key, **options):
        reference = list(eql.Dataloader(expected, 4, **options)(key))
        assert_same(list(eql.Dataloader(source, 4, **options)(key)), reference)
        on_device = eql.ArrayDataloader(source, 4, **options)
        assert_same(on_device.batch(key, 1), reference[1])

    return check
