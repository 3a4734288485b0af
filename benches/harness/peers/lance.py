"""Lance, with an inverted index that keeps positions and every word, and IVF_RQ."""

from collections import defaultdict
from functools import partial
from typing import Any

import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from lance.query import FullTextOperator, FullTextQuery, MatchQuery, PhraseQuery

from . import ROW_COLUMNS, K, Settings, cluster_count, storage_options

FUSION_DEPTH = 100
REFINE_FACTOR = 5

PROBES_FOR_RECALL = 64
"""What reaches a recall of 0.99 on the 200,000 vectors: used where there is no sweep."""


def parse(query: str) -> FullTextQuery:
    if '"' in query:
        return PhraseQuery(query.strip('"'), "body")
    return MatchQuery(query, "body", operator=FullTextOperator.AND if "+" in query else FullTextOperator.OR)


def partition_count(rows: int) -> int:
    return max(cluster_count(rows) // 4, 1)


class Peer:
    def __init__(self, location: str) -> None:
        self.docs = lance.dataset(location, storage_options=storage_options(location))

    @classmethod
    def load(cls, location: str, source: str, text: str | None, vector: str | None) -> dict[str, float]:
        docs = lance.write_dataset(pq.read_table(source), location)
        if text:
            docs.create_scalar_index(text, "INVERTED", with_position=True, stem=False, remove_stop_words=False)
        if vector:
            docs.create_index(vector, "IVF_RQ", metric="cosine", num_partitions=partition_count(docs.count_rows()))
        return {}

    def top(self, query: str, k: int, columns: list[str]) -> int:
        return len(self.docs.to_table(columns=[*columns, "_score"], full_text_query=parse(query), limit=k))

    def count(self, query: str) -> int:
        return int(self.docs.scanner(columns=[], with_row_id=True, full_text_query=parse(query)).count_rows())

    def search(self, vector: Any, probes: int, columns: list[str], k: int = K, **options: Any) -> pa.Table:
        nearest = {"column": "embedding", "q": vector, "k": k, "nprobes": probes, "refine_factor": REFINE_FACTOR}
        return self.docs.to_table(columns=[*columns, "_distance"], nearest=nearest, prefilter=True, **options)

    def nearest(self, below: int | None) -> Settings:
        def ids(vector: np.ndarray, probes: int) -> np.ndarray:
            return np.asarray(self.search(vector, probes, ["id"], filter=f"bucket < {below}" if below else None)["id"])

        partitions = partition_count(self.docs.count_rows())
        widths = [max(partitions // share, 1) for share in ((4, 2, 1) if below else (32, 16, 8, 4, 2, 1))]
        return {f"probes={probes}": partial(ids, probes=probes) for probes in widths}

    def nearest_rows(self, vector: list[float]) -> int:
        return len(self.search(vector, PROBES_FOR_RECALL, ROW_COLUMNS))

    def hybrid(self, text: str, vector: list[float]) -> int:
        """The package has no hybrid search, so this fuses its two searches as superfile does."""
        words = self.docs.to_table(
            columns=["_score"], full_text_query=parse(text), limit=FUSION_DEPTH, with_row_id=True
        )
        meaning = self.search(vector, PROBES_FOR_RECALL, [], FUSION_DEPTH, with_row_id=True)
        fused: defaultdict[int, float] = defaultdict(float)
        for side in words, meaning:
            for rank, row in enumerate(side["_rowid"].to_pylist(), 1):
                fused[row] -= 1 / (60 + rank)
        # In a table of one fragment, a row's id is its number.
        return self.take(sorted(fused, key=fused.__getitem__)[:K], ["id"])

    def take(self, rows: list[int], columns: list[str]) -> int:
        return len(self.docs.take(rows, columns))

    def prepare_keys(self) -> None:
        self.docs.create_scalar_index("id", "BTREE")

    def append(self, row: pa.Table) -> None:
        self.docs.insert(row)

    def delete(self, key: int) -> None:
        self.docs.delete(f"id = {key}")

    def upsert(self, row: pa.Table) -> None:
        self.docs.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(row)
