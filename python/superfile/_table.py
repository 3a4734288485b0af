"""Creating, opening, searching and changing a table."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, NamedTuple, TypeAlias

import pyarrow as pa

from . import _native
from ._data import Data, Path, located, source, spelled
from ._host import parts_for

Mode: TypeAlias = Literal["any", "all", "phrase", "prefix", "fuzzy", "query"]
Text: TypeAlias = str | Mapping[str, str]
Vector: TypeAlias = Iterable[Any]
Names: TypeAlias = str | Sequence[str]
Indexes: TypeAlias = Names | Mapping[str, Mapping[str, object]]


class Optimized(NamedTuple):
    files_removed: int
    files_added: int
    rows_purged: int


class Vacuumed(NamedTuple):
    versions_removed: int
    files_removed: int
    bytes_removed: int


class Resident(NamedTuple):
    vectors: int
    bytes: int


class Table:
    """A handle on a table, from `create` or `open`. Threads may share it.

    Each call reads one snapshot, which holds every commit finished before the call. Each write is one commit.
    """

    __slots__ = ("_table",)

    def __init__(self, table: _native.Table) -> None:
        self._table = table

    def search(
        self,
        text: Text | None = None,
        *,
        mode: Mode = "any",
        vector: Vector | Mapping[str, Vector] | None = None,
        where: str | None = None,
        params: Sequence[object] | None = None,
        columns: Sequence[str] | None = None,
        limit: int | None = 10,
        offset: int = 0,
        boost: dict[str, float] | None = None,
        recall: float | None = None,
    ) -> pa.Table:
        """The best rows, best first. A lower `score` is better.

        Args:
            text: A query for each column, or one for every column with a text index. A row may match any.
            mode: How the text is read. Under "any", no character is an operator.
            vector: A query for each column, or one for the only vector column. With `text`, the ranks are fused.
            where: A condition in SQL, applied before the limit. Put users' values in `params`.
            params: Values for `$1`, `$2` and so on in `where`.
            columns: These may include "score" and "_id". By default, the table's columns and "score".
            limit: None gives every match.
            offset: How many of the best rows to skip.
            boost: A weight for each searched column, where it is not 1.
            recall: The mean share of the true nearest rows to find: 0.99 by default, and 1 is exact.
        """
        return self._table.search((text, mode, vector), boost, (where, params), (columns, limit, offset, recall))

    def search_batch(
        self,
        vectors: Iterable[Vector] | Mapping[str, Iterable[Vector]],
        *,
        where: str | None = None,
        params: Sequence[object] | None = None,
        columns: Sequence[str] | None = None,
        limit: int = 10,
        offset: int = 0,
        recall: float | None = None,
    ) -> list[pa.Table]:
        """What `search` gives for each row of a matrix, from one snapshot and on every core."""
        return self._table.search_batch(vectors, (where, params), (columns, limit, offset, recall))

    def count(
        self,
        text: Text | None = None,
        *,
        mode: Mode = "any",
        where: str | None = None,
        params: Sequence[object] | None = None,
    ) -> int:
        """How many rows match `text` and pass `where`."""
        return self._table.count(text, mode, (where, params))

    def take(self, ids: Iterable[Any], columns: Sequence[str] | None = None) -> pa.Table:
        """The rows with these values of `_id`, in the order given. An id that no row has is left out."""
        return self._table.take(ids, columns)

    def append(self, data: Data, **read_options: Any) -> int:
        """Adds rows, matching columns by name, and returns how many. A primary key that the table has is an error."""
        return self._table.append(source(data, read_options))

    def upsert(self, data: Data, **read_options: Any) -> int:
        """Adds whole rows in place of any with the same primary keys. Of several with one key, the last stays."""
        return self._table.upsert(source(data, read_options))

    def overwrite(self, data: Data, **read_options: Any) -> int:
        """Replaces every row with these. The columns and indexes stay."""
        return self._table.overwrite(source(data, read_options))

    def delete(
        self,
        where: str | None = None,
        params: Sequence[object] | None = None,
        *,
        text: Text | None = None,
        mode: Mode = "any",
        ids: Iterable[Any] | None = None,
    ) -> int:
        """Deletes the rows that pass `where` and match `text`, or else those with these values of `_id`.

        Returns how many there were. To delete every row, pass `where="true"`.
        """
        if (ids is None) == (where is None and text is None):
            raise TypeError("delete takes either ids, or where and text, of which one is enough")
        return self._table.delete(text, mode, (where, params)) if ids is None else self._table.delete_ids(ids)

    def optimize(self) -> Optimized:
        """Merges small files, and rewrites those that have deleted rows."""
        return Optimized(*self._table.optimize())

    def vacuum(self, retain: timedelta | None = None) -> Vacuumed:
        """Removes the versions that were superseded longer ago than `retain`, and the files that only they need."""
        return Vacuumed(*self._table.vacuum(retain))

    def pin(self, memory: int | None = None) -> Resident:
        """Builds a graph of the vectors in at most `memory` bytes, through which this handle then searches."""
        return Resident(*self._table.pin(memory))

    def unpin(self) -> None:
        """Frees the graph."""
        self._table.unpin()

    @property
    def location(self) -> str:
        """The absolute path or URL, with no credential in it."""
        return self._table.location()

    @property
    def version(self) -> int:
        """The number of the newest commit. The first is 1."""
        return self._table.describe()[0]

    @property
    def schema(self) -> pa.Schema:
        """The table's own columns."""
        return self._table.describe()[2]

    def __len__(self) -> int:
        return self._table.describe()[1]

    def __bool__(self) -> bool:
        """An empty table is still a table."""
        return True

    def __repr__(self) -> str:
        return f"<superfile.Table {self.location!r}>"

    def __datafusion_table_provider__(self, session: Any) -> object:
        """Lets `datafusion.SessionContext.register_table` take this table. Call `superfile.register` first."""
        return parts_for(session).table(self._table)


