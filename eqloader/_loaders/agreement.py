"""Checking, once for each run, that all processes mean the same batches."""

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Bool, UInt32

from .._core.settings import Device, Settings
from .._order.base import Order, numbers_of, steps_at_once
from .._order.keys import HostKey
from .._order.samplers import Sampler
from .._order.samplers.protocol import AbstractShippedSampler
from .._sources.base import Source
from .._sources.fingerprints import Fingerprint, digest
from .placement import Placement


def fingerprint_to_compare(source: Source | None, placement: Placement) -> Fingerprint:
    """The source's, if there are other processes. It may take a pass over indices."""
    if source is None or placement.is_local:
        return Fingerprint()
    return source._fingerprint()


def check_agreement(
    placement: Placement,
    order: Order,
    fingerprint: Fingerprint,
    key: HostKey | None,
    steps: range,
) -> None:
    """Raise in every process of `placement` unless they all agree. A collective."""
    if placement.is_local:
        return
    devices = sorted(placement.leaves[0].device_set, key=lambda device: device.id)
    with Settings().applied():
        facts = _facts(order, key, steps)
        mine = np.array(list(map(_digest, [*facts.values(), *fingerprint])), np.uint32)
        everyones = _from_every_device(mine, devices)
    _check_facts(facts, (everyones != mine)[:, : len(facts)], devices)
    _check_fingerprints(everyones[:, len(facts) :], devices)


def _check_facts(
    facts: dict[str, object],
    differs: Bool[np.ndarray, "devices facts"],
    devices: list[Device],
) -> None:
    for (name, fact), by_device in zip(facts.items(), differs.T, strict=True):
        if not by_device.any():
            continue
        others = sorted({devices[at].process_index for at in np.flatnonzero(by_device)})
        here = "" if isinstance(fact, list) else f" (here {fact})"
        raise ValueError(
            f"Process {jax.process_index()} and processes {others} disagree on "
            f"{name}{here}. Every process must build and call the loader alike, "
            "with the same key: it picks each process's rows itself."
        )


def _check_fingerprints(
    fingerprints: UInt32[np.ndarray, "devices 2"], devices: list[Device]
) -> None:
    first_of_form: dict[int, tuple[int, int]] = {}
    for (form, contents), device in zip(fingerprints.tolist(), devices, strict=True):
        process = device.process_index
        first, expected = first_of_form.setdefault(form, (process, contents))
        if contents != expected:
            raise ValueError(
                f"Processes {first} and {process} disagree on the data, so samples "
                "would be lost and repeated. Give every process the same samples in "
                "the same order, and the same key for `split` and `pack_sequences`."
            )


def _facts(order: Order, key: HostKey | None, steps: range) -> dict[str, object]:
    """What to compare. A fact that is a list is too long to show in an error.

    Every kind of order has the same names here, since the processes exchange one
    number for each. The first difference is reported, so causes come before effects.
    """
    basis = order.basis
    first_steps = numbers_of(range(steps_at_once(basis.batch_size)))
    return {
        "the key": key,
        "the dataset's length": basis.length,
        "`batch_size`": basis.batch_size,
        "`drop_last`": basis.drop_last,
        "the sampler": _describe(basis.sampler),
        "the first step": steps.start,
        "the last step": steps.stop,
        "the order (`shuffle`, the sampler or the buckets)": [
            type(order).__name__,
            *basis.tables,
            order.slots(key, first_steps).to_read,
        ],
    }


def _describe(sampler: Sampler | None) -> list[object]:
    if sampler is None:
        return []
    leaves = jax.tree.leaves(sampler)
    arrays = [np.asarray(leaf) for leaf in leaves if eqx.is_array_like(leaf)]
    facts = [type(sampler).__name__, sampler.epoch_length, *arrays]
    if isinstance(sampler, AbstractShippedSampler):
        facts += sampler._settings()
    return facts


def _digest(fact: object) -> int:
    """32 bits that stand for `fact`."""
    parts = fact if isinstance(fact, list) else [fact]
    return int(digest(parts)[:8], 16)


def _from_every_device(
    mine: UInt32[np.ndarray, " facts"], devices: list[Device]
) -> UInt32[np.ndarray, "devices facts"]:
    """What the process of each device has as `mine`."""
    mesh = Mesh(np.array(devices), "devices")
    spread = jax.make_array_from_callback(
        (len(devices), len(mine)),
        NamedSharding(mesh, PartitionSpec("devices")),
        lambda _: mine[None],
    )
    gather = jax.jit(_identity, out_shardings=NamedSharding(mesh, PartitionSpec()))
    return np.asarray(gather(spread))


def _identity(array: jax.Array) -> jax.Array:
    return array
