"""Results as Markdown and as a chart."""

import importlib.metadata
import os
import platform
import re
from pathlib import Path

import jax
import psutil

from .case import Case
from .race import Result

_PACKAGES = (
    "jax equinox numpy pillow cykooz-resizer nvidia-dali-cuda120 nvidia-dali-cuda130 "
    "torch grain jax-dataloader cyreal spdl litdata s3fs"
)


def machine() -> str:
    info = Path("/proc/cpuinfo")
    model = (
        re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    )
    device = jax.devices()[0]
    versions = [f"Python {platform.python_version()}"]
    installed = {
        d.name.lower().replace("_", "-"): d.version
        for d in importlib.metadata.distributions()
    }
    versions += [
        f"{name} {installed[name]}" for name in _PACKAGES.split() if name in installed
    ]
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.processor()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{'no GPU' if device.platform == 'cpu' else device.device_kind}. "
        f"{', '.join(versions)}."
    )


def _time(seconds: float) -> str:
    return f"{1000 * seconds:,.{int(seconds < 0.1)}f} ms"


def times(results: dict[str, Result]) -> str:
    lines = [
        "| | Median | Range | First batch | Peak memory |",
        "|---|--:|--:|--:|--:|",
    ]
    for name, r in results.items():
        if not r.skipped:
            spread = f"{_time(min(r.times))[:-3]} to {_time(max(r.times))}"
            lines.append(
                f"| {name} | {_time(r.median)} | {spread} | {r.first:.2f} s | "
                f"{r.memory / 1e6:,.0f} MB |"
            )
    lines += [
        f"\nSkipped {name}: {r.skipped}." for name, r in results.items() if r.skipped
    ]
    return "\n".join(lines)


def _ratios(case: Case, results: dict[str, Result]) -> list[tuple[float, str, str]]:
    return [
        (results[peer].median / results[ours].median, ours, peer)
        for ours, peer, _ in case.ratios
        if not (results[ours].skipped or results[peer].skipped)
    ]


def _figure(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 10 else 0}f}"


def every_ratio(case: Case, results: dict[str, Result]) -> str:
    rows = [
        f"| {ours} | {peer} | {_figure(ratio)} x |"
        for ratio, ours, peer in _ratios(case, results)
    ]
    head = ["| Speed of | against | Ratio |", "|---|---|--:|"]
    return "\n".join(head + rows) if rows else ""


def summary(races: list[tuple[Case, dict[str, Result]]]) -> str:
    """A row for each case, where a peer counts with its fastest setting alone.

    What follows the first comma in a contender's name is its setting.
    """
    lines = ["| Work | Our speed over each peer's |", "|---|---|"]
    for case, results in races:
        lowest: dict[str, dict[str, float]] = {}
        for ratio, ours, peer in _ratios(case, results):
            if not peer.startswith("eqloader"):
                own = lowest.setdefault(ours.partition(", ")[2], {})
                family = peer.partition(", ")[0]
                own[family] = min(ratio, own.get(family, ratio))
        parts = [
            f"*{setting}:* " * (case.shown > 1)
            + ", ".join(f"{peer} **{_figure(ratio)}**" for peer, ratio in own.items())
            for setting, own in list(lowest.items())[: case.shown]
        ]
        if parts:
            lines.append(f"| {case.title} | {'; '.join(parts)} |")
    return "\n".join(lines)


def chart(races: list[tuple[Case, dict[str, Result]]], path: Path) -> None:
    from matplotlib.figure import Figure

    races = [
        (c, {n: r for n, r in rs.items() if not r.skipped})
        for c, rs in races
        if c.chart
    ]
    if not races:
        return
    heights = [len(results) + 1 for _, results in races]
    figure = Figure(figsize=(8, 0.3 * sum(heights) + 0.5), layout="constrained")
    panels = figure.subplots(len(races), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (case, results) in zip(panels, races, strict=True):
        names = sorted(results, key=lambda name: -results[name].median)
        medians = [results[name].median for name in names]
        colours = [
            "#1b7f79" if name.startswith("eqloader") else "#b5b5b5" for name in names
        ]
        axes.bar_label(
            axes.barh(names, medians, color=colours), [*map(_time, medians)], padding=4
        )
        axes.set_title(case.title, loc="left", fontsize=10, fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.18 * medians[0]))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)


def publish(page: Path, section: str, text: str) -> None:
    """Replace what stands between the section's two markers."""
    start, end = f"<!-- {section} results -->", f"<!-- end of {section} results -->"
    before, rest = page.read_text().split(start)
    page.write_text(f"{before}{start}\n{text}\n{end}{rest.split(end)[1]}")
