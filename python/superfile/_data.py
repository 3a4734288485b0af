"""Turns what callers pass as `data` into what the native code reads: files, or Arrow batches."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from ._errors import InvalidInputError


class ArrowStream(Protocol):
    """pyarrow, pandas, polars, DuckDB and DataFusion objects are all such."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Path: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = ArrowStream | Path | Mapping[str, Any] | Iterable[Any] | pa.Schema
Options: TypeAlias = list[tuple[str, str]]

# Dicts from an iterator are converted this many at a time.
BATCH_ROWS = 65_536


@dataclass
class Files:
    paths: list[str]
    options: Options
    storage_options: Options


@dataclass
class Batches:
    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]


def spelled(options: Mapping[str, object] | None) -> Options:
    """The options that are not None, with their values as text."""
    return [(k, str(v).lower() if isinstance(v, bool) else str(v)) for k, v in (options or {}).items() if v is not None]


def source(data: Data, read_options: Mapping[str, Any]) -> Files | Batches:
    paths: Any = data if isinstance(data, list | tuple) and data else [data]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        options = dict(read_options)
        storage_options = spelled(options.pop("source_options", None))
        return Files([os.fsdecode(path) for path in paths], spelled(options), storage_options)
    if read_options:
        raise TypeError(f"unexpected keyword argument '{next(iter(read_options))}': reading options are for files")
    return batches(data)


def batches(data: Any) -> Batches:
    if isinstance(data, pa.Schema):
        return Batches(data, iter(()))
    readers = map(_reader, _parts(data))
    if (first := next(readers, None)) is None:
        return Batches(pa.schema([]), iter(()))
    return Batches(first.schema, chain.from_iterable(chain([first], readers)))


def _is_whole(data: object) -> bool:
    return hasattr(data, "__arrow_c_stream__") or isinstance(data, Mapping)


def _parts(data: Any) -> Iterator[Any]:
    """Frames, mappings of columns, and lists of rows."""
    if _is_whole(data):
        yield data
        return
    if isinstance(data, str | bytes) or not isinstance(data, Iterable):
        raise _unreadable(data)
    items = iter(data)
    for item in items:
        if isinstance(item, Mapping):
            # A list is converted whole, so that every row has a say in the columns and their types.
            yield [item, *islice(items, None if isinstance(data, list | tuple) else BATCH_ROWS - 1)]
        elif _is_whole(item):
            yield item
        else:
            raise _unreadable(item)


def _unreadable(data: object) -> TypeError:
    return TypeError(
        "data must be a path, an Arrow stream such as a DataFrame, a dict of columns, or an iterable of dicts or of "
        f"such streams; found {type(data).__name__}"
    )


def _reader(part: Any) -> pa.RecordBatchReader:
    if isinstance(part, pa.RecordBatchReader):
        # Read directly, it raises its generator's own exceptions.
        return part
    pandas = sys.modules.get("pandas")
    with _converting("the data"):
        if pandas and isinstance(part, pandas.DataFrame):
            # A named index is data. The row numbers that filtering leaves behind are not.
            part = pa.Table.from_pandas(part, preserve_index=any(name is not None for name in part.index.names))
        elif isinstance(part, list):
            part = _table(_columns_of(part))
        elif isinstance(part, Mapping):
            part = _table(part)
        return pa.RecordBatchReader.from_stream(part)


def _columns_of(rows: list[Any]) -> dict[str, list[Any]]:
    """Every key of any row is a column."""
    for row in rows:
        if not isinstance(row, Mapping):
            raise TypeError(f"every row must be a dict, as the first is; found {type(row).__name__}")
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain.from_iterable(rows))}


def _table(columns: Mapping[str, Any]) -> pa.Table:
    arrays = {}
    for name, values in columns.items():
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
            raise TypeError(
                f"a dict holds columns, but '{name}' is one {type(values).__name__}; for one row, pass [row]"
            )
        with _converting(f"column '{name}'"):
            arrays[name] = _array(values)
    return pa.table(arrays)


def _array(values: Any) -> pa.Array:
    if getattr(values, "ndim", 1) == 2:
        return pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1)), values.shape[1])
    return values if isinstance(values, pa.ChunkedArray) else pa.array(values)


@contextmanager
def _converting(what: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError, UnicodeError) as error:
        raise InvalidInputError(f"cannot convert {what} to Arrow: {'; '.join(map(str, error.args))}") from error
