"""Gives a Python peer the commands and the output of `superfile/main.rs`.

python -m harness.peers ENGINE COMMAND --table DIR [--name value ...]
"""

import argparse
import importlib
import itertools
import json
import time
from argparse import Namespace
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .. import FILTERS, RECALL
from ..measure import emit, latency, peak_mb, throughput
from ..workload import matrix
from . import ROW_COLUMNS, K, Settings

ONE_ROW_CHANGES = 30


def read_json(path: str) -> Any:
    return json.loads(Path(path).read_text())


def warm_up(search: Callable[[], object]) -> None:
    """Searches once, and waits for any cache that this starts to fill in the background."""
    search()
    for _ in range(300):
        before = time.process_time()
        time.sleep(0.2)
        if time.process_time() - before < 0.002:
            return


def load(peer: Any, args: Namespace) -> None:
    start = time.perf_counter()
    phases = peer.load(args.table, args.input, text=args.text, vector=args.vector)
    emit("load", "", seconds=time.perf_counter() - start, peak_mb=peak_mb(), **phases)


def text(peer: Any, args: Namespace) -> None:
    table = peer(args.table)
    warm_up(partial(table.top, read_json(args.queries)["or_long"][-1], K, []))
    jobs: dict[str, Callable[[str], int]] = {
        "top10": lambda query: table.top(query, K, []),
        "scores": lambda query: table.scores(query, K),
        "rows": lambda query: table.top(query, K, ROW_COLUMNS),
        "top100": lambda query: table.top(query, 100, []),
        "top1000": lambda query: table.top(query, 1000, []),
        "count": table.count,
        "clients": lambda query: table.top(query, K, []),
    }
    for job, run in jobs.items():
        for shape, queries in read_json(args.queries).items() if job in args.jobs else []:
            if job == "clients":
                throughput(args.pass_seconds, shape, queries, run)
            else:
                latency(args.pass_seconds, queries, run).emit_found(job, shape)


def sql(peer: Any, args: Namespace) -> None:
    table = peer(args.table)
    warm_up(partial(table.top_in_sql, read_json(args.queries)["or_long"][-1], None))
    for job, below in ("sql_rows", None), ("sql_filtered", FILTERS["10%"]):
        for shape, queries in read_json(args.queries).items():
            latency(args.pass_seconds, queries, partial(table.top_in_sql, below=below)).emit_found(job, shape)


def vector(peer: Any, args: Namespace) -> None:
    table = peer(args.table)
    probes, truth = list(matrix(pq.read_table(args.probes))), read_json(args.truth)
    warm_up(partial(next(iter(table.nearest(None).values())), probes[-1]))

    def recall_of(found: list[Iterable[int]], case: str | None) -> float:
        pairs = zip(found, truth[case or "none"], strict=False)
        return fmean(min(len(set(ids) & set(true)), K) / min(len(true), K) for ids, true in pairs)

    def sweep(job: str, case: str | None, settings: Settings, enough: float) -> None:
        for name, search in settings.items():
            timing = latency(args.pass_seconds, probes, search)
            found = timing.outputs
            # Near the recall of the comparison a small error moves the ratio, so go on, untimed.
            if recall_of(found, case) > RECALL - 0.02:
                deadline = time.perf_counter() + 3 * args.pass_seconds
                while len(found) < len(probes) and time.perf_counter() < deadline:
                    found.append(search(probes[len(found)]))
            recall = recall_of(found, case)
            timing.emit(job, case or name, recall=recall, probes=len(found))
            if recall >= enough:
                return

    if "search" in args.jobs:
        sweep("search", None, table.nearest(None), enough=0.997)
    for name, below in FILTERS.items() if "filter" in args.jobs else []:
        sweep("filter", name, table.nearest(below), enough=RECALL)


def hybrid(peer: Any, args: Namespace) -> None:
    table, questions = peer(args.table), read_json(args.queries)
    warm_up(partial(table.hybrid, **questions[-1]))
    latency(args.pass_seconds, questions, lambda question: table.hybrid(**question)).emit_found("hybrid", "with ids")


def take(peer: Any, args: Namespace) -> None:
    table = peer(args.table)
    for case, samples in read_json(args.samples).items():
        latency(args.pass_seconds, samples, partial(table.take, columns=args.columns.split(","))).emit_found(
            "take", case
        )


def changes(peer: Any, args: Namespace) -> None:
    table = peer(args.table)
    table.prepare_keys()
    rows = pq.read_metadata(args.input).num_rows
    values = next(pq.ParquetFile(args.input).iter_batches(1)).to_pydict()
    new_ids = itertools.count(rows)
    old_ids = iter(np.random.default_rng(0).permutation(rows)[:1000].tolist())

    def row(number: int) -> pa.Table:
        return pa.table(values | {"id": [number]}, pq.read_schema(args.input))

    new_rows, changed_rows = ([row(next(ids)) for _ in range(3 * ONE_ROW_CHANGES)] for ids in (new_ids, old_ids))
    jobs: dict[str, Callable[[int], object]] = {
        "append": lambda _: table.append(new_rows.pop()),
        "delete": lambda _: table.delete(next(old_ids)),
        "upsert": lambda _: table.upsert(changed_rows.pop()),
    }
    for job, run in jobs.items():
        latency(args.pass_seconds, range(ONE_ROW_CHANGES), run).emit(job, "")


def features(peer: Any, args: Namespace) -> None:
    peer(args.table).features(**read_json(args.calls), pass_seconds=args.pass_seconds)


def remote(peer: Any, args: Namespace) -> None:
    table = None
    for step in read_json(args.steps):
        started = time.time()
        table = table or peer(args.table)
        found = table.top(step["text"], K, ROW_COLUMNS) if "text" in step else table.nearest_rows(step["vector"])
        emit("remote", step["case"], started=started, ended=time.time(), found=found)
        time.sleep(0.3)


def main() -> None:
    commands = {
        command.__name__: command for command in (load, text, sql, vector, hybrid, take, changes, features, remote)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine")
    parser.add_argument("command", choices=commands)
    for name in (
        "table",
        "input",
        "text",
        "vector",
        "queries",
        "probes",
        "truth",
        "samples",
        "columns",
        "steps",
        "calls",
    ):
        parser.add_argument(f"--{name}")
    parser.add_argument("--jobs", type=lambda jobs: jobs.split(","))
    parser.add_argument("--pass-seconds", type=float)
    args = parser.parse_args()
    package, _, variant = args.engine.partition("-")
    module = importlib.import_module(f".{package}", __package__)
    commands[args.command](module.GraphPeer if variant == "hnsw" else module.Peer, args)


if __name__ == "__main__":
    main()
