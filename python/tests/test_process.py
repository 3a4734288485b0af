"""The GIL, Ctrl-C, fork and object stores. Each case is a process of its own, so that a hang is a failure."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from textwrap import dedent

import pytest

import superfile

Run = Callable[[str], str]

PRELUDE = """
import itertools, os, signal, socket, threading, time, traceback
from pathlib import Path
import numpy as np, pyarrow as pa, pytest, superfile

ENDLESS = "SELECT value AS id FROM range(1000000000000000)"
rows = {"id": np.arange(6000), "body": ["disk full"] * 6000, "v": np.random.default_rng(0).random((6000, 2))}
docs = superfile.create("docs", rows, text="body", vector="v", primary_key="id")
db = superfile.connect()
db.register("docs", docs)

def interrupted(call):
    # The timer's thread can run only if the call has released the GIL.
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        call()

def wait_until_idle():
    while True:
        before = time.process_time()
        time.sleep(0.2)
        if time.process_time() - before < 0.01:
            return

def in_child(job):
    if (child := os.fork()) == 0:
        signal.alarm(100)
        try:
            job()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    assert (status := os.waitpid(child, 0)[1]) == 0, status

# Takes connections, and never answers.
silent = socket.create_server(("127.0.0.1", 0))
STORE = {"endpoint": f"http://127.0.0.1:{silent.getsockname()[1]}", "allow_http": True, "region": "us-east-1",
         "access_key_id": "key", "secret_access_key": "hunter2hunter2"}
"""


@pytest.fixture
def run(tmp_path: Path) -> Run:
    def run(script: str) -> str:
        environment = {"PYTHONPATH": str(Path(superfile.__file__).parent.parent), "AWS_EC2_METADATA_DISABLED": "true"}
        command = [sys.executable, "-c", PRELUDE + dedent(script)]
        done = subprocess.run(command, cwd=tmp_path, env=environment, timeout=120, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout.strip()

    return run


@pytest.mark.parametrize(
    "call",
    [
        'db.sql(f"SELECT sum(id % 7) FROM ({ENDLESS})")',
        'db.sql(f"INSERT INTO docs (id) SELECT -1 - id FROM ({ENDLESS})")',
        "docs.overwrite(itertools.repeat(docs.search(limit=500)))",
        'superfile.create("new", itertools.repeat(docs.search(limit=500)), text="body")',
        "docs.search_batch(itertools.repeat([1, 1], 50_000), recall=1, limit=50, where='id % 7 > 0')",
        'superfile.open("s3://bucket/docs", STORE)',
    ],
)
def test_ctrl_c_stops_the_work_and_commits_nothing(run: Run, call: str) -> None:
    script = f"""
        files = set(Path().rglob("*.parquet*"))
        interrupted(lambda: {call})
        wait_until_idle()
        assert set(Path().rglob("*.parquet*")) == files
        with pytest.raises(superfile.TableNotFoundError):
            superfile.open("new")
        print(docs.version, len(docs), docs.append([{{"id": -1}}]))
    """
    assert run(script) == "1 6000 1"


def test_a_forked_child_reads_and_writes(run: Run) -> None:
    script = """
        def job():
            assert docs.count("disk", where="id < 5") == 5
            assert len(docs.search_batch(rows["v"][:9])) == 9
            assert docs.upsert(rows | {"id": rows["id"] + 3000}) == 6000
            assert docs.optimize().rows_purged == 3000
            with pytest.raises(superfile.ForkError, match="connect"):
                db.sql("SELECT 1")
            assert superfile.connect().sql("DELETE FROM 'docs' WHERE id % 3 = 0")[0][0].as_py() == 3000
            in_child(lambda: docs.append([{"id": -1}]))

        in_child(job)
        print(len(docs), docs.append([{"id": -2}]))
    """
    assert run(script) == "6001 1"


def test_many_children_start_their_threads(run: Run) -> None:
    script = """
        for number in range(1, 31):
            docs.append([{"id": -number}])
            in_child(lambda: docs.search_batch([[1, 1]] * 2, limit=1) and docs.delete("id = $1", [-number]))
        print(len(docs))
    """
    assert run(script) == "6000"


def test_a_fork_during_a_call_is_refused_in_the_child(run: Run) -> None:
    script = """
        def job():
            with pytest.raises(superfile.ForkError, match="spawn"):
                docs.count()

        def batches():
            yield pa.table({"id": [-1]})
            in_child(job)

        print(docs.append(batches()))
    """
    assert run(script) == "1"


def test_storage_options_reach_the_store_and_not_the_error(run: Run) -> None:
    script = """
        def refuse():
            while True:
                with silent.accept()[0] as client:
                    assert b"Credential=key/" in client.recv(65536)
                    client.sendall(b"HTTP/1.1 403 Forbidden\\r\\nconnection: close\\r\\n\\r\\nnot hunter2hunter2")

        threading.Thread(target=refuse, daemon=True).start()
        with pytest.raises(superfile.StorageError) as raised:
            superfile.open("s3://bucket/docs", storage_options=STORE)
        print(raised.value)
    """
    message = run(script)
    assert "403" in message
    assert "hunter2" not in message
