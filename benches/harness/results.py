"""Reads raw results, and compares engines only on work that both did."""

import json
import math
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any

from . import RECALL, US

Record = dict[str, Any]


class NotMeasured(Exception):
    """A figure is needed that the run does not have."""


def time_ratio(first: Record, second: Record, figure: str = "best_us") -> float:
    """How many times longer the first took, over the inputs that both reached."""
    if "per_second" in first:
        return float(second["per_second"] / first["per_second"])
    shared = min(len(first[figure]), len(second[figure]))
    return float(sum(first[figure][:shared]) / sum(second[figure][:shared]))


def mean_us(record: Record, figure: str = "best_us") -> float:
    return fmean(record[figure])


@dataclass
class Suite:
    name: str
    records: dict[str, list[Record]]
    """By engine, ours first."""

    @classmethod
    def read(cls, folder: Path) -> "Suite":
        files = sorted(folder.glob("*.jsonl"), key=lambda file: (file.stem != US, file.stem))
        return cls(folder.name, {f.stem: [json.loads(line) for line in f.read_text().splitlines()] for f in files})

    def select(self, engine: str, job: str, case: str | None = None) -> list[Record]:
        return [r for r in self.records.get(engine, []) if r["job"] == job and case in (None, r["case"])]

    def one(self, engine: str, job: str, case: str = "") -> Record:
        if not (records := self.select(engine, job, case)):
            raise NotMeasured
        return records[-1]

    def cases(self, job: str) -> list[str]:
        if not (records := self.select(US, job)):
            raise NotMeasured
        return [record["case"] for record in records]

    def peers(self, job: str, among: list[str] | None = None) -> list[str]:
        """The peers that ran the job."""
        peers = [e for e in self.records if e != US and self.select(e, job) and (among is None or e in among)]
        if not peers:
            raise NotMeasured
        return peers

    def lead(self, job: str, case: str, figure: str = "best_us", our_job: str | None = None) -> tuple[float, str]:
        """How many times faster we are than the best peer, and which that is."""
        ours = self.one(US, our_job or job, case)
        return min((time_ratio(self.one(peer, job, case), ours, figure), peer) for peer in self.peers(job))

    def lead_at_recall(self, ours: Record, peer: str, job: str, case: str | None = None) -> tuple[float, float]:
        """Our lead over a peer's sweep, read off between its settings at the common recall, and that
        recall. If no two settings lie either side of it, the nearest setting and its own recall."""
        points = [(time_ratio(record, ours), record["recall"]) for record in self.select(peer, job, case)]
        if not points:
            raise NotMeasured
        for (fast, below), (slow, above) in pairwise(points):
            if below < RECALL <= above:
                return fast * math.pow(slow / fast, (RECALL - below) / (above - below)), RECALL
        enough = [point for point in points if point[1] >= RECALL]
        return min(enough) if enough else max(points, key=lambda point: (point[1], -point[0]))
