"""Turns what callers pass as `data` into what the native code reads: files, or Arrow batches."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from ._arrow import reader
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


def located(path: Path) -> str:
    """`~` is the home folder, as it is to pandas and pyarrow."""
    return os.path.expanduser(os.fsdecode(path))


def spelled(options: Mapping[str, object] | None) -> Options:
    """The options that are not None, with their values as the command line writes them."""
    return [(name, _spelled(name, value)) for name, value in (options or {}).items() if value is not None]


def _spelled(name: str, value: object) -> str:
    if isinstance(value, list | tuple | set | Mapping):
        if any("," in str(item) for item in value):
            raise InvalidInputError(f"no item of {name} may have a comma in it")
        return ",".join(f"{item}={value[item]}" if isinstance(value, Mapping) else str(item) for item in value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def source(data: Data, read_options: Mapping[str, Any]) -> Files | Batches:
    paths: Any = data if isinstance(data, list | tuple) and data else [data]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        options = dict(read_options)
        storage_options = spelled(options.pop("source_options", None))
        return Files(list(map(located, paths)), spelled(options), storage_options)
    if read_options:
        raise TypeError(f"unexpected keyword argument '{next(iter(read_options))}': reading options are for files")
    return batches(data)


def batches(data: Any) -> Batches:
    if isinstance(data, pa.Schema):
        return Batches(data, iter(()))
    readers = map(reader, _parts(data))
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
