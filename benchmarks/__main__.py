import argparse
import os
import tempfile
from pathlib import Path

import jax

from . import report
from .case import Paths, Skip
from .cases import CASES, MEASUREMENTS
from .race import race

ROOT = Path(__file__).parents[1]
NAMES = [*CASES, *MEASUREMENTS]

parser = argparse.ArgumentParser(
    "python -m benchmarks", description="Race eqloader against its peers."
)
parser.add_argument(
    "--only", nargs="+", choices=NAMES, help="print these, and leave the docs alone"
)
parser.add_argument(
    "--fashion",
    type=Path,
    default="/usr/share/datasets/fashion-mnist",
    help="Fashion-MNIST's IDX files",
)
parser.add_argument(
    "--images",
    type=Path,
    default=ROOT.parent / "shared/imagenet-sample/images",
    help="class folders of JPEGs",
)
parser.add_argument("--scratch", type=Path, help="a folder on a disk with 4 GB free")
parser.add_argument(
    "--brief", action="store_true", help="three rounds, against the GPU's peers alone"
)
args = parser.parse_args()
if args.brief and not args.only:
    parser.error("--brief needs --only")

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the contenders share a GPU
sections, races = [report.machine()], []
print(sections[0])
for name in args.only or NAMES:
    with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:  # each has its own
        paths = Paths(Path(scratch), args.fashion.resolve(), args.images.resolve())
        title = CASES[name].title if name in CASES else MEASUREMENTS[name][0]
        ratios = ""
        try:
            if name in CASES:
                case = CASES[name].brief() if args.brief else CASES[name]
                races.append((case, race(name, case, paths)))
                text = report.times(races[-1][1])
                ratios = report.every_ratio(*races[-1])
            else:
                text = MEASUREMENTS[name][1](paths)
        except Skip as reason:
            text = f"Skipped: {reason}."
        except ModuleNotFoundError as missing:
            text = f"Skipped: {missing.name} is not installed."
        sections.append(f"### {title}\n\n{text}")
        print(f"\n{sections[-1]}\n\n{ratios}".rstrip(), flush=True)

if not args.only:
    backend = jax.default_backend()
    report.chart(races, ROOT / f"docs/performance-{backend}.png")
    chart = f"![Median times](performance-{backend}.png)"
    summary = "\n\n".join([sections[0], report.summary(races), chart])
    report.publish(ROOT / "docs/performance.md", backend, summary)
    report.publish(ROOT / "benchmarks/README.md", backend, "\n\n".join(sections))
