"""What a reader of files can tell `write_store`, beyond plain samples."""

import abc
import dataclasses
import json
from collections.abc import Iterator
from types import NoneType

import jax
import numpy as np
from jaxtyping import PyTree

from ..._core.pool import SERIAL
from .. import columns
from ..base import Source
from .varying import Flat

# The keys of a store's metadata that say what the numbers in its fields mean.
MEANINGS = ("categories", "category_ids", "time_units")
MAX_NESTING = 100  # levels of lists and dicts in a JSON value

_SCALARS = (str, int, float, NoneType)


@dataclasses.dataclass(frozen=True)
class Json:
    """A value for a field of the kind `json`, even if it looks like another kind."""

    value: object


@dataclasses.dataclass(frozen=True)
class Block:
    """Many samples as columns, which are written with no Python for each.

    Attributes:
        names: The samples' file names, if they come from a store.
    """

    columns: PyTree[np.ndarray | Flat]
    length: int
    names: Flat | None = None


class Feed(abc.ABC):
    """An iterable of samples that has a better form of them for a store."""

    @abc.abstractmethod
    def _to_store(self) -> Iterator[PyTree | Block]:
        """Blocks, or samples whose values may be `Json`."""

    @abc.abstractmethod
    def _meanings(self) -> dict[str, object]:
        """The metadata under the keys `MEANINGS`."""


def with_json_marked(source: Source) -> Iterator[PyTree]:
    """The samples of a source, where those of JSON fields cannot pass for others."""

    def only_value(column: np.ndarray) -> object:
        if isinstance(column, columns.JsonColumn):
            return Json(column[0])
        return column[0]

    for index in range(len(source)):
        yield jax.tree.map(only_value, source._columns(np.array([index]), SERIAL))


def encode_json(value: object) -> bytes:
    """JSON that gives `value` back, with arrays and tuples as lists.

    Raises:
        ValueError: With a clause that says why there is none.
    """
    text = json.dumps(_plain(value, 0), ensure_ascii=False, separators=(",", ":"))
    return text.encode("utf-8", "surrogatepass")


def _plain(value: object, depth: int) -> object:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, _SCALARS):
        return value
    if depth == MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} levels deep")
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        raise ValueError(f"it holds a {type(value).__name__}, which JSON cannot")
    if not all(isinstance(key, str) for key in value):
        raise ValueError(f"it has the keys {list(value)}, and JSON's must be strings")
    return {key: _plain(item, depth + 1) for key, item in value.items()}
