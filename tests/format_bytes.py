"""The encodings and postcard records of docs/format*.md, for format_reader.py."""

import struct
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from crc32c import crc32c

BLOCK = 8192


class Cursor:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def done(self) -> bool:
        return self.at == len(self.data)

    def take(self, count: int) -> bytes:
        self.at += count
        assert self.at <= len(self.data), "read past the end"
        return self.data[self.at - count : self.at]

    def rest(self) -> bytes:
        return self.take(len(self.data) - self.at)

    def array(self, code: str, count: int) -> list[Any]:
        """Little-endian numbers, by their code in `struct`."""
        return list(struct.unpack(f"<{count}{code}", self.take(count * struct.calcsize(code))))

    def varint(self) -> int:
        byte = self.take(1)[0]
        return byte if byte < 128 else byte - 128 + (self.varint() << 7)

    def signed(self) -> int:
        zigzag = self.varint()
        return (zigzag >> 1) ^ -(zigzag & 1)

    def counted(self) -> bytes:
        return self.take(self.varint())


Reader = Callable[[Cursor], Any]


def fixed(code: str) -> Reader:
    return lambda cursor: cursor.array(code, 1)[0]


def listed(item: Reader) -> Reader:
    return lambda cursor: [item(cursor) for _ in range(cursor.varint())]


def option(value: Reader) -> Reader:
    return lambda cursor: value(cursor) if cursor.take(1)[0] else None


def record(**fields: Reader) -> Reader:
    return lambda cursor: SimpleNamespace(**{name: field(cursor) for name, field in fields.items()})


def choice(**variants: Reader) -> Reader:
    """Gives the variant's record, with its name as `kind`."""

    def read(cursor: Cursor) -> Any:
        kind = list(variants)[cursor.varint()]
        return SimpleNamespace(kind=kind, **vars(variants[kind](cursor)))

    return read


def names(*kinds: str) -> Reader:
    return lambda cursor: kinds[cursor.varint()]


def whole(reader: Reader, data: bytes) -> Any:
    cursor = Cursor(data)
    value = reader(cursor)
    assert cursor.done(), "bytes are left over"
    return value


def piece(data: bytes, place: Any) -> bytes:
    found = data[place.offset : place.offset + place.len]
    assert crc32c(found) == place.checksum
    return found


def block_checksums(data: bytes) -> list[int]:
    return [crc32c(data[at : at + BLOCK]) for at in range(0, len(data), BLOCK)]


UINT, INT, BYTES = Cursor.varint, Cursor.signed, Cursor.counted
U8, BOOL, F32, F64 = fixed("B"), fixed("?"), fixed("f"), fixed("d")

PIECE = record(offset=UINT, len=UINT, checksum=UINT)
TOTALS = record(rows=UINT, tokens=UINT)
SUMMARY = record(field_id=UINT, nulls=UINT, bytes=UINT, bounds=option(record(min=BYTES, max=option(BYTES))))
BALLS = record(dimensions=UINT, rows=UINT, scale=F64, steps=listed(F32), levels=listed(fixed("b")), radii=listed(F32))
SUMMARIES = record(columns=listed(SUMMARY), text=listed(TOTALS), vectors=listed(BALLS))

KEY_INDEX = record(
    fences=listed(record(first_code=UINT, end=UINT)), blocks=choice(inline=record(data=BYTES), at=record(offset=UINT))
)
CHUNK = record(
    offset=UINT,
    dictionary_len=UINT,
    compressed=BOOL,
    has_nulls=BOOL,
    sequence=option(record(origin=INT, step=INT)),
    pages=listed(record(rows=UINT, len=UINT)),
)
LAYOUT = choice(
    fixed=record(), bytes=record(), vectors=record(dimensions=UINT, element_bytes=U8, present=BYTES), other=record()
)
CONTENTS = record(
    rows=UINT,
    columns=listed(record(field_id=UINT, layout=LAYOUT, leaves=listed(listed(CHUNK)))),
    row_ids=KEY_INDEX,
    primary_key=option(KEY_INDEX),
)

SETTINGS = choice(
    text=record(stemmer=option(BYTES), stopwords=option(BYTES), positions=BOOL, k1=F32, b=F32),
    vector=record(metric=names("cosine", "l2", "dot")),
)
DEFINITION = record(
    schema=BYTES,
    columns=listed(record(id=UINT, index=option(SETTINGS))),
    primary_key=listed(UINT),
    cluster_by=option(UINT),
    next_id=UINT,
)
META = record(
    size=UINT,
    rows=UINT,
    directory=PIECE,
    tail=PIECE,
    text=listed(record(field_id=UINT, body=record(start=UINT, end=UINT), head=PIECE, summary=TOTALS)),
    vectors=listed(record(field_id=UINT, body=record(start=UINT, end=UINT), head=PIECE, summary=BALLS)),
    analyzer_version=UINT,
    columns=listed(SUMMARY),
)
BLOB = record(
    head=BYTES, body=choice(inline=record(data=BYTES), stored=record(id=UINT, len=UINT, checksums=listed(UINT)))
)
OPERATIONS = "Create Append Delete Update Merge Upsert Overwrite Truncate Optimize Compact Vacuum Alter CreateIndex"
MANIFEST = record(
    table=UINT,
    version=UINT,
    commits=listed(UINT),
    committed_at=UINT,
    operation=names(*OPERATIONS.split()),
    appended=UINT,
    changed=UINT,
    fence=UINT,
    oldest=UINT,
    definition=DEFINITION,
    files=listed(record(id=UINT, meta=META, deleted_rows=UINT, deletes=option(BLOB), optimized_for=option(UINT))),
    term_runs=listed(
        record(field_id=UINT, parts=listed(record(file=UINT, bytes=UINT, deleted=option(TOTALS))), blob=BLOB)
    ),
)
