"""Stores on a web server that misbehaves."""

import collections
import email.utils
import socket
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import assert_same

import eqloader as eql
from eqloader._store import manifest
from eqloader._store.remote import server

FAULTS = [500, 503, 429, 408, "cut", "short", "whole", "flipped", "shifted"]


def twice(fault, suffix):
    counts = collections.Counter()

    def decide(name, start):
        counts[name, start] += 1
        return fault if name.endswith(suffix) and counts[name, start] <= 2 else None

    return decide


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("suffix", ["data.ninja", "pages.crc32"])
def test_a_passing_fault_is_retried(fault, suffix, web, pages):
    store = eql.open_store(web.publish(pages))
    web.fault = twice(fault, suffix)
    assert_same(store[[3, 200]], pages[[3, 200]])


@pytest.mark.parametrize("fault", [503, "cut", "short", "flipped", "garbled", "html"])
def test_so_is_the_manifest(fault, web):
    url = web.publish([1, 2])
    web.fault = twice(fault, "manifest.json")
    assert list(eql.open_store(url)) == [1, 2]


def test_a_manifest_that_is_always_garbled_is_damaged(web):
    web.fault = lambda name, start: "short"
    with pytest.raises(ValueError, match=r"damaged.*truncated or garbled"):
        eql.open_store(web.publish([1, 2]))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["manifest.json", "type.ninja", "data.ninja"])
def test_a_silence_is_retried(suffix, web, pages, monkeypatch):
    monkeypatch.setattr(server, "_READ_TIMEOUT", 0.3)
    web.fault = twice("stall", suffix)
    assert_same(eql.open_store(web.publish(pages))[3], pages[3])
    assert len(web.spans(suffix)) >= 3


def test_a_reply_that_flows_may_take_any_time(web, pages, monkeypatch):
    monkeypatch.setattr(server, "_READ_TIMEOUT", 0.8)
    web.fault = lambda name, start: "slow" if name.endswith("data.ninja") else None
    assert_same(eql.open_store(web.publish(pages))[3], pages[3])
    assert len(web.spans()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("form", ["seconds", "date"])
def test_no_request_comes_before_retry_after(form, web, pages):
    store = eql.open_store(web.publish(pages))
    store[0]
    web.log.clear()
    date = email.utils.formatdate(time.time() + 2.5, usegmt=True)
    web.headers = {"Retry-After": "1" if form == "seconds" else date}
    web.fault = lambda name, start: None if web.log else 429
    with ThreadPoolExecutor(1) as pool:
        refused = pool.submit(store.__getitem__, 3)
        time.sleep(0.5)
        assert_same(store[9], pages[9])
        assert_same(refused.result(), pages[3])
    first, *later = [at for *_, at in web.log]
    assert len(later) == 2 and min(later) >= first + 1


def test_a_pause_of_hours_is_an_error_at_once(web):
    web.headers = {"Retry-After": "7200"}
    web.fault = lambda name, start: 503
    with pytest.raises(OSError, match="try again in 7,200 s"):
        eql.open_store(web.publish([1]))


def test_a_server_may_compress_all_that_it_can(web, pages):
    web.fault = lambda name, start: "gzip"
    assert_same(eql.open_store(web.publish(pages))[[3, 200]], pages[[3, 200]])


@pytest.mark.parametrize("fault", [*FAULTS, 401, 403, 400])
def test_a_lasting_fault_is_an_error_and_is_not_cached(fault, web, pages):
    address = web.publish(pages).removeprefix("http://")
    secret = "hunter" + "2"  # so that no line of a traceback has it
    store = eql.open_store(f"http://me:{secret}@{address}?token={secret}")
    web.fault = lambda name, start: fault if name.endswith("data.ninja") else None
    with pytest.raises(OSError, match=f"Cannot read http://{address}/data-") as caught:
        store[3]
    assert caught.value.__context__ is None
    assert secret not in "".join(traceback.format_exception(caught.value)) + repr(store)
    assert len(web.spans()) == (1 if fault in (401, 403, 400) else 7)
    assert all(path.endswith(secret) and user for path, user in web.seen)
    web.fault = lambda name, start: None
    assert_same(store[3], pages[3])


def test_pauses_grow(web, pages, monkeypatch):
    store = eql.open_store(web.publish(pages))
    monkeypatch.setattr(server, "_FIRST_PAUSE", 0.02)
    web.fault = lambda name, start: 503
    web.log.clear()
    with pytest.raises(OSError, match=r"answered 503. It was tried 7 times"):
        store[3]
    assert web.log[-1][3] - web.log[-2][3] >= 0.02 * 2**5 / 2


def test_a_loader_gives_the_steps_before_the_fault(web, pages):
    loader = eql.Dataloader(web.publish(pages), 8)
    (file,) = web.folder.glob("store/data-*/0/values/data.ninja")
    spoilt = pages.copy()
    spoilt[45, 0] += 1
    spoilt.tofile(file)
    batches = loader()
    assert [int(next(batches).step) for _ in range(5)] == list(range(5))
    with pytest.raises(OSError, match="do not match their checksum"):
        next(batches)
    with pytest.raises(ValueError, match="damaged"):
        eql.open_store(f"{web.url}/store").verify()


def test_a_store_without_page_checksums_still_has_its_lengths_checked(web, pages):
    url = web.publish(pages)
    next(web.folder.rglob("pages.crc32")).unlink()
    with pytest.raises(ValueError, match=r"damaged.*pages.crc32"):
        eql.open_store(url)[3]

    contents = manifest.read(web.folder / "store")
    del contents["parts"][0]["page_checksums"]  # as release 0.1 wrote it
    (web.folder / "store" / manifest.FILE).write_bytes(manifest.encode(contents))
    web.fault = twice("short", "data.ninja")
    assert_same(eql.open_store(url)[[3, 9]], pages[[3, 9]])
    eql.open_store(url).verify()

    # A copy hashes the whole array, and holds what it then fetches to that.
    web.log.clear()
    web.fault = lambda name, start: "flipped" if len(web.spans()) == 1 else None
    assert_same(eql.write_store(web.folder / "copy", url)[:], pages)


def test_no_fault_turns_the_checks_off(web, pages):
    store = eql.open_store(web.publish(pages))
    web.fault = lambda name, start: 403 if name.endswith("crc32") else "flipped"
    with pytest.raises(PermissionError):
        store[3]
    web.fault = twice("flipped", "data.ninja")
    assert_same(store[3], pages[3])


def test_what_cannot_be_opened(web):
    url = web.publish([1])
    with pytest.raises(FileNotFoundError, match="no store at http"):
        eql.open_store(f"{url}-other")
    with pytest.raises(ValueError, match="only read"):
        eql.write_store(url, [1])
    web.fault = lambda name, start: "whole"
    with pytest.raises(ValueError, match="ignores `Range`"):
        eql.open_store(url)
    (web.folder / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(ValueError, match="not a store"):
        eql.open_store(web.url)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(OSError, match="tried 7 times"):
            eql.open_store(f"http://127.0.0.1:{closed.getsockname()[1]}/store")


def test_a_replaced_store_is_never_mixed_with_the_old_one(web, pages):
    old = eql.open_store(web.publish(pages))
    assert_same(old[3], pages[3])
    new = eql.open_store(web.publish(-pages, overwrite=True))
    assert_same(new[[3, 4]], -pages[[3, 4]])
    assert_same(old[3], pages[3])
    with pytest.raises(ValueError, match="overwritten since it was opened"):
        old[5]
