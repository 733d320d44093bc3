"""WebDataset and Parquet, on a disk and at URLs."""

import gzip
import http.server
import json
import threading
import urllib.parse

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset
from helpers import assert_same, by_rows, encode, photo, run_python

import eqloader as eql
from eqloader import formats, images

ROOM = 1 << 18  # so that a table of a few MB is too large


def save_shard(path, numbers):
    path.parent.mkdir(parents=True, exist_ok=True)
    with webdataset.TarWriter(str(path)) as writer:
        for n in numbers:
            kind = "png" if n % 2 else "jpg"
            image = encode(photo(16, 16, n), "PNG" if n % 2 else "JPEG")
            own = {"cls": n % 3, "txt": f"é{n}", "depth.npy": np.full((2, 2), n)}
            writer.write({"__key__": f"{n:04}", kind: image, **own})


@pytest.fixture
def shards(web):
    for shard in range(3):
        save_shard(
            web.folder / f"s/shard-{shard}.tar", range(10 * shard, 10 * shard + 10)
        )
    return web.folder / "s"


@pytest.fixture(params=["folder", "http", "file"])
def place(request, shards, web):
    http = f"{web.url}/s/shard-{{0..2}}.tar"
    return {"folder": shards, "http": http, "file": shards.as_uri()}[request.param]


@pytest.mark.filterwarnings("ignore")  # webdataset leaves its files open
def test_samples_are_those_of_the_library(place, shards):
    source = eql.as_source(place)
    urls = f"{shards}/shard-{{0..2}}.tar"
    theirs = list(webdataset.WebDataset(urls, shardshuffle=False).decode())
    assert len(source) == len(theirs) == 30
    for found, name, given in zip(source, source.names, theirs, strict=True):
        kind = "png" if "png" in given else "jpg"
        assert name == f"{given['__key__']}.{kind}"
        assert (found["image"], found["label"]) == (given[kind], given["cls"])
        assert found["text"] == given["txt"]
        assert_same(found["depth"], given["depth.npy"])
    assert len(list(shards.iterdir())) == 3


def test_batches_are_those_of_the_packed_store(place, tmp_path, key):
    def loader(data, **options):
        decode = images.Decode(images.RandomResizedCrop(8))
        return eql.Dataloader(
            data.select("image", "label"), 8, decode=decode, **options
        )

    expected = list(loader(formats.pack(place, tmp_path / "store"))(key))
    source = eql.as_source(place)
    assert_same(
        [x.data for x in loader(source, sharding=by_rows())(key)],
        [x.data for x in expected],
    )
    assert_same(next(loader(source).stream(key, start=2)).data, expected[2].data)


def test_an_index_at_a_url_is_fetched_once(shards, web):
    url = f"{web.url}/s/shard-{{0..2}}.tar"
    eql.as_source(url)
    web.log.clear()
    assert eql.as_source(url)[25]["text"] == "é25"
    assert not web.spans("shard-1.tar")
    save_shard(shards / "shard-1.tar", [77])
    assert eql.as_source(url)[10]["text"] == "é77"


def test_a_shard_that_changes_under_a_source_is_an_error(shards):
    source = eql.as_source(shards)
    save_shard(shards / "shard-0.tar", range(771, 799))
    with pytest.raises(ValueError, match="has changed since it was opened"):
        source[:10]


@pytest.mark.slow
def test_workers_read_shards(place):
    loader = eql.Dataloader(
        place, 30, preprocess=lambda x: x["depth"][0, 0], processes=1
    )
    assert loader.batch(None, 0).data.tolist() == list(range(30))


@pytest.mark.slow
def test_large_shards_are_indexed_by_processes(shards, monkeypatch):
    monkeypatch.setattr("eqloader.formats._records.shards._WORTH_PROCESSES", 0)
    assert eql.as_source(shards)["label"].tolist() == [n % 3 for n in range(30)]


