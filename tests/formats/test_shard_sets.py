"""Which files make up a split, and whether all are there."""

import pytest
from braceexpand import braceexpand
from downloads import parquet_file

CARD = """---
configs:
- config_name: en
  data_files:
  - {split: train, path: en/2023*}
  - {split: test, path: [en/2024.parquet]}
- config_name: fr
  data_dir: fr
---
"""


def tables(pattern):
    names = braceexpand(pattern + ".parquet")
    return {name: parquet_file({"x": [n]}) for n, name in enumerate(names)}


@pytest.mark.parametrize(
    "pattern",
    [
        "x-0000{0,1}-of-00002",
        "x_{0,1}",
        "part-{1,2}",
        "{1f0c7a52,9b3e64d1}-0",
        "k={1,2}/a",
    ],
)
def test_marked_shards_are_joined(pack, unpacked, pattern):
    assert pack(unpacked(tables(pattern)))["x"].tolist() == [0, 1]


@pytest.mark.parametrize(
    "pattern, message",
    [
        ("x-0000{0,2}-of-00003", "lacks 1 of the 3 shards"),
        ("x_{0,2}", "lacks 1 of the shards"),
        ("x-00000-of-0000{1,2}", "several exports"),
        ("plant{1,2}", "may not belong together"),
        ("{2023,2024}", "may not belong together"),
    ],
)
def test_others_need_the_user_s_pattern(pack, unpacked, pattern, message):
    with pytest.raises(ValueError, match=message):
        pack(unpacked(tables(pattern)))
    assert len(pack("data/*.parquet")) == 2


@pytest.mark.parametrize("other", ["train_1k", "train.clean.100", "2020_train"])
def test_splits_with_like_names_stay_apart(pack, unpacked, other):
    folder = unpacked(tables(f"data/{{train,{other}}}-00000-of-00001"))
    with pytest.raises(ValueError, match="holds the splits"):
        pack(folder)
    assert [pack(folder, split=x)["x"].tolist() for x in ("train", other)] == [[0], [1]]


def test_a_card_declares_configurations_and_splits(pack, unpacked):
    folder = unpacked(tables("{en/{2023a,2023b,2024},fr/train}") | {"README.md": CARD})
    with pytest.raises(ValueError, match=r"\['en/test', 'en/train', 'fr/train'\]"):
        pack(folder, split="train")
    for split, values in {"en/train": [0, 1], "en/test": [2], "fr/train": [3]}.items():
        assert pack(folder, split=split)["x"].tolist() == values


def test_iceberg_is_refused(pack, unpacked):
    unpacked(tables("data/00000-0-1f0c7a52") | {"metadata/v1.metadata.json": "{}"})
    for source in ("data", "data/data"):
        with pytest.raises(ValueError, match="Iceberg"):
            pack(source)
