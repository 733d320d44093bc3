"""What a batch reads from a file that is not in memory."""

import gc
import mmap
import os
import resource

import numpy as np
import pytest

import eqloader as eql

PAGE = mmap.PAGESIZE
ITEMS = 2**24  # of 4 bytes, each of which holds its own number
ROWS = 128


def mapped(path):
    return np.memmap(path, "u4", "r")


VIEWS = {
    "windows": lambda path: eql.windows(mapped(path), 2048),
    "short rows": lambda path: mapped(path).reshape(-1, 16),
    "a table's columns": lambda path: mapped(path).reshape(-1, 16)[:, 2:5],
    "backwards": lambda path: mapped(path).reshape(-1, 2048)[::-1, ::-1],
    "patches": lambda path: eql.windows(
        [mapped(path).reshape(64, 128, 2048)], (2, 3, 8), across=False
    ),
}


def bytes_read():
    return 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def evict(path):
    gc.collect()
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.fixture
def path(tmp_path):
    if not hasattr(os, "posix_fadvise"):
        pytest.skip("files cannot be dropped from memory here")
    path = tmp_path / "items.bin"
    np.arange(ITEMS, dtype="u4").tofile(path)
    evict(path)
    before = bytes_read()
    np.fromfile(path, count=1)
    if bytes_read() == before:
        pytest.skip("the temporary folder is not on a disk")
    return path


def assert_few_pages(source, items_of=lambda rows: rows):
    source = eql.as_source(source)
    rng = np.random.default_rng(0)
    for _ in range(8):
        indices = rng.integers(len(source), size=ROWS)
        before = bytes_read()
        items = items_of(source.take(indices))
        read = bytes_read() - before
        assert 0 < read <= 1.5 * PAGE * len(np.unique(items // (PAGE // 4)))


@pytest.mark.slow
@pytest.mark.parametrize("name", VIEWS)
def test_only_the_pages_that_are_touched(name, path):
    evict(path)
    assert_few_pages(VIEWS[name](path))


def test_shards(path):
    view = eql.windows(
        eql.as_source(path.with_name("*.bin"), dtype="u4"), 999, across=True
    )
    evict(path)
    assert_few_pages(view, lambda rows: rows["tokens"])


def test_beside_fields_that_are_in_memory(path):
    path.with_name("labels").write_bytes(bytes(ITEMS // 4))
    fields = {str(number): mapped(path.with_name("labels")) for number in range(8)}
    evict(path)
    assert_few_pages(
        {**fields, "x": mapped(path).reshape(-1, 16)}, lambda rows: rows["x"]
    )


def test_short_documents_of_a_store(path):
    documents = np.split(np.fromfile(path, "u4"), np.arange(1, ITEMS, 1001))
    folder = eql.write_store(path.with_name("store"), documents).path
    evict(max(folder.rglob("*"), key=lambda file: file.stat().st_size))
    view = eql.windows(folder, 24, 1, across=True)
    assert_few_pages(view, lambda rows: rows["tokens"])
