"""Replacing a store all at once, or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from . import manifest
from .arrays import sync_folder

_SUFFIX = ".eqloader-partial"


@contextlib.contextmanager
def staged(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a data folder to fill, with a manifest to be written beside it.

    When the block ends well, one rename makes them the store at `path`: of the whole
    folder if it is new, and of the manifest otherwise. Files are never changed in
    place, so a reader keeps the data that it has mapped.
    """
    _check(path, overwrite)
    # Both places are on the store's own file system, even if it is a mount point.
    beside = path.with_name(f".{path.name}{_SUFFIX}")
    staging = path / _SUFFIX if path.exists() else beside
    staging.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(staging / "lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise FileExistsError(
            f"Another process is writing the store at {path}. Wait for it to end, or "
            "write from one process only."
        ) from None
    try:
        _check(path, overwrite)
        draft = staging / "draft"
        shutil.rmtree(draft, ignore_errors=True)  # what a killed write left
        data = draft / f"data-{secrets.token_hex(8)}"
        data.mkdir(parents=True)
        yield data
        sync_folder(data)
        sync_folder(draft)
        _check(path, overwrite)
        _publish(data, path)
        if staging != beside:
            shutil.rmtree(beside, ignore_errors=True)  # from a killed first write
    finally:
        shutil.rmtree(staging / "draft", ignore_errors=True)
        with contextlib.suppress(OSError):
            (staging / "lock").unlink()
        lock.release()
        with contextlib.suppress(OSError):
            staging.rmdir()


def _publish(data: Path, path: Path) -> None:
    if not path.exists():
        os.rename(data.parent, path)
        return sync_folder(path.parent)
    os.rename(data, path / data.name)
    sync_folder(path)
    os.replace(data.parent / manifest.FILE, path / manifest.FILE)
    sync_folder(path)
    for old in path.iterdir():
        if manifest.DATA_FOLDER.fullmatch(old.name) and old.name != data.name:
            shutil.rmtree(old, ignore_errors=True)


def _check(path: Path, overwrite: bool) -> None:
    if not path.exists():
        return
    replaceable = manifest.is_store(path) or (
        path.is_dir()
        and all(
            entry.name == _SUFFIX or manifest.DATA_FOLDER.fullmatch(entry.name)
            for entry in path.iterdir()
        )
    )
    if not replaceable:
        raise FileExistsError(
            f"{path} exists and is not a store, so it is never overwritten. Choose "
            "another path, or remove it yourself."
        )
    if not overwrite:
        raise FileExistsError(
            f"{path} already exists. To replace it, pass `overwrite=True` "
            "(`--overwrite` on the command line)."
        )
