"""Checks docs/format*.md against the bytes: python tests/format_reader.py SHELL

A reader made from those pages alone decodes tests/format-1/table, and tables that the shell writes now. What it finds
must agree with what pyarrow reads from the same files.
"""

import base64
import json
import struct
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import format_bytes as fb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from crc32c import crc32c
from format_bytes import Cursor
from format_indexes import Term, check_vector_index, records, text_index
from pyroaring import BitMap
from xxhash import xxh3_64_intdigest

FORMAT_1 = Path(__file__).parent / "format-1"

# What is too large to commit: many clusters, dictionary pieces and key blocks, stored blobs, and 32-bit positions.
LARGER = """
CREATE EXTERNAL TABLE larger (name TEXT, number BIGINT, body TEXT, brief TEXT, near FLOAT[3], aligned DOUBLE[3],
                              PRIMARY KEY (name, number)) STORED AS SUPERFILE LOCATION 'larger'
OPTIONS ('superfile.text' 'body, brief(positions=false)', 'superfile.vector' 'near, aligned(metric=dot)');
INSERT INTO larger
SELECT 'key' || value, value * 7919 % 5003 - 2500,
       CASE value WHEN 9 THEN repeat('a b ', 33000) ELSE 'w' || value || ' v' || (value % 40) END,
       'x x y' || (value % 3),
       [value % 17, value % 29, value % 5], [value % 7 - 3, value % 31, value % 11]
FROM generate_series(1, 5000);
INSERT INTO larger (name, number, body) VALUES ('last', 0, 'v1 z');
DELETE FROM larger WHERE number % 2 = 1;
OPTIMIZE TABLE larger;
"""


def ordered(value: int | str) -> bytes:
    return value.encode() if isinstance(value, str) else (value + 2**63).to_bytes(8, "big")


def key_code(key: tuple[int | str, ...]) -> int:
    if len(key) == 1 and isinstance(key[0], int):
        return int.from_bytes(ordered(key[0]), "big")
    seed = 0
    for value in key:
        seed = xxh3_64_intdigest(ordered(value), seed)
    return seed >> 24


def check_keys(data: bytes, index: Any, columns: list[list[Any]]) -> None:
    blocks = Cursor(index.blocks.data if index.blocks.kind == "inline" else data[index.blocks.offset :])
    found = []
    for fence in index.fences:
        code = fence.first_code
        while blocks.at < fence.end:
            code += blocks.varint()
            row, longer = divmod(blocks.varint(), 2)
            found += [(code + step, row + step) for step in range(blocks.varint() + 1 if longer else 1)]
    assert found == sorted((key_code(key), row) for row, key in enumerate(zip(*columns, strict=True)))


def check_footer(data: bytes, meta: Any, footer: dict[bytes, bytes]) -> None:
    tail = fb.piece(data, meta.tail)
    seal = tail.rindex(b"superfile.seal\x18\x28") + 16
    checksum = crc32c(tail[: seal + 32] + b"0" * 8 + tail[seal + 40 :])
    assert footer[b"superfile.seal"].decode() == f"{meta.tail.offset:016x}{len(data):016x}{checksum:08x}"
    assert footer[b"superfile.version"] == b"1" and meta.size == len(data)
    regions = {"rows": meta.rows, "analyzer_version": meta.analyzer_version, "directory": vars(meta.directory)}
    summaries = fb.whole(fb.SUMMARIES, base64.b64decode(footer[b"superfile.summaries"]))
    for kind in "text", "vectors":
        indexes = getattr(meta, kind)
        regions[kind] = [{"field": one.field_id, "body": vars(one.body), "head": vars(one.head)} for one in indexes]
        assert getattr(summaries, kind) == [one.summary for one in indexes]
    assert json.loads(footer[b"superfile.regions"]) == regions and summaries.columns == meta.columns


