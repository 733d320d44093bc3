"""A data loader for Equinox and JAX: a batch is a pure function of `(key, step)`."""

from ._batch import Batch, Padded
from ._order.argsort import fallback_argsort
from ._order.loader import IdxDataloader
from ._order.samplers import ClassBalanced, Mixture, Weighted
from ._sources.adapters import as_source
from ._sources.store.reader import Store, open_store
from ._sources.store.writer import write_store

__all__ = [
    "Batch",
    "ClassBalanced",
    "IdxDataloader",
    "Mixture",
    "Padded",
    "Store",
    "Weighted",
    "as_source",
    "fallback_argsort",
    "open_store",
    "write_store",
]
