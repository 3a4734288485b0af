"""FAISS, in memory: IVF with FastScan codes and exact refinement, and HNSW over 8-bit codes."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import pyarrow.parquet as pq

from ..workload import matrix
from . import K, Settings, cluster_count

WIDTHS = (8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)


class Peer:
    def __init__(self, location: str) -> None:
        self.index = faiss.read_index(f"{location}/index")
        # Starting threads costs a single query more than they save.
        faiss.omp_set_num_threads(1)

    @staticmethod
    def recipe(rows: int, dimensions: int) -> str:
        return f"IVF{cluster_count(rows)},PQ{dimensions // 2}x4fs,RFlat"

    @classmethod
    def load(cls, location: str, source: str, text: str | None, vector: str | None) -> dict[str, float]:
        vectors = matrix(pq.read_table(source, columns=[vector]))
        rows, dimensions = vectors.shape
        start = time.perf_counter()
        index = faiss.index_factory(dimensions, cls.recipe(rows, dimensions), faiss.METRIC_INNER_PRODUCT)
        index.train(vectors[: 64 * cluster_count(rows)])
        index.add(vectors)
        seconds = time.perf_counter() - start
        Path(location).mkdir()
        faiss.write_index(index, f"{location}/index")
        return {"in_memory_seconds": seconds}

    def parameters(self, width: int) -> Any:
        """Of 3, 5, 10 and 20 candidates for each result, these reach recall 0.99 soonest."""
        refined = 10 if self.index.ntotal > 10**6 else 5
        lists = faiss.SearchParametersIVF(nprobe=width)
        return faiss.IndexRefineSearchParameters(k_factor=refined, base_index_params=lists)

    def nearest(self, below: int | None) -> Settings:
        def ids(vector: np.ndarray, parameters: Any) -> Any:
            return self.index.search(vector[None], K, params=parameters)[1][0]

        return {f"width={width}": partial(ids, parameters=self.parameters(width)) for width in WIDTHS}


class GraphPeer(Peer):
    @staticmethod
    def recipe(rows: int, dimensions: int) -> str:
        return "HNSW32,SQ8"

    def parameters(self, width: int) -> Any:
        return faiss.SearchParametersHNSW(efSearch=width)
