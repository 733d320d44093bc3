"""Checking, once for each run, that all processes mean the same batches."""

import hashlib
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .._order.idx_dataloader import IdxDataloader
from .._order.schedule import HostKey, Schedule
from .placement import Placement


def check_agreement(
    placement: Placement,
    order: IdxDataloader,
    schedule: Schedule,
    key: HostKey,
    steps: range,
) -> None:
    """Raise in every process of `placement` unless they all agree. A collective."""
    # The first difference is the one reported, so causes come before their effects.
    facts = {
        "the key": key,
        "the dataset's length": order.length,
        "`batch_size`": order.batch_size,
        "`drop_last`": order.drop_last,
        "the sampler": _describe(order.sampler),
        "the first step": steps.start,
        "the last step": steps.stop,
        "the order (`shuffle`, the sampler or the buckets)": [
            *_describe(schedule.order),
            next(schedule.blocks(key, range(schedule.chunk), schedule.chunk))[1].rows,
        ],
    }
    mine = np.array([_digest(fact) for fact in facts.values()], np.uint32)
    devices = sorted(placement.leaves[0].device_set, key=lambda device: device.id)
    mesh = Mesh(np.array(devices), "devices")
    spread = jax.make_array_from_callback(
        (len(devices), len(mine)),
        NamedSharding(mesh, PartitionSpec("devices")),
        lambda _: mine[None],
    )
    gather = jax.jit(_identity, out_shardings=NamedSharding(mesh, PartitionSpec()))
    differs = np.asarray(gather(spread)) != mine
    for (name, fact), column in zip(facts.items(), differs.T, strict=True):
        if column.any():
            others = sorted({devices[i].process_index for i in np.flatnonzero(column)})
            here = "" if isinstance(fact, list) else f" (here {fact})"
            raise ValueError(
                f"Process {jax.process_index()} and processes {others} disagree on "
                f"{name}{here}. Every process must build and call the loader alike, "
                "with the same key: it picks each process's rows itself."
            )


def _identity(x: jax.Array) -> jax.Array:
    return x


def _describe(tree: Any) -> list[Any]:
    arrays = [np.asarray(x) for x in jax.tree.leaves(tree) if eqx.is_array_like(x)]
    return [type(tree).__name__, getattr(tree, "epoch_length", None), *arrays]


def _digest(fact: Any) -> int:
    digest = hashlib.sha256()
    for part in fact if isinstance(fact, list) else [fact]:
        digest.update(
            part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()
        )
    return int.from_bytes(digest.digest()[:4], "little")
