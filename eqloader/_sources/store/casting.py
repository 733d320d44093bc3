"""Giving values the dtype of a field, without ever changing one."""

import numpy as np


def exactly_as(column: np.ndarray, dtype: np.dtype, untyped: bool) -> np.ndarray:
    """Python's numbers may take the field's dtype, and NumPy's may widen to it."""
    changes_meaning = column.dtype.kind == "c" or dtype.kind == "b"
    if (untyped and not changes_meaning) or np.can_cast(column.dtype, dtype):
        with np.errstate(all="ignore"):
            cast = column.astype(dtype)
            if _has_same_values(cast, column):
                return cast
    elif column.size == 0:
        return np.empty(column.shape, dtype)
    found = str(column.dtype)
    if column.size == 1:
        found += f" ({column.item()!r})"
    raise ValueError(
        f"it is {found}, which does not fit the {dtype} of earlier samples. Convert "
        "every sample to one dtype"
    )


def _has_same_values(cast: np.ndarray, original: np.ndarray) -> bool:
    if original.dtype.kind == "c":
        restored = cast.astype(original.dtype)
    else:
        restored = np.real(cast).astype(original.dtype)
    # The way back is not proof enough: -1 survives a trip through uint64.
    same_sign = (np.real(cast) < 0) == (np.real(original) < 0)
    both_nan = (cast != cast) & (original != original)
    is_same = ((restored == original) & same_sign) | both_nan
    return bool(is_same.all())


def not_storable(column: np.ndarray) -> ValueError:
    found = str(column.dtype)
    if column.size > 0:
        found += f" ({column.flat[0]!r})"
    return ValueError(
        f"it has the dtype {found}. A store holds bools, numbers of up to 64 bits, "
        "arrays of those, str, bytes and, in a field with no numeric samples, JSON"
    )