def check_column(data: bytes, column: Any, values: list[Any]) -> None:
    """Reads numbers and vectors at the places that the directory gives them."""
    layout, start = column.layout, 0
    if layout.kind == "vectors" and layout.present:
        assert [layout.present[row // 8] >> row % 8 & 1 for row in range(len(values))] == [
            value is not None for value in values
        ]
    for chunk in column.leaves[0]:
        end = chunk.offset + chunk.dictionary_len
        for page in chunk.pages:
            end += page.len
            present = [value for value in values[start : start + page.rows] if value is not None]
            assert chunk.has_nulls or len(present) == page.rows
            if sequence := chunk.sequence:
                assert present == [sequence.origin + row * sequence.step for row in range(start, start + page.rows)]
            elif layout.kind == "fixed":
                assert data[:end].endswith(struct.pack(f"<{len(present)}q", *present))
            elif layout.kind == "vectors" and present:
                assert data[:end].endswith(np.array(present, f"<f{layout.element_bytes}").tobytes())
            start += page.rows
    assert start == len(values)


def check_text(lengths: list[int | None], terms: list[Term], settings: Any, texts: list[str | None]) -> None:
    """The tables' texts are lower-case ASCII words wherever there is no stemmer, so `split` is their analyzer."""
    assert [length is None for length in lengths] == [text is None for text in texts]
    if settings.stemmer:
        return
    assert lengths == [None if text is None else len(text.split()) for text in texts]
    expected: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, text in enumerate(texts):
        for position, word in enumerate((text or "").split()):
            expected[word][row].append(position)
    for term, (word, rows) in zip(terms, sorted(expected.items()), strict=True):
        assert term.word == word.encode()
        assert term.frequencies == {row: len(positions) for row, positions in rows.items()}
        assert term.positions == (rows if settings.positions else {})


def check_file(path: Path, meta: Any, definition: Any) -> dict[int, tuple[list[int | None], list[Term]]]:
    """Returns the text indexes by field id."""
    data, parquet = path.read_bytes(), pq.ParquetFile(path)
    rows = parquet.read()
    ids = [int(field.metadata[b"PARQUET:field_id"]) for field in rows.schema]
    values = {field_id: column.to_pylist() for field_id, column in zip(ids, rows.columns, strict=True)}
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(definition.schema)))
    assert rows.column_names == [*schema.names, "_id"] and ids == [*(column.id for column in definition.columns), 0]
    check_footer(data, meta, parquet.metadata.metadata)
    for summary in meta.columns:
        column = values[summary.field_id]
        assert summary.nulls == column.count(None)
        if bounds := summary.bounds:
            assert all(bounds.min <= ordered(value) <= bounds.max for value in column if value is not None)

    directory = Cursor(fb.piece(data, meta.directory))
    assert directory.varint() == 1
    assert directory.array("I", directory.varint()) == fb.block_checksums(data[: meta.directory.offset])
    contents = fb.whole(fb.CONTENTS, directory.rest())
    assert contents.rows == meta.rows == len(rows) and [column.field_id for column in contents.columns] == ids
    for column in contents.columns:
        check_column(data, column, values[column.field_id])
    check_keys(data, contents.row_ids, [values[0]])
    check_keys(data, contents.primary_key, [values[field_id] for field_id in definition.primary_key])

    settings = {column.id: column.index for column in definition.columns}
    assert sorted(index.field_id for index in meta.text + meta.vectors) == [one for one in settings if settings[one]]
    assert min(index.body.start for index in meta.text + meta.vectors) % fb.BLOCK == 0
    text = {}
    for index in meta.text + meta.vectors:
        head, body, field_id = (
            Cursor(fb.piece(data, index.head)),
            data[index.body.start : index.body.end],
            index.field_id,
        )
        assert index.body.start % 64 == 0
        if settings[field_id].kind == "vector":
            check_vector_index(head, Cursor(body), index.summary, settings[field_id].metric, values[field_id])
        else:
            lengths, terms = text[field_id] = text_index(head, body)
            check_text(lengths, terms, settings[field_id], values[field_id])
            assert vars(index.summary) == {"rows": sum(map(bool, lengths)), "tokens": sum(filter(None, lengths))}
    return text


