import numpy as np
import pytest
from helpers import run_python

from eqloader._core.buffers import Buffers

MIB = 1 << 20


def marked(buffers, size, mark):
    memory = buffers.allocate(size)
    memory[:8] = mark
    return memory


def test_a_buffer_comes_back_only_after_its_last_view():
    buffers = Buffers()
    view = marked(buffers, 4 * MIB, 1)[:8].view(np.uint64)
    other = marked(buffers, 4 * MIB, 2)
    assert not np.shares_memory(view, other) and view.view(np.uint8)[0] == 1
    address = view.ctypes.data
    del view
    assert len(buffers._spare) == 1
    assert buffers.allocate(4 * MIB).ctypes.data == address


def test_fields_of_different_sizes_each_get_their_own():
    buffers = Buffers()
    for size in (16, 3):
        marked(buffers, size * MIB, size)
    assert [buffers.allocate(size * MIB)[0] for size in (3, 16, 16, 3)] == [
        3,
        16,
        16,
        3,
    ]


@pytest.mark.parametrize("size, kept", [(1 / 8, 0), (1, 32), (50, 2), (200, 1)])
def test_little_is_kept(size, kept):
    buffers = Buffers()
    held = [buffers.allocate(int(size * MIB)) for _ in range(33)]
    held.clear()
    assert len(buffers._spare) == kept


@pytest.mark.slow
def test_a_buffer_in_use_is_not_given_back_at_exit():
    code = """
        import atexit
        atexit.register(lambda: print(np.shares_memory(held, pool.allocate(1 << 22))))
        import numpy as np
        from eqloader._core.buffers import Buffers
        pool = Buffers()
        held = pool.allocate(1 << 22)
    """
    assert run_python(code).stdout == "False\n"
