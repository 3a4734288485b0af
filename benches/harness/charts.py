"""Draws the results."""

from collections.abc import Callable
from pathlib import Path

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from . import RECALL, US
from .queries import SHAPES
from .results import Suite, mean_us

COLOURS = {US: "#d1495b", "tantivy": "#00798c", "faiss": "#00798c", "infino": "#edae49", "lance": "#66a182"}


def text_panel(axes: Axes, suite: Suite) -> None:
    """Each shape's times, over the queries that every engine reached."""
    engines = [engine for engine in suite.records if len(suite.select(engine, "top10")) == len(SHAPES)]
    for row, shape in enumerate(SHAPES):
        times = {engine: suite.one(engine, "top10", shape)["best_us"] for engine in engines}
        shared = min(map(len, times.values()), default=0)
        axes.axhline(row, color="#e8e8e8", zorder=0)
        for engine, marker in zip(engines, "oDs^", strict=False):
            label = engine if row == 0 else None
            axes.scatter(sum(times[engine][:shared]) / shared, row, color=COLOURS[engine], marker=marker, label=label)
    axes.set_yticks(range(len(SHAPES)), list(SHAPES))
    axes.set(xscale="log", xlabel="µs for the top 10 (less is better)", ylim=(len(SHAPES) - 0.5, -0.5))


def vector_panel(axes: Axes, suite: Suite) -> None:
    for engine, job in [(US, "resident"), *((engine, "search") for engine in suite.records)]:
        if records := suite.select(engine, job):
            label = f"{US}, resident" if job == "resident" else engine
            style = "^--" if job == "resident" or engine.endswith("hnsw") else "o-"
            times, recalls = [mean_us(record) for record in records], [record["recall"] for record in records]
            axes.plot(times, recalls, style, color=COLOURS[engine.split("-")[0]], markersize=5, label=label)
    axes.axhline(RECALL, color="#cccccc", zorder=0)
    axes.set(xscale="log", xlabel="µs for the top 10 (less is better)", ylabel="recall", ylim=(0.9, 1.002))


def draw(path: Path, suites: list[Suite], panel: Callable[[Axes, Suite], None]) -> None:
    if not suites:
        return
    figure = Figure(figsize=(max(5.5 * len(suites), 7), 4.2), layout="constrained")
    legend: dict[str, Artist] = {}
    for axes, suite in zip(figure.subplots(1, len(suites), squeeze=False)[0], suites, strict=True):
        panel(axes, suite)
        loads = [record for records in suite.records.values() for record in records if "rows" in record]
        axes.set_title(f"{loads[0]['rows']:,} rows")
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
        handles, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    figure.legend(handles=list(legend.values()), loc="outside lower center", ncols=4, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": US}):
        figure.savefig(path.with_suffix(".svg"), metadata={"Date": None})
    figure.savefig(path.with_suffix(".png"), dpi=120)


def draw_charts(folder: Path, suites: list[Suite]) -> None:
    draw(folder / "text", [suite for suite in suites if suite.name in ("text-small", "text-large")], text_panel)
    draw(folder / "vector", [suite for suite in suites if suite.name in ("vector-200k", "vector-2m")], vector_panel)
