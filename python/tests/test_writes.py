"""Every kind of data loads, and a write that fails changes nothing."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import superfile
from superfile import InvalidInputError, Table

ROWS: list[dict[str, Any]] = [
    {"id": 1, "body": "disk full", "v": [1.0, 0.0]},
    {"id": 2, "body": "pool, slow", "v": [0.0, 1.0]},
]
ARROW = pa.Table.from_pylist(ROWS)


def saved(path: Path, text: str) -> Path:
    path.write_text(text)
    return path


def parquet(path: Path, table: pa.Table) -> str:
    pq.write_table(table, path)
    return str(path)


KINDS: dict[str, Callable[[Path], Any]] = {
    "table": lambda _: ARROW,
    "batch": lambda _: ARROW.to_batches()[0],
    "reader": lambda _: ARROW.to_reader(1),
    "batches": lambda _: iter(ARROW.to_batches(1)),
    "pandas": lambda _: pd.DataFrame(ROWS),
    "pandas of arrays": lambda _: pd.DataFrame(ROWS).assign(v=list(np.eye(2, dtype="f4"))),
    "pandas with stray row numbers": lambda _: pd.DataFrame(ROWS, index=[7, 3]),
    "pandas with a named index": lambda _: pd.DataFrame(ROWS).set_index("id"),
    "pandas with a column as its index": lambda _: pd.DataFrame(ROWS).set_index("id", drop=False),
    "pandas categories": lambda _: pd.DataFrame(ROWS).astype({"body": "category"}),
    "polars": lambda _: pl.DataFrame(ROWS),
    "polars arrays": lambda _: pl.DataFrame(ROWS).cast({"v": pl.Array(pl.Float32, 2), "body": pl.Categorical}),
    "dicts": lambda _: ROWS,
    "dicts of arrays": lambda _: [row | {"v": np.array(row["v"], "f4")} for row in ROWS],
    "generator of dicts": lambda _: (row for row in ROWS),
    "columns": lambda _: ARROW.to_pydict() | {"v": np.eye(2, dtype="f4")},
    "columns of polars": lambda _: pl.DataFrame(ROWS).to_dict(),
    "columns of pandas": lambda _: dict(pd.DataFrame(ROWS, index=["a", "b"])) | {"v": pd.DataFrame(np.eye(2))},
    "parquet": lambda folder: parquet(folder / "in.parquet", ARROW),
    "several files": lambda folder: [parquet(folder / f"{n}.parquet", ARROW[n : n + 1]) for n in range(2)],
    "csv": lambda folder: saved(folder / "in.csv", 'id,body,v\n1,disk full,"[1.0,0]"\n2,"pool, slow","[0,1.0]"\n'),
    "json lines": lambda folder: saved(folder / "in.jsonl", "\n".join(map(json.dumps, ROWS))),
}


@pytest.mark.parametrize("kind", KINDS)
def test_kinds_of_data(tmp_path: Path, kind: str) -> None:
    table = superfile.create(tmp_path / "t", KINDS[kind](tmp_path), text=["body"], vector=["v"], primary_key="id")
    assert table.search().to_pylist() == ROWS
    assert table.search("slow")["id"].to_pylist() == [2]
    assert table.search(vector=[0.1, 1])["id"].to_pylist() == [2, 1]

    empty = superfile.create(tmp_path / "empty", ARROW.schema, primary_key="id")
    for write in empty.append, empty.upsert, empty.overwrite:
        assert write(KINDS[kind](tmp_path)) == 2
        assert empty.search().to_pylist() == ROWS


def test_reading_options(tmp_path: Path) -> None:
    path = saved(tmp_path / "in.csv", "A title\nid|body\n1|disk\n")
    table = superfile.create(tmp_path / "t", path, text="body", skip_lines=1, delimiter="|")
    assert table.search("disk", columns=["id"]).to_pylist() == [{"id": 1}]
    with pytest.raises(InvalidInputError, match="delimeter"):
        table.append(path, delimeter="|")
    with pytest.raises(TypeError, match="primary_keys"):
        superfile.create(tmp_path / "u", ROWS, primary_keys="id")
    with pytest.raises(superfile.StorageError, match="absent"):
        table.append(tmp_path / "absent.csv")


def test_reading_options_as_lists_and_dicts(tmp_path: Path) -> None:
    path = saved(tmp_path / "in.csv", "NA,1.10,2.5\nn/a,2,3\n")
    types = {"b": "text", "c": "decimal(4,2)"}
    table = superfile.create(tmp_path / "t", path, columns=["a", "b", "c"], null=["NA", "n/a"], types=types)
    assert table.search(limit=1).to_pylist() == [{"a": None, "b": "1.10", "c": Decimal("2.50")}]
    with pytest.raises(InvalidInputError, match="comma"):
        table.append(path, columns=["a,b", "c"])


def test_a_tilde_is_the_home_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HOME", str(tmp_path))
    saved(tmp_path / "in.csv", "id\n1\n")
    assert superfile.create("~/t", "~/in.csv").location == superfile.open("~/t").location == str(tmp_path / "t")


def test_a_pandas_index_of_labels_is_kept(tmp_path: Path) -> None:
    frame = pd.DataFrame({"n": [1]}, index=["oak.txt"])
    assert superfile.create(tmp_path / "t", frame).search().to_pylist() == [{"n": 1, "index": "oak.txt"}]
    stacked = pd.concat({"elm": frame.reset_index(drop=True)})
    assert superfile.create(tmp_path / "u", stacked).search().to_pylist() == [{"n": 1, "level_0": "elm"}]


NOON = datetime(2020, 1, 2, 12)


@pytest.mark.parametrize(
    "data",
    [
        {"a": [date(2020, 1, 1), NOON]},
        {"a": [NOON, NOON.replace(tzinfo=UTC)]},
        {"a": [NOON, 5]},
        {"a": [1.5, True]},
        {"a": [b"oak", "elm"]},
        {"a": [pd.Timestamp("2020-01-01 00:00:00.000000001")]},
        [{"a": {"days": [date(2020, 1, 1)]}}, {"a": None}, {"a": {"days": [None, NOON]}}],
        pd.DataFrame({"a": [date(2020, 1, 1), None, NOON]}),
        pl.DataFrame({"a": pl.Series([object()], dtype=pl.Object)}),
    ],
)
def test_values_that_would_change_are_refused(tmp_path: Path, data: Any) -> None:
    with pytest.raises(InvalidInputError, match="column 'a"):
        superfile.create(tmp_path / "t", data)


def test_what_a_load_leaves_out_is_logged(tmp_path: Path, caplog: pytest.LogCaptureFixture) -> None:
    assert len(superfile.create(tmp_path / "t", saved(tmp_path / "in.csv", "id,body\n1,disk\n,\n"))) == 1
    assert "left out 1 row" in caplog.text


def test_values_come_back_as_they_went_in(tmp_path: Path) -> None:
    rows: list[dict[str, Any]] = [
        {"n": 2**62 + 1},
        {"n": None, "at": datetime(2020, 1, 2, tzinfo=UTC), "price": Decimal("1.50"), "meta": {"tags": ["a"]}},
    ]
    found = superfile.create(tmp_path / "t", rows).search().to_pylist()
    assert found == [dict.fromkeys(rows[1]) | rows[0], rows[1]]


def test_results_load_without_their_score_and_id(scratch: Table, tmp_path: Path) -> None:
    copy = superfile.create(tmp_path / "copy", scratch.search("disk", columns=["_id", "id", "score"]))
    assert (copy.schema.names, len(copy)) == (["id"], 10)


def test_changes(scratch: Table) -> None:
    rows, version = len(scratch), scratch.version
    assert (scratch.append([]), scratch.delete("id < 0"), scratch.version) == (0, 0, version)
    assert scratch.upsert([{"id": 1, "body": "zebra"}, {"id": -1, "body": "lion"}, {"id": -1, "body": "zebra"}]) == 3
    assert (len(scratch), scratch.count("zebra"), scratch.count("lion")) == (rows + 1, 2, 0)
    assert scratch.delete("id < $1", [0], text="zebra") == 1
    assert scratch.delete(ids=scratch.search("zebra", columns=["_id"])["_id"]) == 1
    assert scratch.delete(where="bm25_match(body, 'runs')") > 0 == scratch.count({"body": "running"})

    before = scratch.search(limit=None).sort_by("id")
    assert scratch.optimize().rows_purged > 0
    assert scratch.vacuum().files_removed == 0 < scratch.vacuum(timedelta(0)).files_removed
    assert scratch.search(limit=None).sort_by("id") == before
    assert (
        pq.read_table(Path(scratch.location, "data"), columns=["id"]).num_rows == len(before) == scratch.delete("true")
    )


@pytest.mark.parametrize(
    ("write", "error", "message"),
    [
        (lambda table: table.append([{"id": -1}, {"id": 1}]), InvalidInputError, "already"),
        (lambda table: table.append([{"id": -1}, {"id": -2, "extra": 1}]), InvalidInputError, "no column 'extra'"),
        (lambda table: table.append([{"id": -1}, {"id": "x"}]), InvalidInputError, "column 'id'"),
        (lambda table: table.append([{"id": 2**70}]), InvalidInputError, "column 'id'"),
        (lambda table: table.append([{"id": -1.5}]), InvalidInputError, "column 'id'"),
        (lambda table: table.append([{"id": -1, "embedding": [1.0]}]), InvalidInputError, "embedding"),
        (lambda table: table.append({"id": [-1, -2], "body": ["x"]}), InvalidInputError, "length"),
        (lambda table: table.append({"id": -1, "body": "x"}), TypeError, r"pass \[row\]"),
        (lambda table: table.append({"id": [-1, -2], "body": {"x", "y"}}), TypeError, "one set"),
        (lambda table: table.append([{"id": -1}, 5]), TypeError, "every row"),
        (lambda table: table.append([ARROW.select(["id"])[:0], 5]), TypeError, "found int"),
        (lambda table: table.overwrite(None), TypeError, "found NoneType"),
        (lambda table: table.delete(), TypeError, "either"),
        (lambda table: table.delete("true", ids=[1]), TypeError, "either"),
        (lambda table: table.delete(text={}), InvalidInputError, "empty"),
        (lambda table: table.delete("id"), InvalidInputError, "true or false"),
        (lambda table: table.delete("knn(embedding, [1, 1, 1, 1])"), InvalidInputError, "no knn"),
    ],
)
def test_a_bad_write_changes_nothing(
    scratch: Table, write: Callable[[Table], int], error: type[Exception], message: str
) -> None:
    version = scratch.version
    with pytest.raises(error, match=message):
        write(scratch)
    assert scratch.version == version


def test_a_generator_runs_on_its_own_thread_and_keeps_its_exception(scratch: Table) -> None:
    this_thread_only, version = sqlite3.connect(":memory:"), scratch.version

    def batches(fails: bool) -> Iterator[pa.RecordBatch]:
        for number in range(1, 4):
            [(key,)] = this_thread_only.execute("SELECT ?", [-number])
            yield pa.record_batch({"id": [key], "year": [scratch.count(where="id < 0")]})
        if fails:
            raise LookupError("mine")

    schema = pa.schema({"id": pa.int64(), "year": pa.int64()})
    for failing in batches(True), pa.RecordBatchReader.from_batches(schema, batches(True)):
        with pytest.raises(LookupError, match=r"^mine$"):
            scratch.append(failing)
    assert scratch.version == version
    assert scratch.append(batches(False)) == scratch.count(where="id < 0 AND year = 0") == 3


def test_exceptions_of_opening_and_creating(scratch: Table, tmp_path: Path) -> None:
    with pytest.raises(superfile.TableExistsError, match="already"):
        superfile.create(scratch.location, ROWS)
    for mistake, message in ({"body": {"stemer": "x"}}, "stemer"), ("nope", "nope"), ("id", "strings"):
        with pytest.raises(InvalidInputError, match=message):
            superfile.create(tmp_path / "new", ROWS, text=mistake)
    with pytest.raises(FileNotFoundError, match="no superfile table") as raised:
        superfile.open(tmp_path / "new")
    assert isinstance(raised.value, superfile.TableNotFoundError)
    with pytest.raises(InvalidInputError, match="superfile"):
        superfile.open(parquet(tmp_path / "plain.parquet", ARROW))


def test_damage_has_its_own_exception(scratch: Table) -> None:
    for path in Path(scratch.location, "data").rglob("*.parquet"):
        path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(superfile.CorruptError, match="damaged"):
        superfile.open(scratch.location).search("disk")
    with pytest.raises(superfile.CorruptError, match="damaged"):
        superfile.connect().sql(f"SELECT max(body) FROM '{scratch.location}' WHERE year > 2020")
