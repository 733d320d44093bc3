"""Patterns of `.npy` and `.bin` files, and Megatron's pairs."""

import pickle
import struct

import numpy as np
import pytest
from helpers import assert_same, run_python

import eqloader as eql

TOKENS = np.arange(1, 31, dtype="u2")
SHARDS = np.split(TOKENS, [11, 11, 13])


def save_raw(path, tokens):
    tokens.tofile(path)


def save_as_llm_c(path, tokens):
    header = np.zeros(256, "<i4")
    header[:3] = 20240520, 1, len(tokens)
    path.write_bytes(header.tobytes() + tokens.tobytes())


def save_pair(stem, sequences, first_sequences=None, code=8):
    lengths = np.array([len(sequence) for sequence in sequences], "<i4")
    if first_sequences is None:
        first_sequences = range(len(sequences) + 1)
    offsets = (np.cumsum(lengths) - lengths) * sequences[0].itemsize
    counts = (len(sequences), len(first_sequences))
    with open(f"{stem}.idx", "wb") as file:
        file.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, *counts))
        file.write(lengths.tobytes() + offsets.astype("<i8").tobytes())
        file.write(np.array(first_sequences, "<i8").tobytes())
    np.concatenate(sequences).tofile(f"{stem}.bin")


@pytest.mark.parametrize(
    "save, suffix, dtype",
    [
        (np.save, "npy", None),
        (np.save, "npy", "uint16"),
        (save_raw, "bin", "uint16"),
        (save_raw, "npy", "uint16"),  # as Dolma names them
        (save_raw, "tok", "uint16"),
        (save_as_llm_c, "bin", None),
        (save_as_llm_c, "bin", "uint16"),
    ],
)
def test_shards(save, suffix, dtype, tmp_path):
    for number, shard in zip([1, 2, 10, 11], SHARDS, strict=True):
        save(tmp_path / f"{number}.{suffix}", shard)
    source = eql.as_source(tmp_path / f"*.{suffix}", dtype=dtype)
    assert_same(list(source), SHARDS)
    assert source.names[2] == str(tmp_path / f"10.{suffix}")
    view = pickle.loads(pickle.dumps(eql.windows(source, 6, across=True)))
    assert_same(view["tokens"], TOKENS.reshape(5, 6))
    assert_same(eql.as_source(tmp_path / f"1.{suffix}", dtype=dtype)[:], SHARDS[0])


@pytest.mark.parametrize("name", ["a", "a.bin", "a.idx", "a.*", "*.idx"])
def test_the_names_of_a_pair(name, tmp_path):
    save_pair(tmp_path / "a", SHARDS)
    assert_same(list(eql.as_source(tmp_path / name)), SHARDS)


def test_pairs_whose_documents_have_sentences_or_never_end(tmp_path, key):
    save_pair(tmp_path / "a.v1", np.split(TOKENS[:12], 4), [0, 3, 3, 4])
    save_pair(tmp_path / "b.v1", np.split(TOKENS[12:], 3), [0])
    source = eql.as_source(tmp_path / "*.bin")
    assert source.lengths().tolist() == [9, 0, 3, 6, 6, 6]
    with pytest.raises(KeyError, match=r"the fields \['ids'\]. Name one"):
        eql.as_source({"ids": source}).lengths()
    assert len(eql.as_source(tmp_path / "b.v1")) == 3
    assert_same(eql.windows(source, 10, across=True)["tokens"], TOKENS.reshape(3, 10))
    rows = eql.pack_sequences(tmp_path / "*.bin", 12, key=key)[:]
    assert_same(np.sort(rows["tokens"][rows["segment_ids"] > 0]), TOKENS)


@pytest.mark.parametrize(
    "name, damage, message",
    [
        ("a.bin", lambda data: data[:-2], "has 58 bytes, but a.idx describes 60"),
        ("a.bin", lambda data: data + b"00", "has 62 bytes"),
        ("a.idx", lambda data: data[:-1], "is truncated"),
        ("a.idx", lambda data: data[:5], "not Megatron's"),
        ("a.idx", lambda data: data[:17] + b"\6" + data[18:], "of whole numbers"),
        ("a.idx", lambda data: data[:34] + b"\1" + data[35:], "lengths disagree"),
        ("a.idx", lambda data: data[:-8] + b"\11" + data[-7:], "out of order"),
    ],
)
def test_a_damaged_pair(name, damage, message, tmp_path):
    save_pair(tmp_path / "a", SHARDS)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        eql.as_source(tmp_path / "a")


@pytest.mark.parametrize(
    "name, dtype, message",
    [
        ("raw.bin", None, "dtype='uint16'"),
        ("raw.bin", "int64", "no whole number of int64"),
        ("raw.bin", "U2", "what numbers raw files hold"),
        ("pair.bin", "int32", "says that it holds uint16"),
        ("wide.npy", "uint16", "says that it holds int64"),
        ("cut.bin", None, "its header describes"),
        ("[pr]*.bin", "uint16", "there is none for .*raw.bin"),
        ("*.npy", None, "need one dtype"),
        ("n*", "uint16", "matches .*notes.txt"),
        ("*.nothing", None, "No file matches"),
        ("lost.idx", None, "lost.bin"),
    ],
)
def test_mistakes(name, dtype, message, tmp_path):
    save_raw(tmp_path / "raw.bin", TOKENS)
    save_pair(tmp_path / "pair", SHARDS)
    save_pair(tmp_path / "lost", SHARDS)
    (tmp_path / "lost.bin").unlink()
    np.save(tmp_path / "narrow.npy", TOKENS)
    np.save(tmp_path / "wide.npy", TOKENS.astype("i8"))
    save_as_llm_c(tmp_path / "cut.bin", TOKENS)
    (tmp_path / "cut.bin").write_bytes((tmp_path / "cut.bin").read_bytes()[:-2])
    (tmp_path / "notes.txt").write_text("ab")
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        eql.as_source(tmp_path / name, dtype=dtype)


@pytest.mark.slow
def test_more_shards_than_may_be_open(tmp_path):
    for number in range(1500):
        save_raw(tmp_path / f"{number}.bin", np.full(2, number, "u2"))
    code = """
        import resource, sys
        import numpy as np
        import eqloader as eql

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        shards = eql.as_source(sys.argv[1] + "/*.bin", dtype="uint16")
        found = eql.windows(shards, 3, across=True)["tokens"]
        assert (found.ravel() == np.arange(3000) // 2).all()
    """
    run_python(code, tmp_path)


def test_shards_beside_files_that_sort_otherwise(tmp_path):
    for number in (2, 10):
        np.save(tmp_path / f"{number}.npy", TOKENS)
        (tmp_path / f"{number}.txt").write_text(str(number))
    patterns = eql.as_source(tmp_path / "*.npy"), eql.files(tmp_path / "*.txt")
    assert [text for _, text in eql.as_source(patterns)] == [b"2", b"10"]


def test_a_format_with_a_header_is_not_read_as_raw_numbers(tmp_path):
    np.savez(tmp_path / "tokens.npz", np.arange(4))
    with pytest.raises(ValueError, match="its own format"):
        eql.as_source(tmp_path / "tokens.npz", dtype="uint8")


def test_a_pair_s_stem_that_also_names_megatron_s_cache(tmp_path):
    save_pair(tmp_path / "a", SHARDS)
    (tmp_path / "a/cache").mkdir(parents=True)
    assert_same(list(eql.as_source(tmp_path / "a")), SHARDS)
