"""Checking, once for each run, that all processes mean the same batches."""

from collections.abc import Mapping, Sequence

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree, UInt32

from .._core.chunk import Chunk, Stage
from .._core.fields import describe, name_of
from .._core.pool import Pool
from .._core.settings import Device, Settings
from .._order.base import Order, numbers_of, steps_at_once
from .._order.keys import HostKey
from .._order.samplers import Sampler
from .._order.samplers.protocol import AbstractShippedSampler
from .._sources.base import Source
from .._sources.fingerprints import Fingerprint, digest
from .placement import Placement

_CALL_ALIKE = (
    "Every process must build and call the loader alike, with the same key: it picks "
    "each process's rows itself."
)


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
    with Settings().applied():
        facts = _facts(order, key, steps)
    _compare(facts, placement, _CALL_ALIKE)
    found = everyones(
        [_digest(fingerprint.form), _digest(fingerprint.contents)], placement
    )
    _check_fingerprints(found, placement.devices)


def check_types(placement: Placement, data: PyTree) -> None:
    """Raise in every process unless all have the same fields, dtypes and shapes."""
    if placement.is_local:
        return
    pairs, _ = jax.tree.flatten_with_path(data)
    types = {
        f"the type of {describe(name_of(path))}": f"{own.dtype} with shape {own.shape}"
        for path, own in pairs
    }
    fix = "Give every sample the same, as with `np.float32(x)` for Python's numbers."
    _compare({"the fields": list(types)}, placement, fix)
    _compare(types, placement, fix)


class CheckTypes(Stage):
    """Compares the first batch of each bucket. `Conform` holds the others to that."""

    thread = "consumer"

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._checked: set[int] = set()

    def __call__(self, chunk: Chunk, pool: Pool) -> Chunk:
        if chunk.bucket not in self._checked:
            self._checked.add(chunk.bucket)
            check_types(self._placement, chunk.on_device[0].batch.data)
        return chunk


def _compare(facts: Mapping[str, object], placement: Placement, fix: str) -> None:
    mine = list(map(_digest, facts.values()))
    differs = everyones(mine, placement) != mine
    devices = placement.devices
    for (name, fact), by_device in zip(facts.items(), differs.T, strict=True):
        if not by_device.any():
            continue
        others = sorted({devices[at].process_index for at in np.flatnonzero(by_device)})
        here = "" if isinstance(fact, list) else f" (here {fact})"
        raise ValueError(
            f"Process {jax.process_index()} and processes {others} disagree on "
            f"{name}{here}. {fix}"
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


def everyones(
    numbers: Sequence[int], placement: Placement
) -> UInt32[np.ndarray, "devices numbers"]:
    """What the process of each device has as `numbers`. A collective."""
    mine = np.array([numbers], np.uint32)
    mesh = Mesh(np.array(placement.devices), "devices")
    by_device = Placement(NamedSharding(mesh, PartitionSpec("devices")), mesh.size)
    with Settings().applied():
        spread = jax.make_array_from_callback(
            (mesh.size, len(numbers)), by_device.leaves[0], lambda _: mine
        )
        return np.asarray(by_device.whole(spread))
