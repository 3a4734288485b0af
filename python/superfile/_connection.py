"""SQL."""

import os
from collections.abc import Sequence

import pyarrow as pa

from . import _native
from ._data import Data, batches
from ._table import Table


class Connection:
    """A session with all of superfile's SQL, and its own table names and settings. Threads may share it."""

    __slots__ = ("_connection",)

    def __init__(self) -> None:
        self._connection = _native.Connection()

    def sql(self, statement: str, params: Sequence[object] | None = None) -> pa.Table:
        """Runs one statement, with values for `$1`, `$2` and so on. A change has been committed when this returns."""
        return self._connection.sql(statement, params)

    def register(self, name: str, table: Table | Data) -> None:
        """Gives a table, or rows held in memory, exactly this name, in place of whatever had it."""
        if isinstance(table, Table):
            self._connection.register_table(name, table._table)
        elif isinstance(table, str | os.PathLike):
            raise TypeError("register takes superfile.open(path), or rows; in SQL, a path in quotes is a table already")
        else:
            rows = batches(table)
            self._connection.register_rows(name, rows.schema, list(rows.batches))

    def table(self, name: str) -> Table:
        """The superfile table of exactly this name."""
        return Table(self._connection.table(name))


def connect() -> Connection:
    """Starts a SQL session."""
    return Connection()
