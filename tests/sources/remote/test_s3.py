"""Stores in S3, as moto serves it."""

import json
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from downloads import parquet_file, tar
from helpers import assert_same, encode, photo
from s3_server import S3

import eqloader as eql
from eqloader import formats
from eqloader._store.remote import server

pytestmark = [
    pytest.mark.xdist_group("s3"),
    # botocore and moto warn of their own use of libraries.
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]


@pytest.fixture(scope="module")
def running():
    with S3().running() as s3, pytest.MonkeyPatch.context() as patch:
        for pair in s3.environment.items():
            patch.setenv(*pair)
        yield s3


@pytest.fixture
def s3(running):
    yield running
    running.before = lambda environ: None
    running.ignore_conditions = False


@pytest.fixture
def client(s3):
    return s3.client


@pytest.fixture
def bucket(client):
    name = uuid.uuid4().hex
    client.create_bucket(Bucket=name)
    return name


def top_of(client, bucket):
    listed = client.list_objects_v2(Bucket=bucket).get("Contents", [])
    return {entry["Key"].split("/")[1] for entry in listed}


def test_write_grow_replace_and_load(client, bucket, pages, key):
    url = f"s3://{bucket}/store[1]"
    options = {"endpoint_url": client.meta.endpoint_url}
    first = eql.write_store(url, pages[:200], storage_options=options)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        eql.write_store(url, pages)
    eql.write_store(url, pages[200:], append=True).verify()
    assert len(top_of(client, bucket)) == 3
    assert_same(first[:], pages[:200])
    for batch in eql.Dataloader(url, 64)(key):
        assert_same(batch.data, pages[batch.indices])
    assert list(eql.write_store(url, ["new"], overwrite=True)) == ["new"]
    assert len(top_of(client, bucket)) == 2


def is_commit(environ):
    is_manifest = environ["PATH_INFO"].endswith("manifest.json")
    return is_manifest and environ["REQUEST_METHOD"] == "PUT"


def error(status, code, **headers):
    return status, headers, f"<Error><Code>{code}</Code></Error>".encode()


@pytest.mark.parametrize("earlier", [[], [0]])
def test_a_rival_commits_just_before_us_and_removes_our_upload(earlier, s3, bucket):
    url = f"s3://{bucket}/store"
    if earlier:
        eql.write_store(url, earlier)

    def rival(environ):
        if is_commit(environ):
            s3.before = lambda environ: None
            eql.write_store(url, [9], append=True)

    s3.before = rival
    assert list(eql.write_store(url, [1, 2], append=True)) == [*earlier, 9, 1, 2]
    assert len(top_of(s3.client, bucket)) == len(earlier) + 3


def test_an_append_whose_reply_is_lost_is_never_repeated(s3, bucket):
    url = f"s3://{bucket}/store"
    eql.write_store(url, [0])

    def commit_and_join_parts(environ):
        if is_commit(environ):
            s3.before = lambda environ: None
            body = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
            s3.client.put_object(Bucket=bucket, Key="store/manifest.json", Body=body)
            eql.write_store(url, eql.open_store(url), overwrite=True)
            return error("500 No", "InternalError")

    s3.before = commit_and_join_parts
    with pytest.raises(OSError, match="may have been committed"):
        eql.write_store(url, [1], append=True)
    assert list(eql.open_store(url)) == [0, 1]


def test_a_commit_whose_fate_is_unknown_keeps_its_data(s3, bucket):
    url = f"s3://{bucket}/store"
    s3.before = lambda environ: is_commit(environ) and error("500 No", "InternalError")
    with pytest.raises(OSError, match="may have been committed"):
        eql.write_store(url, [1])
    assert any(name.startswith("data-") for name in top_of(s3.client, bucket))
    s3.before = lambda environ: None
    assert list(eql.write_store(url, [2], append=True)) == [2]
    assert len(top_of(s3.client, bucket)) == 2


@pytest.mark.parametrize("answer", ["ignored", "refused"])
def test_a_service_without_conditions_is_written_under_a_claim(answer, s3, bucket):
    s3.ignore_conditions, claims = answer == "ignored", []

    def watch(environ):
        claims.extend([environ] * ("claim" in environ["PATH_INFO"]))
        if answer == "refused" and "HTTP_IF_MATCH" in environ:
            return error("501 No", "NotImplemented")

    s3.before = watch
    for number in range(2):
        store = eql.write_store(f"s3://{bucket}/store", [number], append=True)
    assert list(store) == [0, 1] and claims and len(top_of(s3.client, bucket)) == 3


def test_retry_after_is_honoured(s3, bucket, pages):
    store, times = eql.write_store(f"s3://{bucket}/store", pages), []

    def throttle(environ):
        times.append(time.monotonic())
        return len(times) == 1 and error("503 No", "SlowDown", **{"Retry-After": "1"})

    s3.before = throttle
    assert_same(store[3], pages[3])
    assert times[1] >= times[0] + 1


@pytest.mark.slow
def test_a_large_file_goes_in_pieces_that_are_retried_alone(s3, bucket):
    data, sizes = np.arange(5 << 20), []

    def fail_once(environ):
        if "partNumber" in environ["QUERY_STRING"]:
            sizes.append(int(environ["CONTENT_LENGTH"]))
            return len(sizes) == 3 and error("500 No", "InternalError")

    s3.before = fail_once
    assert_same(eql.write_store(f"s3://{bucket}/store", data)[:], data)
    assert sizes == [8 << 20] * 6


