"""What it costs to check each page when it is first read, against release 0.2."""

from . import arrays, jpegs, large_rows, sequences
from .release import ROOT, check_out, take_turns

ROUNDS = 9
# What each case is called, the store that it reads, and what writes that.
STORES = {
    "Fashion-MNIST": ("fashion", arrays.pack_fashion),
    "JPEGs": ("original", jpegs.link_and_pack),
    "Packed documents": ("documents", sequences.write_documents),
    "Rows of 150 kB": ("rows", large_rows.write),
    "The same, from the disk": ("rows", large_rows.write),
}


def checking(paths):
    packages = {"now": ROOT, "release": check_out("0.2", paths.scratch)}
    lines = [
        "| Store | First epoch | In 0.2 | Ratio | Second epoch | In 0.2 | Ratio |",
        "|---|--:|--:|--:|--:|--:|--:|",
    ]
    for title, (store, write) in STORES.items():
        write(paths)
        arguments = paths.scratch / store, "disk" in title
        times = take_turns("checking_worker.py", packages, arguments, ROUNDS)
        cells = [
            f"{1000 * now:,.0f} ms | {1000 * then:,.0f} ms | {now / then:.2f}"
            for now, then in zip(*times.values(), strict=True)
        ]
        lines.append(f"| {title} | {' | '.join(cells)} |")
    return "\n".join(lines)


MEASUREMENTS = {"checking": ("Checking pages", checking)}
