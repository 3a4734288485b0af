"""The benchmark's input files. Each is made when first needed, and then kept.

Every corpus has `id` (the row number), `source`, `bucket`, `title` and `body`; a vector corpus adds
`embedding`. Only queries and probes depend on the seed.
"""

import json
import random
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from . import FILTERS, sources
from .odd import log_lines, with_columns
from .queries import rows_with_each_word, text_queries
from .sources import Matrix, Passage, unit_length

GROUP_ROWS = 100_000
EMBEDDED_ROWS = 200_000
PROBES = 500
K = 10
LOG_ROWS = 500_000
TRANSLATED_ROWS = 200_000
WIDE_ROWS = {768: 50_000, 3072: 20_000}


def text_table(passages: list[Passage], first_id: int = 0) -> pa.Table:
    source, title, body = zip(*passages, strict=True)
    bucket = np.random.default_rng(first_id).integers(0, 1000, len(passages), dtype=np.int32)
    ids = first_id + np.arange(len(passages))
    return pa.table({"id": ids, "source": source, "bucket": bucket, "title": title, "body": body})


def passages_in(path: Path) -> list[Passage]:
    return list(zip(*pq.read_table(path, columns=["source", "title", "body"]).to_pydict().values(), strict=True))


def matrix(rows: pa.Table | pa.RecordBatch) -> Matrix:
    column = pa.chunked_array(pa.table(rows)["embedding"]).combine_chunks()
    return np.asarray(column.flatten()).reshape(rows.num_rows, -1)


def with_vectors(table: pa.Table, vectors: Matrix) -> pa.Table:
    return table.append_column("embedding", pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]))


