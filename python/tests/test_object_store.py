"""Tables and source files in the S3 store that SUPERFILE_TEST_STORE and the AWS_* variables name."""

import gzip
import os
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datafusion import SessionContext
from pyarrow.fs import S3FileSystem

import superfile

STORE = os.environ.get("SUPERFILE_TEST_STORE", "")
SETTINGS = ["endpoint", "region", "access_key_id", "secret_access_key"]

pytestmark = pytest.mark.skipif(not STORE.startswith("s3://"), reason="SUPERFILE_TEST_STORE names no S3 store")


@pytest.fixture
def options() -> dict[str, str]:
    return {name: os.environ[f"AWS_{name.upper()}"] for name in SETTINGS}


@pytest.fixture
def store(options: dict[str, str]) -> S3FileSystem:
    endpoint, region, key, secret = options.values()
    return S3FileSystem(endpoint_override=endpoint, region=region, access_key=key, secret_key=secret)


@pytest.fixture
def url() -> str:
    return f"{STORE}/python-{uuid4().hex}"


def put(store: S3FileSystem, url: str, content: bytes) -> None:
    with store.open_output_stream(url.removeprefix("s3://"), compression=None) as file:
        file.write(content)


def test_a_table_answers_as_a_local_one_does(url: str, tmp_path: Path, rows: pa.Table) -> None:
    answers = []
    for location in url, tmp_path:
        docs = superfile.create(location, rows[:2000], text="body", vector="embedding", primary_key="id")
        counts = [docs.upsert(rows[1500:]), docs.delete("year < $1", [2017]), docs.optimize().rows_purged]
        assert docs.vacuum(timedelta(0)).files_removed > 0
        docs = superfile.open(location)
        text = docs.search("disk full", where="year > 2020", limit=None).sort_by("id")
        answers.append((counts, text.to_pylist(), docs.search(vector=[1, 0, 2, 0], recall=1).to_pylist()))
    assert answers[0] == answers[1]


def test_sql_and_the_datafusion_package(url: str, rows: pa.Table) -> None:
    docs = superfile.create(url, rows, text="body")
    ctx = SessionContext()
    superfile.register(ctx)
    ctx.sql(f"CREATE EXTERNAL TABLE docs STORED AS SUPERFILE LOCATION '{url}'")
    ctx.sql("INSERT INTO docs (id, body) VALUES (-1, 'zebra disk')").collect()
    expected = docs.search("zebra disk", columns=["id", "score"]).to_pylist()
    assert expected[0]["id"] == -1
    statement = "SELECT id, score FROM {} WHERE bm25_match(body, 'zebra disk') ORDER BY score LIMIT 10"
    assert ctx.sql(statement.format("docs")).to_pylist() == expected
    assert superfile.connect().sql(statement.format(f"'{url}'")).to_pylist() == expected


def test_parquet_in_several_row_groups(url: str, store: S3FileSystem, tmp_path: Path, rows: pa.Table) -> None:
    pq.write_table(rows, f"{url}/a.parquet".removeprefix("s3://"), filesystem=store, row_group_size=700)
    loaded = superfile.create(tmp_path, f"{url}/a.parquet")
    assert loaded.search(limit=None).to_pylist() == rows.to_pylist()


def test_a_csv_file_longer_than_one_request(url: str, store: S3FileSystem, tmp_path: Path) -> None:
    put(store, f"{url}/a.csv", b"id,body\n" + b"".join(b"%d,%s\n" % (id, b"oak " * 250) for id in range(9000)))
    assert superfile.create(tmp_path, f"{url}/a.csv").search(columns=["id"], limit=None)[0].to_pylist() == [
        *range(9000)
    ]


@pytest.mark.parametrize("files", ["", "/", "/*/*", "/**/*.csv*", "/[ay]*", "/year=202[34]"])
def test_folders_and_globs(
    url: str, store: S3FileSystem, tmp_path: Path, caplog: pytest.LogCaptureFixture, files: str
) -> None:
    put(store, f"{url}/year=2023/a b#é.csv.gz", gzip.compress(b"id\n1\n"))
    # A folder is marked by an empty object, and Spark names its folders like files.
    store.create_dir(f"{url}/year=2024/b.csv".removeprefix("s3://"))
    put(store, f"{url}/year=2024/b.csv/part-0.csv", b"id\n2\n")
    put(store, f"{url}/year=2024/b.csv/_SUCCESS", b"")
    loaded = superfile.create(tmp_path, url + files)
    assert loaded.search().to_pylist() == [{"id": 1, "year": 2023}, {"id": 2, "year": 2024}]
    assert caplog.text == ""


def test_options_override_the_environment_and_stay_out_of_errors(
    url: str, store: S3FileSystem, options: dict[str, str], monkeypatch: pytest.MonkeyPatch
) -> None:
    put(store, f"{url}/a.csv", b"id\n1\n")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2hunter2")
    table = superfile.create(f"{url}/t", f"{url}/a.csv", storage_options=options, source_options=options)
    for refused in lambda: table.append(f"{url}/a.csv"), lambda: superfile.open(f"{url}/t"):
        with pytest.raises(superfile.StorageError, match="403") as raised:
            refused()
        assert "hunter2" not in str(raised.value)
    assert len(superfile.open(f"{url}/t", options)) == 1
