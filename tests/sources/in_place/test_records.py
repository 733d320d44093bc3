"""TFDS's folders, and bare TFRecord and ArrayRecord, as their libraries wrote them."""

import gzip
import io
import json
import os
import shutil
import warnings
import zlib

import numpy as np
import psutil
import pytest
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter
from helpers import assert_same, by_rows, encode
from PIL import Image
from tensorboardX.record_writer import RecordWriter

import eqloader as eql
from eqloader import formats, images

with warnings.catch_warnings(action="ignore"):
    import tensorflow_datasets as tfds
    from tensorflow_datasets.proto import tf_example_pb2

F = tfds.features
READABLE = ["big", "flag", "grid", "id", "image", "image/name", "label", "objects"]
READABLE += ["segments", "steps", "tokens", "words", "zipped"]


def png(pixels):
    return io.BytesIO(encode(Image.fromarray(pixels), "PNG"))


def example(n):
    rng = np.random.default_rng(n)
    return {
        "id": n - 3,
        "big": np.uint64(2**64 - 1 - n),
        "flag": n % 2 == 0,
        "image": png(rng.integers(0, 256, (10, 20, 3), "u1")),
        "image/name": f"é{n}",
        "label": n % 3,
        "segments": png(np.tile(np.uint8(np.arange(20) < 5), (10, 1))),
        "objects": [{"bbox": F.BBox(0.2, 0.0, 1.0, 0.25), "label": 1}] * (n % 3),
        "grid": rng.normal(size=(2, 3)).astype("f4"),
        "tokens": np.arange(n, dtype="i4"),
        "zipped": rng.normal(size=(n % 2 + 1, 2)),
        "steps": [{"pose": [n, -t], "raw": np.uint8([t, n])} for t in range(n % 4 + 1)],
        "custom": 0,
        "words": {"de": "ja", "en": "yes"},
    }