def test_the_pieces_of_a_killed_upload_are_removed(client, bucket):
    folder = f"store/data-{'0' * 16}"
    for name in ("store/.eqloader-new", f"{folder}/0/values/type.ninja"):
        client.put_object(Bucket=bucket, Key=name, Body=b"")
    client.create_multipart_upload(Bucket=bucket, Key=f"{folder}/0/values/data.ninja")
    eql.write_store(f"s3://{bucket}/store", [1])
    assert len(top_of(client, bucket)) == 2
    assert not client.list_multipart_uploads(Bucket=bucket).get("Uploads")


@pytest.mark.slow
@pytest.mark.timeout(60)
@pytest.mark.parametrize("size", [1, 8 << 20], ids=["no reply", "not taken"])
def test_an_upload_to_a_silent_server_times_out(size, s3, monkeypatch):
    monkeypatch.setattr(server, "_READ_TIMEOUT", 1)
    monkeypatch.setattr(server, "_ATTEMPTS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        options = {"endpoint_url": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        with pytest.raises(OSError, match="Cannot write"):
            server.Server("s3://bucket/store", options).put("file", bytes(size))


@pytest.mark.parametrize("name", ["store/notes.txt", "store/manifest.json", "store"])
def test_other_objects_are_never_replaced(name, client, bucket):
    client.put_object(Bucket=bucket, Key=name, Body=b"mine")
    with pytest.raises(FileExistsError, match="not a store"):
        eql.write_store(f"s3://{bucket}/store", [1], overwrite=True)


def test_mistakes_show_before_any_sample_is_made(client, bucket):
    samples = iter([1, 2])
    with pytest.raises(FileNotFoundError, match="no such file or bucket"):
        eql.write_store("s3://no-such-bucket/store", samples)
    with pytest.raises(OSError, match="Check the URL, the credentials and the options"):
        eql.write_store(f"s3://{bucket}/x", samples, storage_options={"regoin": "a"})
    assert list(samples) == [1, 2]


@pytest.mark.slow
def test_the_commands(bucket, tmp_path):
    def command(*words):
        return subprocess.check_output([sys.executable, "-m", "eqloader", *words])

    for number, name in enumerate(["cat", "cat", "dog"]):
        (tmp_path / "photos" / name).mkdir(parents=True, exist_ok=True)
        (tmp_path / "photos" / name / f"{number}.jpg").write_bytes(encode(photo(9, 9)))
    url = f"s3://{bucket}/store"
    assert np.array_equal(formats.pack(tmp_path / "photos", url)["label"], [0, 0, 1])
    assert b"3 samples" in command("pack", tmp_path / "photos", url, "--overwrite")
    classes = json.loads(command("info", url, "--json"))["classes"]
    assert [entry["count"] for entry in classes] == [2, 1]
    assert b"intact" in command("verify", url)
    command("show", url, "-o", tmp_path / "grid.png")
    assert (tmp_path / "grid.png").stat().st_size > 0


def test_ranges_are_read_at_signed_urls_unless_those_are_refused(s3, bucket, pages):
    eql.write_store(f"s3://{bucket}/store", pages)
    for refuses in (False, True):
        signed = []

        def before(environ, refuses=refuses, signed=signed):
            if "X-Amz-Signature" in environ["QUERY_STRING"]:
                signed.append(environ["HTTP_RANGE"])
                return ("403 Forbidden", {}, b"") if refuses else None

        s3.before = before
        with tempfile.TemporaryDirectory() as cache:
            store = eql.open_store(f"s3://{bucket}/store", cache=cache)
            for index in range(0, 200, 20):
                assert np.array_equal(store[index], pages[index])
        assert len(signed) == 1 if refuses else len(signed) >= 10


def test_shards_and_tables_in_a_bucket(client, bucket, key, tmp_path):
    for n in range(2):
        shard = tar({f"{n}{m}.cls": str(2 * n + m) for m in range(2)})
        client.put_object(Bucket=bucket, Key=f"tars/s-{n}.tar", Body=shard)
        table = parquet_file({"label": [2 * n, 2 * n + 1]})
        client.put_object(Bucket=bucket, Key=f"rows/part-{n}.parquet", Body=table)
    for path in ("tars", "tars/", "tars/s-*.tar", "rows", "rows/part-{0..1}.parquet"):
        batch = next(eql.Dataloader(f"s3://{bucket}/{path}", 4)(key))
        assert batch.data["label"].tolist() == batch.indices.tolist()
    source = eql.as_source(f"s3://{bucket}/tars", cache=tmp_path / "other")
    client.put_object(Bucket=bucket, Key="tars/s-0.tar", Body=shard)
    with pytest.raises(ValueError, match="has changed since"):
        source[0]
    with pytest.raises(FileNotFoundError, match="nothing at"):
        eql.as_source(f"s3://{bucket}/tar")


def test_workers_upload_their_own_parts(client, bucket, pages):
    with ThreadPoolExecutor(2) as executor:
        store = eql.write_store(f"s3://{bucket}/store", pages, executor=executor)
    assert np.array_equal(store[:], pages)
    assert len(top_of(client, bucket)) == 8 + 1
