"""The pool of threads."""

import threading

import pytest

from eqloader._core.pool import ThreadPool


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_a_signal_does_not_wait_for_a_stuck_helper(stop):
    caller = threading.get_ident()
    started, freed, finished = (threading.Event() for _ in range(3))

    def work(item):
        if threading.get_ident() == caller:
            started.wait()
            raise stop
        started.set()
        freed.wait(20)
        finished.set()

    pool = ThreadPool(2)
    with pytest.raises(stop):
        pool.map(work, [0, 1])
    assert not finished.is_set()
    freed.set()
    pool.close()
