"""A data loader for Equinox and JAX: a batch is a pure function of `(key, step)`."""

from ._api.as_source import as_source
from ._api.moments import moments
from ._api.sequences import pack_sequences, windows
from ._api.split import split
from ._api.views import concatenate, map, subset
from ._api.write_store import write_store
from ._core.batch import Batch, Padded
from ._core.skip import Skip
from ._loaders.array_dataloader import ArrayDataloader
from ._loaders.dataloader import Dataloader
from ._loaders.stages.ragged import Buckets, Pad
from ._order.idx_dataloader import IdxDataloader, fallback_argsort
from ._order.samplers import BlockShuffle, ClassBalanced, Mixture, Weighted
from ._show import show
from ._sources.adapters.files import files
from ._store.reader import Store, open_store

__version__ = "0.3.0"

__all__ = [
    "ArrayDataloader",
    "Batch",
    "BlockShuffle",
    "Buckets",
    "ClassBalanced",
    "Dataloader",
    "IdxDataloader",
    "Mixture",
    "Pad",
    "Padded",
    "Skip",
    "Store",
    "Weighted",
    "as_source",
    "concatenate",
    "fallback_argsort",
    "files",
    "map",
    "moments",
    "open_store",
    "pack_sequences",
    "show",
    "split",
    "subset",
    "windows",
    "write_store",
]
