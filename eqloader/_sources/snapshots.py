"""Taking a sample's values, since the code that made it may use their memory again."""

import abc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree
from PIL import Image

from . import columns

_MAX_PACKED_BYTES = 1 << 14
_IMMUTABLE = frozenset({int, float, bool, str, bytes, type(None)}).union(
    set(np.sctypeDict.values()) - {np.void, np.object_}
)


def snapshot(sample: PyTree) -> PyTree:
    """`columns.plain(sample)`, in memory of its own."""
    kind = type(sample)
    if kind is np.ndarray:
        return sample.copy()
    if kind in _IMMUTABLE:
        return sample
    if kind is tuple:
        return tuple([snapshot(value) for value in sample])
    if kind is dict:
        return {name: snapshot(value) for name, value in sample.items()}
    if isinstance(sample, Image.Image):
        return columns.plain(sample)  # that is a copy
    return _copy(columns.plain(sample))


def _copy(value: Any) -> Any:
    """A copy in which every type is kept, but for `memoryview`."""
    if isinstance(value, np.ndarray | np.void | bytearray | Image.Image):
        return value.copy()
    if columns.is_tensor(value):
        return value.clone()
    if isinstance(value, memoryview):
        return bytes(value)
    if type(value) is list and _IMMUTABLE.issuperset(map(type, value)):
        return value.copy()
    if type(value) is dict:  # as a pytree, its keys would be sorted
        return {name: _copy(item) for name, item in value.items()}
    children, structure = jax.tree.flatten(value, lambda node: node is not value)
    if children and children[0] is value:  # it is no pytree
        return value
    return structure.unflatten(map(_copy, children))


def share_memory(owners: Sequence[int], samples: Iterable[PyTree]) -> bool:
    """Whether samples with different owners, such as indices, share any value."""
    owner_at: dict[int, int] = {}
    for owner, sample in zip(owners, samples, strict=True):
        for address in _addresses(sample):
            if owner_at.setdefault(address, owner) != owner:
                return True
    return False


def _addresses(sample: PyTree) -> Iterator[int]:
    """Where each of a sample's values lies, if it can be written to."""
    if isinstance(sample, np.ndarray):
        if sample.size:
            yield sample.ctypes.data
    elif isinstance(sample, bytearray | Image.Image):
        yield id(sample)
    elif isinstance(sample, memoryview):
        yield id(sample.obj)
    elif isinstance(sample, list):
        yield id(sample)
        if not _IMMUTABLE.issuperset(map(type, sample)):
            yield from _addresses(tuple(sample))
    elif isinstance(sample, Mapping):
        yield id(sample)
        yield from _addresses(tuple(sample.values()))
    elif isinstance(sample, tuple):
        for value in sample:
            yield from _addresses(value)
    elif columns.is_tensor(sample):
        if sample.numel():
            yield sample.data_ptr()
    elif type(sample) not in _IMMUTABLE:
        leaves = jax.tree.leaves(sample)
        yield from _addresses(tuple(leaf for leaf in leaves if leaf is not sample))


class Collated(Sequence):
    """Samples that are held field by field, and so become columns quickly."""

    @abc.abstractmethod
    def collated(self) -> PyTree[np.ndarray]:
        """What `columns.collate` makes of the samples."""


class _Field(NamedTuple):
    key: Any  # its place in a sample
    kind: type
    shape: tuple[int, ...] | None  # if it is an array
    dtype: np.dtype | None
    values: list[Any]  # numbers, or each array's bytes


class Packed(Collated):
    """Numbers and small arrays, bare or in tuples or dicts, all like the first.

    For cheap code, a snapshot of each sample and then a stack would cost more than the
    code does, and each copy of an array would hand the GIL to another thread.
    """

    def __init__(self, kind: type | None, fields: list[_Field]) -> None:
        self._kind = kind
        self._fields = fields
        self._length = 0

    @classmethod
    def starting_with(cls, first: PyTree) -> "Packed | None":
        """One that has this snapshot, if samples like it can be packed."""
        kind = type(first) if type(first) in (tuple, dict) and first else None
        pairs = first.items() if kind is dict else enumerate(first if kind else [first])
        fields = []
        for key, value in pairs:
            if type(value) is np.ndarray and _is_small(value):
                fields.append(_Field(key, np.ndarray, value.shape, value.dtype, []))
            elif isinstance(value, int | float | np.number | np.bool_):
                fields.append(_Field(key, type(value), None, None, []))
            else:
                return None
        packed = cls(kind, fields)
        packed.add(first)
        return packed

    def add(self, sample: Any) -> bool:
        """Take the sample's values, or say that it differs. Then add no more."""
        if self._kind is None:
            sample = (sample,)
        elif type(sample) is not self._kind or len(sample) != len(self._fields):
            return False
        for key, kind, shape, dtype, values in self._fields:
            try:
                value = sample[key]
            except KeyError:
                return False
            if type(value) is not kind:
                if kind is not np.ndarray or not columns.is_tensor(value):
                    return False
                value = columns.plain(value)
            if shape is not None:
                if value.shape != shape or value.dtype != dtype:
                    return False
                value = value.tobytes()
            values.append(value)
        self._length += 1
        return True

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, row: Any) -> PyTree:
        row = range(self._length)[row]
        values = []
        for field in self._fields:
            value = field.values[row]
            if field.shape is not None:
                value = np.ndarray(field.shape, field.dtype, bytearray(value))
            values.append(value)
        return self._tree(values)

    def collated(self) -> PyTree[np.ndarray]:
        stacked = []
        for field in self._fields:
            if field.shape is None:
                stacked.append(columns.stack(field.values))
            else:
                shape = (self._length, *field.shape)
                contents = bytearray().join(field.values)
                stacked.append(np.ndarray(shape, field.dtype, contents))
        return self._tree(stacked)

    def _tree(self, values: list[Any]) -> PyTree:
        if self._kind is None:
            return values[0]
        if self._kind is tuple:
            return tuple(values)
        return {f.key: value for f, value in zip(self._fields, values, strict=True)}


def _is_small(array: np.ndarray) -> bool:
    is_plain = array.dtype.kind in "biuf" and array.dtype.isnative
    return is_plain and 0 < array.nbytes <= _MAX_PACKED_BYTES
