"""Generated data that is unlike prose."""

import random

import numpy as np
import pyarrow as pa

from .sources import Passage

LEVELS = ["info"] * 16 + ["debug", "debug", "warn", "error"]
SERVICES = ["gateway", "billing", "search", "accounts", "mailer", "storage"]
EVENTS = [
    "served the request from the cache",
    "served the request from the primary database",
    "could not reach the upstream host and will try again",
    "closed an idle connection to the client",
    "wrote the batch to disk and synced it",
    "refused the request because the token has expired",
]


def log_lines(rows: int) -> list[Passage]:
    """Each has two ids that no other line has, and a user who has about ten lines."""
    rng = random.Random(0)

    def line(row: int) -> Passage:
        service, level = rng.choice(SERVICES), rng.choice(LEVELS)
        body = (
            f"{1_700_000_000 + row // 20} {level} {service} host{rng.randrange(400)} {rng.choice(EVENTS)} "
            f"request {rng.getrandbits(64):016x} trace {rng.getrandbits(128):032x} user{rng.randrange(rows // 10 + 1)} "
            f"took {int(rng.expovariate(0.02))} ms"
        )
        return service, level, body

    return [line(row) for row in range(rows)]


def with_columns(table: pa.Table, columns: int) -> pa.Table:
    """Adds counts, measurements, labels and columns that are mostly NULL, in turn, until there are `columns`."""
    rng, rows = np.random.default_rng(0), table.num_rows
    labels = pa.array([f"label {number}" for number in range(100)])
    makers = [
        lambda: pa.array(rng.integers(0, 10_000, rows)),
        lambda: pa.array(rng.standard_normal(rows)),
        lambda: labels.take(rng.integers(0, len(labels), rows)),
        lambda: pa.array(rng.integers(0, 100, rows, dtype=np.int32), mask=rng.random(rows) < 0.9),
    ]
    for number in range(table.num_columns, columns):
        table = table.append_column(f"c{number}", makers[number % len(makers)]())
    return table
