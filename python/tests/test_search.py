"""`search` and its kin give what the same SQL gives."""

import math
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import superfile
from superfile import Connection, InvalidInputError, Table

V = [0.5, -1.0, 0.25, 2.0]


def test_a_score_is_minus_bm25(tmp_path: Path) -> None:
    table = superfile.create(tmp_path / "t", {"body": ["disk full", "pool", "slow pool now"]}, text=["body"])
    found = table.search(text={"body": "disk"})
    assert isinstance(found, pa.Table)
    assert found.to_pylist() == [{"body": "disk full", "score": pytest.approx(-math.log(1 + 2.5 / 1.5))}]


@pytest.mark.parametrize(
    ("arguments", "condition"),
    [
        ({"text": {"body": "disk run"}}, "bm25_match(body, 'disk run')"),
        ({"text": MappingProxyType({"body": "cafe"})}, "bm25_match(body, 'cafe')"),
        ({"text": {"body": "disk full"}, "mode": "all"}, "bm25_match(body, 'disk full', 'all')"),
        ({"text": {"body": "disk full"}, "mode": "phrase"}, "bm25_match(body, 'disk full', 'phrase')"),
        ({"text": {"title": "tim"}, "mode": "prefix"}, "bm25_match(title, 'tim', 'prefix')"),
        ({"text": {"title": "dusk"}, "mode": "fuzzy"}, "bm25_match(title, 'dusk', 'fuzzy')"),
        ({"text": {"body": "+disk -full"}, "mode": "query"}, "bm25_match(body, '+disk -full', 'query')"),
        ({"text": "disk", "boost": {"title": 3}}, "bm25_match(title, 'disk', 'any', 3) OR bm25_match(body, 'disk')"),
        ({"vector": {"embedding": V}}, f"knn(embedding, {V})"),
        ({"vector": V, "where": "year > 2020"}, f"knn(embedding, {V}) AND year > 2020"),
        ({"vector": V, "where": "score < 0.1"}, f"knn(embedding, {V}) AND score < 0.1"),
        ({"vector": V, "where": "score > 1.5"}, f"knn(embedding, {V}) AND score > 1.5"),
        ({"vector": V, "where": "bm25_match(body, 'run')"}, f"knn(embedding, {V}) AND id IN (SELECT id FROM running)"),
        ({"text": {"body": "lock"}, "vector": V}, f"bm25_match(body, 'lock') OR knn(embedding, {V})"),
        (
            {"text": {"body": "lock"}, "vector": V, "where": "year < $1 OR title = $2", "params": [2018, "disk"]},
            f"(bm25_match(body, 'lock') OR knn(embedding, {V})) AND (year < 2018 OR title = 'disk')",
        ),
        ({"text": {"body": "disk"}, "where": "id IN (1, 2, 3, 99)"}, "bm25_match(body, 'disk') AND id IN (1, 2, 3)"),
        (
            {"text": {"body": "disk"}, "where": "upper(coalesce(title, 'D')) LIKE 'D%' AND now() > '2001-01-01'"},
            "bm25_match(body, 'disk') AND (title IS NULL OR title LIKE 'd%')",
        ),
        ({"text": {"body": "disk"}, "where": "NULL"}, "bm25_match(body, 'disk') AND false"),
    ],
)
@pytest.mark.parametrize(("limit", "offset"), [(10, 0), (7, 40), (0, 0), (None, 3), (10**12, 0)])
def test_search_is_its_sql(
    docs: Table, db: Connection, arguments: dict[str, Any], condition: str, limit: int | None, offset: int
) -> None:
    db.sql("CREATE VIEW running AS SELECT id FROM docs WHERE bm25_match(body, 'run')")
    cut = f"LIMIT {'NULL' if limit is None else limit} OFFSET {offset}"
    expected = db.sql(f"SELECT _id, id, score FROM docs WHERE {condition} ORDER BY score {cut}")
    found = docs.search(**arguments, columns=["_id", "id", "score"], limit=limit, offset=offset, recall=1)
    assert found.to_pylist() == expected.to_pylist()


def test_columns(docs: Table, rows: pa.Table) -> None:
    assert docs.search("disk").column_names == [*rows.column_names, "score"]
    assert docs.search("absent").schema == docs.search("disk").schema
    assert docs.search("disk", columns=[]).num_rows == 10
    assert docs.search(where="id < 3").to_pylist() == rows[:3].to_pylist()
    assert docs.schema.names == rows.column_names


