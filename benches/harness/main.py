"""Builds the workload, times superfile and its peers, and prints the ratios against the targets."""

import argparse
import json
import os
import platform
import re
import shlex
import sys
import time
from importlib.metadata import version
from pathlib import Path

from . import BENCHES, CACHE
from .charts import draw_charts
from .report import read_suites, write_report
from .runner import Runner
from .suites import ENGINES, SUITES
from .workload import Workload


def conditions(seed: int) -> dict[str, object]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    tantivy = re.findall(r'name = "tantivy"\nversion = "(.*)"', (BENCHES / "tantivy-peer/Cargo.lock").read_text())
    peers = [f"tantivy {tantivy[0]}", *(f"{name} {version(name)}" for name in ("infino", "pylance", "faiss-cpu"))]
    return {
        "Command": f"`{shlex.join(['python3', 'benches/run.py', *sys.argv[1:]])}`",
        "Date": time.strftime("%Y-%m-%d %H:%M"),
        "Machine": f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB",
        "Peers": ", ".join(peers),
        "Seed": seed,
    }


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run.py", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", help=f"default: all of {', '.join(SUITES)}; a word such as text or small picks several")
    add("--engines", type=lambda names: names.split(","), default=ENGINES, help=f"default: {','.join(ENGINES)}")
    add("--seed", type=int, default=1, help="for queries and probes")
    add("--binary", type=lambda path: Path(path).resolve(), help="a built benches/superfile, in place of building it")
    add("--package", type=Path, help="the Python package's wheel or its built lib_native.so, in place of building it")
    add("--shell", type=lambda path: Path(path).resolve(), help="a built shell, in place of building it")
    add("--results", type=Path, help="where raw results, report.md and charts go; default: in the cache")
    add("--reuse", action="store_true", help="keep the peers' tables, and their load times, from an earlier run")
    add("--patience", type=float, default=1, help="multiplies the time allowed to each pass")
    add("--sample", type=int, metavar="ROWS", help="cut every corpus to about 5,000 rows, say, to check the scripts")
    add("--prepare", action="store_true", help="only make the whole workload")
    add("--report", action="store_true", help="only report on the results that are there")
    args = parser.parse_args()
    for word in args.suites:
        if not any(word in (name, *name.split("-")) for name in SUITES):
            parser.error(f"there is no suite {word}")
    if unknown := set(args.engines) - set(ENGINES):
        parser.error(f"there is no engine {unknown.pop()}")
    args.suites = [name for name in SUITES if not args.suites or {name, *name.split("-")} & set(args.suites)]
    return args


def main() -> None:
    args = arguments()
    workload = Workload(CACHE, args.seed, args.sample)
    if args.prepare:
        return workload.make_all()
    results = args.results or workload.folder / f"results-{args.seed}"
    runner = Runner(workload, results, args.engines, args.binary, args.reuse, args.patience)
    runner.package, runner.shell = args.package, args.shell
    if not args.report:
        results.mkdir(parents=True, exist_ok=True)
        with (results / "runs.json").open("a") as runs:
            print(json.dumps(conditions(args.seed)), file=runs)
        for name in args.suites:
            start = time.perf_counter()
            runner.start(name)
            SUITES[name](runner)
            print(f"== {name} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
    if not (suites := read_suites(results)):
        sys.exit("\n".join([*runner.failures, f"there are no results in {results}"]))
    print(write_report(results, suites))
    draw_charts(results, suites)
    print(f"\nEvery figure, and the charts: {results}", file=sys.stderr)
    if runner.failures:
        sys.exit("\n".join(["These failed:", *runner.failures]))


if __name__ == "__main__":
    main()
