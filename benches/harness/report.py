"""Turns raw results into Markdown: the targets first, then the figures behind them."""

import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from . import US
from .results import NotMeasured, Record, Suite, mean_us
from .suites import SUITES
from .targets import TARGETS, Target

FIGURES = {
    "seconds": "{:,.2f} s",
    "peak_mb": "peak {:,.0f} MB",
    "disk_mb": "{:,.0f} MB on disk",
    "files": "files: {}",
    "per_second": "{:,.0f} a second",
    "rounds": "rounds: {}",
    "requests": "requests: {}",
    "mb": "{:,.2f} MB",
    "recall": "recall {:.3f}",
}


def read_suites(folder: Path) -> list[Suite]:
    return [suite for name in SUITES if (suite := Suite.read(folder / name)).records]


def kind(suite: Suite) -> str:
    return suite.name.split("-")[0]


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def verdict(target: Target, suite: Suite) -> str:
    try:
        measured, met = target.measure(suite)
    except NotMeasured:
        return "not measured"
    return measured if met else f"**missed:** {measured}"


def describe(record: Record, ours: list[Record]) -> str:
    parts = []
    if "best_us" in record:
        parts.append(f"{mean_us(record):,.1f} µs")
        if record["job"] in ("rows", "take"):
            parts.append(f"first pass {mean_us(record, 'first_us'):,.1f}")
    parts += [form.format(record[name]) for name, form in FIGURES.items() if record.get(name) is not None]
    if record.get("earlier_run"):
        parts.append("from an earlier run")
    if isinstance(record.get("found"), list) and ours:
        theirs, mine = map(sum, zip(*zip(record["found"], ours[0]["found"], strict=False), strict=True))
        if abs(theirs - mine) > 0.05 * mine:
            parts.append(f"found {theirs:,} rows to our {mine:,}")
    return ", ".join(parts)


def figures(suite: Suite) -> str:
    cases = dict.fromkeys((record["job"], record["case"]) for records in suite.records.values() for record in records)
    rows = []
    for job, case in cases:
        ours = suite.select(US, job, case)
        cells = [dict.fromkeys(describe(r, ours) for r in suite.select(engine, job, case)) for engine in suite.records]
        rows.append([job, case, *("; ".join(cell) for cell in cells)])
    return markdown_table(["Job", "Case", *suite.records], [row for row in rows if any(row[2:])])


def interfaces(suite: Suite) -> str:
    """Microseconds for each feature through each interface."""
    times = {(r["case"], r["job"]): f"{mean_us(r):,.0f}" for rs in suite.records.values() for r in rs if "best_us" in r}
    features, jobs = (list(dict.fromkeys(names)) for names in zip(*times, strict=True))
    return markdown_table(["µs", *jobs], [[name, *(times.get((name, job), "") for job in jobs)] for name in features])


def target_sections(suites: list[Suite]) -> Iterator[str]:
    suites = [suite for suite in suites if kind(suite) in TARGETS]
    for name, group in groupby(sorted(suites, key=lambda suite: list(TARGETS).index(kind(suite))), kind):
        columns = list(group)
        rows = [[target.job, target.goal, *(verdict(target, suite) for suite in columns)] for target in TARGETS[name]]
        yield f"## Targets: {name}"
        yield markdown_table(["Job", "Target", *(suite.name for suite in columns)], rows)


def write_report(folder: Path, suites: list[Suite]) -> str:
    """Writes `report.md`, and returns its first part: the runs and the targets."""
    runs = [json.loads(line) for line in (folder / "runs.json").read_text().splitlines()]
    summary = ["# Benchmark", *("\n".join(f"- {name}: {value}" for name, value in run.items()) for run in runs)]
    summary += target_sections(suites)
    details = [
        f"## Figures: {suite.name}\n\n{figures(suite) if kind(suite) in TARGETS else interfaces(suite)}"
        for suite in suites
    ]
    (folder / "report.md").write_text("\n\n".join(summary + details) + "\n")
    return "\n\n".join(summary)
