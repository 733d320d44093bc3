"""`windows`, which picks the kind of view."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..._core.checks import flag, whole_number
from ..adapters import as_source
from ..foreign import Data
from .across import WindowsAcross
from .origins import Windows
from .patches import Patches
from .row_windows import EvenWindows, GroupWindows


def windows(
    data: Data,
    length: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    *,
    across: bool | None = None,
    groups: str | int | ArrayLike | None = None,
    sequences: Sequence[str | int] | None = None,
) -> Windows:
    """Make a view of a long array, of documents or of volumes as windows.

    A tail too short for a whole window is left out.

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
        groups: A field's name or position, or a value for each row. Windows stay within
            each run of equal values.
        sequences: With `across`, the fields to cut. By default, those whose
            size varies or, if none does, the largest. In doubt, that is an error.

    Returns:
        A source of windows, which reads only those that are asked for. It warns of
            samples and groups that are too short for one.

    Raises:
        ValueError: If no window fits, the arguments contradict each other, or a
            sample's sequences differ in length.
        TypeError: If `data` has no sequences and `across` is given, or if it is not
            one long array or table and `across` is missing.
    """
    size = _per_axis("length", length, axes=np.size(length))
    strides = size if stride is None else _per_axis("stride", stride, len(size))
    if across is not None:
        across = flag("across", across)
    if across is not None and groups is not None:
        raise ValueError(
            "`groups` is for a table with a row for each step, and `across` is for "
            "samples that hold sequences. Pass one of them."
        )
    if across is None and sequences is not None:
        raise ValueError(
            "`sequences` names fields within samples, so it needs `across`. To "
            "leave a table's columns out, use `select`."
        )
    if across is False:
        return Patches(data, sequences, size, strides)
    if len(size) != 1:
        raise ValueError(
            "Patches are cut within each sample, so pass `across=False`. For a single "
            "volume, pass a list that holds it."
        )
    if across:
        return WindowsAcross(data, sequences, size[0], strides[0])
    if groups is not None:
        return GroupWindows(as_source(data), size[0], strides[0], groups)
    return EvenWindows(as_source(data), size[0], strides[0])


def _per_axis(name: str, given: int | Sequence[int], axes: int) -> tuple[int, ...]:
    if not isinstance(given, Sequence):
        return (whole_number(name, given),) * axes
    if len(given) != axes or axes == 0:
        raise ValueError(
            f"`{name}` needs one number, or one for each axis that is cut, but is "
            f"{given!r}."
        )
    return tuple(whole_number(name, number) for number in given)
