"""The last check on the host: columns must reach JAX with their values intact."""

from typing import Any

import jax
import numpy as np

from .._core.batch import Padded, Pieces
from .._core.buffers import empty
from .._core.fields import (
    Fields,
    describe,
)
from .._sources import columns


def jax_ready(tree: Any, rows: np.ndarray) -> Any:
    """The columns of `rows` in the dtypes that JAX will use, or an error."""
    flat = Fields.of(tree)
    names, values, structure = flat.names, flat.values, flat.structure
    return structure.unflatten(ready_fields(names, values, rows))


def ready_fields(names: list[str], values: list[Any], rows: np.ndarray) -> list[Any]:
    """`jax_ready` for a tree that is flattened already."""

    def convert(name: str, column: Any) -> Any:
        if isinstance(column, Padded):
            return Padded(convert(name, column.values), column.padding)
        if isinstance(column, Pieces):  # decoded already, and on its devices
            return column
        if column.dtype == object and isinstance(column[0], columns.Paletted):
            column = columns.stack([np.asarray(picture) for picture in column])
        if not columns.is_numeric(column.dtype):
            raise _not_an_array(name, column, rows, names)
        return _narrow(name, columns.to_array(column), rows)

    return list(map(convert, names, values))


def _narrow(name: str, column: np.ndarray, rows: np.ndarray) -> np.ndarray:
    dtype = jax.dtypes.canonicalize_dtype(column.dtype)
    if dtype == column.dtype:
        return column
    narrow = empty(column.shape, dtype)
    with np.errstate(over="ignore"):
        narrow[...] = column
    rounds = dtype.kind in "fc"
    lost = np.isinf(narrow) & ~np.isinf(column) if rounds else narrow != column
    if lost.any():
        place = tuple(np.argwhere(lost)[0])
        raise OverflowError(
            f"In sample {rows[place[0]]}, {describe(name)} holds "
            f"{column[place]}, which does not fit JAX's {dtype}. Turn on 64 bits with "
            "`jax.config.update('jax_enable_x64', True)`, or leave the field out with "
            "`select`."
        )
    return narrow


def _not_an_array(
    name: str, column: np.ndarray, rows: np.ndarray, names: list[str]
) -> Exception:
    field = f"Field {name!r}" if name else "The only field"
    arrays = [v for v in column if isinstance(v, np.ndarray | np.generic)]
    if len(arrays) == len(column) and all(columns.is_numeric(a.dtype) for a in arrays):
        dtypes = {
            str(a.dtype): row for a, row in zip(arrays, rows, strict=True) if a.size
        }
        if len(dtypes) > 1:
            found = " and ".join(f"{d} in sample {row}" for d, row in dtypes.items())
            return TypeError(f"{field} is {found}. Give every sample one dtype.")
        rule = f"eql.Pad({max(1, *(len(np.atleast_1d(a)) for a in arrays))})"
        rule = f"{{{name!r}: {rule}}}" if name else rule
        return ValueError(
            f"{field} is ragged: its shape differs between samples. Pad it to a length "
            f"that holds them all, as in `ragged={rule}`. Pictures of different sizes "
            "need `decode=images.Decode(...)`."
        )
    odd = next((v for v in column if not isinstance(v, np.ndarray)), column[0])
    if isinstance(odd, bytes | memoryview):
        held, fix = "bytes", "If they are images, pass `decode=images.Decode(...)`"
    else:
        held = "text" if isinstance(odd, str) else f"a {type(odd).__name__}"
        fix = "Turn it into numbers with `preprocess=`"
    others = dict.fromkeys(n.partition(".")[0] for n in names if n != name)
    if others:
        listed = ", ".join(n if n.isdigit() else repr(n) for n in others)
        fix += f". To leave it out, load `eql.as_source(data).select({listed})`"
    return TypeError(f"{field} holds {held}, which cannot become a JAX array. {fix}.")
