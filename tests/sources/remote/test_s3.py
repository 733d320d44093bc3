"""Stores in S3, as moto serves it."""

import json
import subprocess
import sys
import uuid

import boto3
import numpy as np
import pytest
from helpers import assert_same, encode, photo
from moto.server import ThreadedMotoServer

import eqloader as eql
from eqloader import formats

pytestmark = [
    pytest.mark.xdist_group("s3"),
    # botocore and moto warn of their own use of libraries.
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]


@pytest.fixture(scope="module")
def client():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield boto3.client("s3", endpoint_url=endpoint)
    server.stop()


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


def test_the_manifest_goes_last_and_never_over_anothers(client, bucket):
    url = f"s3://{bucket}/store"

    def samples():
        yield 1
        eql.write_store(url, [9])

    with pytest.raises(FileExistsError, match="Another process"):
        eql.write_store(url, samples())
    assert (
        len(top_of(client, bucket)) == 3
    )  # its data went up, and its manifest did not
    assert list(eql.write_store(url, [8], append=True)) == [9, 8]
    assert len(top_of(client, bucket)) == 3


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
