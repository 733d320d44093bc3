"""Pages, the units in which a store's bytes are fetched and checked, and their CRCs."""

import functools
from collections.abc import Iterable

import numpy as np
from jaxtyping import Int, UInt32
from zlib_ng.zlib_ng import crc32, crc32_combine  # faster than the standard library's

PAGE_BYTES = 4096
CRC = np.dtype("<u4")

Bytes = bytes | bytearray | memoryview
Offsets = Int[np.ndarray, " spans"]
Pages = Int[np.ndarray, " pages"]  # their numbers
Crcs = UInt32[np.ndarray, " pages"]

_ALL_ONES = 0xFFFFFFFF
_BYTE_TABLES = 256 * np.arange(CRC.itemsize)  # where each byte's part of `_roots` is


def page_count(nbytes: int) -> int:
    return -(-nbytes // PAGE_BYTES)


def ranges(starts: Offsets, counts: Offsets) -> Offsets:
    """So many consecutive numbers from each start, end to end."""
    ends = np.cumsum(counts)
    steps = np.repeat(starts - (ends - counts), counts)
    return steps + np.arange(len(steps))


def pages_under(starts: Offsets, stops: Offsets) -> Pages:
    """The pages that some spans of bytes touch, in any order and with repeats."""
    is_filled = stops > starts
    if not is_filled.all():
        starts, stops = starts[is_filled], stops[is_filled]
    firsts = starts // PAGE_BYTES
    lasts = (stops - 1) // PAGE_BYTES
    if (lasts - firsts).max(initial=0) <= 1:
        return np.concatenate([firsts, lasts])
    return ranges(firsts, lasts - firsts + 1)


def distinct(pages: Pages) -> Pages:
    """In order and each once. `np.unique` takes several times as long."""
    pages = np.sort(pages)
    is_new = np.ones(len(pages), bool)
    is_new[1:] = pages[1:] != pages[:-1]
    return pages[is_new]


def runs_of(pages: Pages, most: int | None = None) -> tuple[Pages, Pages]:
    """The first page of each run among distinct ones, and the page after its last.

    No run goes past a multiple of `most`.
    """
    is_edge = np.ones(len(pages) + 1, bool)
    is_edge[1:-1] = pages[1:] != pages[:-1] + 1
    if most is not None:
        is_edge[:-1] |= pages % most == 0
    return pages[is_edge[:-1]], pages[is_edge[1:]] + 1


def crcs_of(contents: Bytes | np.ndarray) -> Crcs:
    """Those of some pages. Only the last may be short."""
    flat = np.frombuffer(contents, np.uint8)
    whole = len(flat) - len(flat) % PAGE_BYTES
    crcs = np.fromiter(map(crc32, flat[:whole].reshape(-1, PAGE_BYTES)), CRC)
    if whole == len(flat):
        return crcs
    return np.append(crcs, CRC.type(crc32(flat[whole:].data)))


def match(parts: Iterable[np.ndarray], crcs: Crcs) -> bool:
    """Whether contiguous `parts` hold, end to end, the pages that have these CRCs.

    Only the last page may be short. Each part takes one call, however many pages it
    has.

    CRCs are numbers in the field GF(2**32). That of several pages is the polynomial in
    x**32768 whose coefficients are the pages' CRCs. Taking 1024th roots is linear in
    this field, and makes it a polynomial in x**32. That is what a CRC computes of
    four-byte words, so one more call evaluates it.
    """
    found = 0
    for part in parts:
        flat = part.reshape(-1)
        if short := len(flat) % PAGE_BYTES:
            if crc32(flat[-short:].data) != crcs[-1]:
                return False
            flat, crcs = flat[:-short], crcs[:-1]
        found = crc32(flat.data, found)
    if len(crcs) <= 1:
        return crcs.sum() == found
    words = np.array(crcs, CRC)
    words[-1] ^= found  # so that the polynomial is 0 if all is well
    by_byte = _roots().take(words.view(np.uint8).reshape(-1, 4) + _BYTE_TABLES)
    roots = by_byte[:, 0] ^ by_byte[:, 1] ^ by_byte[:, 2] ^ by_byte[:, 3]
    return crc32(roots.data, _ALL_ONES) == _ALL_ONES  # zlib inverts at both ends


@functools.cache
def _roots() -> UInt32[np.ndarray, " 1024"]:
    """The 1024th root of each value of each of a CRC's four bytes."""
    # Bit `n` stands for x**(31 - n). The root of x is x**(2**22), and `crc32_combine`
    # multiplies by x**8 for each byte of a length.
    one = 1 << 31
    of_bits = [crc32_combine(one, 0, (31 - bit) << 19) for bit in range(32)]
    bits = np.arange(256)[:, None] >> np.arange(8) & 1
    terms = bits * np.reshape(of_bits, (4, 1, 8))
    return np.bitwise_xor.reduce(terms, axis=-1).astype(CRC).ravel()
