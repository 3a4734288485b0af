"""Infino, with its default settings and positions on."""

import os
import tempfile
import time
from pathlib import Path

import infino
import pyarrow as pa
import pyarrow.parquet as pq

from . import ROW_COLUMNS, K, Settings, storage_options

APPEND_ROWS = 1_000_000
CACHE_BYTES = 32 << 30


class Peer:
    def __init__(self, location: str) -> None:
        """Even a local table needs the disk cache: without one, each query reads the whole file again."""
        self.disk_cache = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.db = infino.connect(
            location,
            storage_options=storage_options(location) or None,
            cache_dir=self.disk_cache.name,
            cache_budget_bytes=CACHE_BYTES,
        )
        self.docs = self.db.open_table("docs")

    @classmethod
    def load(cls, location: str, source: str, text: str | None, vector: str | None) -> dict[str, float]:
        start = time.perf_counter()
        rows = pq.read_table(source)
        indexes = infino.IndexSpec()
        if text:
            indexes = indexes.fts(text, positions=True)
        if vector:
            indexes = indexes.vector(vector, rows.schema.field(vector).type.list_size, "cosine")
        schema = pa.schema(
            pa.field(f.name, pa.large_utf8() if f.type == pa.utf8() else f.type, False) for f in rows.schema
        )
        docs = infino.connect(location).create_table("docs", schema, indexes)
        for first in range(0, rows.num_rows, APPEND_ROWS):
            docs.append(rows.slice(first, APPEND_ROWS).cast(schema).combine_chunks())
        del rows
        appended = time.perf_counter()
        docs.optimize(infino.OptimizeOptions(min_fill_percent=1, max_memory_mb=12_000))
        docs.gc(0)
        return {"unmerged_seconds": appended - start}

    def top(self, query: str, k: int, columns: list[str]) -> int:
        return len(self.docs.bm25_search("body", query, k, projection=[*columns, "score"] if columns else None))

    def count(self, query: str) -> int:
        return int(self.docs.count("body", query))

    def top_in_sql(self, query: str, below: int | None) -> int:
        where = f"WHERE bucket < {below}" if below else ""
        return len(
            self.db.query_sql(f"SELECT id, title, body, score FROM bm25_search('docs', 'body', '{query}', {K}) {where}")
        )

    def nearest(self, below: int | None) -> Settings:
        if below is None:
            return {
                "default": lambda v: self.docs.vector_search("embedding", v.tolist(), K, projection=["id"])[
                    "id"
                ].to_numpy()
            }
        statement = f"SELECT id FROM vector_search('docs', 'embedding', '{{}}', {K}) WHERE bucket < {below}"
        return {
            "default": lambda v: self.db.query_sql(statement.format(",".join(map(str, v.tolist()))))["id"].to_numpy()
        }

    def nearest_rows(self, vector: list[float]) -> int:
        return len(self.docs.vector_search("embedding", vector, K, projection=ROW_COLUMNS))

    def hybrid(self, text: str, vector: list[float]) -> int:
        return len(self.docs.hybrid_search("body", text, "embedding", vector, K, projection=["id"]))

    def prepare_keys(self) -> None:
        """Infino has no index on a scalar column to build."""
        self.schema = self.docs.schema()

    def append(self, row: pa.Table) -> None:
        self.docs.append(row.cast(self.schema))

    def delete(self, key: int) -> None:
        assert self.docs.delete(f"id = {key}").matched == 1

    def upsert(self, row: pa.Table) -> None:
        assert self.docs.update(f"id = {row['id'][0]}", row.cast(self.schema)).matched == 1


class GraphPeer(Peer):
    """Infino reads its settings from the working directory."""

    def __init__(self, location: str) -> None:
        os.chdir(location)
        super().__init__(location)

    @classmethod
    def load(cls, location: str, source: str, text: str | None, vector: str | None) -> dict[str, float]:
        Path(location).mkdir()
        Path(location, "infino.yaml").write_text("vector:\n  search_mode: hnsw_ivf\n")
        os.chdir(location)
        return super().load(location, source, text, vector)
