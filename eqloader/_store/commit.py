"""How a write becomes part of a store: one protocol, for folders and object storage.

A writer drafts its part in private. Then it makes attempts, each of five steps:

1. Read the manifest.
2. Put the part into the store, under a name that has never been used.
3. List the store's data folders.
4. Replace the manifest, on condition that it is still the one of step 1.
5. If that held, remove the folders of step 3 that the new manifest does not name.

It is safe for these reasons, and needs neither locks nor clocks:

- Step 4 alone changes what readers see, and is atomic. Each manifest names a new
  folder, so none comes twice, and each is built on the one that it replaces.
- A folder that step 3 lists is from an attempt whose step 1 came before our step 4. If
  ours holds, that attempt has either committed already or can never commit. So a folder
  that our manifest does not name will never be named, and may go at any later time.
- An attempt that has lost never uses its name again.

So a killed writer holds no one up, and the next commit removes what it left.

A write on a cluster is one long attempt, whose workers take step 2. It is resumed only
while the manifest is still the one of its step 1.
"""

import abc
import contextlib
import random
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from .._core.messages import option
from . import manifest
from .manifest import Contents

Mode = Literal["create", "overwrite", "append"]

_is_data_folder = manifest.DATA_FOLDER.fullmatch

UNSURE = "The write may have been committed. Open the store to see."

_PATIENCE = 600.0  # seconds for which a writer that has lost tries again
_LONGEST_PAUSE = 30.0
_MOST_RIVALS = 8  # for whom a pause leaves time


class Draft(abc.ABC):
    """One writer's part, and its means of changing the store.

    Attributes:
        label: The store's path, for messages.
        folder: Where to write the part, while `begun` lasts.
    """

    label: Path | str
    folder: Path

    @abc.abstractmethod
    def begun(self, mode: Mode) -> contextlib.AbstractContextManager[None]:
        """Make `folder`, and remove all that is private to the draft at the end."""

    @abc.abstractmethod
    def manifest_text(self) -> bytes | None:
        """The store's manifest, as it is now."""

    @abc.abstractmethod
    def names(self) -> list[str]:
        """What the store's folder holds at its top."""

    def fresh_name(self) -> str:
        """A name for a data folder."""
        return f"data-{secrets.token_hex(8)}"

    @abc.abstractmethod
    def mark(self) -> None:
        """Make the store's folder, with `manifest.UNFINISHED` in it."""

    @abc.abstractmethod
    def add(self, name: str, first: bool) -> None:
        """Put the part into the store, after `manifest.UNFINISHED` if it is `first`."""

    @abc.abstractmethod
    def put(self, name: str, contents: bytes) -> None:
        """Write a small file into the folder that was just added."""

    @abc.abstractmethod
    def swap(self, old: bytes | None, new: bytes) -> bool | None:
        """Replace the manifest if it is `old`, and say whether it was.

        With `None` a reply was lost. It may have held, and can no longer.
        """

    @abc.abstractmethod
    def remove(self, name: str) -> None:
        """Remove a file or a folder from the store, if it is there."""


def manifest_to_follow(draft: Draft, mode: Mode) -> bytes | None:
    """The store's manifest, if there is one, once it is clear that we may write."""
    text = draft.manifest_text()
    if text is None:
        # A first writer's mark comes before its folder, and goes after the manifest has
        # come. In this order, such a folder is never seen with neither of the two.
        names = draft.names()
        is_unfinished = bool(names) and manifest.UNFINISHED in draft.names()
        text = draft.manifest_text() if names else None
        if text is None:
            _check_remains(draft.label, names, is_unfinished, mode)
            return None
    if not manifest.is_manifest(text):
        raise _not_a_store(draft.label)
    if mode == "create":
        raise _exists_already(draft.label)
    return text


def _check_remains(
    label: Path | str, names: list[str], is_unfinished: bool, mode: Mode
) -> None:
    """Raise unless what lies in a folder with no manifest may be removed."""
    names = [name for name in names if not name.startswith(manifest.OWN_PREFIX)]
    if not all(map(_is_data_folder, names)):
        raise _not_a_store(label)
    if names and not is_unfinished:  # a store that has lost its manifest
        if mode == "append":
            raise manifest.damaged(label, f"{manifest.FILE} is missing")
        if mode == "create":
            raise _exists_already(label)


