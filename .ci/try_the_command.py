"""Run every subcommand of the installed `eqloader`, in the current folder."""

import gzip
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import eqloader as eql
from eqloader import images


def eqloader(*arguments):
    command = Path(sys.executable).with_name("eqloader")
    subprocess.run([command, *arguments], check=True, stdout=subprocess.DEVNULL)


Path("photos/teal").mkdir(parents=True)
for suffix in ("avif", "jpg", "png", "webp"):
    Image.new("RGB", (32, 24), "teal").save(f"photos/teal/{suffix}.{suffix}")
pq.write_table(pa.table({"x": [1.0, 2.0]}), "table.parquet")
Path("table.csv.gz").write_bytes(gzip.compress("label,x\n1,2\n".encode("utf-16")))

eqloader("--help")
for subcommand in ("pack", "info", "verify", "show"):
    eqloader(subcommand, "--help")
eqloader("pack", "table.parquet", "table.store")
eqloader("pack", "table.csv.gz", "csv.store")
eqloader("pack", "photos", "photos.store")
eqloader("info", "photos.store")
eqloader("verify", "photos.store")
eqloader("show", "photos.store", "-o", "samples.png")

assert eql.open_store("table.store")["x"].tolist() == [1, 2]
assert eql.open_store("csv.store")["features"].tolist() == [[2]]
(batch,) = eql.Dataloader("photos.store", 4, decode=images.Decode(images.Resize(8)))()
assert batch.count == 4
assert abs(batch.data["image"][..., 1].astype(int) - 128).max() <= 3
