"""The indexes of docs/format-text.md and docs/format-vector.md, for format_reader.py."""

import math
import struct
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from format_bytes import F32, F64, U8, Cursor
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

Points = NDArray[np.float64]


class Term(NamedTuple):
    word: bytes
    record: tuple[int, ...]  # As a term run holds it
    frequencies: dict[int, int]  # By row
    positions: dict[int, list[int]]  # By row; empty if the index stores none


def records(head: Cursor, body: bytes, start: int) -> Iterator[tuple[bytes, int, Cursor]]:
    """Each term of a dictionary, where the payload of its piece starts, and its record."""
    top = [(head.counted(), head.varint(), head.varint()) for _ in range(head.varint())]
    assert head.rest() == bytes([16])
    rest = Cursor(body[start + sum(payload for _, payload, _ in top) :])
    for first, payload, length in top:
        piece = Cursor(rest.take(length))
        common, count = piece.array("B", 2)
        blocks, entries, term, number = [piece.array("I", 2) for _ in range(count)], Cursor(piece.rest()), b"", 0
        while not entries.done():
            offset, (shared, added), record_len = entries.at, entries.array("B", 2), entries.varint()
            term = term[:shared] + entries.take(added)
            assert term[:common] == first[:common] and (number > 0 or term == first)
            if number % 16 == 0:
                key = int.from_bytes(term[common:][:4].ljust(4, b"\0"), "big")
                assert shared == 0 and blocks[number // 16] == [key, offset]
            yield term, start, Cursor(entries.take(record_len))
            number += 1
        assert count == math.ceil(number / 16)
        start += payload
    assert rest.done()


def unpack(cursor: Cursor, count: int, bits: int) -> list[int]:
    lanes = min(count, 4)
    words = cursor.array("I", math.ceil(math.ceil(count / 4) * bits / 32) * lanes)
    packed = [sum(word << 32 * at for at, word in enumerate(words[lane::lanes])) for lane in range(lanes)]
    return [packed[at % 4] >> at // 4 * bits & (1 << bits) - 1 for at in range(count)]


def sparse(cursor: Cursor, rows: int) -> dict[int, int]:
    blocks = math.ceil(rows / 128)
    skips = list(zip(*(cursor.array(code, blocks) for code in "IIIB"), strict=True)) if blocks > 1 else []
    found: dict[int, int] = {}
    doc, first = -1, cursor.at
    for block in range(blocks):
        count, offset, earlier = min(128, rows - block * 128), cursor.at - first, sum(found.values())
        gaps, counts = (unpack(cursor, count, bits) for bits in cursor.array("B", 2))
        for gap, frequency in zip(gaps, counts, strict=True):
            doc += gap + 1
            found[doc] = frequency + 1
        assert not skips or skips[block] == (doc, offset, earlier, min(max(counts) + 1, 255))
    return found


def dense(cursor: Cursor, docs: int) -> dict[int, int]:
    count = math.ceil(docs / 128)
    lines = [cursor.take(64) for _ in range(count)]
    bounds, occurrences, escapes = (cursor.array(code, count) for code in "BII")
    sums = cursor.array("I", (len(cursor.data) - cursor.at) // 4)
    found: dict[int, int] = {}
    escaped = 0
    for number, line in enumerate(lines):
        assert (occurrences[number], escapes[number]) == (sum(found.values()), escaped)
        frequencies = [byte & 15 for byte in line] + [byte >> 4 for byte in line]
        for at in range(128):
            if frequencies[at] == 15:
                frequencies[at] += sums[escaped + 1] - sums[escaped]
                escaped += 1
        assert bounds[number] == min(max(frequencies), 255)
        found |= {number * 128 + at: frequency for at, frequency in enumerate(frequencies) if frequency}
    assert len(sums) == escaped + 1
    return found


def text_index(head: Cursor, body: bytes) -> tuple[list[int | None], list[Term]]:
    """Each row's length, and the terms in byte order."""
    has_positions = U8(head)
    docs, nulls, narrow, medium = (head.varint() for _ in range(4))
    runs = [(head.varint(), head.varint()) for _ in range(head.varint())]
    distinct = accumulate(gap for gap, _ in runs)
    lengths = [length for length, (_, count) in zip(distinct, runs, strict=True) for _ in range(count)]
    bits = (docs - 1).bit_length()
    row_of = [
        int.from_bytes(body[doc * bits // 8 :][:4], "little") >> doc * bits % 8 & (1 << bits) - 1 for doc in range(docs)
    ]
    order = [(doc >= nulls, length, row) for doc, (length, row) in enumerate(zip(lengths, row_of, strict=True))]
    assert order == sorted(order)

    terms = []
    for word, payload, record in records(head, body, docs * bits // 8 + 4):
        rows, offset, postings_len, positions_len = (record.varint() for _ in range(4))
        both = Cursor(body[payload + offset : payload + offset + postings_len + positions_len])
        postings, stored = Cursor(both.take(postings_len)), Cursor(both.rest())
        found = dense(postings, docs) if rows >= max(docs // 16, 16) else sparse(postings, rows)
        positions = {}
        if has_positions:
            codes = {doc: "B" if doc < narrow else "H" if doc < medium else "I" for doc in found}
            for code in "BH":
                assert stored.varint() == sum(found[doc] for doc in found if codes[doc] == code)
            positions = {row_of[doc]: stored.array(codes[doc], found[doc]) for doc in found}
        assert len(found) == rows and record.done() and postings.done() and stored.done()
        frequencies = {row_of[doc]: frequency for doc, frequency in found.items()}
        terms.append(Term(word, (rows, payload + offset, postings_len, positions_len), frequencies, positions))
    return [length if present else None for present, length, _ in sorted(order, key=lambda doc: doc[2])], terms


def rotate(points: Points) -> Points:
    width = points.shape[1]
    stages = math.ceil(math.log2(width))
    for turn in range(2):
        odd = np.array([xxh3_64_intdigest(struct.pack("<I", turn * width + at)) % 2 for at in range(width)])
        points = points * (1 - 2 * odd) * 2 ** (-stages / 2)
        for _ in range(stages):
            low, high = np.hsplit(points, 2)
            points = np.stack([low + high, low - high], axis=2).reshape(-1, width)
    return points


def check_vector_index(head: Cursor, body: Cursor, balls: Any, metric: str, vectors: list[Any]) -> None:
    """Works out every row's code from its vector, and compares."""
    assert head.array("B", 2) == [2, ["cosine", "l2", "dot"].index(metric)]
    dimensions, rows, clusters, scale = head.varint(), head.varint(), head.varint(), F64(head)
    width = math.ceil((dimensions + (metric == "dot")) / 32) * 32
    center = np.array(head.array("f", width))
    F32(head), head.array("f", 5 * 16)
    shapes, steps = np.reshape(head.array("f", 2 * clusters), (-1, 2)), head.array("f", clusters)
    centroids = [step * np.array([head.array("b", width)]) for step in steps]
    cluster_of = np.array(head.array("H", rows))
    assert head.done() and list(cluster_of == 65535) == [vector is None for vector in vectors]
    assert (balls.dimensions, balls.rows, balls.scale) == (dimensions, np.sum(cluster_of < clusters), scale)

    for cluster, centroid in enumerate(centroids):
        members = np.array([vectors[row] for row in np.flatnonzero(cluster_of == cluster)])
        points = np.zeros((len(members), width))
        points[:, :dimensions] = members * (
            1 / np.linalg.norm(members, axis=1)[:, None] if metric == "cosine" else scale
        )
        if metric == "dot":
            points[:, dimensions] = np.sqrt(np.maximum(1 - np.sum(points**2, axis=1), 0))
        ball_centers = np.reshape(balls.levels, (-1, width)) * np.array(balls.steps)[:, None]
        assert (np.linalg.norm(points[:, None] - ball_centers, axis=2) - 1e-6 <= balls.radii).any(axis=1).all()

        blocks = [(body.array("f", 16), body.array("f", 16), body.array("B", 2 * width)) for _ in points[::16]]
        bases, scales = (np.ravel([block[field] for block in blocks])[: len(points)] for field in range(2))
        codes = np.concatenate([np.reshape(block[2], (-1, 16)).T for block in blocks])[: len(points)]
        signs = np.unpackbits(codes.astype(np.uint8), axis=1, bitorder="little") * 2.0 - 1
        offsets = points - center - centroid
        squares, rotated = np.sum(offsets**2, axis=1), rotate(offsets)
        assert (signs * rotated > -1e-5).all()
        assert np.allclose(scales * np.sum(signs * rotated, axis=1), 2 * squares, atol=1e-4)
        assert np.allclose(bases, squares + scales * np.sum(signs * rotate(centroid), axis=1), atol=1e-4)
        assert np.allclose(shapes[cluster], [math.sqrt(squares.max()), squares.mean()], atol=1e-3)
    assert body.done()
