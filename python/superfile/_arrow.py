"""Converts Python values and frames to Arrow, provided that no value changes."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from itertools import chain
from numbers import Real
from typing import Any

import pyarrow as pa

from ._errors import InvalidInputError


def reader(part: Any) -> pa.RecordBatchReader:
    """`part` is an Arrow stream, a mapping of columns, or a list of rows."""
    if isinstance(part, pa.RecordBatchReader):
        # Read directly, it raises its generator's own exceptions.
        return part
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    with _converting("the data"):
        if pandas and isinstance(part, pandas.DataFrame):
            part = _from_pandas(part)
        elif polars and isinstance(part, polars.DataFrame) and polars.Object in part.dtypes:
            # polars would export their addresses.
            name = part.columns[part.dtypes.index(polars.Object)]
            raise InvalidInputError(f"column '{name}' holds Python objects: give it one of polars' own types")
        elif isinstance(part, list):
            part = _table(_columns_of(part))
        elif isinstance(part, Mapping):
            part = _table(part)
        return pa.RecordBatchReader.from_stream(part)


def _from_pandas(frame: Any) -> pa.Table:
    """The index is data, unless it repeats a column or is the row numbers that filtering leaves behind."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    for field, (_, values) in zip(table.schema, frame.items(), strict=True):
        if values.dtype == object and _may_change(field.type):
            _check_unchanged(field.name, values.dropna(), field.type)
    for place, name in enumerate(frame.index.names):
        level = frame.index.get_level_values(place)
        if name is None and (level.empty or level.dtype.kind in "iu"):
            continue
        if name in frame.columns and frame[name].array.equals(level.array):
            continue
        if name is None:
            name = "index" if frame.index.nlevels == 1 else f"level_{place}"
        table = table.append_column(str(name), pa.array(level))
    return table


def _columns_of(rows: list[Any]) -> dict[str, list[Any]]:
    """Every key of any row is a column."""
    for row in rows:
        if not isinstance(row, Mapping):
            raise TypeError(f"every row must be a dict, as the first is; found {type(row).__name__}")
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain.from_iterable(rows))}


def _table(columns: Mapping[Any, Any]) -> pa.Table:
    arrays = {}
    for name, values in columns.items():
        if not isinstance(name, str):
            raise TypeError(f"a column's name must be a str, and {name!r} is not")
        if isinstance(values, str | bytes | Mapping | set | frozenset) or not isinstance(values, Iterable):
            raise TypeError(
                f"a dict holds columns, but '{name}' is one {type(values).__name__}; for one row, pass [row]"
            )
        with _converting(f"column '{name}'"):
            arrays[name] = _array(name, values)
    return pa.table(arrays)


def _array(name: str, values: Any) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if getattr(values, "ndim", 1) == 2:
        import numpy

        return pa.FixedSizeListArray.from_arrays(pa.array(numpy.ravel(values)), values.shape[1])
    if hasattr(values, "to_frame"):
        # A Series of pandas or polars.
        frame = values.reset_index(drop=True) if hasattr(values, "reset_index") else values
        return reader(frame.to_frame(name)).read_all()[0]
    if str(getattr(values, "dtype", "object")) != "object":
        return pa.array(values)
    values = list(values)
    array = pa.array(values)
    if _may_change(array.type):
        _check_unchanged(name, values, array.type)
    return array


def _may_change(to: pa.DataType) -> bool:
    """Whether pyarrow fits values of other kinds into this type. Vectors are too long to look through."""
    if pa.types.is_list(to):
        return not pa.types.is_floating(to.value_type) and _may_change(to.value_type)
    if pa.types.is_struct(to):
        return any(_may_change(field.type) for field in to)
    return bool(pa.types.is_temporal(to) or pa.types.is_floating(to) or pa.types.is_binary(to))


def _check_unchanged(name: str, values: Iterable[Any], to: pa.DataType) -> None:
    """pyarrow goes by a column's first value: after a date it cuts a datetime short, and reads 5 as a day in 1970."""
    present = [value for value in values if value is not None]
    if pa.types.is_list(to):
        _check_unchanged(name, chain.from_iterable(present), to.value_type)
    elif pa.types.is_struct(to):
        for field in filter(lambda field: _may_change(field.type), to):
            _check_unchanged(f"{name}.{field.name}", (value.get(field.name) for value in present), field.type)
    else:
        _check_one_kind(name, present)
        if getattr(to, "unit", "ns") != "ns":
            for value in present:
                if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):
                    raise InvalidInputError(
                        f"column '{name}' would lose the nanoseconds of {value!r}: pass a DataFrame"
                    )


def _check_one_kind(name: str, values: list[Any]) -> None:
    by_type = {(type(value), getattr(value, "tzinfo", None) is None): value for value in values}
    by_kind = {
        (is_naive, *(isinstance(value, kind) for kind in (bool, Real, str, datetime))): value
        for (_, is_naive), value in by_type.items()
    }
    if len(by_kind) > 1:
        first, second, *_ = by_kind.values()
        raise InvalidInputError(f"column '{name}' has both {first!r:.80} and {second!r:.80}, which no one type holds")


@contextmanager
def _converting(what: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError, UnicodeError) as error:
        raise InvalidInputError(f"cannot convert {what} to Arrow: {'; '.join(map(str, error.args))}") from error
