"""The race's saved figures as a picture: a line for each step, and a mark for each contender."""

import json
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter
from options import Options
from race import AT_BEST
from report import Report

STEPS = {
    "commit_100": "Upsert 100 rows",
    "upsert_1pct": "Upsert 1% of the rows",
    "lookup": "One row by key",
    "aggregate_first": "Grouped sum, first run",
    "aggregate": "Grouped sum",
    "aggregate_compacted": "Grouped sum, compacted",
    "scan": "Scan all rows",
    "load": "Load",
    "compact": "Compact",
}


class Mark(NamedTuple):
    label: str
    shape: str
    colour: str
    is_filled: bool
    # From the step's line, so that equal times do not hide each other.
    offset: float


MARKS = {
    "grebe-mor": Mark("Grebe, merge-on-read", "o", "#d55e00", True, -0.24),
    "grebe-cow": Mark("Grebe, copy-on-write", "o", "#d55e00", False, -0.1),
    "delta-rs": Mark("delta-rs", "s", "#0072b2", True, 0.04),
    "lance": Mark("Lance", "^", "#009e73", True, 0.16),
    "ducklake": Mark("DuckLake", "v", "#7b5ea7", True, 0.28),
    "spark-mor": Mark("Hudi on Spark, merge-on-read", "D", "#555555", True, 0.1),
    "spark-cow": Mark("Hudi on Spark, copy-on-write", "D", "#555555", False, 0.1),
}


def draw(seconds: dict[str, dict[str, float]], title: str) -> Figure:
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    axes = figure.subplots()
    for name, steps in seconds.items():
        mark = MARKS[name]
        # Its compaction finds nothing to do, since each of its writes is a rewrite.
        shown = [it for it in steps if (name, it) != ("delta-rs", "compact")]
        axes.scatter(
            [steps[it] for it in shown],
            [list(STEPS).index(it) + mark.offset for it in shown],
            s=60 if name.startswith("grebe") else 28,
            marker=mark.shape,
            edgecolors=mark.colour,
            facecolors=mark.colour if mark.is_filled else "none",
            linewidths=1.3,
            label=mark.label,
            zorder=3,
        )
    for row in range(0, len(STEPS), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f2f2f2", linewidth=0)
    axes.set_yticks(range(len(STEPS)), list(STEPS.values()))
    axes.set_ylim(len(STEPS) - 0.5, -0.5)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda at, _: f"{at:g} s" if at >= 1 else f"{at * 1000:g} ms")
    )
    axes.set_xlabel("Time, on a log scale; left is faster")
    axes.set_title(title, loc="left", fontsize=10)
    axes.grid(axis="x", color="#cccccc")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    return figure


def measure(options: Options) -> Report:
    race = json.loads(options.result_file("race", "json").read_text())
    keys = ", text keys" if options.uuid_keys else ""
    title = f"TPC-H orders at scale {race['options']['scale']:g}{keys}; {race['machine']}"
    title += "\nGrebe without automatic compaction; each peer at its fastest setting for the step"
    figure = draw(
        {name: it for name, it in race["tables"][AT_BEST].items() if name in MARKS}, title
    )
    svg, png = (options.result_file("race", it) for it in ("svg", "png"))
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "race"}):
        figure.savefig(svg, metadata={"Date": None})
    figure.savefig(png, dpi=120)
    return Report([f"![The race]({svg.name})"])
