"""The Python time that an image costs on its way to a GPU, against release 0.1.

One process can feed no more images a second than the inverse of this.
"""

from . import jpegs
from .release import ROOT, check_out, take_turns

ROUNDS = 15
LAYOUTS = [(1, 256), (8, 1024)]  # devices, and the global batch size


def host_cost(paths):
    import nvidia.dali  # noqa: F401  (without it, this case is skipped)

    jpegs.link_and_pack(paths)
    old = check_out("0.1", paths.scratch)
    contenders = {"release": old, "later": ROOT, "first": ROOT}
    lines = [
        "| Devices | Batch | Part | Release 0.1 | Now | Ratio | First epoch |",
        "|--:|--:|---|--:|--:|--:|--:|",
    ]
    for devices, batch_size in LAYOUTS:
        arguments = paths.scratch / "original", devices, batch_size
        times = take_turns("host_cost_worker.py", contenders, arguments, ROUNDS)
        for part, *results in zip(["all", "`read`"], *times.values(), strict=True):
            release, later, first = results
            ratio = later / release
            lines.append(
                f"| {devices} | {batch_size:,} | {part} | {release:.1f} µs | "
                f"{later:.1f} µs | {ratio:.2f} | {first:.1f} µs |"
            )
    return "\n".join(lines)


MEASUREMENTS = {"host-cost": ("The host's cost for an image, less decoding", host_cost)}
