"""In the `datafusion` package, a statement gives our own answer or a clear error."""

from collections.abc import Iterator
from pathlib import Path

import datafusion
import pyarrow as pa
import pytest
from datafusion import SessionContext, col, lit

import superfile
from superfile import Connection, Table

V = [0.5, -1.0, 0.25, 2.0]
DISK, KNN = "bm25_match(body, 'disk')", f"knn(embedding, {V})"
BY_TEXT = "SELECT count(*) FROM docs a JOIN docs b ON a.body = b.title"
TEAMS = "CREATE TABLE teams AS SELECT * FROM (VALUES (1, 'storage'), (2, 'network'), (9, 'idle')) AS t(team_id, team)"


def session(table: Table) -> SessionContext:
    ctx = SessionContext()
    superfile.register(ctx)
    superfile.register(ctx)
    ctx.sql(f"CREATE EXTERNAL TABLE docs STORED AS SUPERFILE LOCATION '{table.location}'")
    ctx.sql(TEAMS)
    return ctx


@pytest.fixture
def ctx(docs: Table) -> SessionContext:
    return session(docs)


@pytest.mark.parametrize(
    "statement",
    [
        *(
            f"SELECT id, score FROM docs WHERE {search} ORDER BY score {cut}"
            for search in [DISK, KNN, f"{DISK} OR {KNN}", f"{KNN} OR year = 2020", "bm25_match(body, 'absent')"]
            for cut in ["LIMIT 10", "LIMIT 20 OFFSET 25", "LIMIT 50 OFFSET 1000", ""]
        ),
        "SELECT * FROM docs WHERE bm25_match(body, 'runs slow', 'phrase') AND year > 2020 ORDER BY score LIMIT 5",
        f"SELECT id, score FROM docs WHERE {DISK} LIMIT 5",
        f"SELECT id, score FROM docs WHERE {DISK} ORDER BY score, id DESC LIMIT 40",
        f"SELECT id, score FROM docs WHERE {DISK} ORDER BY -score, id LIMIT 5",
        f"SELECT id, score FROM docs WHERE {DISK} ORDER BY score DESC, id",
        f"SELECT id, score FROM docs WHERE {DISK} ORDER BY year DESC, id LIMIT 5",
        f"SELECT id, score FROM docs WHERE {KNN} AND score < 0.05 AND upper(title) LIKE 'D%' ORDER BY score",
        f"SELECT id, score FROM docs WHERE {DISK} OR bm25_match(title, 'disk', 'any', 2) ORDER BY score LIMIT 9",
        f"SELECT id, score FROM docs WHERE ({DISK} AND bm25_match(title, 'lock')) IS TRUE ORDER BY score LIMIT 9",
        f"SELECT id, score FROM docs WHERE (({DISK} OR {KNN}) AND year > 2020) IS TRUE ORDER BY score LIMIT 9",
        f"SELECT id, score FROM docs WHERE {DISK} OR ({DISK} AND bm25_match(title, 'lock')) ORDER BY score",
        f"SELECT id, score FROM docs WHERE ({DISK} AND year = 2020) OR ({DISK} AND team_id = 1) ORDER BY score",
        f"SELECT id, score FROM docs WHERE {KNN} OR {KNN} ORDER BY score LIMIT 9",
        "SELECT id FROM docs WHERE bm25_match(body, title, 'all') OR bm25_match(body, NULL::TEXT) ORDER BY id LIMIT 9",
        "SELECT id FROM docs WHERE knn(embedding, arrow_cast([1, 2, 3, 4], 'FixedSizeList(4, Float32)')) LIMIT 3",
        f"SELECT id, score FROM docs WHERE ({DISK} OR {KNN}) AND year > (SELECT avg(year) FROM docs) ORDER BY 2, 1",
        f"SELECT id, score FROM docs WHERE NOT {DISK} ORDER BY id LIMIT 5",
        f"SELECT * FROM (SELECT id, score FROM docs WHERE {DISK} ORDER BY score LIMIT 50) ORDER BY 2 DESC, 1 LIMIT 3",
        "SELECT id, score FROM docs ORDER BY id LIMIT 3",
        f"""SELECT s.id, d.score AS none FROM (SELECT id, score FROM docs WHERE {DISK} ORDER BY score LIMIT 5) s
            JOIN docs d USING (id) ORDER BY s.score, s.id""",
        "SELECT count(*) FROM docs",
        f"SELECT count(*) FROM docs WHERE {DISK} OR true",
        BY_TEXT.replace("docs a", "(SELECT body FROM docs WHERE bm25_match(body, 'run')) a"),
        f"SELECT count(*) FROM (SELECT body FROM docs UNION ALL SELECT body FROM docs) WHERE {DISK}",
        "SELECT year, count(body), min(body) FROM docs WHERE id IN (1, 2, 99) OR year < 2017 GROUP BY 1 ORDER BY 1",
        f"SELECT count(*) FROM docs WHERE {DISK} AND NOT bm25_match(body, 'run')",
        f"SELECT team, count(*), min(score) FROM docs JOIN teams USING (team_id) WHERE {DISK} GROUP BY 1 ORDER BY 1",
        f"SELECT id, team, score FROM docs JOIN teams USING (team_id) WHERE {DISK} OR {KNN} ORDER BY score, id LIMIT 9",
        f"SELECT team, id FROM teams t LEFT JOIN docs d ON t.team_id = d.team_id AND {DISK} ORDER BY 1, 2",
        f"SELECT team FROM teams WHERE team_id IN (SELECT team_id FROM docs WHERE {DISK}) ORDER BY 1",
        """SELECT a.id, a.score + b.score AS sum FROM docs a JOIN docs b USING (id)
           WHERE bm25_match(a.body, 'run') AND bm25_match(b.title, 'lock') ORDER BY sum, a.id LIMIT 9""",
        f"SELECT snippet(body, 'run', 40), tokenize(body), tokenize(title) FROM docs WHERE {DISK} ORDER BY id",
        "SELECT snippet(text, 'run') FROM (SELECT id, body AS text FROM docs ORDER BY id LIMIT 9) ORDER BY id",
        "SELECT tokenize('Disk-Full'), snippet(team, 'idle') FROM teams ORDER BY team_id",
        "SELECT _id, id, score FROM bm25_match('docs', 'body', 'disk run', 50, 'all') ORDER BY score",
        "SELECT snippet(body, 'run') FROM bm25_match('docs', 'body', 'run') WHERE year = 2020 ORDER BY score LIMIT 9",
        "SELECT id FROM bm25_match('docs', 'body', 'disk', NULL) ORDER BY score LIMIT 9 OFFSET 30",
        "SELECT count(*) FROM bm25_match('docs', 'body', 'disk', 100) WHERE year > 2020",
        f"SELECT id, score FROM knn('docs', 'embedding', {V}, 5) ORDER BY score",
        f"SELECT * FROM hybrid_search('docs', 'body', 'disk', 'embedding', {V}, 9) ORDER BY score",
        f"SELECT id, team FROM knn('docs', 'embedding', {V}, 20) JOIN teams USING (team_id) ORDER BY score",
        "SELECT rows, deleted_rows FROM superfile_files('docs')",
    ],
)
def test_same_answer(ctx: SessionContext, db: Connection, statement: str) -> None:
    db.sql(TEAMS)
    assert ctx.sql(statement).to_pylist() == db.sql(statement).to_pylist()


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (f"SELECT id FROM docs WHERE {DISK} ORDER BY score DESC LIMIT 5", "drop DESC"),
        (
            f"SELECT id, score AS s FROM docs JOIN teams USING (team_id) WHERE {KNN} ORDER BY s DESC LIMIT 5",
            "drop DESC",
        ),
        (f"SELECT score FROM docs WHERE ({DISK} OR {KNN}) AND year > 2020", "IS TRUE"),
        (f"SELECT score FROM (SELECT * FROM docs WHERE {DISK} OR {KNN}) WHERE year > 2020", "IS TRUE"),
        (f"SELECT score FROM (SELECT * FROM docs WHERE {DISK}) WHERE bm25_match(title, 'lock')", "IS TRUE"),
        (f"SELECT id FROM docs WHERE {DISK} AND bm25_match(title, 'lock') AND score < -1", "IS TRUE"),
        ("SELECT id FROM docs ORDER BY score LIMIT 5", "no search reached"),
        *(
            (f"SELECT {columns} FROM docs WHERE {cancelled}", "did not reach the table")
            for columns in ["*", "max(score)"]
            for cancelled in [
                f"{DISK} OR true",
                f"{DISK} OR id IS NOT NULL",
                f"{DISK} OR ({KNN} AND false)",
                f"{DISK} AND (bm25_match(title, 'lock') OR 1 = 1)",
                f"year = 2020 AND (year = 2020 OR {DISK})",
            ]
        ),
        (f"SELECT score FROM (SELECT *, true AS every FROM docs) WHERE {DISK} OR every", "did not reach the table"),
        (f"{BY_TEXT} WHERE bm25_match(a.body, 'run')", "both sides of a join"),
        ("SELECT id FROM docs WHERE bm25_match(body, ['disk', 'full'])", "must be text"),
        (f"SELECT {DISK} FROM docs", "works only in a WHERE"),
        (
            f"SELECT score FROM docs JOIN teams USING (team_id) WHERE {DISK} OR team = 'storage'",
            "works only in a WHERE",
        ),
        (f"SELECT score FROM (SELECT * FROM docs LIMIT 5) WHERE {DISK}", "works only in a WHERE"),
        ("SELECT * FROM teams WHERE bm25_match(team, 'idle')", "works only in a WHERE"),
        ("SELECT score FROM docs WHERE bm25_match(lower(body), 'disk')", "cannot use an index"),
        ("SELECT id FROM docs WHERE knn(embedding, [1.0])", "dimensions"),
        ("SELECT * FROM bm25_match('teams', 'team', 'idle')", "not a superfile table"),
        ("SELECT * FROM bm25_match('docs')", "wrong number of arguments"),
        ("DELETE FROM docs WHERE id = 1", "DELETE"),
        ("DELETE FROM docs WHERE false", "DELETE"),
        ("DELETE FROM docs WHERE team_id IN (SELECT team_id FROM teams)", "DELETE"),
        ("UPDATE docs SET year = 0 WHERE id = 1", "UPDATE"),
        ("TRUNCATE TABLE docs", "TRUNCATE"),
        ("REPLACE INTO docs (id) VALUES (1)", "REPLACE"),
        ("INSERT INTO docs (id) VALUES (1)", "already"),
        ("INSERT INTO docs (id) SELECT -1 - id FROM docs", "its own table"),
        ("INSERT OVERWRITE docs SELECT * FROM docs WHERE year > 2020", "its own table"),
        ("INSERT INTO docs (id) SELECT (SELECT max(id) + 1 FROM docs)", "its own table"),
        ("SET superfile.recall = 0.5", "superfile"),
    ],
)
def test_clear_error(ctx: SessionContext, docs: Table, statement: str, message: str) -> None:
    version = docs.version
    with pytest.raises(Exception, match=message):
        ctx.sql(statement).collect()
    assert docs.version == version


