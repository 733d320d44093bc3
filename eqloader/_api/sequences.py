"""`pack_sequences` and `windows`."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.typing import ArrayLike

from .._core.checks import INT32_MAX, flag, one_of, pad_value, whole_number
from .._order import keys
from .._sequences.packing import PackedRows
from .._sequences.row_windows import Anchored, Offsets, RowWindows
from .._sequences.series import Series, with_index_as_clock
from .._sequences.windows import Patches, Windows, WindowsAcross
from .._sources.adapters.as_columns import with_array_lists
from .._sources.adapters.foreign import Data
from .._sources.base import Source
from .as_source import as_source


def pack_sequences(
    documents: Data,
    length: int,
    *,
    key: PRNGKeyArray | None = None,
    max_segments: int | None = None,
    too_long: Literal["raise", "truncate", "split"] = "raise",
    sequences: Sequence[str | int] | None = None,
    shift: str | None = None,
    fill: Mapping[str, float] | None = None,
) -> PackedRows:
    """Make a view whose rows hold several whole documents, with little padding.

    A row is a dict. It has each of the documents' sequences, and:

    - `segment_ids`: 1 on its first document, 2 on its second, and 0 on padding.
    - `positions`: The place within the segment, from 0, and 0 on padding.

    Every token is in exactly one row, and an empty document is in none. What Hugging
    Face's `attention_mask` marks as padding is left out.

    ```python
    documents = [np.array([1, 2, 3]), np.array([4]), np.array([5, 6, 7, 8])]
    rows = eql.pack_sequences(documents, 5, key=jax.random.key(0))
    assert sorted(rows["tokens"].tolist()) == [[1, 2, 3, 0, 0], [5, 6, 7, 8, 4]]
    ```

    Args:
        documents: Anything that a loader takes, with dicts for samples, or with bare
            arrays, which become `"tokens"`. Unless the dataset knows their lengths, as
            a store does, it is read once to find them.
        length: The number of tokens in a row.
        key: Chooses which documents share a row, and shuffles the rows. It does not
            change their number. Every process needs the same.
        max_segments: The most documents in a row. With it, each field that has one
            value a document comes for each segment. Without it such
            fields are left out, as text always is.
        too_long: What to do with a document that exceeds a row. `"truncate"` keeps its
            start. `"split"` cuts it every `length` tokens, into segments of their own.
        sequences: The fields to pack. By default, those whose length varies
            or, if none does, the only arrays. In doubt, that is an error.
        shift: The field to predict. Rows then have `targets`, with each token's next
            one in its document, and `weights`, which are 0 where there is none or its
            `labels` is -100. The documents' own `weights` move with the targets.
        fill: What to pad fields with, by name. By default that is -100 for `labels`,
            and 0 for the others.

    Returns:
        The rows, which read their documents when they are asked for.

    Raises:
        TypeError: If the documents are tuples or have no sequence, or `key` is not a
            JAX key.
        ValueError: If a document is too long, all are empty, or one's sequences differ
            in length.
    """
    length = whole_number("length", length)
    if max_segments is not None:
        max_segments = whole_number("max_segments", max_segments, high=length)
    one_of("too_long", too_long, "raise", "truncate", "split")
    words = None if key is None else keys.host_key(keys.checked(key))
    if not isinstance(fill, Mapping | None):
        raise TypeError(f"`fill` maps names to values, as in `{{'tokens': {fill!r}}}`.")
    return PackedRows(
        _to_cut(documents),
        sequences,
        length,
        max_segments,
        too_long,
        words,
        shift,
        dict(fill or {}),
    )


def windows(
    data: Data,
    length: int | Sequence[int] | None = None,
    stride: int | Sequence[int] | None = None,
    *,
    across: bool | None = None,
    groups: str | int | Sequence[str] | ArrayLike | None = None,
    sequences: Sequence[str | int] | None = None,
    cover: bool = False,
    shift: str | None = None,
    ends: str | int | ArrayLike | None = None,
    time: str | int | ArrayLike | None = None,
    every: np.timedelta64 | datetime.timedelta | float | None = None,
    offsets: Mapping[str, Iterable[int]] | None = None,
    pad: float | Literal["edge"] = 0,
) -> Windows:
    """Make a view of a long array, of documents or of volumes as windows.

    A tail too short for a whole window is left out, unless `cover` is on.

    ```python
    view = eql.windows(np.arange(8), 3, stride=2)
    assert view[:].tolist() == [[0, 1, 2], [2, 3, 4], [4, 5, 6]]

    documents = [np.array([1, 2, 3]), np.array([4, 5, 6, 7])]
    assert eql.windows(documents, 3, 1, across=False)[1].tolist() == [4, 5, 6]
    second = eql.windows(documents, 3, 1, across=True)[1]
    assert second["tokens"].tolist() == [2, 3, 4]
    assert second["segment_ids"].tolist() == [1, 1, 2]
    ```

    Args:
        data: An array or a table, in memory or on disk, whose rows are the steps. With
            `across`, any dataset whose samples hold sequences.
        length: The number of steps in a window. With `across=False`, a tuple cuts
            patches on so many of a sample's first axes.
        stride: The distance between windows, on every axis or on each. By default
            `length`, so none overlap.
        across: With `True`, windows run through all the samples. Each is a dict of the
            sequences, `segment_ids` and `positions`, as in `pack_sequences`. With
            `False`, they stay within a sample, and have its other fields whole.
        groups: A field's name or position, a list of names, or a value for each row.
            Windows stay within each series, which is a run of equal values.
        sequences: With `across`, the fields to cut. By default, those whose
            size varies or, if none does, the largest. In doubt, that is an error.
        cover: End a last window at each edge, and pad what is shorter than one. The
            new field `fresh` is True on each real item in the first window that has
            it. A bare array becomes the field `"tokens"`.
        shift: With `across=True`, as for `pack_sequences`. Only fresh tokens have
            weight.
        ends: Flags that are true on the last row of each series, such as `"done"`.
        time: The clock, which must rise within each series. By default it is the
            table's column of times, and with `False` there is none.
        every: The clock's step. No window spans one of 1.5 times as much, or more.
        offsets: In place of `length`, the steps that some fields have around an anchor.
            Each becomes a `Padded`, and the other fields have the anchor's value. Every
            row is an anchor, unless there is a `stride`.
        pad: What lies outside a series or a sample: a number, or `"edge"` for the
            nearest item. Files and text always repeat the edge.

    Returns:
        A source of windows, which reads only those that are asked for. It warns of
            samples and groups that are too short for one.

    Raises:
        ValueError: If no window fits, the arguments contradict each other, a
            sample's sequences differ in length, or a series is out of order or has
            lost rows to a subset.
        TypeError: If `data` has no sequences and `across` is given, or if it is not
            one long array or table and `across` is missing.
    """
    series = Series(groups, ends, time, every)
    if across is None:
        series = with_index_as_clock(series, data)
    cover = flag("cover", cover)
    pad = pad_value("pad", pad)
    if across is not None:
        across = flag("across", across)
        _refuse(
            "is for a table with a row for each step, and `across` is for samples "
            "that hold sequences. Pass one of them",
            **series._asdict(),
            offsets=offsets,
        )
    else:
        _refuse(
            "names fields within samples, so it needs `across`. To leave a table's "
            "columns out, use `select`",
            sequences=sequences,
        )
    if not across:
        _refuse(
            "needs `across=True`. Otherwise take `window[1:]` in your step", shift=shift
        )
    if offsets is not None:
        _refuse(
            "does not go with `offsets`, which say what a window holds",
            length=length,
            cover=cover or None,
        )
        stride = _per_axis("stride", 1 if stride is None else stride, 1)[0]
        return Anchored(as_source(data), _checked(offsets), stride, series, pad)
    if length is None:
        raise TypeError("`windows` needs a `length`, or `offsets`.")

    size = _per_axis("length", length, axes=np.size(length))
    strides = size if stride is None else _per_axis("stride", stride, len(size))
    if cover and np.greater(strides, size).any():
        raise ValueError("With `cover=True`, `stride` must not exceed `length`.")
    if across is False:
        return Patches(_to_cut(data), sequences, size, strides, cover, pad)
    if len(size) != 1:
        raise ValueError(
            "Patches are cut within each sample, so pass `across=False`. For a single "
            "volume, pass a list that holds it."
        )
    if across:
        _refuse(
            "does not go with `across=True`, whose windows are padded as packed rows",
            pad=pad or None,
        )
        return WindowsAcross(
            _to_cut(data), sequences, size[0], strides[0], cover, shift
        )
    return RowWindows(as_source(data), size[0], strides[0], series, cover, pad)


def _refuse(reason: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"`{name}` {reason}.")


def _checked(offsets: Mapping[str, Iterable[int]]) -> dict[str, Offsets]:
    given = offsets.items() if isinstance(offsets, Mapping) else ()
    checked = {
        name: tuple(whole_number("offsets", step, low=-INT32_MAX) for step in steps)
        for name, steps in given
        if isinstance(steps, Iterable)
    }
    if not checked or len(checked) < len(offsets) or not all(checked.values()):
        raise ValueError(
            "`offsets` maps fields to their steps, as in "
            f"`{{'image': [-1, 0], 'action': range(8)}}`, but is {offsets!r}."
        )
    return checked


def _to_cut(data: Data) -> Source:
    return as_source(with_array_lists(data))


def _per_axis(name: str, given: int | Sequence[int], axes: int) -> tuple[int, ...]:
    if not isinstance(given, Sequence):
        return (whole_number(name, given),) * axes
    if len(given) != axes or axes == 0:
        raise ValueError(
            f"`{name}` needs one number, or one for each axis that is cut, but is "
            f"{given!r}."
        )
    return tuple(whole_number(name, number) for number in given)