def create(
    location: Path,
    data: Data,
    text: Indexes | None = None,
    vector: Indexes | None = None,
    primary_key: Names | None = None,
    *,
    cluster_by: str | None = None,
    storage_options: Mapping[str, object] | None = None,
    **read_options: Any,
) -> Table:
    """Creates a table and loads it, in one commit. If the load fails, there is no table.

    Args:
        location: A folder, or an s3://, gs:// or az:// URL, where there is no table yet.
        data: Paths of Parquet, CSV or JSON Lines files; any Arrow stream or DataFrame; dicts; or just a schema.
        text: The columns to index for text, or a dict of their settings: `{"body": {"stemmer": "english"}}`.
        vector: The same for vectors: `{"embedding": {"metric": "l2"}}`.
        primary_key: Columns whose values must be unique, and by which `upsert` replaces rows.
        cluster_by: The column that compaction arranges rows by.
        storage_options: Settings for the object store, which override the environment.
        read_options: For files, such as `delimiter=";"`.
    """
    named = {"text": text, "vector": vector, "primary_key": primary_key, "cluster_by": cluster_by}
    indexes = [(option, _column_list(columns)) for option, columns in named.items() if columns]
    rows = source(data, read_options)
    return Table(_native.Table.create(located(location), spelled(storage_options), rows, indexes))


def open(
    location: Path, storage_options: Mapping[str, object] | None = None, *, max_staleness: timedelta = timedelta(0)
) -> Table:
    """Opens a table, or a single superfile read-only.

    Args:
        location: A path, or an s3://, gs:// or az:// URL.
        storage_options: Settings for the object store, which override the environment.
        max_staleness: How long reads may go without checking for other handles' commits.
    """
    return Table(_native.Table.open(located(location), spelled(storage_options), max_staleness))


def _column_list(columns: Indexes) -> str:
    """As a table's options spell it, with every part in quotes, so that any name is only a name."""

    def quoted(word: str) -> str:
        return '"' + str.replace(word, '"', '""') + '"'

    def with_settings(column: str) -> str:
        given = columns[column] if isinstance(columns, Mapping) else None
        if not isinstance(given, Mapping | None):
            raise TypeError(f"the settings of '{column}' must be a dict, such as {{'stemmer': 'english'}}")
        settings = spelled(given)
        return f"{quoted(column)}({', '.join(f'{quoted(name)}={quoted(value)}' for name, value in settings)})"

    return ", ".join(map(with_settings, [columns] if isinstance(columns, str) else columns))