def test_compressed_shards_are_refused_with_the_command(shards, tmp_path):
    path = tmp_path / "a.tar.gz"
    path.write_bytes(gzip.compress((shards / "shard-0.tar").read_bytes()))
    with pytest.raises(ValueError, match=f"`eqloader pack {path} data.store`"):
        eql.as_source(path)
    assert len(formats.pack(path, tmp_path / "store")) == 10


def rows(first, end):
    numbers = np.arange(first, end)
    return pa.table(
        {
            "n": numbers,
            "label": np.array(["x", "y", "z"])[numbers % 3],
            "note": [None if n == 4000 else f"t{n}" for n in numbers],
            "tokens": [np.arange(n % 5, dtype="i4") + n for n in numbers.tolist()],
            "vector": list(np.float32(numbers[:, None] + np.arange(32))),
            "pose": [{"a": n / 2} for n in numbers.tolist()],
        }
    )


@pytest.fixture
def table(web):
    (folder := web.folder / "table").mkdir(parents=True)
    for number, span in enumerate([(0, 2500), (2500, 6000)]):
        pq.write_table(
            rows(*span), folder / f"part-{number}.parquet", row_group_size=200
        )
    return folder


@pytest.mark.parametrize("is_remote", [False, True])
def test_parquet_in_place_has_the_values_of_its_store(table, web, tmp_path, is_remote):
    place = f"{web.url}/table/part-{{0,1}}.parquet" if is_remote else table
    source = eql.as_source(place, cache_size=ROOM)
    assert source._info.row_groups.share < 0.5
    store = formats.pack(table, tmp_path / "store")
    assert source.classes == store.classes == ["x", "y", "z"]
    indices = [5999, 4000, 0, 2500, 2499, 0]
    for index in indices:
        found, expected = source[index], store[index]
        assert found.pop("note") == expected.pop("note")
        assert_same(found, expected)
    assert source.lengths("tokens").tolist() == store.lengths("tokens").tolist()
    found = eql.write_store(tmp_path / "copy", source)
    assert_same(found["vector"], store["vector"])


@pytest.mark.slow
def test_blocks_are_row_groups_and_each_is_read_once(table, key, monkeypatch):
    source = eql.as_source(table, cache_size=4 * ROOM, fields=["n", "vector", "tokens"])
    read, original = [], pq.ParquetFile.iter_batches

    def counted(self, size, groups, *others):
        read.append(groups)
        return original(self, size, groups, *others)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counted)
    sampler = eql.BlockShuffle(source, window=3)
    loader = eql.Dataloader(source, 100, sampler=sampler, ragged={"tokens": eql.Pad(4)})
    batches = list(run := loader(key))
    numbers = np.concatenate([batch.data["n"] for batch in batches])
    assert sorted(numbers) == list(range(6000)) and len(read) <= 31
    assert_same(batches[7].data["vector"][:, 0].astype("i4"), batches[7].data["n"])
    assert "BlockShuffle" not in str(run.stats())
    assert_same(next(loader.stream(key, start=41)).data, batches[41].data)


def test_the_order_of_row_groups_stays(tmp_path, key):
    """Users' runs would not repeat if it changed."""
    with pq.ParquetWriter(tmp_path / "t.parquet", pa.schema({"n": pa.int64()})) as file:
        for numbers in ([0, 1, 2], [3], [4, 5], [6, 7]):
            file.write_table(pa.table({"n": numbers}))
    source = eql.as_source((tmp_path / "t.parquet").as_uri())
    loader = eql.IdxDataloader(8, 8, sampler=eql.BlockShuffle(source, window=1))
    assert loader(key)[0].tolist() == [[0, 1, 6, 2, 3, 7, 4, 5]]


def test_stats_speak_of_a_shuffle_that_reads_too_much(table, key):
    source = eql.as_source(table, cache_size=ROOM, fields=["vector"])
    for options, speaks in [({}, True), ({"shuffle": False}, False)]:
        run = eql.Dataloader(source, 8, **options)(key)
        next(run)
        assert ("BlockShuffle(source)" in str(run.stats())) == speaks
        run.close()


