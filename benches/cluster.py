"""Measures a cluster on one machine: how a load scales, what a search moves, and what a task costs.

    python benches/cluster.py target/release text-x10.parquet

The Parquet file needs the columns id and body. Each executor is held to one core with taskset. So that
two executors have exactly twice the processor of one, the client and the scheduler share the executors' cores.
"""

import argparse
import contextlib
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

TOP_10 = "SELECT id, score FROM docs WHERE bm25_match(body, 'the water of life') ORDER BY score LIMIT 10"
QUERIES = {
    "top 10": TOP_10,
    "count": "SELECT count(*) FROM docs WHERE bm25_match(body, 'water life')",
    "facets": "SELECT id % 8, count(*) FROM docs WHERE bm25_match(body, 'water life') GROUP BY 1 ORDER BY 1",
}


def on_cores(cores: Sequence[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cores))]


def quoted(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


@dataclass(frozen=True)
class Shell:
    """The superfile shell on some cores, with a cluster or without."""

    binaries: Path
    cores: Sequence[int]
    scheduler: str | None = None

    def run(self, *statements: str) -> tuple[str, float]:
        """The output, and the seconds from start to exit."""
        command = [*on_cores(self.cores), str(self.binaries / "superfile"), "--quiet", "--format=csv"]
        command += [f"--rc={os.devnull}", *([f"--cluster={self.scheduler}"] if self.scheduler else [])]
        script = "".join(f"{statement};\n" for statement in statements)
        started = time.perf_counter()
        output = subprocess.run(command, input=script, stdout=subprocess.PIPE, text=True, check=True).stdout
        return output, time.perf_counter() - started

    def milliseconds(self, setup: Sequence[str], query: str, repeats: int) -> float:
        """The time of one warm run: what `repeats` more of them add to a session, in the median of three."""
        extra = (self.run(*setup, *[query] * (repeats + 1))[1] - self.run(*setup, query)[1] for _ in range(3))
        return statistics.median(extra) / repeats * 1000


@contextlib.contextmanager
def cluster(binaries: Path, cores: Sequence[int], work: Path) -> Iterator[Shell]:
    """A scheduler, and an executor on each of these cores."""
    with contextlib.ExitStack() as running:

        def start(cores: Sequence[int], *arguments: str) -> str:
            command = [*on_cores(cores), str(binaries / "superfile-cluster"), *arguments]
            process = running.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            running.callback(process.kill)
            ready = re.search(r"ready at (\S+)", process.stdout.readline() if process.stdout else "")
            if not ready:
                raise SystemExit(f"the {arguments[0]} did not start")
            return ready[1]

        scheduler = start(cores, "scheduler", "--port=0")
        for core in cores:
            start([core], "executor", f"--scheduler={scheduler}", "--cores=1", f"--work-dir={work}")
        yield Shell(binaries, cores, scheduler)


def load(shell: Shell, source: Path, table: Path, settings: Sequence[str], options: str) -> float:
    shutil.rmtree(table, ignore_errors=True)
    copy = f"COPY (SELECT * FROM {quoted(source)}) TO {quoted(table)} STORED AS SUPERFILE OPTIONS ({options})"
    pieces = re.search(
        r"on=cluster.*?pieces=(\d+)", shell.run(*settings, f"EXPLAIN FORMAT indent {copy}")[0], re.DOTALL
    )
    if shell.scheduler and not pieces:
        raise SystemExit("the file is too small to be cut into pieces")
    output, seconds = shell.run(*settings, copy)
    where = f"{len(shell.cores)} executor(s), {pieces[1]} pieces" if pieces else f"no cluster, {len(shell.cores)} core"
    print(f"load, {where}: {output.split()[-1]} rows in {seconds:.2f} s", flush=True)
    return seconds


def queries(shell: Shell, table: Path, repeats: int) -> None:
    alone = Shell(shell.binaries, shell.cores)
    opening = f"CREATE EXTERNAL TABLE docs STORED AS SUPERFILE LOCATION {quoted(table)}"
    for setup in ([opening, f"SET datafusion.execution.target_partitions = {len(shell.cores)}"], [opening]):
        metrics = dict(re.findall(r"cluster_(tasks|rows)=(\d+)", shell.run(*setup, f"EXPLAIN ANALYZE {TOP_10}")[0]))
        tasks, rows = int(metrics["tasks"]), int(metrics["rows"])
        print(f"with {tasks} tasks, a top 10 moves {rows / tasks:.1f} rows for each task")
        for name, query in QUERIES.items():
            if shell.run(*setup, query)[0] != alone.run(opening, query)[0]:
                raise SystemExit(f"the cluster's answer differs: {query}")
            there, here = shell.milliseconds(setup, query, repeats), alone.milliseconds([opening], query, repeats)
            print(f"  {name}: {there:.2f} ms on the cluster, {here:.2f} ms alone ({there - here:+.2f} ms)", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binaries", type=Path, help="a folder with superfile and superfile-cluster")
    parser.add_argument("source", type=Path, help="a Parquet file")
    parser.add_argument("--options", default="'superfile.text' 'body'", help="the new table's OPTIONS")
    parser.add_argument("--repeats", type=int, default=30, help="runs of each query in one session")
    parser.add_argument("--small", action="store_true", help="cut even a small file into pieces")
    arguments = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        raise SystemExit("this needs two cores")
    binaries, source = arguments.binaries.resolve(), arguments.source.resolve()
    settings = ["SET datafusion.optimizer.repartition_file_min_size = 1"] if arguments.small else []
    with open(source, "rb") as file:
        # Every load then finds it in the page cache.
        while file.read(1 << 24):
            pass

    with tempfile.TemporaryDirectory() as folder:
        work, table = Path(folder), Path(folder) / "docs"
        load(Shell(binaries, cores[:1]), source, table, settings, arguments.options)
        with cluster(binaries, cores[:1], work) as shell:
            one = load(shell, source, table, settings, arguments.options)
        with cluster(binaries, cores, work) as shell:
            two = load(shell, source, table, settings, arguments.options)
            print(f"two executors load {one / two:.2f}x as fast as one")
            queries(shell, table, arguments.repeats)


if __name__ == "__main__":
    main()
