"""Making the random draws of users' code follow from each sample's key.

Global generators belong to the whole process. They can be seeded for a sample only
while the user's own code stands still: in the thread that takes the batches, or in a
worker. So code runs in the background, and is watched, for as long as it draws nothing.
"""

import os
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TypeVar

from .generators import Generators, generators_of
from .pool import Outcome, Pool

T = TypeVar("T")

# Seeds the generators with a sample's two words. `None` stands for no need to.
Reseed = Callable[[Sequence[int]], None] | None

_ANY_SEED = (1, 2, 3)
_MOST_PATIENCE = 256  # chunks
_TRIAL_SECONDS = 2.0  # that a caller waits for code that has not drawn so far
_alone = [threading.RLock()]

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _alone.insert(0, threading.RLock()))


class Draws:
    """Runs some of users' code, and learns which generators it draws from.

    Args:
        owners: Gives the user's datasets and functions.
        name: It sets these draws apart from other code's, for the same seed.
    """

    def __init__(self, owners: Callable[[], Sequence[object]], name: str) -> None:
        self._is_known = False  # whether it has been tried
        self._trial: threading.Event | None = None  # for a caller that stands by
        self._owners = owners
        self._name = name
        self._generators: Generators | None = None
        self._drawn: frozenset[str] = frozenset()
        # After a false alarm, so many chunks are not tried in the background.
        self._patience = 1
        self._wait = 0

    def __reduce__(self) -> tuple[type, tuple[object, str]]:
        return Draws, (self._owners, self._name)

    @property
    def needs_consumer(self) -> bool:
        return bool(self._drawn or self._wait)

    @contextmanager
    def starting(self, in_background: bool) -> Iterator[None]:
        """Start a run in this. If the code is new, the caller then waits for its trial.

        Whatever it draws is taken back, so the user's own draws never notice.
        """
        self._generators = None  # the user may have given the code others
        is_new = in_background and not self._is_known
        generators = generators_of(self._owners()) if is_new else {}
        if not generators or not all(own.is_global for own in generators.values()):
            yield
            return
        with _alone[0], _lent(generators, frozenset()) as touched:
            marks = _marks(generators, frozenset())
            self._trial = trial = threading.Event()
            yield
            while not trial.wait(_TRIAL_SECONDS) and _moved(generators, marks):
                pass
            touched |= _moved(generators, marks)
            self._drawn |= touched

    def run(self, attempt: Callable[[Reseed], T], pool: Pool) -> T:
        """What `attempt` gives. It is repeated if it drew numbers without a seed."""
        if pool.by_consumer is None:
            return self._exactly(attempt)
        trial, self._trial = self._trial, None
        if self.needs_consumer or not (self._is_known or trial):
            self._wait = max(self._wait - 1, 0)
            return pool.by_consumer(partial(self._exactly, attempt))
        try:
            outcome = self._tried(attempt, is_alone=False)
        finally:
            if trial is not None:
                trial.set()
        if outcome is not None:
            self._is_known = True
            return outcome.result()
        self._wait = self._patience  # it may have been the user's own loop that drew
        self._patience = min(2 * self._patience, _MOST_PATIENCE)
        return pool.by_consumer(partial(self._exactly, attempt))

    def _exactly(self, attempt: Callable[[Reseed], T]) -> T:
        with _alone[0]:
            while (outcome := self._tried(attempt, is_alone=True)) is None:
                pass
        self._is_known = True
        return outcome.result()

    def _tried(
        self, attempt: Callable[[Reseed], T], is_alone: bool
    ) -> Outcome[T] | None:
        """The outcome of one attempt, or `None` if there were draws without a seed."""
        is_first = self._generators is None
        generators = self._generators or self._look()
        drawn = self._drawn & generators.keys() if is_alone else frozenset()
        with _lent(generators, drawn) if is_alone else nullcontext(set()) as touched:
            marks = _marks(generators, drawn)
            reseed = self._reseed(generators, drawn) if drawn else None
            try:
                outcome = Outcome.of(partial(attempt, reseed))
            finally:
                moved = _moved(generators, marks)
                touched |= moved
        if is_alone:
            self._drawn |= moved
        # Code may make its generators, or import torch, when it is first called.
        has_more = is_first and self._look().keys() != generators.keys()
        return None if moved or has_more else outcome

    def _look(self) -> Generators:
        self._generators = found = generators_of(self._owners())
        return found

    def _reseed(self, generators: Generators, drawn: Set[str]) -> Reseed:
        tagged = [
            (generators[place].seed, zlib.crc32(ascii([self._name, place]).encode()))
            for place in drawn
        ]

        def reseed(words: Sequence[int]) -> None:
            for seed, tag in tagged:
                seed((*words, tag))

        return reseed


def _marks(generators: Generators, but: Set[str]) -> dict[str, object]:
    return {place: own.mark() for place, own in generators.items() if place not in but}


def _moved(generators: Generators, marks: dict[str, object]) -> set[str]:
    return {place for place, mark in marks.items() if generators[place].mark() != mark}


@contextmanager
def _lent(generators: Generators, drawn: Set[str]) -> Iterator[set[str]]:
    """Yields the places of the generators that are put back at the end, to add to."""
    saved = {place: own.save() for place, own in generators.items()}
    held = {place for place, own in generators.items() if not own.is_global}
    touched = {*held, *drawn}
    try:
        for place in held:  # or one that is reset to where it stands would seem idle
            generators[place].seed(_ANY_SEED)
        yield touched
    finally:
        for place in touched:
            generators[place].restore(saved[place])
