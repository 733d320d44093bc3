"""Messages name arguments for Python's callers, and flags on the command line."""

import warnings

import numpy as np
import pytest
from helpers import encode, photo

import eqloader as eql
from eqloader import formats
from eqloader._core.messages import command_line, option
from eqloader._core.pool import ThreadPool


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("messages")
    jpeg = encode(photo(8, 8))
    files = {f"digits/{n}/a.jpg": jpeg for n in (1, 2, 10)}
    files["flat/a.jpg"] = jpeg
    files |= {f"splits/{split}/cat/a.jpg": jpeg for split in ("train", "val")}
    files |= {"captioned/a.jpg": jpeg, "captioned/a.txt": b"A cat."}
    files["broken/cat/a.jpg"] = b""
    files["doubtful.csv"] = b"label;a\n1;1,234"
    files["header.csv"] = b"kind,400\ncat,1\ncat,3"
    for name, contents in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(contents)
    np.save(root / "x.npy", np.arange(3))
    eql.write_store(root / "store", {"x": [1]})
    return root


CASES = [
    (lambda: eql.write_store("store", [1]), "`overwrite=True`", "`--overwrite`"),
    (lambda: eql.show("store"), "`field=`", "`--field`"),
    (lambda: eql.open_store("absent"), "`formats.pack(", "`eqloader pack`"),
    (lambda: eql.open_store("flat"), "`formats.pack(", "`eqloader pack`"),
    (lambda: formats.read("splits"), "`split='all'`", "`--split all`"),
    (
        lambda: eql.as_source("captioned"),
        "`files={'image': '{id}.jpg', 'text': '{id}.txt'}`",
        "`--files 'image={id}.jpg' --files 'text={id}.txt'`",
    ),
    (lambda: formats.read("digits", classes="absent"), "`classes=`", "`--classes`"),
    (lambda: formats.read("doubtful.csv"), "`decimal=','`", "`--decimal ,`"),
    (lambda: formats.read("header.csv"), "`label_column=`", "`--label-column`"),
    (
        lambda: formats.read("header.csv", label_column=0),
        "`header=False`",
        "`--no-header`",
    ),
    (lambda: formats.read("x.npy", split="test"), "`split=`", "`--split`"),
    (lambda: formats.pack("broken", "new"), "`skip_broken=True`", "`--skip-broken`"),
    (
        lambda: formats.pack("x.npy", "new", short_side=4),
        "`short_side=`",
        "`--short-side`",
    ),
]


def message_of(call):
    with warnings.catch_warnings(action="error"):
        with pytest.raises((ValueError, OSError, UserWarning)) as caught:
            call()
        return str(caught.value)


@pytest.mark.parametrize("call, argument, flag", CASES)
def test_each_caller_gets_its_own_spelling(folder, monkeypatch, call, argument, flag):
    monkeypatch.chdir(folder)
    in_python = message_of(call)
    assert argument in in_python
    assert "--" not in in_python and "eqloader pack" not in in_python
    with command_line():
        in_command = message_of(call)
    assert flag in in_command
    assert argument not in in_command


def test_the_spelling_holds_in_the_threads_of_a_pool():
    pool = ThreadPool(2)

    def spelling():
        return pool.submit(lambda: option("short_side"), at_least=1).result()

    assert spelling() == "`short_side=`"
    with command_line():
        assert spelling() == "`--short-side`"
    assert spelling() == "`short_side=`"
    pool.close()