def spliced(passages: list[Passage], rows: int, vectors: Matrix | None = None) -> Iterator[pa.Table]:
    """Joins the first half of one passage to the second half of another: real terms, few duplicates.
    A row's vector mixes those of its two passages."""
    cuts = [max(body.find(" ", len(body) // 2), 0) for _, _, body in passages]
    pairs = np.random.default_rng(0).integers(0, len(passages), (rows, 2))
    for start in range(0, rows, GROUP_ROWS):
        group = pairs[start : start + GROUP_ROWS]
        halves = [(passages[a], cuts[a], passages[b][2][cuts[b] :]) for a, b in group.tolist()]
        table = text_table([(source, title, body[:cut] + rest) for (source, title, body), cut, rest in halves], start)
        if vectors is not None:
            table = with_vectors(table, unit_length(vectors[group[:, 0]] + vectors[group[:, 1]] * np.float32(0.5)))
        yield table


def widened(vectors: Matrix, dimensions: int) -> Matrix:
    """Random features of real embeddings: they fill every dimension, and neighbours stay neighbours."""
    projection = np.random.default_rng(0).standard_normal((vectors.shape[1], dimensions), np.float32)
    return unit_length(np.tanh(2 * vectors @ projection))


def nearest_ids(corpus: Path, probes: Matrix) -> dict[str, list[list[int]]]:
    """For each filter and probe, the K nearest rows and any that tie with the last of them."""
    bounds = {"none": 1000} | FILTERS
    kept: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {name: [] for name in bounds}
    for batch in pq.ParquetFile(corpus).iter_batches(50_000, columns=["id", "bucket", "embedding"]):
        similarities = probes @ matrix(batch).T
        for name, below in bounds.items():
            allowed = np.asarray(batch["bucket"]) < below
            scores = similarities if allowed.all() else similarities[:, allowed]
            best = np.argpartition(scores, max(scores.shape[1] - 4 * K, 0))[:, -4 * K :]
            kept[name].append((np.take_along_axis(scores, best, 1), np.asarray(batch["id"])[allowed][best]))
    truth = {}
    for name, parts in kept.items():
        scores, ids = (np.hstack(side) for side in zip(*parts, strict=True))
        last = np.sort(scores)[:, -K:][:, :1]
        truth[name] = [row[near].tolist() for row, near in zip(ids, scores >= last - 1e-6, strict=True)]
    return truth


@dataclass(frozen=True)
class VectorSet:
    corpus: Path
    probes: Path
    truth: Path


class Workload:
    def __init__(self, cache: Path, seed: int, sample_rows: int | None) -> None:
        """With `sample_rows`, every corpus is cut down, to check the benchmark itself quickly."""
        self.cache, self.seed, self.sample_rows = cache, seed, sample_rows
        self.folder = cache / f"sample-{sample_rows}" if sample_rows else cache
        self.folder.mkdir(parents=True, exist_ok=True)

    def at_most(self, rows: int) -> int:
        return min(rows, self.sample_rows or rows)

    def file(self, name: str | Path, write: Callable[[Path], object]) -> Path:
        path = self.folder / name
        if not path.exists():
            print("making", path, flush=True)
            write(part := path.with_name(f"{path.name}.part"))
            part.rename(path)
        return path

    def parquet(self, name: str | Path, tables: Callable[[], Iterable[pa.Table]]) -> Path:
        def write(path: Path) -> None:
            parts = iter(tables())
            first = next(parts)
            with pq.ParquetWriter(path, first.schema) as writer:
                writer.write_table(first, GROUP_ROWS)
                for table in parts:
                    writer.write_table(table, GROUP_ROWS)

        return self.file(name, write)

    def json(self, name: str | Path, value: Callable[[], object]) -> Path:
        return self.file(name, lambda path: path.write_text(json.dumps(value())))

    def all_english(self) -> Path:
        return self.parquet(self.cache / "text.parquet", lambda: [text_table(sources.english(self.cache))])

    def text(self) -> Path:
        return self.parquet("text.parquet", lambda: [pq.read_table(self.all_english())[: self.sample_rows]])

    def large_text(self) -> Path:
        def tables() -> Iterator[pa.Table]:
            passages = passages_in(self.text())
            return spliced(passages, self.at_most(10 * len(passages)))

        return self.parquet("text-x10.parquet", tables)

    def joined(self, name: str, copies: int, step: int) -> Path:
        """Documents of `step` passages. Every passage is in `copies` of them."""

        def tables() -> list[pa.Table]:
            passages = copies * passages_in(self.text())
            random.Random(0).shuffle(passages)
            groups = [passages[start : start + step] for start in range(0, len(passages), step)]
            return [text_table([(*group[0][:2], " ".join(body for *_, body in group)) for group in groups])]

        return self.parquet(name, tables)

    def long_documents(self) -> Path:
        """About 2,500 words each."""
        return self.joined("long.parquet", 2, 60)

    def huge_documents(self) -> Path:
        """About a megabyte each."""
        return self.joined("huge.parquet", 1, 3700)

    def logs(self) -> Path:
        return self.parquet("logs.parquet", lambda: [text_table(log_lines(self.at_most(LOG_ROWS)))])

    def many_columns(self) -> Path:
        return self.parquet("wide.parquet", lambda: [with_columns(pq.read_table(self.text())[:50_000], 500)])

    def translated(self, name: str, locales: dict[str, str]) -> Path:
        return self.parquet(
            name, lambda: spliced(sources.man_pages(self.cache, locales), self.at_most(TRANSLATED_ROWS))
        )

    def cyrillic(self) -> Path:
        return self.translated("cyrillic.parquet", {"manpages-ru": "ru", "manpages-uk": "uk"})

    def chinese_and_japanese(self) -> Path:
        return self.translated("cjk.parquet", {"manpages-zh": "zh_CN", "manpages-ja": "ja"})

    def large_values(self) -> Path:
        """Rows whose `value` is a megabyte that does not compress, as an image would be."""
        rng, rows = random.Random(0), 10 if self.sample_rows else 100
        return self.parquet(
            "values.parquet",
            lambda: [pa.table({"id": range(rows), "value": [rng.randbytes(10**6) for _ in range(rows)]})],
        )

    def tab_separated(self, corpus: Path) -> Path:
        """Tantivy's input, which spares it the cost of decoding Parquet."""

        def write(path: Path) -> None:
            with path.open("w", encoding="utf-8") as out:
                for batch in pq.ParquetFile(corpus).iter_batches(columns=["id", "bucket", "source", "title", "body"]):
                    rows = zip(*batch.to_pydict().values(), strict=True)
                    out.writelines("\t".join(map(str, row)) + "\n" for row in rows)

        return self.file(f"{corpus.stem}.tsv", write)

    def drawn_queries(self, name: str, corpus: Path, letters: str) -> Path:
        return self.json(name, lambda: text_queries([body for *_, body in passages_in(corpus)], letters, self.seed))

    def queries(self) -> Path:
        return self.drawn_queries(f"queries-{self.seed}.json", self.text(), "a-z")

    def cyrillic_queries(self) -> Path:
        return self.drawn_queries(f"queries-cyrillic-{self.seed}.json", self.cyrillic(), "\u0430-\u045f\u0491")

    def log_queries(self) -> Path:
        return self.drawn_queries(f"queries-logs-{self.seed}.json", self.logs(), "a-z0-9")

    def word_in_one_row(self) -> str:
        def choose() -> str:
            bodies = [body for *_, body in passages_in(self.text())]
            rows_with = rows_with_each_word(bodies, "a-z")
            spaced: set[str] = {word for body in bodies[::50] for word in re.findall("(?<= )[a-z]+(?= )", body)}
            return random.Random(self.seed).choice(sorted(word for word in spaced if rows_with[word] == 1))

        return str(json.loads(self.json(f"word-{self.seed}.json", choose).read_text()))

    def row_samples(self, corpus: Path, sizes: dict[str, int]) -> Path:
        """For each case, 100 random lists of that many row numbers."""
        rng, rows = random.Random(self.seed), range(pq.read_metadata(corpus).num_rows)
        return self.json(
            f"samples-{corpus.stem}-{self.seed}.json",
            lambda: {
                case: [rng.sample(rows, min(size, len(rows))) for _ in range(100)] for case, size in sizes.items()
            },
        )

    def embedded(self) -> Path:
        def tables() -> list[pa.Table]:
            head = pq.read_table(self.text())[:EMBEDDED_ROWS]
            return [with_vectors(head, sources.embed(head["body"].to_pylist()))]

        return self.parquet("vectors.parquet", tables)

    def tiny(self) -> Path:
        return self.parquet("tiny.parquet", lambda: [pq.read_table(self.embedded())[::200]])

    def probes(self) -> Path:
        """Passages that are not embedded rows. Half are cut to ten words, as short as a typed question."""

        def tables() -> list[pa.Table]:
            others = pq.read_table(self.all_english())["body"][EMBEDDED_ROWS:].to_pylist()
            bodies = random.Random(self.seed).sample(others, PROBES)
            texts = [body if i % 2 else " ".join(body.split()[:10]) for i, body in enumerate(bodies)]
            return [with_vectors(pa.table({"text": texts}), sources.embed(texts))]

        return self.parquet(self.cache / f"probes-{self.seed}.parquet", tables)

    def questions(self) -> Path:
        """The short probes, as both words and a vector."""

        def pairs() -> list[dict[str, object]]:
            probes = pq.read_table(self.probes()).to_pylist()[::2]
            words = [" ".join(re.findall("[a-z]{2,}", probe["text"].lower())[:10]) for probe in probes]
            return [{"text": text, "vector": p["embedding"]} for text, p in zip(words, probes, strict=True) if text]

        return self.json(f"questions-{self.seed}.json", pairs)

    def mixed(self) -> Path:
        def tables() -> Iterator[pa.Table]:
            real = self.embedded()
            return spliced(passages_in(real), self.at_most(10 * EMBEDDED_ROWS), matrix(pq.read_table(real)))

        return self.parquet("vectors-x10.parquet", tables)

    def vector_set(self, corpus: Path, probes: Path | None = None) -> VectorSet:
        probes = probes or self.probes()
        name = f"truth-{corpus.stem}-{self.seed}.json"
        return VectorSet(corpus, probes, self.json(name, lambda: nearest_ids(corpus, matrix(pq.read_table(probes)))))

    def wide_vector_set(self, dimensions: int) -> VectorSet:
        def widen(name: str, source: Path) -> Path:
            def tables() -> list[pa.Table]:
                head = pq.read_table(source)[: WIDE_ROWS[dimensions]]
                return [with_vectors(head.drop_columns("embedding"), widened(matrix(head), dimensions))]

            return self.parquet(name, tables)

        corpus = widen(f"vectors-{dimensions}d.parquet", self.embedded())
        return self.vector_set(corpus, widen(f"probes-{dimensions}d-{self.seed}.parquet", self.probes()))

    def make_all(self) -> None:
        for corpus in self.text, self.large_text, self.long_documents, self.cyrillic, self.chinese_and_japanese:
            self.tab_separated(corpus())
        for corpus in self.logs, self.huge_documents:
            self.tab_separated(corpus())
        self.many_columns()
        self.log_queries()
        for make in self.queries, self.cyrillic_queries, self.word_in_one_row, self.questions, self.large_values:
            make()
        for dimensions in WIDE_ROWS:
            self.wide_vector_set(dimensions)
        self.vector_set(self.embedded())
        self.vector_set(self.mixed())
