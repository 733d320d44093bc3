"""Walker's alias table, which makes a weighted draw cost O(1).

The table has a cell for each sample. A draw picks a cell and a 32-bit number, both
uniformly. It gives the cell's own sample if the number is below the cell's *threshold*,
and the cell's *alias* otherwise.
"""

import numpy as np
from jaxtyping import Float64, Int32, Int64, UInt32

_CELL = 2**32  # the units of probability in one cell


def alias_table(
    shares: Float64[np.ndarray, " length"],
) -> tuple[UInt32[np.ndarray, " length"], Int32[np.ndarray, " length"]]:
    """The thresholds and the aliases, from exact sums and with no loop over samples.

    A *light* sample has fewer units than a cell holds, and a *heavy* one has more.
    Light samples fill their cells up from the heavy ones, in order. A heavy sample that
    gives too much fills its own up from the next.
    """
    units = _whole_units(shares)
    thresholds = np.minimum(units, _CELL - 1)
    aliases = np.arange(len(shares), dtype=np.int32)
    light = np.flatnonzero(units < _CELL)
    heavy = np.flatnonzero(units > _CELL)
    if light.size:
        # Lay the light samples' needs end to end, and the heavy ones' spare units
        # beside them. Each need is met in full by the sample beside its start.
        needs = _CELL - units[light]
        need_ends = np.cumsum(needs)
        spare_ends = np.cumsum(units[heavy] - _CELL)
        need_starts = need_ends - needs
        aliases[light] = heavy[np.searchsorted(spare_ends, need_starts, side="right")]

        # The last need that a heavy sample meets may reach past its spare units.
        debts = need_ends[np.searchsorted(need_ends, spare_ends)] - spare_ends
        in_debt = np.flatnonzero(debts)
        thresholds[heavy[in_debt]] = _CELL - debts[in_debt]
        aliases[heavy[in_debt]] = heavy[in_debt + 1]
    return thresholds.astype(np.uint32), aliases


def _whole_units(
    shares: Float64[np.ndarray, " length"],
) -> Int64[np.ndarray, " length"]:
    """Each sample's units, which together fill the table exactly."""
    total = len(shares) * _CELL
    units = np.ceil(shares * float(total)).astype(np.int64)  # no positive share is lost
    # The excess from rounding up is taken from samples too large to notice it.
    excess = int(units.sum()) - total
    is_large = units >= _CELL // 2
    from_each, left_over = divmod(excess, int(is_large.sum()))
    units[is_large] -= from_each
    units[np.flatnonzero(is_large)[:left_over]] -= 1
    return units
