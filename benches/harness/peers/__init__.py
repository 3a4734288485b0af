"""The peers that are driven through their Python packages. Each module has a class `Peer`,
and `GraphPeer` if the engine has an HNSW index.
"""

import math
import os
from collections.abc import Callable, Iterable

import numpy as np

K = 10
ROW_COLUMNS = ["id", "title", "body"]

VectorSearch = Callable[[np.ndarray], Iterable[int]]
"""From a probe to the ids of its K nearest rows."""

Settings = dict[str, VectorSearch]
"""The ways to run one search, from fastest to most thorough."""


def storage_options(location: str) -> dict[str, str] | None:
    names = ["aws_endpoint", "aws_region", "aws_access_key_id", "aws_secret_access_key", "aws_allow_http"]
    return {name: os.environ[name.upper()] for name in names} if location.startswith("s3://") else None


def cluster_count(rows: int) -> int:
    """The power of two that suits an inverted file: 1,024 for 200,000 rows and 4,096 for ten times that."""
    return 1 << round(math.log2(2.3 * rows**0.5))
