"""How the Python peers are timed and reported: the rules of `superfile/measure.rs`."""

import json
import re
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Generic, TypeVar

PASSES = 3
MIN_INPUTS = 10
CLIENTS = 8
CLIENT_INPUTS = 24

Input = TypeVar("Input")
Output = TypeVar("Output")


def emit(job: str, case: str, **fields: Any) -> None:
    print(json.dumps({"job": job, "case": case} | fields), flush=True)
    summary = {name: round(fmean(value), 1) if isinstance(value, list) else value for name, value in fields.items()}
    print(f"{job:<14} {case:<14} {summary}", file=sys.stderr)


@dataclass
class Timing(Generic[Output]):
    """One figure for each input that the first pass reached."""

    first_us: list[float]
    best_us: list[float]
    outputs: list[Output]

    def emit(self, job: str, case: str, **fields: Any) -> None:
        emit(job, case, best_us=self.best_us, first_us=self.first_us, **fields)

    def emit_found(self, job: str, case: str) -> None:
        self.emit(job, case, found=self.outputs)


def latency(pass_seconds: float, inputs: Sequence[Input], run: Callable[[Input], Output]) -> Timing[Output]:
    """Runs the inputs in order until the time is up, then runs the same ones twice more."""

    def timed(item: Input) -> tuple[float, Output]:
        start = time.perf_counter_ns()
        output = run(item)
        return (time.perf_counter_ns() - start) / 1e3, output

    deadline = time.perf_counter() + pass_seconds
    first: list[tuple[float, Output]] = []
    for item in inputs:
        if len(first) >= MIN_INPUTS and time.perf_counter() >= deadline:
            break
        first.append(timed(item))
    best_us = first_us = [us for us, _ in first]
    for _ in range(1, PASSES):
        best_us = [min(best, timed(item)[0]) for best, item in zip(best_us, inputs, strict=False)]
    return Timing(first_us, best_us, [output for _, output in first])


def throughput(pass_seconds: float, case: str, inputs: list[Input], run: Callable[[Input], object]) -> None:
    """Reports queries a second from concurrent clients, each of which runs whole rounds of the same warm inputs."""
    inputs = inputs[:CLIENT_INPUTS]
    for item in inputs:
        run(item)
    start = time.perf_counter()

    def client(number: int) -> int:
        first, done = number * len(inputs) // CLIENTS, 0
        while done == 0 or time.perf_counter() - start < pass_seconds:
            for item in inputs[first:] + inputs[:first]:
                run(item)
            done += len(inputs)
        return done

    with ThreadPoolExecutor(CLIENTS) as pool:
        done = sum(pool.map(client, range(CLIENTS)))
    emit("clients", case, per_second=round(done / (time.perf_counter() - start)))


def peak_mb() -> int | None:
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return round(int(peak[1]) * 1024 / 1e6) if peak else None