def test_one_statements_searches_are_not_missed_in_the_next(ctx: SessionContext, docs: Table) -> None:
    with pytest.raises(Exception, match="abc"):
        ctx.sql(f"SELECT score FROM docs WHERE {DISK} AND year = 'abc'").collect()
    assert len(ctx.sql("SELECT * FROM docs").to_pylist()) == len(docs)
    ctx.sql(f"CREATE VIEW found AS SELECT id, score FROM docs WHERE {DISK}")
    found = ctx.sql("SELECT * FROM found ORDER BY score LIMIT 10")
    found.optimized_logical_plan()
    assert found.to_pylist() == found.to_pylist() == docs.search({"body": "disk"}, columns=["id", "score"]).to_pylist()


def test_a_cancelled_search_is_refused_however_it_runs(ctx: SessionContext) -> None:
    frame = ctx.table("docs").filter(ctx.udf("bm25_match")(col("body"), lit("disk")) | lit(True))
    for run in frame.collect, frame.execute_stream, frame.cache, lambda: pa.table(frame):
        with pytest.raises(Exception, match="did not reach the table"):
            run()


def test_the_host_needs_no_sort_for_the_best_rows(ctx: SessionContext) -> None:
    plan = ctx.sql(f"SELECT id FROM docs WHERE {DISK} ORDER BY score LIMIT 10").execution_plan().display_indent()
    assert "SuperfileScanExec" in plan
    assert "Sort" not in plan


