"""How long each sample's sound or video is. It is read once, and kept in the cache."""

import contextlib
import os
import secrets
from typing import Literal

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from .._core.fields import Fields
from .._core.pool import ThreadPool, cpu_count
from .._pixels.headers import MAX_PIXELS
from .._sources.base import FOR_BATCH, WHOLE_AT_ONCE, Source
from .._sources.fingerprints import digest
from .._store.remote.cache import Cache
from .films import open_film
from .opening import NoClipError
from .sounds import open_sound

Kind = Literal["audio", "video"]

_OWN_FOLDER = "eqloader-indexes/durations"


def durations(source: Source, field: str, kind: Kind) -> Float[np.ndarray, " samples"]:
    """Seconds, and NaN for a file that is broken."""
    if field and "." not in field:
        source = source.select(int(field) if field.isdigit() else field)
    fingerprint = source._fingerprint()
    if fingerprint.version is None or source._code():
        return _read(source, field, kind)
    path = Cache(None, None).folder / _OWN_FOLDER / digest([fingerprint, field, kind])
    with contextlib.suppress(OSError, ValueError):
        return np.fromfile(path).reshape(len(source))
    found = _read(source, field, kind)
    with contextlib.suppress(OSError):  # then they are read again
        path.parents[1].mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        found.tofile(draft := path.with_suffix(f".{secrets.token_hex(8)}"))
        os.replace(draft, path)
    return found


def _read(source: Source, field: str, kind: Kind) -> Float[np.ndarray, " samples"]:
    def seconds(clip: object) -> float:
        try:
            with (
                open_sound(clip)
                if kind == "audio"
                else open_film(clip, MAX_PIXELS) as own
            ):
                return own.seconds
        except (NoClipError, ImportError, MemoryError):
            raise
        except Exception:  # decoding it will say why
            return np.nan

    found = []
    request = FOR_BATCH._replace(clips=[field, "0"] if field.isdigit() else [field])
    firsts = range(0, len(source), WHOLE_AT_ONCE)
    with contextlib.closing(ThreadPool(cpu_count())) as pool:
        for first in tqdm(firsts, "Reading headers", disable=None, leave=False):
            indices = np.arange(first, min(first + WHOLE_AT_ONCE, len(source)))
            fields = Fields.of(source._read(request.at(indices), pool))
            column = fields[field] if field in fields else fields.values[0]
            found += pool.map(seconds, list(column))
    return np.array(found, np.float64)
