import jax
import numpy as np
import pytest
from helpers import assert_same, difference
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import eqloader as eql
from eqloader import transforms as T


@pytest.mark.parametrize(
    "kind",
    [None, AxisType.Auto, pytest.param(AxisType.Explicit, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize(
    "mixer", [T.Mixup(1, 8), T.CutMix(1, 8, layout="CHW"), T.CutMix(1, 8, layout="HWC")]
)
@pytest.mark.slow
def test_mixing_never_takes_from_padding(mixer, kind, key):
    data = {
        "image": np.arange(8.0)[:, None, None, None] * np.ones((1, 6, 6, 6)),
        "label": np.arange(8),
    }
    plain = eql.Batch(data, np.int32([0, -1, 2, 3, 4, -1, 6, -1]), np.int32(0))
    batch = jax.device_put(plain)
    if kind:
        rows = NamedSharding(
            jax.make_mesh((4,), ("d",), (kind,), devices=jax.devices("cpu")), P("d")
        )
        batch = jax.device_put(plain, eql.Batch(rows, rows, rows.update(spec=P())))
    mixed = jax.jit(mixer)(batch, key=key)
    assert_same(mixer(batch, key=key), mixed, atol=1e-5)
    if kind:
        assert mixed.data["image"].sharding.is_equivalent_to(rows, 4)
    image, label = (np.asarray(mixed.data[name]) for name in data)
    assert not label[plain.valid][:, plain.padding].any()
    assert ((label[plain.valid] > 0).sum(1) == 2).sum() >= 4
    assert difference(label.sum(1), np.ones(8)).max() < 1e-6
    assert difference(image.mean((1, 2, 3)), label @ np.arange(8)).max() < 1e-4