class Toy(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        boxes = {"bbox": F.BBoxFeature(), "label": F.ClassLabel(names=["x", "y"])}
        step = {
            "pose": F.Tensor(shape=(2,), dtype=np.int32),
            "raw": F.Tensor(shape=(2,), dtype=np.uint8, encoding="bytes"),
        }
        features = {
            "id": np.int16,
            "big": np.uint64,
            "flag": np.bool_,
            "image": F.Image(),
            "image/name": F.Text(),
            "label": F.ClassLabel(names=["c", "b", "a"]),
            "segments": F.LabeledImage(labels=["sky", "wall"]),
            "objects": F.Sequence(boxes),
            "grid": F.Tensor(shape=(2, 3), dtype=np.float32),
            "tokens": F.Tensor(shape=(None,), dtype=np.int32),
            "zipped": F.Tensor(shape=(None, None), dtype=np.float64, encoding="zlib"),
            "steps": F.Sequence(step),
            "words": F.Translation(["de", "en"]),
            "custom": F.Tensor(shape=(), dtype=np.int32),
        }
        return tfds.core.DatasetInfo(builder=self, features=F.FeaturesDict(features))

    def _split_generators(self, manager):
        return {
            "train": self._generate_examples(12),
            "test": self._generate_examples(3),
        }

    def _generate_examples(self, count):
        return ((n, example(n)) for n in range(count))


def save_tfrecord(path, records):
    writer = RecordWriter(str(path))
    for record in records:
        writer.write(record)
    writer.close()


def save_array_record(path, records, options="group_size:1"):
    writer = ArrayRecordWriter(str(path), options)
    for record in records:
        writer.write(record)
    writer.close()


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """TFDS needs TensorFlow to write TFRecord, so TensorBoard's writer frames those."""
    root = tmp_path_factory.mktemp("tfds")
    with warnings.catch_warnings(action="ignore"):
        builder = Toy(data_dir=root, file_format="array_record")
        config = tfds.download.DownloadConfig(num_shards=2, try_download_gcs=False)
        builder.download_and_prepare(download_config=config)
    folder = root / "toy" / "1.0.0"
    described = json.loads((folder / "features.json").read_text())
    described["featuresDict"]["features"]["custom"]["pythonClassName"] = "lab.Custom"
    (folder / "features.json").write_text(json.dumps(described))
    other = shutil.copytree(folder, root / "other")
    for shard in list(other.glob("*.array_record-*")):
        records = ArrayRecordReader(str(shard)).read_all()
        save_tfrecord(other / shard.name.replace("array_record", "tfrecord"), records)
        shard.unlink()
    info = json.loads((other / "dataset_info.json").read_text())
    (other / "dataset_info.json").write_text(
        json.dumps(info | {"fileFormat": "tfrecord"})
    )
    return {"array_record": folder, "tfrecord": other}


@pytest.fixture(params=["array_record", "tfrecord"])
def folder(request, prepared, tmp_path):
    return shutil.copytree(prepared[request.param], tmp_path / "toy" / "1.0.0")


def opened(folder, **options):
    return eql.as_source(folder, **{"split": "train", "fields": READABLE} | options)


def test_every_value_is_the_one_that_was_written(folder):
    before = sorted(os.listdir(folder))
    source = opened(folder)
    assert source.classes == ["c", "b", "a"]
    assert sorted(source["id"]) == list(range(-3, 9))
    store = formats.pack(
        folder, folder.parent / "store", split="train", fields=READABLE
    )
    for found in [*source, *store]:
        n = int(found["id"]) + 3
        given = example(n)
        for name in ("big", "flag", "image/name", "label", "words"):
            assert found[name] == given[name]
        for name in ("grid", "tokens", "zipped"):
            assert_same(found[name], given[name])
        assert found["image"] == given["image"].read()
        assert found["objects"]["bbox"].tolist() == [[0, 2, 5, 10]] * (n % 3)
        assert found["steps"]["pose"].tolist() == [x["pose"] for x in given["steps"]]
        assert found["steps"]["raw"].tolist() == [[t, n] for t in range(n % 4 + 1)]
    assert store._info.meanings == source._info.meanings
    assert source._info.meanings["objects.label"].classes == ("x", "y")
    assert sorted(os.listdir(folder)) == before


def test_the_order_is_that_of_tfds(prepared):
    reader = [
        ArrayRecordReader(str(x))
        for x in sorted(prepared["array_record"].glob("*train*"))
    ]
    records = [record for own in reader for record in own.read_all()]
    parsed = map(tf_example_pb2.Example.FromString, records)
    ids = [own.features.feature["id"].int64_list.value[0] for own in parsed]
    for folder in prepared.values():
        assert opened(folder)["id"].tolist() == ids


def test_boxes_and_maps_follow_their_image(folder, key):
    source = opened(folder).select("id", "image", "objects", "segments")
    decode = images.Decode(images.Resize((10, 20)), images.RandomFlip(p=1))
    options = {"decode": decode, "ragged": {"objects": eql.Pad(2)}}
    batches = list(eql.Dataloader(source, 4, sharding=by_rows(), **options)(key))
    for batch in batches:
        boxes = batch.data["objects"]["bbox"]
        kept = np.asarray(boxes.values)[~np.asarray(boxes.padding)]
        assert kept.tolist() == [[15, 2, 20, 10]] * int(
            ((batch.data["id"] + 3) % 3).sum()
        )
        assert (batch.data["segments"].reshape(4, 10, 20)[..., 15:] == 1).all()
    resumed = eql.Dataloader(source, 4, **options).stream(key, start=2)
    assert_same(next(resumed).data, batches[2].data)


@pytest.mark.slow
def test_worker_processes_read_the_same(folder, key):
    source = opened(folder).select("grid")
    loader = eql.Dataloader(source, 12, preprocess=lambda x: x["grid"], processes=1)
    assert_same(loader.batch(None, 0).data, source["grid"])


def test_what_is_open_is_asked_or_refused_by_name(folder):
    with pytest.raises(ValueError, match=r"'custom' is a lab.*fields=\['big'"):
        eql.as_source(folder, split="train")
    with pytest.raises(ValueError, match=r"\['test', 'train'\]"):
        opened(folder, split=None)
    assert opened(folder, fields=["steps.pose"])[0]["steps"].keys() == {"pose"}
    assert len(opened(folder.parent, split="all")) == 15
    shards = sorted(folder.glob("*train*"))
    shutil.copy(sorted(folder.glob("*test*"))[0], shards[1])
    with pytest.raises(ValueError, match=r"dataset_info\.json says 6"):
        opened(folder)
    shards[1].unlink()
    with pytest.raises(ValueError, match=r"lacks the shards toy-train.*00001-of"):
        opened(folder)


def test_damage_is_an_error(folder):
    shard = sorted(folder.glob("*train*"))[0]
    contents = bytearray(shard.read_bytes())
    contents[500] ^= 1
    shard.write_bytes(contents)
    with pytest.raises(ValueError, match=f"{shard.name} is truncated or damaged"):
        opened(folder)[:]
    shard.write_bytes(contents[:3000])
    with pytest.raises(ValueError, match=f"{shard.name} is truncated or damaged"):
        opened(folder)


def bare(n):
    message = tf_example_pb2.Example()
    entries = message.features.feature
    entries["n"].int64_list.value.append(n)
    entries["xy"].float_list.value.extend([n, 0.5])
    entries["rare"].int64_list.value.extend([7] * (1 + (n == 9)))
    entries["image/encoded"].bytes_list.value.append(
        png(np.full((2, 2), n, "u1")).read()
    )
    return message.SerializeToString()


@pytest.mark.parametrize("save", [save_tfrecord, save_array_record])
def test_bare_examples_have_the_fields_that_all_of_them_show(save, tmp_path, key):
    for shard in range(2):
        save(
            tmp_path / f"train-0000{shard}-of-00002",
            map(bare, range(5 * shard, 5 * shard + 5)),
        )
    source = eql.as_source(tmp_path)
    assert source["xy"].tolist() == [[n, 0.5] for n in range(10)]
    loader = eql.Dataloader(
        source, 10, decode=images.Decode(images.Resize(2)), ragged={"rare": eql.Pad(2)}
    )
    data = loader.batch(key, 0).data
    assert_same(data["image/encoded"][:, 0, 0, 0].astype("i4"), data["n"])
    assert_same(data["rare"].lengths, 1 + (data["n"] == 9).astype("i4"))


def test_other_records_are_bytes(tmp_path):
    records = [b"\x80\x04" + bytes([n]) * n for n in range(50)]
    save_array_record(tmp_path / "a.array_record", records, "group_size:16")
    assert eql.as_source(tmp_path / "a.array_record").take([49, 3, 49]).tolist() == [
        records[n] for n in (49, 3, 49)
    ]


def test_many_shards_hold_few_descriptors(tmp_path):
    for n in range(300):
        save_array_record(tmp_path / f"part-{n}.array_record", [bytes([128, n % 256])])
    before = psutil.Process().num_fds()
    source = eql.as_source(tmp_path / "part-*.array_record")
    assert len(source[:]) == 300
    assert psutil.Process().num_fds() - before < 270


def test_an_index_is_built_once_and_follows_its_file(tmp_path):
    path, cache = tmp_path / "a.tfrecord", tmp_path / "indexes"
    save_tfrecord(path, map(bare, range(3)))

    def kept():
        return {file: file.stat().st_mtime_ns for file in cache.rglob("*.npy")}

    assert len(eql.as_source(path, cache=cache)) == 3
    first = kept()
    assert len(eql.as_source(path, cache=cache)) == 3 and kept() == first
    save_tfrecord(path, map(bare, range(4, 9)))
    assert eql.as_source(path, cache=cache)["n"].tolist() == [4, 5, 6, 7, 8]
    assert len(kept()) == len(first) == 2
    for file in kept():
        file.write_bytes(file.read_bytes()[:20])
    assert len(eql.as_source(path, cache=cache)) == 5


@pytest.mark.parametrize("library", [gzip, zlib])
def test_compressed_records_are_packed(tmp_path, library):
    save_tfrecord(tmp_path / "plain", map(bare, range(3)))
    (path := tmp_path / "a.tfrecord").write_bytes(
        library.compress((tmp_path / "plain").read_bytes())
    )
    with pytest.raises(ValueError, match=f"`eqloader pack {path} data.store`"):
        eql.as_source(path)
    assert formats.pack(path, tmp_path / "store")["n"].tolist() == [0, 1, 2]


def test_tfrecord_at_a_url(prepared):
    url = prepared["tfrecord"].as_uri()
    assert_same(opened(url)["grid"], opened(prepared["tfrecord"])["grid"])
