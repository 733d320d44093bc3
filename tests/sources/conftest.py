import threading

import pytest
from helpers import assert_same
from web_server import Web

import eqloader as eql
from eqloader._store.remote import server


@pytest.fixture
def assert_loads():
    """Checks that both loaders give the same batches for a source as for `expected`."""

    def check(source, expected, key, **options):
        reference = list(eql.Dataloader(expected, 4, **options)(key))
        assert_same(list(eql.Dataloader(source, 4, **options)(key)), reference)
        on_device = eql.ArrayDataloader(source, 4, **options)
        assert_same(on_device.batch(key, 1), reference[1])

    return check


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """The default cache's own folder. Retries also pause less."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(server, "_FIRST_PAUSE", 0.002)
    return tmp_path / "cache" / "eqloader-ranges"


@pytest.fixture
def web(tmp_path):
    with Web(tmp_path / "www") as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running
        running.shutdown()
