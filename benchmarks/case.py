"""What a benchmark is made of, and the consumer that all of them share."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp


class Paths(NamedTuple):
    scratch: Path
    fashion: Path
    images: Path


class Skip(Exception):
    """A case or a contender cannot run here, for the reason given."""


class Ratio(NamedTuple):
    """Two contenders to compare. With `on_gpu`, the GPU check compares them too."""

    ours: str
    peer: str
    on_gpu: bool = False


# A contender imports what it needs, and returns a function. That function builds the
# loader, and returns `epoch(number)`, which yields the result of each step.
Epoch = Callable[[int], Iterator[object]]
Contender = Callable[[Paths], Callable[[], Epoch]]


@dataclasses.dataclass
class Case:
    title: str
    contenders: dict[str, Contender]
    ratios: list[Ratio]
    prepare: Callable[[Paths], None] = lambda paths: None
    rounds: int = 9
    chart: bool = False
    shown: int = 1  # how many of our settings the performance page has, from the first

    def brief(self) -> "Case":
        """Three rounds of our own contenders, and of the peers of the GPU check."""
        ratios = [ratio for ratio in self.ratios if ratio.on_gpu]
        peers = {ratio.peer for ratio in ratios}
        contenders = {
            name: contender
            for name, contender in self.contenders.items()
            if name.startswith("eqloader") or name in peers
        }
        return dataclasses.replace(self, contenders=contenders, ratios=ratios, rounds=3)


@jax.jit
def consume(total, image, label):
    """Reads every byte as cheaply as XLA can, and depends on the step before."""
    return total + image.max().astype(jnp.uint32) + label.max().astype(jnp.uint32)


def consuming(batches: Callable[[int], Iterator], step=consume) -> Epoch:
    """The epoch that gives each `(image, label)` of `batches(number)` to `step`."""

    def epoch(number):
        total = jnp.uint32(0)
        for image, label in batches(number):
            total = step(total, image, label)
            yield total

    return epoch


def streaming(loader, step=consume) -> Epoch:
    key = jax.random.key(0)
    return consuming(
        lambda n: ((b.data["image"], b.data["label"]) for b in loader(key, n)), step
    )


def scanning(loader) -> Epoch:
    key = jax.random.key(0)

    def step(total, batch):
        return consume(total, batch.data["image"], batch.data["label"]), None

    return lambda number: iter([loader.scan(step, jnp.uint32(0), key, number)[0]])


def from_torch(loader) -> Epoch:
    return consuming(
        lambda _: ((image.numpy(), label.numpy()) for image, label in loader)
    )
