"""A write to a local folder. Its safety rests on atomic renames alone.

Each writer holds a lock on a file of its own. That only tells others to spare its work:
where hosts do not see one another's locks, a write may fail, but the store stays whole.
"""

import contextlib
import os
import random
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from . import manifest
from .arrays import sync_folder, write_durably
from .commit import Draft, Mode, lost_race

_DRAFTS = f"{manifest.OWN_PREFIX}partial"
_PROPOSAL = f"{manifest.OWN_PREFIX}next-"
_WRITER_DIGITS = 8  # with which the names of its data folders start
_LOCK_ATTEMPTS = 100
_LONGEST_PAUSE = 0.02


class LocalDraft(Draft):
    """A part that is written on the store's own file system, and moved into it.

    A new store is put together beside its path, so that nothing is there until all is.
    """

    def __init__(self, path: Path) -> None:
        self.label = path
        self._path = path
        self._root = path  # where the latest attempt is
        self._writer = ""
        self._beside = path.parent / f".{path.name}{_DRAFTS}"
        self._inside = path / _DRAFTS

    @contextlib.contextmanager
    def begun(self, mode: Mode) -> Iterator[None]:
        drafts = self._inside if self._path.exists() else self._beside
        self._writer, lock = _locked_name(drafts)
        self._own = drafts / f"{self._writer}.{mode}"
        try:
            # Another writer's sweep holds a dead lock for a moment, so look again.
            if self._has_conflict(mode, pause=0) and self._has_conflict(
                mode, pause=0.1
            ):
                raise FileExistsError(
                    f"Another process is writing the store at {self._path}. Wait for "
                    "it to end. Only appends can run side by side."
                )
            self.folder = self._own / "part"
            self.folder.mkdir(parents=True)
            yield
        finally:
            shutil.rmtree(self._own, ignore_errors=True)
            _unlock(lock)
            for folder in (self._inside, self._beside):
                with contextlib.suppress(OSError):  # others have drafts there
                    folder.rmdir()

    def _has_conflict(self, mode: Mode, pause: float) -> bool:
        """Whether this write or another that is under way would fail at its end."""
        time.sleep(pause)
        modes = {*self._sweep(self._inside), *self._sweep(self._beside)}
        return bool(modes) and modes | {mode} != {"append"}

    def _sweep(self, drafts: Path) -> Iterator[str]:
        """Remove the drafts of killed writers, and yield the modes of the others."""
        for name in _listed(drafts):
            writer, _, mode = name.partition(".")
            if writer == self._writer:
                continue
            if not _is_alive(drafts, writer):
                _remove(drafts / name, secrets.token_hex(_WRITER_DIGITS))
            elif mode != "lock":
                yield mode

    def manifest_text(self) -> bytes | None:
        try:
            return (self._path / manifest.FILE).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def names(self) -> list[str]:
        if self._root.is_file():
            return [self._root.name]
        return _listed(self._root)

    def fresh_name(self) -> str:
        return f"data-{self._writer}{secrets.token_hex(4)}"

    def mark(self) -> None:
        self._path.mkdir(exist_ok=True)
        (self._path / manifest.UNFINISHED).touch()
        sync_folder(self._path)
        sync_folder(self._path.parent)

    def add(self, name: str, first: bool) -> None:
        if not self.folder.exists():
            raise lost_race(self._path, "and has taken this one for killed")
        self._root = self._path
        if not self._path.exists():
            self._root = self._own / "store"
            self._root.mkdir(exist_ok=True)
        elif first:
            self.mark()
        sync_folder(self.folder)
        self.folder = self.folder.rename(self._root / name)
        sync_folder(self._root)

    def put(self, name: str, contents: bytes) -> None:
        (self._root / name).unlink(missing_ok=True)  # an earlier attempt's
        write_durably(self._root / name, contents)
        sync_folder(self.folder)

    def swap(self, old: bytes | None, new: bytes) -> bool:
        if self._root != self._path:
            return old is None and self._create(new)
        try:
            while not self._replace(old, new):
                if self.manifest_text() != old:
                    return False
                time.sleep(random.SystemRandom().uniform(0, _LONGEST_PAUSE))
        except OSError:  # a full disk would keep any later commit from removing it
            if self.manifest_text() == old:
                self.remove(self.folder.name)
            raise
        sync_folder(self._path)
        return True

    def _create(self, new: bytes) -> bool:
        """A folder cannot be renamed over one that holds anything."""
        self.put(manifest.FILE, new)
        sync_folder(self._root)
        try:
            self._root.rename(self._path)
        except OSError:
            if not self._path.is_dir():
                raise
            self._root = self._path
            return False
        sync_folder(self._path.parent)
        return True

    def _replace(self, old: bytes | None, new: bytes) -> bool:
        """Propose a manifest, withdraw all other proposals, compare, and rename.

        Of two writers, the later to propose either withdraws the other's proposal,
        whose rename then fails, or finds it renamed already, and so compares with that.
        """
        proposal = self._path / f"{_PROPOSAL}{secrets.token_hex(_WRITER_DIGITS)}"
        try:
            with open(proposal, "xb") as file:
                file.write(new)
                file.flush()
                os.fsync(file.fileno())
            for name in os.listdir(self._path):
                if name.startswith(_PROPOSAL) and name != proposal.name:
                    (self._path / name).unlink(missing_ok=True)
            if self.manifest_text() == old:
                with contextlib.suppress(FileNotFoundError):
                    proposal.replace(self._path / manifest.FILE)
                    return True
            return False
        finally:
            proposal.unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        """A live writer's folder is spared, since it has no other copy to try with."""
        writer = name.removeprefix("data-")[:_WRITER_DIGITS]
        places = (self._inside, self._beside)
        if writer == self._writer or not any(_is_alive(p, writer) for p in places):
            _remove(self._path / name, super().fresh_name())


def _listed(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _remove(path: Path, new_name: str) -> None:
    """A folder is renamed first, so that its writer cannot move it half removed."""
    with contextlib.suppress(FileNotFoundError):
        if path.is_dir():
            shutil.rmtree(path.rename(path.with_name(new_name)), ignore_errors=True)
        else:
            path.unlink()


def _locked_name(drafts: Path) -> tuple[str, filelock.BaseFileLock]:
    """A name for a writer, and its lock. Others may sweep it away before it is held."""
    for _ in range(_LOCK_ATTEMPTS):
        writer = secrets.token_hex(_WRITER_DIGITS // 2)
        lock = filelock.FileLock(drafts / f"{writer}.lock", timeout=0)
        with contextlib.suppress(filelock.Timeout, FileNotFoundError, FileExistsError):
            drafts.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            if os.path.exists(lock.lock_file):
                return writer, lock
            lock.release()
    raise OSError(f"Cannot make the folder {drafts}. Check the path.")


def _is_alive(drafts: Path, writer: str) -> bool:
    """Whether a writer holds its lock. If not, the lock's file goes."""
    lock = filelock.FileLock(drafts / f"{writer}.lock", timeout=0)
    if not os.path.exists(lock.lock_file):
        return False
    try:
        lock.acquire()
    except (FileNotFoundError, FileExistsError):  # the writer has just tidied up
        return False
    except (filelock.Timeout, PermissionError):  # another user's may be in use too
        return True
    _unlock(lock)
    return False


def _unlock(lock: filelock.BaseFileLock) -> None:
    with contextlib.suppress(OSError):
        os.unlink(lock.lock_file)
    lock.release()