def commit(draft: Draft, propose: Callable[[bytes | None], Contents]) -> Contents:
    """Make the drafted part the newest of the store, and return the new manifest.

    Args:
        draft: One that has begun, and whose folder is complete.
        propose: Gives the manifest that is to follow a given one, with our part last.
            It raises if there can be none.
    """
    never_named: set[str] = set()
    deadline = None
    losses = 0
    try:
        old = draft.manifest_text()
        while True:
            start = time.monotonic()
            name = draft.fresh_name()
            contents, indexes = manifest.with_newest_in(name, propose(old))
            never_named.add(name)
            listed = _put_in_place(draft, name, indexes, old)
            if listed is not None:
                never_named.remove(name)  # if `swap` fails, it may yet have held
                if _swap(draft, old, contents):
                    never_named |= _unnamed(listed, contents)
                    return contents
                never_named.add(name)

            losses += 1
            now = time.monotonic()
            deadline = deadline or now + _PATIENCE
            if now > deadline:
                raise lost_race(draft.label, f"{losses} times in a row")
            longest = min((now - start) * min(losses, _MOST_RIVALS), _LONGEST_PAUSE)
            time.sleep(random.SystemRandom().uniform(0, longest))
            old = draft.manifest_text()
            if old is not None:
                never_named.add(manifest.UNFINISHED)
    finally:
        with contextlib.suppress(OSError):  # the next commit tries again
            for name in sorted(never_named, reverse=True):
                draft.remove(name)


def commit_in_place(draft: Draft, old: bytes | None, contents: Contents) -> None:
    """Steps 3 to 5, for parts that were put into the store after `old` was read."""
    listed = draft.names()
    has_all = set(listed) >= set(manifest.data_folders(contents))
    if not has_all and draft.manifest_text() == old:
        raise FileNotFoundError(
            f"Some parts that workers wrote are not at {draft.label}. Write to a "
            "folder that all machines share, or to a URL."
        )
    if not has_all or not _swap(draft, old, contents):
        raise lost_race(draft.label, "while the workers wrote")
    with contextlib.suppress(OSError):  # the next commit tries again
        for name in sorted(_unnamed(listed, contents), reverse=True):
            draft.remove(name)


def _put_in_place(
    draft: Draft, name: str, indexes: dict[str, bytes], old: bytes | None
) -> list[str] | None:
    """Steps 2 and 3. The result is `None` if a rival's step 5 got in the way."""
    try:
        # Folders with no manifest have a mark already, or must not be given one.
        is_first = old is None and not any(map(_is_data_folder, draft.names()))
        draft.add(name, is_first)
        for file, text in indexes.items():
            draft.put(file, text)
    except FileNotFoundError:
        if draft.manifest_text() == old:
            raise
        return None
    return draft.names()


def _swap(draft: Draft, old: bytes | None, contents: Contents) -> bool:
    held = draft.swap(old, manifest.encode(contents))
    if held is not None:
        return held
    ours = manifest.data_folders(contents)
    text = draft.manifest_text()
    latest = manifest.data_folders(manifest.decode(text, draft.label)) if text else []
    if ours[-1] in latest or latest[:1] == ours[:1]:
        return ours[-1] in latest
    # Our part may be in what has replaced it, so another attempt could repeat it.
    raise OSError(
        f"A reply from {draft.label} was lost, and another process has since written "
        f"the store. {UNSURE}"
    )


def _unnamed(listed: list[str], contents: Contents) -> set[str]:
    others = set(listed) - set(manifest.data_folders(contents))
    folders = set(filter(_is_data_folder, others))
    return folders | (others & {manifest.UNFINISHED})


def lost_race(label: Path | str, how: str) -> FileExistsError:
    return FileExistsError(
        f"Another process has written the store at {label} meanwhile, {how}. This "
        "write was dropped, and the store is whole. Run it again."
    )


def _not_a_store(label: Path | str) -> FileExistsError:
    return FileExistsError(
        f"{label} exists and is not a store, so it is never overwritten. Choose "
        "another path, or remove it yourself."
    )


def _exists_already(label: Path | str) -> FileExistsError:
    return FileExistsError(
        f"{label} already exists. To replace it, pass {option('overwrite', True)}."
    )