def blob_body(table: Path, manifest: Any, blob: Any) -> bytes:
    if blob.body.kind == "inline":
        return bytes(blob.body.data)
    data = (table / f"blobs/{manifest.table:08x}-{blob.body.id:016x}.blob").read_bytes()
    assert (len(data), fb.block_checksums(data)) == (blob.body.len, blob.body.checksums)
    return data


def check_version(table: Path, manifest: Any, text: dict[int, Any]) -> None:
    """Compares the term runs with each file's own index and deletes."""
    copies: dict[tuple[int, int], list[tuple[bytes | int, ...]]] = defaultdict(list)
    removed: Counter[tuple[int, int, str]] = Counter()
    for run in manifest.term_runs:
        for part in run.parts:
            for name, total in vars(part.deleted).items() if part.deleted else ():
                removed[part.file, run.field_id, name] += total
        for word, _, record in records(Cursor(run.blob.head), blob_body(table, manifest, run.blob), 0):
            while not record.done():
                part, is_deleted = divmod(record.varint(), 2)
                if is_deleted:
                    removed[run.parts[part].file, run.field_id, "postings"] += record.varint()
                else:
                    copies[run.parts[part].file, run.field_id].append((word, *(record.varint() for _ in range(4))))

    for file in manifest.files:
        deleted = BitMap.deserialize(blob_body(table, manifest, file.deletes)) if file.deletes else BitMap()
        assert len(deleted) == file.deleted_rows < file.meta.rows
        for field_id, (lengths, terms) in text[file.id].items():
            copied = copies[file.id, field_id]
            assert copied == [(term.word, *term.record) for term in terms] or (not copied and len(manifest.files) == 1)
            assert [removed[file.id, field_id, name] for name in ("rows", "tokens", "postings")] == [
                sum(bool(lengths[row]) for row in deleted),
                sum(lengths[row] or 0 for row in deleted),
                sum(row in deleted for term in terms for row in term.frequencies),
            ]


def check_table(table: Path) -> list[tuple[str, int]]:
    """Returns each version's operation and live rows."""
    history = []
    text = {}
    for path in sorted(table.glob("versions/*.manifest")):
        data = path.read_bytes()
        assert data[:8] == b"SFMF\1\0\0\0" and data[-4:] == struct.pack("<I", crc32c(data[:-4]))
        manifest = fb.whole(fb.MANIFEST, data[8:-4])
        assert path.stem == f"{manifest.version:020}"
        for file in manifest.files:
            if file.id not in text:
                name = f"data/{manifest.table:08x}-{file.id:016x}.parquet"
                text[file.id] = check_file(table / name, file.meta, manifest.definition)
        check_version(table, manifest, text)
        history.append((manifest.operation, sum(file.meta.rows - file.deleted_rows for file in manifest.files)))
    hint = (table / "versions/latest").read_bytes()
    assert (hint[:8], hint[9 + hint[8] :]) == (struct.pack("<Q", manifest.version), data)
    return history


def main(shell: Path) -> None:
    history = [("Create", 0), ("Append", 2100), ("Append", 2103), ("Delete", 2100), ("Update", 2100)]
    assert check_table(FORMAT_1 / "table") == history
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [shell, "-q", "-f", FORMAT_1.resolve() / "make.sql"], cwd=folder, check=True, stdout=subprocess.DEVNULL
        )
        assert check_table(Path(folder, "table")) == history
        subprocess.run([shell, "-q", "-c", LARGER], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        assert [operation for operation, _ in check_table(Path(folder, "larger"))][-2:] == ["Delete", "Optimize"]
    print("The format's pages describe the committed table, and those that the shell writes")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
