"""Parquet files that hold their own BM25 and vector indexes.

    docs = superfile.create("data/docs", "docs.parquet", text=["body"])
    docs.search(text={"body": "disk full"}, limit=10)

A lower `score` is better, in every kind of search.
"""

from ._connection import Connection, connect
from ._errors import (
    CommitUnknownError,
    ConflictError,
    CorruptError,
    ForkError,
    InvalidInputError,
    StorageError,
    SuperfileError,
    TableExistsError,
    TableNotFoundError,
)
from ._host import register
from ._native import VERSION
from ._table import Optimized, Resident, Table, Vacuumed, create, open

__version__ = VERSION

__all__ = [
    "CommitUnknownError",
    "ConflictError",
    "Connection",
    "CorruptError",
    "ForkError",
    "InvalidInputError",
    "Optimized",
    "Resident",
    "StorageError",
    "SuperfileError",
    "Table",
    "TableExistsError",
    "TableNotFoundError",
    "Vacuumed",
    "connect",
    "create",
    "open",
    "register",
]
