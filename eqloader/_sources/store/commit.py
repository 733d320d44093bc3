"""Replacing or growing a local store all at once, or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from ..._core.messages import option
from . import manifest
from .arrays import sync_folder

_PARTIAL = ".eqloader-partial"
_NAME_BYTES = 8  # the 16 hex digits of `manifest.DATA_FOLDER`


@contextlib.contextmanager
def staged(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a data folder to fill, with a manifest to be written beside it.

    When the block ends well, one rename makes them the store at `path`: of the whole
    folder if it is new, and of the manifest otherwise. Files are never changed in
    place, so a reader keeps the data that it has mapped.
    """
    _check_may_write(path, overwrite)
    # Both places are on the store's own file system, even if it is a mount point.
    beside = path.with_name(f".{path.name}{_PARTIAL}")
    staging = beside
    if path.exists():
        staging = path / _PARTIAL
    staging.mkdir(parents=True, exist_ok=True)
    draft = staging / "draft"
    lock_file = staging / "lock"
    lock = filelock.FileLock(lock_file, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise FileExistsError(
            f"Another process is writing the store at {path}. Wait for it to end, or "
            "write from one process only."
        ) from None
    try:
        _check_may_write(path, overwrite)  # a writer may have finished before our lock
        shutil.rmtree(draft, ignore_errors=True)  # what a killed write left
        data = new_data_folder(draft)
        yield data
        sync_folder(data)
        sync_folder(draft)
        _check_may_write(path, overwrite)  # anything may have appeared there meanwhile
        _publish(data, path)
        if staging != beside:
            shutil.rmtree(beside, ignore_errors=True)  # from a killed first write
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with contextlib.suppress(OSError):
            lock_file.unlink()
        lock.release()
        with contextlib.suppress(OSError):
            staging.rmdir()


def new_data_folder(draft: Path) -> Path:
    data = draft / f"data-{secrets.token_hex(_NAME_BYTES)}"
    data.mkdir(parents=True)
    return data


def drafted_folders(data: Path) -> list[str]:
    """The data folders that the manifest beside `data` needs."""
    return manifest.data_folders(manifest.read(data.parent))


def _publish(data: Path, path: Path) -> None:
    draft = data.parent
    if not path.exists():
        os.rename(draft, path)
        sync_folder(path.parent)
        return
    needed = drafted_folders(data)
    os.rename(data, path / data.name)
    sync_folder(path)
    os.replace(draft / manifest.FILE, path / manifest.FILE)
    sync_folder(path)
    for entry in path.iterdir():
        if manifest.DATA_FOLDER.fullmatch(entry.name) and entry.name not in needed:
            shutil.rmtree(entry, ignore_errors=True)


def _check_may_write(path: Path, overwrite: bool) -> None:
    if not path.exists():
        return
    if not (manifest.is_store(path) or _holds_only_leftovers(path)):
        raise not_a_store(path)
    if not overwrite:
        raise exists_already(path)


def not_a_store(path: Path | str) -> FileExistsError:
    return FileExistsError(
        f"{path} exists and is not a store, so it is never overwritten. Choose another "
        "path, or remove it yourself."
    )


def exists_already(path: Path | str) -> FileExistsError:
    return FileExistsError(
        f"{path} already exists. To replace it, pass {option('overwrite', True)}."
    )


def _holds_only_leftovers(path: Path) -> bool:
    """Whether `path` is a folder that is empty, but for what a killed write left."""
    if not path.is_dir():
        return False
    return all(
        entry.name == _PARTIAL or manifest.DATA_FOLDER.fullmatch(entry.name)
        for entry in path.iterdir()
    )