def test_create_and_insert(ctx: SessionContext, docs: Table, tmp_path: Path) -> None:
    ctx.sql(f"""CREATE EXTERNAL TABLE notes (id BIGINT PRIMARY KEY, body TEXT) STORED AS SUPERFILE
                LOCATION '{tmp_path}/notes' OPTIONS ('superfile.text' 'body(stemmer=english)')""")
    notes = superfile.open(tmp_path / "notes")
    assert ctx.sql("INSERT INTO notes (id, body) VALUES (-1, 'zebras')").to_pylist() == [{"count": 1}]
    assert notes.search("zebra", columns=["id"]).to_pylist() == [{"id": -1}]
    ctx.sql(f"INSERT OVERWRITE notes SELECT id, max(body), min(score) FROM docs WHERE {DISK} GROUP BY id").collect()
    expected = docs.search({"body": "disk"}, columns=["id", "body"], limit=None)
    assert notes.search(limit=None).sort_by("id").to_pylist() == expected.sort_by("id").to_pylist()


def test_an_open_table_dataframes_parameters_and_python_functions(docs: Table) -> None:
    ctx = SessionContext()
    superfile.register(ctx)
    ctx.register_table("t", docs)
    expected = docs.search({"body": "disk"}, where="year % 2 = 0", columns=["id", "score"]).to_pylist()

    def is_even(years: pa.Array) -> pa.Array:
        return pa.array([year % 2 == 0 for year in years.to_pylist()], pa.bool_())

    ctx.register_udf(datafusion.udf(is_even, [pa.int64()], pa.bool_(), "immutable", "is_even"))
    statement = "SELECT id, score FROM t WHERE bm25_match(body, $q) AND is_even(year) ORDER BY score LIMIT 10"
    assert ctx.sql(statement, param_values={"q": "disk"}).to_pylist() == expected
    found = ctx.table("t").filter(ctx.udf("bm25_match")(col("body"), lit("disk"))).filter(col("year") % 2 == 0)
    assert found.sort(col("score").sort(nulls_first=False)).select("id", "score").limit(10).to_pylist() == expected
    assert ctx.sql("SELECT * FROM bm25_match('t', 'body', 'disk', 3)").count() == 3


def test_a_statement_reads_one_snapshot(scratch: Table) -> None:
    ctx, rows = session(scratch), len(scratch)

    def ids(count: int) -> Iterator[dict[str, int]]:
        return ({"id": -1 - number} for number in range(count))

    def append_meanwhile(counts: pa.Array) -> pa.Array:
        scratch.upsert(ids(3))
        return counts

    ctx.register_udf(datafusion.udf(append_meanwhile, [pa.int64()], pa.int64(), "volatile", "append_meanwhile"))
    # The subquery ends before the outer scan starts.
    statement = "SELECT count(*) AS n FROM docs WHERE id < (SELECT append_meanwhile(count(*)) + 100 FROM docs)"
    assert ctx.sql(statement).to_pylist() == [{"n": rows}]
    assert ctx.sql(statement).to_pylist() == [{"n": rows + 3}]


def test_another_major_version_is_refused(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(datafusion, "__version__", "56.0.0")
    with pytest.raises(superfile.InvalidInputError, match=r"works with datafusion 55, but 56\.0\.0"):
        superfile.register(SessionContext())
