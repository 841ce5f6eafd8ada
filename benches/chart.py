"""Draws a benchmark's results as an SVG file beside them.

Usage: chart.py RESULTS.json
"""

import json
import sys
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

Json = dict[str, Any]


class Bar(NamedTuple):
    label: str
    platform: str
    value: float


class Panel(NamedTuple):
    title: str
    bars: list[Bar]
    format: str = "%.0f"


def panels(results: Json) -> list[Panel]:
    if "trials" not in results:
        bars = [Bar(name, results["platform"], rate) for name, rate in results["gigabytes_per_second"].items()]
        return [Panel("Stages of the load path, in GB/s of their input (more is better)", bars, "%.1f")]
    if "suites" in results["set_up"]:
        return [suite_panel(trial) for trial in results["trials"]]
    queries, loads = [], []
    for trial in results["trials"]:
        for series in trial["series"]:
            label = series["name"] if len(results["trials"]) == 1 else f"{trial['name']}: {series['name']}"
            if series["queries"]:
                queries.append(Bar(label, series["platform"], mean(series)))
            if "load" in series:
                loads.append(Bar(label, series["platform"], median(series["load"]["ms"])))
    return [
        Panel("Geometric mean of the 22 queries, in ms (less is better)", queries),
        Panel("Loading all tables, in ms (less is better)", loads),
    ]


def suite_panel(trial: Json) -> Panel:
    bars = [Bar(series["name"], series["platform"], mean(series)) for series in trial["series"]]
    count = len(trial["series"][0]["queries"])
    return Panel(f"{trial['name']}: geometric mean of {count} queries, in ms (less is better)", bars)


def mean(series: Json) -> float:
    return geometric_mean(median(runs["ms"]) for runs in series["queries"].values())


def main() -> None:
    path = Path(sys.argv[1])
    results = json.loads(path.read_text())
    drawn = [panel for panel in panels(results) if panel.bars]
    heights = [0.9 + 0.28 * len(panel.bars) for panel in drawn]

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart", "ytick.left": False})
    figure = Figure(figsize=(8.5, 0.3 + sum(heights)), layout="constrained")
    for axes, panel in zip(figure.subplots(len(drawn), squeeze=False, height_ratios=heights).flat, drawn, strict=False):
        bars = axes.barh(
            [f"{bar.label} ({bar.platform})" for bar in panel.bars],
            [bar.value for bar in panel.bars],
            color=["#9aa5b1" if bar.platform == "native" else "#1f6feb" for bar in panel.bars],
        )
        axes.bar_label(bars, fmt=panel.format, padding=3)
        axes.set_ylim(len(panel.bars) - 0.4, -0.6)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_xlabel(panel.title)
    if set_up := results.get("set_up"):
        scale = "Scale factor" if "suites" in set_up else "TPC-H SF"
        figure.suptitle(f"{scale} {set_up['scale']:g}, {set_up['threads']} threads of {results['processor']}")
    figure.savefig(path.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
