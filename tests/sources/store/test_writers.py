"""Several writers at one path."""

import json
import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import ROOT

import eqloader as eql
from eqloader._store import manifest


@pytest.fixture(params=["folder", "file URL", "memory"])
def where(request, path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(path.with_name("cache")))
    urls = {"file URL": f"file://{path}", "memory": f"memory://{uuid.uuid4().hex}/s"}
    return urls.get(request.param, path)


def meanwhile(rival, samples):
    """Yields `samples`, and has `rival` write once they are under way."""
    yield samples[0]
    rival()
    yield from samples[1:]


@pytest.mark.parametrize("earlier", [[], [0]])
def test_an_append_that_is_overtaken_follows_the_other(earlier, where):
    if earlier:
        eql.write_store(where, earlier, metadata={"a": 0})

    def rival():
        eql.write_store(where, [9], metadata={"b": 1}, classes=["x"], append=True)

    samples = meanwhile(rival, [1, 2])
    options = {"metadata": {"a": 2}, "classes": ["x", "y"], "append": True}
    for store in (eql.write_store(where, samples, **options), eql.open_store(where)):
        assert list(store) == [*earlier, 9, 1, 2]
        assert (store.metadata, store.classes) == ({"a": 2, "b": 1}, ["x", "y"])


@pytest.mark.parametrize(
    "theirs, options, cause",
    [
        (
            ["text"],
            {},
            r"no longer fit: its fields are \['str'\], and ours \['int64'\]",
        ),
        ([9], {"names": ["a", "b"]}, "no longer fit.*names"),
        ([9], {"classes": ["b"]}, "no longer fit.*other `classes`"),
        ([9], {"preprocess": lambda sample, rng: sample}, "seeds"),
    ],
)
def test_an_append_that_no_longer_fits_changes_nothing(theirs, options, cause, where):
    def rival():
        eql.write_store(where, theirs, classes=["a"], append=True)

    with pytest.raises(
        FileExistsError, match=f"Another process.*{cause}.*Run it again"
    ):
        eql.write_store(where, meanwhile(rival, [1, 2]), append=True, **options)
    assert list(eql.open_store(where)) == theirs


def test_an_overwrite_never_drops_an_append_that_it_has_not_seen():
    url = f"memory://{uuid.uuid4().hex}/s"
    eql.write_store(url, [0])
    samples = meanwhile(lambda: eql.write_store(url, [9], append=True), [1, 2])
    with pytest.raises(FileExistsError, match="Another process"):
        eql.write_store(url, samples, overwrite=True)
    assert len(eql.open_store(url)) == 2


@pytest.mark.parametrize(
    "first, second",
    [("overwrite", "overwrite"), ("overwrite", "append"), ("append", "overwrite")],
)
def test_in_a_folder_a_conflict_is_refused_at_once(first, second, path):
    def rival():
        with pytest.raises(FileExistsError, match=r"is writing.*Only appends"):
            eql.write_store(path, [9], **{second: True})

    assert list(eql.write_store(path, meanwhile(rival, [1, 2]), **{first: True})) == [
        1,
        2,
    ]


def test_threads_append_side_by_side(where):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: eql.write_store(where, [n], append=True), range(20)))
    assert sorted(eql.open_store(where)) == list(range(20))


def test_a_folder_that_comes_meanwhile_is_left_alone(path):
    def user():
        path.mkdir()
        (path / "notes.txt").touch()

    with pytest.raises(FileExistsError, match="not a store"):
        eql.write_store(path, meanwhile(user, [1, 2]))
    assert os.listdir(path) == ["notes.txt"]


def test_an_empty_folder_takes_a_store(tmp_path):
    assert list(eql.write_store(tmp_path, [1])) == [1]
    assert len(os.listdir(tmp_path)) == 2


def test_a_lost_manifest_is_told_from_a_first_write_that_was_killed(path):
    eql.write_store(path, [1])
    (path / manifest.FILE).unlink()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        eql.write_store(path, [2])
    (path / manifest.UNFINISHED).touch()
    with pytest.raises(FileNotFoundError, match="no store"):
        eql.open_store(path)
    assert list(eql.write_store(path, [2], append=True)) == [2]
    assert len(os.listdir(path)) == 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize(
    "kind, rounds",
    [
        ("disk", 60),
        ("disk without locks", 30),
        ("s3", 12),
        ("s3 without conditions", 4),
    ],
)
def test_processes_that_are_killed_and_delayed_lose_nothing(kind, rounds):
    command = [sys.executable, ROOT / "tests" / "racing.py", kind, str(rounds)]
    counts = json.loads(subprocess.check_output(command))
    assert counts["returned"] > rounds and counts["killed"] > 0


@pytest.mark.parametrize(
    "url",
    [
        "simplecache::s3://bucket/store",
        "filecache::memory://bucket/store",
        "zip::store",
        " s3://bucket/store",
        "runs/s3://bucket/store",
        "s3:/bucket/store",
        r"s3:\\bucket\store",
    ],
)
def test_what_looks_like_a_url_is_never_a_folder(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for given in (url, tmp_path / url)[: 1 if url == "zip::store" else 2]:
        with pytest.raises(ValueError, match="looks like a URL"):
            eql.write_store(given, [1])
        with pytest.raises(ValueError, match="looks like a URL"):
            eql.as_source(given)
    assert not os.listdir()


def test_a_real_folder_may_end_with_a_colon(tmp_path):
    (tmp_path / "todo:").mkdir()
    assert list(eql.write_store(tmp_path / "todo:" / "at 10:30", [1])) == [1]


@pytest.mark.timeout(20)
def test_too_many_samples_are_refused_before_any_work(path):
    many = np.broadcast_to(np.uint8(1), 2**31)
    attempts = [
        lambda: eql.write_store(path, many),
        lambda: eql.write_store(path, iter(range(2**31))),
        lambda: eql.Weighted(many),
        lambda: eql.Weighted(range(2**31)),
        lambda: eql.ClassBalanced(many, epoch_length=5),
        lambda: eql.Mixture([2**30, 2**30], [1, 1], epoch_length=10),
        lambda: eql.BlockShuffle(2**31),
        lambda: eql.Dataloader(many, 1),
        lambda: eql.ArrayDataloader(many, 1),
    ]
    for attempt in attempts:
        with pytest.raises(ValueError, match="at most 2,147,483,647"):
            attempt()
    assert not os.listdir(path.parent)
    eql.write_store(path, many[:2])
    with pytest.raises(ValueError, match="would have 2,147,483,648 samples"):
        eql.write_store(path, many[2:], append=True)