def test_only_the_wanted_columns_are_fetched(web):
    web.folder.mkdir(exist_ok=True)
    heavy = list(np.random.default_rng(0).normal(size=(4000, 200)))
    pq.write_table(
        pa.table({"n": range(4000), "x": heavy}),
        web.folder / "t.parquet",
        row_group_size=1000,
    )
    assert eql.as_source(f"{web.url}/t.parquet", fields=["n"])["n"].sum() == 3999 * 2000
    assert web.bytes_sent() < (web.folder / "t.parquet").stat().st_size / 10


@pytest.mark.slow
def test_workers_read_row_groups(table):
    source = eql.as_source(table, cache_size=ROOM)
    loader = eql.Dataloader(source, 4, preprocess=lambda x: x["n"], processes=1)
    assert loader.batch(None, 900).data.tolist() == [3600, 3601, 3602, 3603]


@pytest.mark.slow
def test_parquet_on_the_hub(table, tmp_path):
    def entry(path):
        name = path.relative_to(table.parent).as_posix()
        kind = "directory" if path.is_dir() else "file"
        return {
            "path": name,
            "oid": "1" * 40,
            "type": kind,
            "size": path.stat().st_size,
        }

    class Hub(http.server.BaseHTTPRequestHandler):
        """The requests that `HfFileSystem` makes of one dataset."""

        def reply(self, body, status=200):
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self):
            form = self.rfile.read(int(self.headers["Content-Length"])).decode()
            paths = [table.parent / x for x in urllib.parse.parse_qs(form)["paths"]]
            self.reply([entry(path) for path in paths if path.exists()])

        def do_GET(self):
            route = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
            path = table.parent / route.partition("/main")[2].lstrip("/")
            if "/tree/" in route:
                listed = (
                    path.rglob("*")
                    if "recursive=true" in self.path.lower()
                    else path.iterdir()
                )
                return self.reply(list(map(entry, listed)))
            if "/resolve/" not in route:
                return self.reply({"id": "me/data", "sha": "0" * 40})
            first, last = map(int, self.headers["Range"][6:].split("-"))
            self.reply(path.read_bytes()[first : last + 1], 206)

        def log_message(self, *_):
            pass

    code = """
import eqloader as eql
for url in ("table", "table/*.parquet"):
    url = "hf://datasets/me/data/" + url
    source = eql.as_source(url, storage_options={"token": False})
    assert len(source) == 6000 and source[5000]["note"] == "t5000"
"""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        try:
            run_python(
                code,
                HF_ENDPOINT=f"http://127.0.0.1:{hub.server_port}",
                HF_HOME=str(tmp_path / "home"),
                HF_HUB_OFFLINE="0",
                HF_HUB_DISABLE_TELEMETRY="1",
            )
        finally:
            hub.shutdown()


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_table_that_is_replaced_is_not_mixed_with_itself(web, table, is_remote):
    path = table / "t.parquet"

    def save(first):
        numbers = pa.table({"n": np.arange(100_000) + first})
        pq.write_table(numbers, path, 10_000, use_dictionary=False, compression="none")

    save(0)
    source = eql.as_source(
        f"{web.url}/table/t.parquet" if is_remote else path, cache_size=ROOM
    )
    save(10**6)
    with pytest.raises(ValueError, match="has changed since it was opened"):
        source[50_000]


def test_text_in_a_dictionary_counts_at_its_decoded_size(tmp_path):
    texts = pa.table({"text": [str(n % 3) * 500 for n in range(4000)]})
    pq.write_table(texts, tmp_path / "t.parquet", row_group_size=100)
    assert (
        eql.as_source(tmp_path / "t.parquet", cache_size=ROOM)._info.row_groups.share
        < 0.2
    )
