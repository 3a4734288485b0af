"""What each suite runs."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from . import US
from .features import by_feature, reads, writes
from .runner import Runner
from .s3 import SlowS3, slow_s3
from .workload import VectorSet, Workload

TEXT_ENGINES = [US, "tantivy", "infino", "lance"]
TABLE_ENGINES = [US, "infino", "lance"]
VECTOR_ENGINES = [US, "faiss", "infino", "lance"]
GRAPH_ENGINES = ["faiss-hnsw", "infino-hnsw"]
ENGINES = [*TEXT_ENGINES, "faiss", *GRAPH_ENGINES, "python", "shell"]

Corpus = Callable[[Workload], Path]

# A pass over vectors must reach enough probes to measure recall.
VECTOR_PASS_SECONDS = 1.0
# Few enough that every interface reaches nearly all of them.
FEATURE_CALLS = 20


def text(
    run: Runner, corpus: Corpus, jobs: str, queries: Corpus = Workload.queries, engines: list[str] = TEXT_ENGINES
) -> None:
    def search(engine: str) -> None:
        table = run.table(engine, corpus(run.workload), text="body")
        run.run(engine, "text", table=table, queries=queries(run.workload), jobs=jobs)

    run.each(engines, search)


def full_text(run: Runner, corpus: Corpus) -> None:
    def appended(engine: str) -> None:
        table = run.table(engine, corpus(run.workload), "appended", text="body", appends=30)
        run.run(engine, "text", "appended", table=table, queries=run.workload.queries(), jobs="top10")

    text(run, corpus, "top10,rows,top100,top1000,count,clients")
    run.each([US], appended)


def unspaced_text(run: Runner) -> None:
    """Only Tantivy can be told to index the same terms, and it cannot search them as phrases."""
    corpus = run.workload.chinese_and_japanese()
    run.each([US], lambda engine: run.table(engine, corpus, text="body"))
    run.each(["tantivy"], lambda engine: run.table(engine, corpus, tokenizer="pairs"))


def sql(run: Runner, corpus: Corpus) -> None:
    def statements(engine: str) -> None:
        run.run(
            engine, "sql", table=run.table(engine, corpus(run.workload), text="body"), queries=run.workload.queries()
        )

    run.each([US, "infino"], statements)


def python(run: Runner) -> None:
    def search(engine: str) -> None:
        table = run.table(US if engine == "python" else engine, run.workload.text(), text="body")
        jobs = "top10,scores,rows" if engine == "python" else "top10,rows"
        run.run(engine, "text", table=table, queries=run.workload.queries(), jobs=jobs)
        if engine == US:
            run.run(engine, "text", "fresh", table=table, queries=run.workload.queries(), jobs=jobs, snapshots="each")

    run.each([US, "python", "infino"], search)


def features(run: Runner, corpus: Corpus, queries: Corpus = Workload.queries, has_vectors: bool = False) -> None:
    indexes = {"text": "body"} | ({"vector": "embedding"} if has_vectors else {})
    table, path = run.table(US, corpus(run.workload), "", **indexes), run.tables / "calls.json"
    texts = json.loads(queries(run.workload).read_text())["or_short"][:FEATURE_CALLS]
    probes = [each["vector"] if has_vectors else None for each in json.loads(run.workload.questions().read_text())]

    def through_each(table: Path, calls: list[dict[str, Any]]) -> None:
        path.write_text(json.dumps(by_feature(calls)))
        run.each([US, "shell", "python"], partial(run.run, command="features", table=table, calls=path))

    through_each(table, list(map(reads, texts, probes)))
    with run.scratch(table) as copy:
        through_each(copy, list(map(writes, texts)))


def take(run: Runner, corpus: Corpus) -> None:
    rows, values = corpus(run.workload), run.workload.large_values()

    def fetch(engine: str) -> None:
        samples = run.workload.row_samples(rows, {"10 rows": 10, "1,000 rows": 1000})
        run.run(engine, "take", table=run.table(engine, rows, text="body"), samples=samples, columns="id,title,body")
        samples = run.workload.row_samples(values, {"1 MB value": 1})
        run.run(engine, "take", table=run.table(engine, values, "values"), samples=samples, columns="value")

    run.each([US, "lance"], fetch)


def scans(run: Runner, corpus: Corpus) -> None:
    rows = corpus(run.workload)
    run.each([US], lambda engine: run.run(engine, "scan", table=run.table(engine, rows, text="body"), input=rows))


def real_vector_table(run: Runner, engine: str, label: str = "") -> Path:
    """The 200,000 embedded rows with both indexes: one build serves vector, hybrid and S3 suites."""
    return run.table(engine, run.workload.embedded(), label, text="body", vector="embedding")


def vectors(run: Runner, data: VectorSet, jobs: dict[str, str], share_tables: bool = False) -> None:
    def search(engine: str) -> None:
        if share_tables and engine in ("infino", "lance"):
            table = real_vector_table(run, engine, "with text")
        else:
            table = run.table(engine, data.corpus, vector="embedding")
        files = {"table": table, "probes": data.probes, "truth": data.truth}
        run.run(engine, "vector", "", jobs=jobs[engine], pass_seconds=VECTOR_PASS_SECONDS, **files)

    run.each(list(jobs), search)


UNFILTERED = dict.fromkeys(VECTOR_ENGINES, "search")
FILTERED = UNFILTERED | dict.fromkeys(TABLE_ENGINES, "search,filter")


def real_vectors(run: Runner) -> None:
    jobs = FILTERED | {US: "search,filter,batch,sql,resident"} | dict.fromkeys(GRAPH_ENGINES, "search")
    vectors(run, run.workload.vector_set(run.workload.embedded()), jobs, share_tables=True)


def hybrid(run: Runner, corpus: Corpus, engines: list[str]) -> None:
    def search(engine: str) -> None:
        table = run.table(engine, corpus(run.workload), text="body", vector="embedding")
        run.run(engine, "hybrid", table=table, queries=run.workload.questions(), pass_seconds=VECTOR_PASS_SECONDS)

    run.each(engines, search)


def changes(run: Runner) -> None:
    corpus = run.workload.large_text()

    def original(engine: str) -> Path:
        options = {"primary_key": "id"} if engine == US else {}
        return run.table(engine, corpus, "", text="body", **options)

    def one_row(engine: str) -> None:
        with run.scratch(original(engine)) as table:
            run.run(engine, "changes", table=table, input=corpus, pass_seconds=1)

    def upkeep(engine: str) -> None:
        with run.scratch(original(engine)) as table:
            search = partial(run.run, engine, "text", table=table, queries=run.workload.queries(), jobs="top10")
            search("")
            run.run(engine, "delete-tenth", table=table)
            search("after deletes")
            run.run(engine, "optimize", table=table)

    def history(engine: str) -> None:
        with run.scratch() as table:
            run.run(engine, "history", table=table, commits=100 if run.workload.sample_rows else 10_000)

    run.each(TABLE_ENGINES, one_row)
    run.each([US], upkeep)
    run.each([US], history)


def remote_steps(run: Runner, s3: SlowS3, engine: str, url: str, label: str, steps: dict[str, object]) -> None:
    """Runs the steps in one new process. The label's first word says what kind of query each is."""
    path = run.tables / "steps.json"
    path.write_text(json.dumps([{"case": case, label.split()[0]: query} for case, query in steps.items()]))
    for record in list(run.records(engine, "remote", table=url, steps=path)):
        run.store(engine, record | s3.traffic(record["started"], record["ended"]), label)