def test_more_result_schemas_than_are_kept(docs: Table) -> None:
    for width in [*range(1, 40), 1]:
        assert docs.search("disk", columns=["id"] * width).num_columns == width


def test_count(docs: Table, rows: pa.Table) -> None:
    live = [row for row in rows.to_pylist() if row["id"] % 100 != 99]
    both = [row for row in live if {"disk", "full"} <= set((row["body"] or "").split())]
    assert docs.count() == len(docs) == len(live)
    assert docs.count(text={"body": "disk full"}, mode="all") == len(both)
    recent = docs.count({"body": "disk full"}, mode="all", where="year > $1", params=[np.int64(2020)])
    assert recent == sum(row["year"] > 2020 for row in both)


@pytest.mark.parametrize(
    "vector",
    [
        tuple(V),
        *(np.array(V, dtype) for dtype in ["f2", "f4", "f8", ">f4", ">f8"]),
        np.repeat(np.array(V, "f4"), 2)[::2],
        np.array(V[::-1])[::-1],
        np.array([2, -4, 1, 8]),
        pa.array(V),
        pa.scalar(V),
        pd.Series(V),
        pl.Series(V),
    ],
)
def test_kinds_of_vector(docs: Table, vector: Any) -> None:
    assert docs.search(vector=vector) == docs.search(vector=V)


def test_a_batch_is_its_searches(docs: Table) -> None:
    matrix = np.random.default_rng(2).normal(size=(20, 4))
    options: dict[str, Any] = {"where": "year > $1", "params": [2018], "columns": ["id", "score"], "offset": 2}
    expected = [docs.search(vector=vector, **options) for vector in matrix]
    assert docs.search_batch(matrix, **options) == expected
    assert docs.search_batch({"embedding": np.asfortranarray(matrix)}, **options) == expected
    assert docs.search_batch([]) == []
    with pytest.raises(InvalidInputError, match="query 2"):
        docs.search_batch([V, V[:3]])
    with pytest.raises(InvalidInputError, match="cannot read the score"):
        docs.search_batch(matrix, where="score < 1")


def test_take(docs: Table) -> None:
    found = docs.search("disk", columns=["_id", "id", "body"])
    assert docs.take(found["_id"], found.column_names) == found
    ids = found["_id"].to_numpy()
    assert docs.take([ids[3], -1, ids[0], ids[3]])["id"] == found["id"].take([3, 0, 3])
    assert docs.take(ids[:0]).schema == docs.schema


def test_a_pinned_table_finds_the_nearest_row(docs: Table, rows: pa.Table) -> None:
    pinned = superfile.open(docs.location)
    assert pinned.pin(memory=0).vectors == 0 < pinned.pin().vectors
    assert pinned.search(vector=rows["embedding"][5], limit=1)["id"].to_pylist() == [5]
    pinned.unpin()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"text": {"nope": "x"}}, InvalidInputError, "no column 'nope'"),
        ({"text": {"year": "x"}}, InvalidInputError, "text index"),
        ({"text": {}}, InvalidInputError, "empty"),
        ({"text": {"body": None}}, TypeError, "must be a str"),
        ({"text": "x", "mode": "most"}, InvalidInputError, "most"),
        ({"text": '"open', "mode": "query"}, InvalidInputError, "quote"),
        ({"text": "x", "limit": -1}, InvalidInputError, "limit must not be negative"),
        ({"text": "x", "columns": "id"}, TypeError, "str"),
        ({"text": "x", "columns": ["id, year"]}, InvalidInputError, "no column 'id, year'"),
        ({"text": "x", "boost": {"embedding": 2}}, InvalidInputError, "not searched"),
        ({"text": "x", "boost": {"body": -2}}, InvalidInputError, "negative"),
        ({"vector": V[:3]}, InvalidInputError, "3"),
        ({"vector": [math.nan] * 4}, InvalidInputError, "NaN"),
        ({"vector": np.ones((2, 2))}, InvalidInputError, "shape"),
        ({"vector": "1234"}, TypeError, "sequence of numbers"),
        ({"vector": V, "recall": 0}, InvalidInputError, "recall"),
        ({"where": ""}, InvalidInputError, "expression"),
        ({"where": "year"}, InvalidInputError, "true or false"),
        ({"where": "nope = 1"}, InvalidInputError, "nope"),
        ({"where": "year > $2", "params": [1]}, InvalidInputError, r"\$2"),
        ({"params": [1]}, InvalidInputError, "no condition"),
        ({"where": "true) OR (true"}, InvalidInputError, "end of the condition"),
        ({"where": "true; DROP TABLE docs"}, InvalidInputError, "end of the condition"),
        ({"where": "id IN (SELECT 1)"}, InvalidInputError, "subquery"),
        ({"where": " OR ".join(["id = 1"] * 100_000)}, InvalidInputError, "chained"),
    ],
)
def test_mistakes(docs: Table, arguments: dict[str, Any], error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=message):
        docs.search(**arguments)


