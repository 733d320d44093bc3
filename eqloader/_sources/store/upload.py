"""Replacing a store at a URL, or growing it: the data goes first, the manifest last."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..._core.messages import printable
from ..._core.pool import ThreadPool
from ..remote.server import Server
from . import manifest
from .commit import drafted_folders, exists_already, new_data_folder, not_a_store
from .places import RemotePlace

_PARALLEL_FILES = 8


@contextlib.contextmanager
def staged_for_upload(place: RemotePlace, overwrite: bool) -> Iterator[Path]:
    """What `commit.staged` does, with a temporary folder on the local disk."""
    server = place.server
    label = printable(server.label)
    if server.is_http:
        raise ValueError(
            f"{label} is on a web server, which is only read. Write the store to a "
            "folder, and publish that."
        )
    earlier = place.manifest_text()
    if earlier is None:
        if not all(map(manifest.DATA_FOLDER.fullmatch, server.names())):
            raise not_a_store(label)
    elif not manifest.is_manifest(earlier):
        raise not_a_store(label)
    elif not overwrite:
        raise exists_already(label)

    with tempfile.TemporaryDirectory(prefix="eqloader-") as draft:
        data = new_data_folder(Path(draft))
        _try_writing(server, data)
        yield data
        files = [path for path in data.rglob("*") if path.is_file()]
        with contextlib.closing(ThreadPool(_PARALLEL_FILES)) as pool:

            def upload(file: Path) -> None:
                server.upload(file, file.relative_to(draft).as_posix(), pool)

            pool.map(upload, files)
        # What is there before the commit cannot be the upload of a later writer.
        folders = list(filter(manifest.DATA_FOLDER.fullmatch, server.names()))
        if place.manifest_text() != earlier:
            raise FileExistsError(
                f"Another process has written the store at {label} meanwhile, so this "
                "write was dropped. Write from one process only."
            )
        server.upload(data.parent / manifest.FILE, manifest.FILE)
        for name in sorted(set(folders) - set(drafted_folders(data))):
            with contextlib.suppress(OSError):  # the next write tries again
                server.remove_folder(name)


def _try_writing(server: Server, data: Path) -> None:
    """Find a wrong bucket or missing rights now, and not after hours of work."""
    trial = data.parent / "trial"
    trial.touch()
    server.upload(trial, f"{data.name}/{trial.name}")
    with contextlib.suppress(OSError):  # the right to write need not include that
        server.remove_folder(data.name)
