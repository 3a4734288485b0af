"""Runs engines as processes, builds each of their tables once, and stores what they report."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from . import BENCHES, US
from .results import Record
from .workload import Workload


class EngineError(Exception):
    pass


def cargo_build(*arguments: str) -> list[Record]:
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", *arguments]
    output = subprocess.run(command, cwd=BENCHES.parent, check=True, stdout=subprocess.PIPE).stdout
    return [json.loads(line) for line in output.splitlines()]


def cargo_executable(*arguments: str) -> str:
    return str([path for message in cargo_build(*arguments) if (path := message.get("executable"))][-1])


def cargo_library() -> str:
    """The native part of our Python package."""
    files = (path for message in cargo_build("--lib") for path in message.get("filenames", []))
    return str(next(path for path in files if path.endswith("lib_native.so")))


def extent(corpus: Path) -> dict[str, int]:
    dimensions = [field.type.list_size for field in pq.read_schema(corpus) if field.name == "embedding"]
    return {"rows": pq.read_metadata(corpus).num_rows, "dimensions": sum(dimensions)}


def footprint(engine: str, table: Path) -> dict[str, float]:
    sizes = {"disk_mb": sum(path.stat().st_size for path in table.rglob("*") if path.is_file()) / 1e6}
    if engine == US:
        files = [pq.read_metadata(path) for path in table.glob("data/**/*.parquet")]
        groups = [file.row_group(number) for file in files for number in range(file.num_row_groups)]
        columns = sum(group.column(n).total_compressed_size for group in groups for n in range(group.num_columns))
        sizes |= {"files": len(files), "index_mb": sizes["disk_mb"] - columns / 1e6}
    return sizes


def bring_into_page_cache(*paths: Path) -> None:
    """No engine's time may depend on how long ago its files were last used."""
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            while file.read(1 << 24):
                pass


class Runner:
    def __init__(
        self, workload: Workload, results: Path, engines: list[str], binary: Path | None, reuse: bool, patience: float
    ) -> None:
        """`patience` multiplies the time allowed to each pass. `reuse` keeps the peers' tables from an earlier run."""
        self.workload, self.results, self.engines = workload, results, engines
        self.binary, self.reuse, self.patience = binary, reuse, patience
        self.suite = ""
        self.package: Path | None = None
        self.shell: Path | None = None
        self.environment: dict[str, str] = {}
        self.failures: list[str] = []
        self.built: set[Path] = set()
        self.tables = workload.folder / "tables"
        self.tables.mkdir(exist_ok=True)

    @cached_property
    def superfile(self) -> str:
        return str(self.binary or cargo_executable("--bench", "superfile"))

    @cached_property
    def tantivy(self) -> str:
        target = self.workload.cache / "tantivy-target"
        return cargo_executable("--manifest-path", f"{BENCHES}/tantivy-peer/Cargo.toml", "--target-dir", str(target))

    @cached_property
    def python_package(self) -> Path:
        """A folder to import our Python package from."""
        folder = self.tables / "python-package"
        shutil.rmtree(folder, ignore_errors=True)
        if self.package and self.package.suffix == ".whl":
            shutil.unpack_archive(self.package, folder, "zip")
        else:
            shutil.copytree(
                BENCHES.parent / "python/superfile", folder / "superfile", ignore=shutil.ignore_patterns("*.so")
            )
            shutil.copy(self.package or cargo_library(), folder / "superfile/_native.abi3.so")
        return folder

    def each(self, engines: list[str], job: Callable[[str], object]) -> None:
        """Runs the job for those of the engines that were selected. A failure does not stop the others."""
        for engine in (engine for engine in engines if engine in self.engines):
            try:
                job(engine)
            except EngineError as error:
                self.failures.append(f"{self.suite}: {error}")
                print("FAILED", error, file=sys.stderr)

    def records(self, engine: str, command: str, pass_seconds: float = 0.25, **options: Any) -> Iterator[Record]:
        """Runs one command, and yields its records as they come."""
        if engine in (US, "tantivy"):
            words = [self.superfile if engine == US else self.tantivy, command]
        else:
            words = [sys.executable, "-m", "harness.peers", engine, command]
        for name, value in (options | {"pass-seconds": pass_seconds * self.patience}).items():
            words += [f"--{name}", str(value)]
        print(f"== {self.suite}: {engine} {command}", file=sys.stderr)
        # No engine may find the user's own cloud account.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        environment |= {"AWS_EC2_METADATA_DISABLED": "true"} | self.environment
        if engine == "python":
            environment["PYTHONPATH"] = os.pathsep.join(map(str, [self.python_package, BENCHES]))
        if engine == "shell":
            environment["SUPERFILE_SHELL"] = str(self.shell or cargo_executable("--bin", "superfile"))
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=environment) as process:
            yield from (json.loads(line) for line in process.stdout or [] if line.startswith("{"))
        if process.returncode:
            raise EngineError(f"{engine} {command} ended with status {process.returncode}")

    def start(self, suite: str) -> None:
        """Drops the selected engines' earlier results for this suite."""
        self.suite = suite
        (self.results / suite).mkdir(parents=True, exist_ok=True)
        for engine in self.engines:
            (self.results / suite / f"{engine}.jsonl").unlink(missing_ok=True)

    def store(self, engine: str, record: Record, label: str = "") -> None:
        """A label sets apart the jobs that an engine runs on a second table."""
        with (self.results / self.suite / f"{engine}.jsonl").open("a") as file:
            print(json.dumps(record | {"job": f"{record['job']} {label}".strip()}), file=file)

    def run(self, engine: str, command: str, label: str = "", **options: Any) -> None:
        for record in self.records(engine, command, **options):
            self.store(engine, record, label)

    def table(self, engine: str, corpus: Path, label: str = "", **options: Any) -> Path:
        """Loads the corpus unless this run already has, and stores the load's figures with the suite."""
        table = self.tables / "-".join([engine, corpus.stem, *(f"{name}-{value}" for name, value in options.items())])
        figures = table.with_name(f"{table.name}.json")
        is_kept = self.reuse and engine != US and figures.exists()
        if table not in self.built and not is_kept:
            figures.unlink(missing_ok=True)
            shutil.rmtree(table, ignore_errors=True)
            source = self.workload.tab_separated(corpus) if engine == "tantivy" else corpus
            bring_into_page_cache(source)
            [load] = self.records(engine, "load", input=source, table=table, **options)
            os.sync()
            figures.write_text(json.dumps(load | footprint(engine, table) | extent(corpus)))
            self.built.add(table)
        bring_into_page_cache(*table.rglob("*"))
        self.store(engine, json.loads(figures.read_text()) | {"earlier_run": table not in self.built}, label)
        return table

    @contextmanager
    def scratch(self, copy_of: Path | None = None) -> Iterator[Path]:
        """A place for a table that a job will change."""
        table = self.tables / "scratch"
        shutil.rmtree(table, ignore_errors=True)
        if copy_of:
            shutil.copytree(copy_of, table)
            os.sync()
        try:
            yield table
        finally:
            shutil.rmtree(table, ignore_errors=True)
