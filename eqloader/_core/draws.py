"""Making the random draws of users' code follow from each sample's key.

Global generators belong to the whole process. They can be seeded for a sample only
while the user's own code stands still: in the thread that takes the batches, or in a
worker. So code runs in the background, and is watched, for as long as it draws nothing.
"""

import os
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TypeVar

from . import pool as pools
from .generators import Generators, generators_of
from .pool import Outcome, Pool

T = TypeVar("T")

# Seeds the generators with a sample's two words. `None` stands for no need to.
Reseed = Callable[[Sequence[int]], None] | None

_ANY_SEED = (1, 2, 3)
_MOST_PATIENCE = 256  # chunks
_TRIAL_SECONDS = 2.0  # that a caller waits for code that has not drawn so far
_POLL_SECONDS = 0.05
_SHARE_FOR_LOOKING = 0.1  # of the code's time
_QUICK_LOOK_SECONDS = 5e-4


class _Gate:
    """Lets one loader at a time run users' code, which may share anything."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holder: Pool | None = None

    @contextmanager
    def passed(self, pool: Pool) -> Iterator[None]:
        if pool.is_nested or pools.is_in_user_code():  # the outer call has the gate
            yield
            return
        last_wanted = time.monotonic()
        while not (lock := self._lock).acquire(timeout=_POLL_SECONDS):
            pool.raise_if_stopped()
            if self._holder is None or not self._holder.stopped:
                last_wanted = time.monotonic()
            elif time.monotonic() - last_wanted > pools.PATIENCE:
                self.__init__()  # the thread of a closed run is stuck, and left behind
        try:
            self._holder = pool
            yield
        finally:
            lock.release()


_gate = _Gate()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_gate.__init__)


class Draws:
    """Runs some of users' code, and learns which generators it draws from.

    Args:
        owners: Gives the user's datasets and functions.
        name: It sets these draws apart from other code's, for the same seed.
        thread_safe: Whether other loaders' code may run meanwhile.
    """

    def __init__(
        self,
        owners: Callable[[], Sequence[object]],
        name: str,
        thread_safe: bool = False,
    ) -> None:
        self._owners = owners
        self._name = name
        self._thread_safe = thread_safe
        self._generators: Generators | None = None
        self._look_seconds = 0.0
        self._drawn: frozenset[str] = frozenset()
        self._is_known = False  # whether the code has been tried
        self._trial: threading.Event | None = None  # for a caller that stands by
        self._is_queued = False  # whether it waits at the gate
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
        with _lent(generators, frozenset()) as touched:
            marks = _marks(generators, frozenset())
            self._trial = trial = threading.Event()
            try:
                yield
                while not trial.wait(_TRIAL_SECONDS):
                    if not (self._is_queued or _moved(generators, marks)):
                        break
            finally:
                touched |= _moved(generators, marks)
            self._drawn |= touched

    def run(self, attempt: Callable[[Reseed], T], pool: Pool) -> T:
        """What `attempt` gives. It is repeated if it drew numbers without a seed."""
        exactly = partial(self._exactly, attempt, pool)
        if pool.by_consumer is None:
            return exactly()
        trial, self._trial = self._trial, None
        if self.needs_consumer or not (self._is_known or trial):
            self._wait = max(self._wait - 1, 0)
            return pool.by_consumer(exactly)
        try:
            self._is_queued = True
            with nullcontext() if self._thread_safe else _gate.passed(pool):
                self._is_queued = False
                outcome = self._tried(attempt, is_alone=False)
        finally:
            if trial is not None:
                trial.set()
        if outcome is not None:
            self._is_known = True
            return outcome.result()
        self._wait = self._patience  # it may have been the user's own loop that drew
        self._patience = min(2 * self._patience, _MOST_PATIENCE)
        return pool.by_consumer(exactly)

    def _exactly(self, attempt: Callable[[Reseed], T], pool: Pool) -> T:
        with _gate.passed(pool):
            outcome = self._tried(attempt, is_alone=True)
            while outcome is None:
                outcome = self._tried(attempt, is_alone=True, may_look=False)
        self._is_known = True
        return outcome.result()

    def _tried(
        self, attempt: Callable[[Reseed], T], is_alone: bool, may_look: bool = True
    ) -> Outcome[T] | None:
        """The outcome of one attempt, or `None` if there were draws without a seed."""
        is_first = self._generators is None
        generators = self._generators or self._look()
        drawn = self._drawn & generators.keys() if is_alone else frozenset()
        start = time.perf_counter()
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
        # Code may make a generator, or import torch, when it first needs one.
        spare = _SHARE_FOR_LOOKING * (time.perf_counter() - start) + _QUICK_LOOK_SECONDS
        looks = may_look and (is_first or self._look_seconds < spare)
        has_more = looks and not self._look().keys() <= generators.keys()
        return None if moved or has_more else outcome

    def _look(self) -> Generators:
        start = time.thread_time()
        self._generators = found = generators_of(self._owners())
        self._look_seconds = time.thread_time() - start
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
    counters = {place for place, own in generators.items() if own.is_counter}
    touched = {*counters, *drawn}
    try:
        for place in counters:  # or one that is set to where it stands would seem idle
            generators[place].seed(_ANY_SEED)
        yield touched
    finally:
        for place in touched:
            generators[place].restore(saved[place])