def object_storage(run: Runner) -> None:
    queries = json.loads(run.workload.queries().read_text())["or_short"]
    probes = [question["vector"] for question in json.loads(run.workload.questions().read_text())]

    def first_queries(engine: str) -> None:
        url = s3.upload(real_vector_table(run, engine))
        for kind, (first, second, *_) in ("text", queries), ("vector", probes):
            remote_steps(run, s3, engine, url, kind, {"cold": first, "new query": second, "repeated": second})

    def many_files(engine: str) -> None:
        narrow = "SELECT id, title, body FROM docs WHERE bm25_match(body, 'the') AND id BETWEEN 1000 AND 1100"
        for name, files in ("few", 10), ("many", 100 if run.workload.sample_rows else 1000):
            url = s3.upload(run.table(engine, run.workload.text(), name, text="body", appends=files))
            remote_steps(run, s3, engine, url, f"text {name}", {"cold": run.workload.word_in_one_row()})
            remote_steps(run, s3, engine, url, f"sql {name}", {"cold": f"{narrow} ORDER BY score LIMIT 10"})

    def small_cache(engine: str) -> None:
        local = run.table(engine, run.workload.text(), "cached", text="body")
        budget = {"cache-mb": max(sum(file.stat().st_size for file in local.rglob("*")) // 10**7, 1)}
        run.environment = s3.environment() | {"AWS_ENDPOINT": f"http://127.0.0.1:{s3.direct_port}"}
        run.run(
            engine, "small-cache", "", table=s3.upload(local), local=local, queries=run.workload.queries(), **budget
        )

    with slow_s3(run.workload.cache) as s3:
        run.environment = s3.environment()
        run.each(TABLE_ENGINES, first_queries)
        run.each([US], many_files)
        run.each([US], small_cache)
        run.environment = {}


SUITES: dict[str, Callable[[Runner], None]] = {
    "text-small": partial(full_text, corpus=Workload.text),
    "sql-small": partial(sql, corpus=Workload.text),
    "python": python,
    "take-small": partial(take, corpus=Workload.text),
    "scan-small": partial(scans, corpus=Workload.text),
    "text-long": partial(text, corpus=Workload.long_documents, jobs="top10,rows,count"),
    "text-cyrillic": partial(
        text, corpus=Workload.cyrillic, jobs="top10,rows,count", queries=Workload.cyrillic_queries
    ),
    "text-cjk": unspaced_text,
    "text-logs": partial(text, corpus=Workload.logs, jobs="top10,rows,count", queries=Workload.log_queries),
    "text-huge": partial(
        text, corpus=Workload.huge_documents, jobs="top10,rows,count", engines=[US, "tantivy", "lance"]
    ),
    "text-wide": partial(text, corpus=Workload.many_columns, jobs="top10,rows", engines=[US, "lance"]),
    "vector-200k": real_vectors,
    "hybrid-200k": partial(hybrid, corpus=Workload.embedded, engines=TABLE_ENGINES),
    "s3": object_storage,
    "text-large": partial(full_text, corpus=Workload.large_text),
    "sql-large": partial(sql, corpus=Workload.large_text),
    "take-large": partial(take, corpus=Workload.large_text),
    "scan-large": partial(scans, corpus=Workload.large_text),
    "changes": changes,
    "vector-768": lambda run: vectors(run, run.workload.wide_vector_set(768), UNFILTERED),
    "vector-3072": lambda run: vectors(run, run.workload.wide_vector_set(3072), UNFILTERED),
    "vector-2m": lambda run: vectors(run, run.workload.vector_set(run.workload.mixed()), FILTERED),
    "hybrid-2m": partial(hybrid, corpus=Workload.mixed, engines=[US]),
    "features-tiny": partial(features, corpus=Workload.tiny, has_vectors=True),
    "features-200k": partial(features, corpus=Workload.embedded, has_vectors=True),
    "features-2m": partial(features, corpus=Workload.mixed, has_vectors=True),
    "features-logs": partial(features, corpus=Workload.logs, queries=Workload.log_queries),
    "features-huge": partial(features, corpus=Workload.huge_documents),
    "features-wide": partial(features, corpus=Workload.many_columns),
}
