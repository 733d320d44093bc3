"""A data loader for Equinox and JAX: a batch is a pure function of `(key, step)`."""

from ._core.batch import Batch, Padded
from ._core.skip import Skip
from ._host.ragged import Buckets, Pad
from ._loaders.array_dataloader import ArrayDataloader
from ._loaders.dataloader import Dataloader
from ._order.argsort import fallback_argsort
from ._order.idx_dataloader import IdxDataloader
from ._order.samplers import BlockShuffle, ClassBalanced, Mixture, Weighted
from ._show import show
from ._sources.adapters import as_source
from ._sources.files import files
from ._sources.sequences.packing import pack_sequences
from ._sources.sequences.windows import windows
from ._sources.store.reader import Store, open_store
from ._sources.store.writer import write_store
from ._sources.views.concatenate import concatenate
from ._sources.views.split import split
from ._sources.views.subset import subset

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
    "open_store",
    "pack_sequences",
    "show",
    "split",
    "subset",
    "windows",
    "write_store",
]
