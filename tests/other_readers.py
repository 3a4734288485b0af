"""Checks that pyarrow and DuckDB read what the shell writes: python tests/other_readers.py SHELL"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

ROWS = 3000
DIMENSIONS = 24


def sample_rows() -> pa.Table:
    """Enough rows for many pages, with NULLs in every kind of column and one large value."""
    rng = random.Random(0)
    words = ["oak", "elm", "crème", "绿茶", "🚀", "404"]
    vectors = [[rng.randint(-64, 64) / 8 for _ in range(DIMENSIONS)] for _ in range(ROWS)]
    some_vectors = [vector if row % 7 else None for row, vector in enumerate(vectors)]
    return pa.table(
        {
            "id": range(ROWS),
            "body": [" ".join(rng.choices(words, k=row % 40)) if row % 11 else None for row in range(ROWS)],
            "tags": [rng.sample(words, row % 3) if row % 5 else None for row in range(ROWS)],
            "image": [rng.randbytes(300_000 if row == 1 else 4) if row % 13 else None for row in range(ROWS)],
            "fixed": pa.array(vectors, pa.list_(pa.float32(), DIMENSIONS)),
            "sparse": pa.array(some_vectors, pa.list_(pa.float32(), DIMENSIONS)),
            "half": pa.array(vectors, pa.list_(pa.float32())).cast(pa.list_(pa.float16(), DIMENSIONS)),
            "wide": pa.array(some_vectors, pa.list_(pa.float64())),
        }
    )


def check(reader: str, found: pa.Table, expected: pa.Table) -> None:
    assert sorted(found.column_names) == sorted([*expected.column_names, "_id"]), f"{reader}: {found.column_names}"
    assert len(set(found["_id"].to_pylist())) == ROWS, f"{reader}: row ids repeat"
    order = found["id"].to_pylist()
    for name in expected.column_names:
        assert found[name].to_pylist() == expected[name].take(order).to_pylist(), f"{reader}: {name} differs"


def main(shell: Path) -> None:
    rows = sample_rows()
    with tempfile.TemporaryDirectory() as folder:
        with pa.ipc.new_file(f"{folder}/rows.arrow", rows.schema) as writer:
            writer.write_table(rows)
        options = "OPTIONS ('superfile.text' 'body, tags', 'superfile.vector' 'fixed, sparse, half, wide')"
        copy = f"COPY (SELECT * FROM 'rows.arrow' WHERE id % 2 = {{}}) TO 'docs' STORED AS SUPERFILE {options}"
        upkeep = [
            "CREATE EXTERNAL TABLE docs STORED AS SUPERFILE LOCATION 'docs'",
            "OPTIMIZE TABLE docs",
            "VACUUM docs RETAIN 0 HOURS",
        ]
        for statements in [copy.format(0), copy.format(1)], upkeep:
            subprocess.run([shell, "-q", "-c", "; ".join(statements)], cwd=folder, check=True)
            files = [str(file) for file in Path(folder, "docs/data").rglob("*.parquet")]
            check("pyarrow", pa.concat_tables(map(pq.read_table, files)), rows)
            check("DuckDB", pa.table(duckdb.read_parquet(files)), rows)
    print(f"pyarrow and DuckDB read all {ROWS} rows, as loaded and after OPTIMIZE")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
