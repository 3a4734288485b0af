"""One table of random rows, which most tests search."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import superfile

ROWS = 3000
WORDS = ["disk", "full", "pool", "running", "runs", "slow", "timeout", "café", "retry", "node", "cache", "lock"]


@pytest.fixture(scope="session")
def rows() -> pa.Table:
    """Short texts from few words, so that scores tie often. Some texts and vectors are NULL."""
    random = np.random.default_rng(1)

    def texts(most_words: int) -> list[str | None]:
        lengths = random.integers(0, most_words + 1, ROWS)
        return [" ".join(random.choice(WORDS, length)) if length else None for length in lengths]

    numbers = pa.array(random.normal(size=ROWS * 4).astype(np.float32))
    return pa.table(
        {
            "id": np.arange(ROWS),
            "year": random.integers(2015, 2026, ROWS),
            "team_id": random.integers(0, 5, ROWS),
            "title": texts(3),
            "body": texts(12),
            "embedding": pa.FixedSizeListArray.from_arrays(numbers, 4, mask=pa.array(np.arange(ROWS) % 50 == 7)),
        }
    )


def load(folder: Path, rows: pa.Table) -> superfile.Table:
    """In two files, with some rows deleted."""
    text = {"title": {}, "body": {"stemmer": "english"}}
    table = superfile.create(folder / "docs", rows[: len(rows) // 2], text=text, vector="embedding", primary_key="id")
    table.append(rows[len(rows) // 2 :])
    table.delete("id % 100 = 99")
    return table


@pytest.fixture(scope="session")
def docs(tmp_path_factory: pytest.TempPathFactory, rows: pa.Table) -> superfile.Table:
    """Not to be changed."""
    return load(tmp_path_factory.mktemp("shared"), rows)


@pytest.fixture
def scratch(tmp_path: Path, rows: pa.Table) -> superfile.Table:
    """The first 200 rows, for a test to change."""
    return load(tmp_path, rows[:200])


@pytest.fixture
def db(docs: superfile.Table) -> superfile.Connection:
    connection = superfile.connect()
    connection.register("docs", docs)
    connection.sql("SET superfile.recall = 1.0")
    return connection