def test_names_and_text_are_never_sql(tmp_path: Path) -> None:
    name, text = 'a "b", (c=d)\'; --', "x'); DROP TABLE t; -- $1 \0"
    rows = {name: [text, "other"], "Key.1": [1, 2], "score": [7, 8], "_id": ["a", "b"]}
    table = superfile.create(tmp_path / "it's", rows, text=[name], primary_key="Key.1")
    found = table.search({name: text + "\ud800"}, where='"Key.1" = $1', params=[1])
    assert found.drop_columns("_score").to_pylist() == [{name: text, "Key.1": 1, "score": 7, "_id": "a"}]
    assert table.take(table.search("other", columns=["__id"])["__id"])["_id"].to_pylist() == ["b"]
    assert table.count(where="_id = $1", params=["a' OR true --"]) == 0


def test_every_call_sees_every_earlier_commit(scratch: Table) -> None:
    other, stale = superfile.open(scratch.location), superfile.open(scratch.location, max_staleness=timedelta(hours=1))
    assert other.count("zebra") == stale.count("zebra") == 0
    scratch.append([{"id": -1, "body": "zebra"}])
    assert (other.search("zebra")["id"].to_pylist(), other.version) == ([-1], scratch.version)
    assert stale.count("zebra") == 0


def test_threads_share_a_table(scratch: Table) -> None:
    def write_and_read(number: int) -> list[int]:
        scratch.append([{"id": -number, "body": f"word{number}"}])
        return list(scratch.search(f"word{number}")["id"].to_pylist())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(write_and_read, range(1, 13))) == [[-number] for number in range(1, 13)]


def test_sql_parameters(db: Connection, docs: Table) -> None:
    values = [None, True, 1, 2**63, 0.5, "it's", b"\0", date(2020, 1, 2), [1, 2], np.float32(2), pa.scalar(3, "int8")]
    row = db.sql("SELECT " + ", ".join(f"${n + 1} AS v{n}" for n in range(len(values))), values).to_pylist()[0]
    assert list(row.values()) == [*values[:-1], 3]
    for vector in V, np.array(V, "f4"), np.array(V, ">f8"), pa.array(V):
        nearest = db.sql("SELECT id FROM docs WHERE knn(embedding, $1) ORDER BY score LIMIT 10", [vector])
        assert nearest == docs.search(vector=V, columns=["id"], recall=1)
    for wrong in 2**70, object():
        with pytest.raises(InvalidInputError, match=r"\$2"):
            db.sql("SELECT $1, $2", [1, wrong])


def test_pyarrow_can_compute_on_strings_from_sql(db: Connection) -> None:
    found = db.sql("SELECT w::TEXT AS w, [w::TEXT] AS l, {'w': w::TEXT} AS s FROM (VALUES ('b'), ('a')) AS t(w)")
    assert found.sort_by("w").to_pylist()[0] == {"w": "a", "l": ["a"], "s": {"w": "a"}}


def test_sql_tables(db: Connection, docs: Table, tmp_path: Path) -> None:
    db.register("Teams", pd.DataFrame({"team_id": [1], "team": ["storage"]}))
    joined = db.sql('SELECT count(*) AS n FROM docs JOIN "Teams" USING (team_id)')
    assert joined["n"][0].as_py() == docs.count(where="team_id = 1")
    db.sql(f"CREATE EXTERNAL TABLE new (n INT) STORED AS SUPERFILE LOCATION '{tmp_path}/new'")
    assert db.sql("INSERT INTO new VALUES ($1)", [4]).to_pylist() == [{"count": 1}]
    assert db.table("new").search().to_pylist() == [{"n": 4}]
    for statement, message in ("SELEC", "Expected"), ("SELECT 1 / 0", "zero"), ("SELECT * FROM nope", "nope"):
        with pytest.raises(InvalidInputError, match=message):
            db.sql(statement)
